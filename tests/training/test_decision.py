from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, precision_score, recall_score

from lastgood_core.settings import UnusableRowsError
from lastgood_training.decision import DecisionRule, positive_class
from lastgood_training.gate.comparison import Comparison
from lastgood_training.gate.decision import decide_sample, decision_is_no_worse

COSTS = DecisionRule("1", false_positive=1, false_negative=4)


def calibrated(rows=2000, seed=0):
    random = np.random.default_rng(seed)
    chance = random.beta(1, 4, rows)
    actual = np.where(random.random(rows) < chance, "1", "0")
    return pd.DataFrame({"probability_0": 1 - chance, "probability_1": chance, "actual": actual})


def holdout_of(*labels):
    return pd.DataFrame({"actual": labels, **{f"probability_{name}": 0.5 for name in sorted(set(labels))}})


@pytest.mark.parametrize("rule", [COSTS, DecisionRule("1", top=150), DecisionRule("1", threshold=0.3)])
def test_the_figures_are_scikit_learns(rule):
    decided = rule.apply(calibrated())
    truth, figures = decided["actual"] == "1", rule.achieved(decided)
    precision = precision_score(truth, decided["selected"])
    assert figures["precision"] == pytest.approx(precision)
    assert figures["recall"] == pytest.approx(recall_score(truth, decided["selected"]))
    assert figures["lift"] == pytest.approx(precision / truth.mean())
    _, wrong, missed, _ = confusion_matrix(truth, decided["selected"]).ravel()
    assert figures.get("cost") == (pytest.approx(wrong + 4 * missed) if rule is COSTS else None)


def test_costs_choose_the_cheapest_threshold():
    rows = calibrated(40_000)
    truth, own = rows["actual"] == "1", COSTS.achieved(COSTS.apply(rows))["cost"]
    for threshold in (0.1, 0.3, 0.5, 0.8):
        chosen = rows["probability_1"] >= threshold
        assert own < (chosen & ~truth).sum() + 4 * (truth & ~chosen).sum()


def test_ties_do_not_lengthen_the_list():
    decided = DecisionRule("1", top=2).apply(pd.DataFrame({"probability_1.0": [0.2, 0.5, 0.5, 0.5, None]}))
    assert decided["selected"].tolist() == [False, True, True, False, False]
    assert decided["rank"].fillna(0).tolist() == [4, 1, 2, 3, 0]


def test_labels_that_come_mostly_for_selected_rows_do_not_flatter_recall():
    rule = DecisionRule("1", top=4000)
    decided = rule.apply(calibrated(40_000))
    recall = recall_score(decided["actual"] == "1", decided["selected"])
    some = decided.assign(actual=decided["actual"].where(decided["selected"] | (decided.index % 10 == 0)))
    assert rule.achieved(some)["recall"] == pytest.approx(recall, abs=0.02)
    only_selected = decided.assign(actual=decided["actual"].where(decided["selected"]))
    assert set(rule.achieved(only_selected)) == {"selected", "precision"}


@pytest.mark.parametrize(
    ("labels", "named", "before", "expected"),
    [
        (("0.0", "1.0", "1.0"), None, None, "1"),
        (("No", "Yes", "Yes"), None, "No", "Yes"),
        (("No", "Yes"), "False", None, "No"),
        (("left", "stayed", "stayed"), None, None, "left"),
        (("left", "left", "stayed"), None, "left", "left"),
        (("0", "1", "2"), "2", None, "2"),
    ],
)
def test_the_class_to_act_on(labels, named, before, expected):
    assert positive_class(holdout_of(*labels), named, before) == expected


@pytest.mark.parametrize(("labels", "named"), [(("0", "1", "2"), None), (("left", "stayed"), "lefft")])
def test_an_unclear_class_names_the_setting(labels, named):
    with pytest.raises(UnusableRowsError, match=r"model\.decision\.positive"):
        positive_class(holdout_of(*labels), named)


def test_a_holdout_gets_its_share_of_the_list():
    assert decide_sample(DecisionRule("1", top=250), calibrated(400), {None: 2000})["selected"].sum() == 50


@pytest.mark.parametrize("rule", [COSTS, DecisionRule("1", top=300)])
@pytest.mark.parametrize(("noise", "outcome"), [(0.02, "passed"), (1.0, "failed")])
def test_the_gate_refuses_a_clearly_worse_decision(rule, noise, outcome):
    theirs = calibrated()
    ours = theirs.assign(probability_1=theirs["probability_1"] + np.random.default_rng(1).normal(0, noise, 2000))
    given = SimpleNamespace(
        candidate=SimpleNamespace(holdout=ours), production=object(), comparison=Comparison(ours, theirs, "unseen")
    )
    given.unless_flattered = lambda check: check  # Production has seen none of these rows.
    assert decision_is_no_worse(given, rule, {}).outcome == outcome
