"""A check that could not be made has not passed, and neither has a version that is too good to be true."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training import gate
from lastgood_training.candidate import train
from lastgood_training.gate import judge, judge_after_an_edit
from lastgood_training.gate.base import GateCheck, result, verdict_of
from lastgood_training.gate.comparison import Comparison
from lastgood_training.gate.production import judge_comparison
from tests.support.simulated import cached_fit, city, flowers, stations

TREE = {"params": {"min_samples_leaf": 10}}
KINDS = Settings(
    "kind", ("petal", "stem"), "plain", "classification", False, key=("id",),
    estimator="sklearn.tree.DecisionTreeClassifier", **TREE,
)  # fmt: skip
NUMBERS = replace(KINDS, target="stem", task="regression", estimator="sklearn.tree.DecisionTreeRegressor")
RIDES = Settings("rides", ("hour",), "plain", estimator=NUMBERS.estimator, holdout_days=7, **TREE)
FLOWERS, RANDOM = flowers(900), np.random.default_rng(0)
HOURS = stations({"a": 100, "b": 20}, days=28).assign(hour=lambda rows: rows["time"].dt.hour * 1.0)


def checks(rows, settings, production=None, **options):
    results = judge(train(rows, settings, cached_fit), production, rows, cached_fit, **options)
    return {one.name: one for one in results}


def serving(settings=KINDS):
    return train(FLOWERS.head(600), settings, cached_fit).model


def unusable(given):
    raise UnusableRowsError("No rows.")


@pytest.mark.parametrize("run", [lambda given: None, unusable, lambda given: result("new", True, "Fine.", mae=np.nan)])
def test_a_check_that_says_nothing_holds_a_version_up_unless_nothing_else_can_serve(monkeypatch, run):
    monkeypatch.setattr(gate, "CHECKS", [GateCheck("new", run)])
    assert verdict_of([*checks(FLOWERS, KINDS, serving()).values()]) == "needs_approval"
    assert verdict_of([*checks(FLOWERS, KINDS).values()]) == "passed"


def test_respelled_labels_wait_and_are_named():
    rows = FLOWERS.assign(kind=FLOWERS["kind"].mask(FLOWERS.index >= 600, FLOWERS["kind"].str.upper()))
    found = checks(rows, KINDS, serving())["classes"]
    assert (found.outcome, "'TEA'" in found.sentence) == ("not_checked", True)
    assert checks(FLOWERS, KINDS, serving())["classes"].passed


@pytest.mark.parametrize(("size", "outcome"), [(FLOWERS["petal"], "passed"), (RANDOM.normal(size=900), "failed")])
def test_a_model_of_rows_whose_column_is_gone_is_held_against_the_stored_error(size, outcome):
    rows = FLOWERS.drop(columns="petal").assign(size=size)
    assert checks(rows, replace(KINDS, features=("size", "stem")), serving())["production"].outcome == outcome


RENAMED = FLOWERS.assign(sort=FLOWERS["kind"], other=RANDOM.permutation(FLOWERS["kind"]))
ONE_STATION = HOURS[HOURS["station"] == "a"].assign(trips=HOURS["rides"], revenue=HOURS["rides"] * 2.5, noise=1.0)
EDITS = {
    "target renamed": (RENAMED, KINDS, {"target": "sort"}, "month"),
    "target renamed, with no key": (RENAMED, replace(KINDS, key=()), {"target": "sort"}, "stem"),
    "forecast's target renamed": (ONE_STATION, RIDES, {"target": "trips"}, "noise"),
    "time zone": (ONE_STATION, replace(RIDES, holdout_days=14), {"timezone": "America/Chicago"}, "noise"),
    "constant series": (ONE_STATION, RIDES, {"series": "station"}, "noise"),
}


def after_an_edit(rows, settings, **changes):
    former, edited = train(rows, settings, cached_fit).model, train(rows, replace(settings, **changes), cached_fit)
    return judge_after_an_edit(edited, former, rows).outcome


@pytest.mark.parametrize("edit", EDITS)
def test_after_an_edit_that_keeps_the_targets_values_only_a_worse_version_waits(edit):
    rows, settings, changes, useless = EDITS[edit]
    assert after_an_edit(rows, settings, **changes) == "passed"
    assert after_an_edit(rows, settings, **changes, features=(useless,)) == "suspect"


def test_errors_on_another_quantity_are_not_compared():
    assert after_an_edit(RENAMED, KINDS, target="other") == "not_applicable"
    assert after_an_edit(ONE_STATION, RIDES, target="revenue") == "not_applicable"


def test_slices_that_cannot_be_compared_hold_up_new_settings():
    rows = FLOWERS.rename(columns={"petal": "size"})
    found = checks(rows, replace(KINDS, features=("size", "stem")), serving(), slices=["month"])
    assert found["slices"].outcome == "not_checked"


def test_a_clearly_better_version_is_called_better():
    found = checks(FLOWERS, KINDS, serving(replace(KINDS, features=("stem",))))
    assert found["production"].sentence.startswith("It is better than production")


def test_many_times_productions_error_does_not_pass_as_noise_on_few_rows():
    theirs = pd.DataFrame({"actual": 100.0, "prediction": [101.0, 99.0, 101.0], "row": range(3)})
    ours = theirs.assign(prediction=[101.0, 99.0, 143.0])
    assert judge_comparison(Comparison(ours, theirs, ""), NUMBERS).outcome == "not_checked"


def test_a_metric_that_is_not_defined_gives_way_to_one_that_is():
    theirs = pd.DataFrame({"actual": "a", "prediction": "a", "probability_a": [0.9] * 30, "probability_b": 0.1})
    ours = theirs.assign(probability_a=0.2, probability_b=0.8)
    assert judge_comparison(Comparison(ours, theirs, ""), replace(KINDS, metric="roc_auc")).outcome == "failed"


IS_TEA, NOISE, PRICE = FLOWERS["kind"] == "tea", RANDOM.uniform(1, 50, 900), RANDOM.uniform(1, 2, len(HOURS))
TEA = FLOWERS.assign(kind=np.where(IS_TEA, "tea", "other"))
IS_LATE = HOURS["time"] > HOURS["time"].max() - pd.Timedelta(days=11)
WORDS = Settings("kind", ("stem",), "tabular", "classification", False, key=("id",))
LEAKS = {
    "clipped": (FLOWERS.assign(a=FLOWERS["stem"], stem=(FLOWERS["stem"] - 35).clip(0)), NUMBERS),
    "difference": (FLOWERS.assign(a=NOISE * 9, b=NOISE * 9 + FLOWERS["stem"]), NUMBERS),
    "status with slips": (TEA.assign(a=np.where(IS_TEA ^ (RANDOM.random(900) < 0.02), "closed", "open")), KINDS),
    "filled with the outcome": (TEA.assign(a=np.where(IS_TEA, NOISE, np.nan)), KINDS),
    "paid in full": (TEA.assign(a=NOISE, b=NOISE * np.where(IS_TEA, RANDOM.random(900), 1)), KINDS),
    "revenue": (HOURS.assign(a=HOURS["rides"] * np.where(HOURS["station"] == "a", 2, 7)), RIDES),
    "revenue and price": (HOURS.assign(a=(HOURS["rides"] * PRICE).round(2), b=PRICE), RIDES),
    "revenue with a fare rise": (HOURS.assign(a=HOURS["rides"] * np.where(IS_LATE, 3, 2)), RIDES),
    "revenue since lately": (HOURS.assign(a=HOURS["rides"].where(IS_LATE) * 2), RIDES),
    "copy with empty cells": (FLOWERS.assign(a=FLOWERS["stem"].where(NOISE > 12)), NUMBERS),
    "copy with zeros": (FLOWERS.assign(a=FLOWERS["stem"] * (NOISE > 12)), NUMBERS),
    "reason for most of one class": (TEA.assign(a=np.where(IS_TEA & (NOISE > 12), FLOWERS["month"], None)), KINDS),
    "status in most rows": (TEA.assign(a=np.where(NOISE > 15, np.where(IS_TEA, "closed", "open"), None)), KINDS),
    "free text": (TEA.assign(a=FLOWERS["id"] + np.where(IS_TEA, " gone away", " still here")), WORDS),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_a_column_that_gives_the_target_away_is_named_even_in_the_first_version(leak):
    rows, settings = LEAKS[leak]
    added = [name for name in ("a", "b") if name in rows]
    series = "station" if "station" in rows else None
    found = checks(rows, replace(settings, features=(settings.features[0], *added), series=series))["leakage"]
    assert (found.outcome, sorted(found.columns)) == ("suspect", added)


def test_an_honest_feature_may_carry_all_the_skill():
    assert checks(FLOWERS, replace(KINDS, features=("petal",)))["leakage"].passed
    hours = city(28).assign(hour=lambda rows: rows["time"].dt.hour * 1.0)
    exact = hours.assign(rides=(hours["hour"] - 12) ** 2)
    trend = hours.assign(hour=hours.index * 1.0, rides=hours.index**2.0)
    is_open = RANDOM.random(len(hours)) < 0.2
    mostly_closed = hours.assign(hour=is_open * 1.0, rides=hours["rides"] * is_open)
    assert all(checks(rows, RIDES)["leakage"].passed for rows in (hours, exact, trend, mostly_closed))


def test_two_strong_measurements_may_separate_the_classes_together():
    kind, size = pd.factorize(FLOWERS["kind"])[0], np.exp(RANDOM.normal(0, 0.25, 900))
    rows = FLOWERS.assign(petal=size * 2.0**kind, stem=size)
    assert checks(rows, KINDS)["leakage"].passed


@pytest.mark.parametrize(("one_in", "passes"), [(25, True), (100, False)])
def test_text_that_a_few_rows_have_throughout_is_a_rare_category(one_in, passes):
    rows = FLOWERS.assign(month=FLOWERS["month"].where(np.arange(len(FLOWERS)) % one_in == 0))
    assert checks(rows, replace(KINDS, features=("petal", "month")))["empty_features"].passed == passes


def test_a_feature_that_is_nearly_always_empty_is_named_unless_it_names_special_days():
    rows, settings = HOURS[HOURS["station"] == "a"], replace(RIDES, features=("hour", "new"))
    day = rows["time"].dt.day
    assert checks(rows.assign(new=rows["temp"].where(day == 28)), settings)["empty_features"].columns == ["new"]
    assert checks(rows.assign(new=rows["sky"].where(day == 28)), settings)["empty_features"].columns == ["new"]
    assert checks(rows.assign(new=rows["temp"].where(day % 4 == 0)), settings)["empty_features"].passed
    long = city(56).assign(hour=lambda rows: rows["time"].dt.hour * 1.0)
    holidays = pd.Series("a holiday", index=long.index).where(long["time"].dt.day == 15)
    assert checks(long.assign(new=holidays), settings)["empty_features"].passed
    assert checks(long.assign(new=np.where(holidays.notna(), 1, np.nan)), settings)["empty_features"].passed
