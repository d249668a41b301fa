from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.window import Window

FIRST, LAST = date(2023, 12, 13), date(2024, 1, 31)


def weather(step="h"):
    """Simulated, with calendars that wrap at New Year, showers, a capped instrument and a price that steps."""
    random = np.random.default_rng(0)
    time = pd.date_range("2023-11-01", f"{LAST} 23:00", freq=step, tz="UTC")
    day = (time - time[0]).days.to_numpy()
    daily = random.normal(0, 1, (4, day.max() + 1))[:, day]
    columns = {
        "temp": (12 + 3 * daily[0] - 3 * np.cos(time.hour / 4)).round(1),
        "hum": (60 + 10 * daily[1] + random.normal(0, 4, len(time))).round(1),
        "rain": np.where(daily[2] > 0.6, random.exponential(1, len(time)) * np.exp(daily[0]), 0).round(1),
        "visibility": np.minimum(2000 + 600 * daily[3] + random.normal(0, 100, len(time)), 2000).round(),
        "price": np.where(day < 60, 2.0, 2.5),
        "month": time.month,
        "day_of_year": time.day_of_year,
        "weekend": (time.day_of_week > 4).astype(int),
    }
    return pd.DataFrame({"time": time, **columns, "sky": "clear"})


def found(rows, **broken):
    week = rows["time"].dt.date.between(date(2024, 1, 10), date(2024, 1, 16))
    rows = rows.assign(**{name: rows[name].mask(week, change(rows[name])) for name, change in broken.items()})
    window = Window.of(rows, Settings("cnt", features=tuple(rows.columns[1:])), FIRST, LAST)
    return [
        (one.day.day, one.cause, one.subjects) for one in feature_findings(window, pd.date_range(FIRST, LAST).date, [])
    ]


@pytest.mark.parametrize("step", ["h", "D"])
def test_sound_features_of_every_habit_raise_nothing(step):
    assert found(weather(step)) == []


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("temp", lambda celsius: celsius * 1.8 + 32),
        ("temp", lambda celsius: celsius + 273),
        ("hum", lambda percent: percent / 100),
        ("price", lambda pounds: pounds * 100),
        ("price", lambda pence: pence / 100),
    ],
)
def test_another_unit_is_found_on_each_of_its_days_and_its_end_is_no_fault(name, change):
    assert found(weather(), **{name: change}) == [(day, "feature_drift", (name,)) for day in range(10, 17)]


def test_features_that_freeze_together_are_one_finding_a_day():
    frozen = found(weather(), temp=lambda _: 11.5, hum=lambda _: 0)
    assert frozen == [(day, "feature_frozen", ("temp", "hum")) for day in range(10, 17)]


def test_a_daily_feature_is_frozen_once_it_repeats_beyond_chance():
    assert found(weather("D"), temp=lambda _: 11.55)[0] == (12, "feature_frozen", ("temp",))
