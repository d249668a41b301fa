"""An ensemble's weights, on candidates whose predictions are simulated columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import MemberSettings, Settings
from lastgood_training.candidate import train
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.problems.rows import held_by_hash

CODE = """
import pandas as pd

class Echo:
    def __init__(self, column, classes=False):
        self.column, self.classes = column, classes

    def fit(self, rows):
        pass

    def predict(self, *frames):
        values = frames[-1][self.column]
        return pd.DataFrame({"probability_no": 1 - values, "probability_yes": values}) if self.classes else values
"""


def blend_of(columns, **changes):
    params = {"classes": changes.get("task") == "classification"}
    members = tuple(MemberSettings(one, "echo.py:Echo", (one,), params={"column": one, **params}) for one in columns)
    settings = Settings("y", tuple(columns), "ensemble", timed=False, key=("id",), code={"echo.py": CODE})
    return replace(settings, members=members, **changes)


def guesses(count, seed=0, **noise):
    """A target, and columns that miss it by independent errors of these sizes."""
    random = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.arange(count), "y": random.normal(100, 10, count)})
    return rows.assign(**{name: rows["y"] + random.normal(0, size, count) for name, size in noise.items()})


def weights(model):
    return [value for name, value in model.metadata.metrics.items() if name.startswith("weight_")]


def test_weights_follow_the_inverse_variances_and_a_stored_version_uses_them(tmp_path):
    rows, settings = guesses(10_000, a=1, b=2, junk=100), blend_of(["a", "b", "junk"])
    train(rows, settings).model.save(tmp_path)
    model = TrainedModel.load(tmp_path)
    assert weights(model) == pytest.approx([0.8, 0.2, 0], abs=0.04)
    assert (min(weights(model)) >= 0, sum(weights(model))) == (True, pytest.approx(1))
    new = guesses(5000, seed=1, a=1, b=2, junk=100)
    answers = problem_of(settings).predict(model, new.drop(columns="y"))
    assert np.allclose(answers["prediction"], new[["a", "b", "junk"]] @ weights(model))
    assert new["y"].between(answers["lower"], answers["upper"]).mean() == pytest.approx(0.9, abs=0.025)


def test_a_short_holdout_keeps_the_weights_nearer_to_equal():
    def first_weight(count):
        """The first candidate is 10% nearer in every row, so it would get all the weight."""
        rows = guesses(count, a=1)
        return weights(train(rows.assign(b=rows["a"] + 0.1 * (rows["a"] - rows["y"])), blend_of(["a", "b"])).model)[0]

    assert 0.5 < first_weight(40) < 0.85
    assert first_weight(2000) == pytest.approx(1)


def test_no_holdout_row_is_predicted_with_weights_that_saw_its_target():
    rows, settings = guesses(300, a=1, b=1, c=1), blend_of(["a", "b", "c"])
    moved = rows.copy()
    moved.loc[np.flatnonzero(held_by_hash(rows, settings))[:3], "y"] += 5
    before, after = (train(table, settings).holdout["prediction"] for table in (rows, moved))
    assert before[:3].equals(after[:3])
    assert not np.allclose(before[-3:], after[-3:], rtol=1e-9)


def test_probabilities_are_blended_by_log_loss():
    random = np.random.default_rng(0)
    chance = random.uniform(0.2, 0.8, 10_000)
    label = np.where(random.random(10_000) < chance, "yes", "no")
    rows = pd.DataFrame({"id": range(10_000), "y": label, "high": chance + 0.05, "low": chance - 0.15})
    model = train(rows, blend_of(["high", "low"], task="classification")).model
    assert weights(model)[0] == pytest.approx(0.75, abs=0.12)


def test_every_shard_of_a_forecast_serves_the_same_weights():
    times = pd.date_range("2024-01-01", periods=40, tz="UTC", unit="us")
    rows = guesses(160, a=1, b=3).assign(time=times.repeat(4), shop=list("adeh") * 40)
    settings = blend_of(["a", "b"], timed=True, key=(), series="shop", shards=2, horizon=2)
    model, last = train(rows, settings).model, rows["time"] == times[-1]
    answers = problem_of(settings).predict(model, rows.assign(y=rows["y"].mask(last)))
    assert (len(model.fits), weights(model)[0] > 0.7) == (2, True)
    assert np.allclose(answers["prediction"], rows.loc[last, ["a", "b"]] @ weights(model))


def test_a_cold_start_has_no_say_in_the_weights():
    times = pd.date_range("2024-01-01", periods=60, tz="UTC", unit="us")
    rows = guesses(300, a=1, b=3).assign(time=times.repeat(5), shop=list("abcde") * 60)
    rows = rows[(rows["shop"] != "e") | (rows["time"] >= times[-10])]
    settings = blend_of(["a", "b"], timed=True, key=(), series="shop", metric="rmse")
    assert weights(train(rows.assign(a=rows["a"].mask(rows["shop"] == "e", 0)), settings).model)[0] > 0.7
