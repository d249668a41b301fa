"""Seasonal naive serves in place of a default forecaster that is clearly worse."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.gate import judge
from lastgood_training.gate.fallback import train_or_fall_back
from lastgood_training.model import TrainedModel
from tests.support.simulated import cached_fit, city, failing_fit, forecast

ROWS, DEFAULT = city(42, "D"), Settings("rides", horizon=7)
NAIVE = replace(DEFAULT, recipe="naive")


def recipe_after(production, fitter):
    return train_or_fall_back(ROWS, DEFAULT, fitter, lambda: production).model.metadata.settings.recipe


def test_seasonal_naive_serves_until_the_learned_model_beats_it_and_replaces_no_other_settings():
    first = train_or_fall_back(ROWS, DEFAULT, failing_fit, lambda: None)
    assert "is seasonal naive" in first.model.metadata.notes[-1]
    assert all(check.passed for check in judge(first, None, ROWS))
    assert recipe_after(first.model, failing_fit) == "naive"
    assert recipe_after(first.model, cached_fit) == "forecast"
    assert recipe_after(train(ROWS, DEFAULT, cached_fit).model, failing_fit) == "naive"
    assert recipe_after(train(ROWS, replace(DEFAULT, features=("temp",)), cached_fit).model, failing_fit) == "forecast"


def test_hours_whose_level_wanders_get_the_last_day_repeated():
    hours = city(28)
    level = np.exp(np.random.default_rng(0).normal(0, 0.1, 28).cumsum()).repeat(24)
    rows = hours.assign(rides=level * (50 + hours["time"].dt.hour))
    model = train_or_fall_back(rows, replace(DEFAULT, horizon=2), failing_fit, lambda: None).model
    issued = forecast(model, rows, date(2024, 1, 29), date(2024, 1, 29))
    assert issued["prediction"].tolist() == 2 * rows["rides"].tail(24).tolist()


def test_a_stored_version_repeats_the_last_week_and_reaches_back_over_a_gap(tmp_path):
    rows = ROWS.drop(index=37)
    train(rows, NAIVE).model.save(tmp_path)
    issued = forecast(TrainedModel.load(tmp_path), rows, date(2024, 2, 12), date(2024, 2, 12))
    assert issued["prediction"].tolist() == ROWS["rides"][[35, 36, 30, 38, 39, 40, 41]].tolist()


@pytest.mark.parametrize(("step", "period", "count"), [("D", "day", 400), ("W-MON", "week", 160), ("MS", "month", 60)])
def test_its_interval_holds_about_nine_in_ten_later_values(step, period, count):
    time = pd.date_range("2018-01-01", periods=count, freq=step, tz="UTC", unit="us")
    sizes = np.tile(np.geomspace(10, 1000, 40), count)
    rides = np.random.default_rng(0).normal(sizes, sizes / 10)
    rows = pd.DataFrame({"time": time.repeat(40), "shop": np.tile(np.arange(40), count).astype(str), "rides": rides})
    model = train(rows.head(-40 * 7), replace(NAIVE, series="shop", period=period)).model
    issued = forecast(model, rows, time[-7].date(), time[-7].date())
    both = issued.merge(rows, left_on=["time", "series"], right_on=["time", "shop"])
    assert 0.83 < both["rides"].between(both["lower"], both["upper"]).mean() < 0.96
