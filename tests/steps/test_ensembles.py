"""`model.ensemble`, as a user meets it."""

import mlflow
import numpy as np
import pytest

import lastgood
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, client, sunday, train

TREE = {"name": "tree"}
HOURLY = """
class Hourly:
    def fit(self, history):
        self.means = history.groupby(history["time"].dt.hour)[TARGET].mean()

    def predict(self, history, future):
        return future["time"].dt.hour.map(self.means)
"""


def blending(project, *candidates):
    project.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "ensemble": True, "candidates": list(candidates)})


@pytest.mark.slow
def test_a_blend_with_own_code_is_one_version_that_stock_mlflow_loads(bike):
    target = QUICK_MODEL["target"]
    (bike.home.pipelines / "mine.py").write_text(f"TARGET = {target!r}\n{HOURLY}")
    blending(bike, TREE, {"name": "mine", "recipe": "mine.py:Hourly", "features": []})
    assert train(bike, 1)["promoted"]
    pipeline = lastgood.open_pipeline("bike", home=bike.root)
    replayed = pipeline.replay(sunday(1), sunday(1))
    assert [one["promoted"] for one in replayed["retrains"]] == [True]
    trials = pipeline.try_settings({"model.ensemble": False}, sunday(1)).trials
    assert [(one.name, one.failure) for one in trials] == [("file", None), ("model.ensemble=False", None)]

    (bike.home.pipelines / "mine.py").unlink()
    issued, rows = pipeline.predict(date=sunday(1)), pipeline.table("data")
    rows = rows[rows["time"] <= issued["time"].max()]
    rows = rows.assign(**{target: rows[target].where(rows["time"] < issued["time"].min())})
    stock = mlflow.pyfunc.load_model(client(bike).get_model_version_download_uri("bike", "1"))
    assert np.allclose(stock.predict(rows)["prediction"], issued["prediction"])


def test_a_candidate_that_fails_is_named_and_production_stays(bike):
    train(bike, 1)
    blending(bike, TREE, {"name": "broken", "params": {"max_depth": -3}})
    outcome = bike.run("train", "bike", "--date", sunday(2))
    assert (outcome.code != 0, "Candidate broken" in outcome.err, aliases(bike)) == (True, True, {"production": 1})


@pytest.mark.parametrize(
    ("candidates", "said"),
    [([TREE], "needs at least two"), ([TREE, {"name": "rows", "recipe": "tabular"}], "candidate rows")],
)
def test_what_cannot_be_blended_is_refused(bike, candidates, said):
    blending(bike, *candidates)
    outcome = bike.run("train", "bike")
    assert (outcome.code, said in outcome.err) == (2, True)
