"""Features' roles and kinds, their imputation in rows, and the names of the forecast recipe's inputs."""

import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.encoding import learn_features
from lastgood_training.fitting import fit, fit_model
from tests.support.simulated import SETTINGS, city, forecast


def shops(days=42):
    """Two shops from Monday 2024-01-01. Only `b` has a rival."""
    time = pd.date_range("2024-01-01", periods=days, tz="UTC", unit="us").repeat(2)
    columns = {
        "shop": ["a", "b"],
        "area": [16_777_217.0, 0.1],
        "rival": [None, "Corner"],
        "opened": ["2019-04-01", "2021-10-15"],
        "promoted": [1.0, 1.0, np.nan, np.nan, np.nan, np.nan],
        "member": ["yes", "no", "no"],
    }
    rows = pd.DataFrame({name: np.resize(values, len(time)) for name, values in columns.items()})
    rows = rows.assign(time=time, weekend=(time.day_of_week > 4) * 1.0, day=time.day_name(), units=time.day * 1.0)
    return rows.astype({"rival": "str"})


SHOPS = Settings("units", ("area", "rival", "opened", "promoted", "member", "weekend", "day"), series="shop")


def test_each_feature_has_a_role_and_a_kind():
    assert {one.name: (one.role, one.kind) for one in learn_features(shops(), SHOPS)} == {
        "area": ("static", "number"),
        "rival": ("static", "text"),
        "opened": ("static", "date"),
        "promoted": ("known_ahead", "number"),
        "member": ("known_ahead", "boolean"),
        "weekend": ("known_ahead", "boolean"),
        "day": ("known_ahead", "text"),
    }


KEEPS_FUTURE = """
class Recipe:
    def fit(self, history):
        pass

    def predict(self, history, future):
        self.future = future
        return [0] * len(future)
"""


def test_a_users_recipe_gets_static_features_exactly_and_weekly_ones_by_the_weekday():
    settings = replace(SHOPS, recipe="mine.py:Recipe", code={"mine.py": KEEPS_FUTURE})
    model, monday = fit_model(shops(), settings, fit), date(2024, 2, 12)
    forecast(model, shops().replace({"Corner": "Unseen"}), monday, monday)
    future = model.fits[0].fitted.future
    assert future["area"].tolist() == [16_777_217.0, 0.1]
    assert future["rival"].fillna("none").tolist() == ["none", "Unseen"]
    assert future[["weekend", "day"]].to_numpy().tolist() == [[0, "Monday"]] * 2
    assert future["promoted"].isna().all()


@pytest.mark.parametrize(
    ("step", "days", "period", "some"),
    [
        ("h", 28, "day", {"seasonal_naive", "error_last_day", "temp_day_mean", "holiday_count"}),
        ("7D", 700, "week", {"seasonal_naive", "theta", "level_lag_1", "temp_change", "holiday_count"}),
    ],
)
def test_a_users_estimator_gets_inputs_named_for_what_they_are(step, days, period, some):
    rows = city(days, step).rename(columns={"sky": "log_lead"})
    settings = replace(SETTINGS, features=("temp", "log_lead"), period=period, holidays="US")
    fitted = fit(rows, replace(settings, estimator="lightgbm.LGBMRegressor", params={"n_estimators": 2})).model
    kinds = {one.name: one.kind for one in fitted.estimator.encoding.features}
    assert some | {"base_forecast", "base_error", "periods_ahead", "temp"} <= set(kinds)
    assert not [name for name in kinds if re.fullmatch(r"(local|history|context)_\d+", name)]
    # A feature that is named as an input is keeps its name.
    assert (kinds["log_lead"], kinds["log_lead_"]) == ("text", "number")
