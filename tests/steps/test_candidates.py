"""Candidates, trials and the Python API."""

import pandas as pd
import pytest

import lastgood
from lastgood.errors import UsageError
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, client, sunday, train, version_entry

LINE = {"name": "line", "estimator": "sklearn.linear_model.Ridge"}
TREE = {"name": "tree"}
BROKEN = {"name": "broken", "params": {"max_depth": -3}}


def with_candidates(project, *candidates, gate=True):
    project.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "candidates": list(candidates)}, gate=gate)


def runs(project, where=""):
    return client(project).search_runs([client(project).get_experiment_by_name("bike").experiment_id], where)


def test_the_best_candidate_is_served_and_one_that_crashes_is_reported(bike, either_store):
    with_candidates(bike, LINE, BROKEN, TREE)
    result = train(bike, 1)
    assert (result["candidate"], result["metric"], result["promoted"]) == ("tree", "mae", True)
    nested = {
        run.data.tags["candidate"]: run
        for run in runs(bike, f"tags.mlflow.parentRunId = '{version_entry(bike, 1).run_id}'")
    }
    assert {name: run.info.status for name, run in nested.items()} == {
        "line": "FINISHED",
        "broken": "FAILED",
        "tree": "FINISHED",
    }
    assert nested["tree"].data.metrics["holdout_mae"] == result["holdout"] < nested["line"].data.metrics["holdout_mae"]
    assert "candidate broken failed" in bike.run("status", "bike").out

    with_candidates(bike, LINE, TREE)
    assert (train(bike, 1)["version"], len(runs(bike))) == (1, 4)
    assert "broken" not in bike.run("status", "bike").out


def test_productions_candidate_keeps_its_place_unless_it_is_clearly_beaten(bike):
    with_candidates(bike, LINE, gate=False)  # A line does not beat a constant on these rows.
    assert train(bike, 1)["promoted"]
    nearly = {"name": "nearly", "estimator": "sklearn.linear_model.Ridge", "params": {"alpha": 1.001}}
    other_way = {**nearly, "name": "other way", "params": {"alpha": 0.999}}
    with_candidates(bike, nearly, other_way, LINE)
    assert train(bike, 2)["candidate"] == "line"
    with_candidates(bike, nearly, LINE, TREE)
    assert train(bike, 3)["candidate"] == "tree"


def test_when_every_candidate_fails_production_stays(bike):
    train(bike, 1)
    with_candidates(bike, BROKEN)
    outcome = bike.run("train", "bike", "--date", sunday(2))
    assert (outcome.code, "every candidate failed" in outcome.err, aliases(bike)) == (1, True, {"production": 1})


@pytest.mark.parametrize(
    ("candidates", "said"),
    [
        ([TREE, TREE], "needs a `name` of its own"),
        ([{**TREE, "target": "temp"}], "sets `target`"),
        ([{**TREE, "recipe": "plane"}], "Did you mean `plain`"),
    ],
)
def test_a_mistake_in_a_candidate_is_named(bike, candidates, said):
    with_candidates(bike, *candidates)
    outcome = bike.run("train", "bike")
    assert (outcome.code, said in outcome.err) == (2, True)


def test_a_trial_is_compared_and_judged_and_changes_nothing(bike, webhook):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, alerts={"notify": [webhook.url]})
    served = train(bike, 2)
    result = bike.json("try", "bike", "--set", "model.params.max_depth=1", "--date", sunday(2))
    own, stump = result["trials"]
    assert (own["holdout"], own["passes_gate"], result["best"]) == (served["holdout"], True, own["name"])
    assert 0 < stump["difference_low"] < stump["holdout"] - own["holdout"] < stump["difference_high"]
    assert not stump["passes_gate"]
    assert len(runs(bike, "tags.trial = 'true'")) == 2
    assert (len(client(bike).search_model_versions()), aliases(bike), webhook.titles) == (1, {"production": 1}, [])


@pytest.mark.parametrize("change", ["model.target=temp", "model.params.deep=3", "model.recipe=plane", "features"])
def test_a_trial_that_cannot_be_made_is_a_wrong_call(bike, change):
    assert bike.run("try", "bike", "--set", change, "--date", sunday(2)).code == 2


def test_the_python_api_mirrors_the_commands(bike):
    pipeline = lastgood.open_pipeline("bike", bike.root)
    assert [pipeline.train(sunday(week)).promoted for week in (1, 2)] == [True, True]
    assert pipeline.try_settings({"params.max_depth": 1}, sunday(2)).best == "file"
    issued = pipeline.forecast(str(sunday(2)))
    assert issued["prediction"].tolist() == pytest.approx(bike.export("forecasts")["prediction"].tolist())
    assert pipeline.score(sunday(2))[0].mae == pytest.approx(bike.export("scores")["mae"][0])

    rows = rides(last=sunday(2)).assign(cnt=lambda frame: frame["cnt"].where(frame["time"] < str(sunday(2))))
    by_version = [pipeline.predict(version=number, date=sunday(2))["prediction"].tolist() for number in (1, 2)]
    assert by_version[0] != by_version[1] == issued["prediction"].tolist()
    given = pipeline.table("data").iloc[: len(rows)].assign(cnt=rows["cnt"])
    assert pipeline.predict(given, version=1)["prediction"].tolist() == by_version[0]

    pipeline.rollback(reason="odd peaks")
    assert (pipeline.status().production, pipeline.table("ledger")["reason"].iloc[-1]) == (1, "odd peaks")
    assert isinstance(pipeline.table("forecasts")["time"].dtype, pd.DatetimeTZDtype)
    with pytest.raises(UsageError, match="no table"):
        pipeline.table("nothing")


def test_a_trial_with_other_features_keeps_the_holdout_of_a_table_without_a_key(bike):
    bike.deliver(rides().drop(columns="time").assign(unused=0).drop_duplicates(["hr", "weekday", "temp"]), "data/t.csv")
    bike.pipeline("table", source={"path": "data/t.csv"}, model=QUICK_MODEL)
    own, wider = bike.json("try", "table", "--set", "model.features=[hr, weekday, temp, unused]")["trials"]
    # A constant column changes only how the tree breaks ties.
    assert wider["holdout"] == pytest.approx(own["holdout"], rel=0.02)
    assert wider["difference"] == pytest.approx(wider["holdout"] - own["holdout"])


NOISY = """
import numpy as np
from sklearn.tree import DecisionTreeRegressor

class Noisy(DecisionTreeRegressor):
    def fit(self, inputs, target):
        self.offset_ = np.random.normal(0, 3, len(inputs) + self.max_leaf_nodes)[-1]
        return super().fit(inputs, target)

    def predict(self, inputs):
        return super().predict(inputs) + self.offset_

def make(unused=0, draw=0):
    return Noisy(min_samples_leaf=3, max_leaf_nodes=5000 + draw)
"""


def test_a_trial_is_repeatable_and_another_random_draw_is_within_noise(bike):
    (bike.root / "pipelines" / "noisy.py").write_text(NOISY)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | {"estimator": "noisy.py:make", "params": {}})
    same, redrawn = (
        bike.json("try", "bike", "--set", f"model.params.{change}", "--date", sunday(2))["trials"][1]
        for change in ("unused=1", "draw=1")
    )
    assert same["difference"] == 0 != redrawn["difference"]
    assert redrawn["difference_low"] < 0 < redrawn["difference_high"]
