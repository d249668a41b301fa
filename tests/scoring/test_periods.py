"""Weekly, monthly and quarterly data, simulated, from rows to incidents."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import as_date
from lastgood_core.settings import Exclusion, Settings
from lastgood_scoring.arrivals import arrivals
from lastgood_scoring.detectors import Observations, detect
from lastgood_scoring.episodes import episodes
from lastgood_scoring.measures import from_holdout, match, measure
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.window import Window
from lastgood_training.metadata import Grid

# The stamps, the periods in a year, and how many periods are scored.
KINDS = {"week": ("W-MON", 52, 80), "month": ("ME", 12, 36), "quarter": ("QS", 4, 24)}
FAULT = 14
EVERY_PERIOD = pytest.mark.parametrize("period", KINDS)


class Sales:
    """Seasonal sales with a trend. The forecast is last year's value times the median growth of the last year."""

    def __init__(self, period, stores=1, seed=0):
        step, self.season, self.scored = KINDS[period]
        random, count = np.random.default_rng(seed), self.scored + 2 * self.season
        self.settings = Settings("units", ("temp",), series="store" if stores > 1 else None, period=period)
        self.time = pd.date_range("2010-01-01", periods=count, freq=step, tz="UTC")
        wave = np.sin(2 * np.pi * np.arange(count) / self.season)
        level = 1000 * (1 + 0.4 * wave) * 1.05 ** (np.arange(count) / self.season)
        self.all_units = level[:, None] * random.lognormal(0, 0.03, (count, stores))
        self.all_temp = (12 + 8 * wave + random.normal(0, 1, count)).round(2)
        self.units, self.temp = self.all_units[-self.scored :], self.all_temp[-self.scored :]
        starts = [day if period == "week" else day.replace(day=1) for day in self.time.date]
        self.periods = starts[-self.scored :]

    def incidents(self):
        stores, first, last = self.units.shape[1], self.periods[0], self.periods[-1]
        names = np.tile([f"s{number}" for number in range(stores)], len(self.time))
        rows = pd.DataFrame({"time": self.time.repeat(stores), "store": names, "units": self.all_units.ravel()})
        rows["temp"] = self.all_temp.repeat(stores)
        units = pd.DataFrame(self.all_units)
        growth = (units / units.shift(self.season)).shift().rolling(self.season, min_periods=1).median()
        prediction = (units.ffill().shift(self.season) * growth).to_numpy().ravel()
        known = rows["time"].dt.date >= self.settings.calendar.shift(first, -42)
        window = Window.of(rows[known].dropna(), self.settings, first, last)
        forecast = rows.assign(series=names if stores > 1 else window.names[0], prediction=prediction)
        forecast = forecast.assign(lower=0.92 * prediction, upper=1.08 * prediction).dropna(subset="prediction")
        wanted = np.zeros((len(window.span), stores), dtype=bool)
        wanted[window.place(first) :] = True
        measured = measure(match(window, forecast, wanted), window.grid, by_series=stores > 1)
        scored = set(map(as_date, measured.days))
        came = {one.day: one for one in arrivals(window, self.periods)}
        seen = Observations(window, came, MeasureHistory.of(measured, self.settings), scored, self.periods, 1.0)
        return episodes(detect(seen, []), scored, self.settings.calendar)


@EVERY_PERIOD
@pytest.mark.parametrize("stores", [1, 20])
def test_clean_seasonal_data_is_quiet(period, stores):
    assert [Sales(period, stores, seed).incidents() for seed in range(2)] == [[], []]


@EVERY_PERIOD
@pytest.mark.parametrize("stores", [1, 8])
def test_a_halved_period_is_one_incident_that_closes_and_does_not_return_a_year_later(period, stores):
    sales = Sales(period, stores)
    sales.units[FAULT, 0] /= 2
    [episode] = sales.incidents()
    assert (episode.first.day, episode.first.cause) == (sales.periods[FAULT], "level_shift")
    assert episode.first.subjects == (("s0",) if stores > 1 else ())
    assert episode.closed == sales.periods[FAULT + (2 if period == "week" else 1)]
    assert episode.first.evidence.startswith(f"In the {period} ")
    assert f"Most {period}s are within" in episode.first.evidence


@EVERY_PERIOD
def test_a_missing_period_is_an_incident_until_the_next_one_comes(period):
    sales = Sales(period)
    sales.units[FAULT] = np.nan
    [episode] = [one for one in sales.incidents() if one.first.cause == "missing_data"]
    assert (episode.first.day, episode.closed) == (sales.periods[FAULT], sales.periods[FAULT + 1])
    assert f"No targets have arrived for the {period} " in episode.first.evidence


@EVERY_PERIOD
def test_a_store_that_has_closed_is_one_incident_and_is_not_missed_for_long(period):
    sales = Sales(period, stores=5)
    sales.units[FAULT:, 2] = np.nan
    [episode] = sales.incidents()
    assert (episode.first.day, episode.first.subjects) == (sales.periods[FAULT], ("s2",))
    assert episode.closed <= sales.periods[FAULT + 4]


def test_a_store_that_closes_every_january_is_not_missing():
    sales = Sales("month", stores=3)
    sales.all_units[sales.time.month == 1, 1] = np.nan
    sales.periods = sales.periods[12:]
    assert sales.incidents() == []


def test_a_known_outage_excuses_the_month_that_it_touches():
    sales = Sales("month")
    sales.units[FAULT] /= 2
    tenth = sales.periods[FAULT] + timedelta(days=9)
    sales.settings = replace(sales.settings, exclude=(Exclusion(tenth, tenth + timedelta(days=9)),))
    assert sales.periods[FAULT] not in [one.first.day for one in sales.incidents()]


@pytest.mark.parametrize("period", ["week", "month"])
def test_a_feature_in_another_unit_is_found(period):
    sales = Sales(period)
    sales.temp[FAULT] += 273
    [episode] = sales.incidents()
    assert (episode.first.day, episode.first.cause) == (sales.periods[FAULT], "feature_drift")
    assert f"In the {period}s before" in episode.first.evidence


@pytest.mark.parametrize(
    ("period", "stamps", "forecast_stamps"),
    [
        ("day", ["2026-11-01 04:00", "2026-11-02 05:00"], ["2026-11-01 04:00", "2026-11-02 04:00"]),
        ("month", ["2026-01-30", "2026-02-27"], ["2026-01-31", "2026-02-28"]),
    ],
)
def test_one_row_a_period_meets_its_forecast_though_its_stamp_moves(period, stamps, forecast_stamps):
    rows = pd.DataFrame({"time": pd.to_datetime(stamps, utc=True), "units": [1.0, 2.0]})
    settings = Settings("units", period=period, step_minutes=1440 if period == "day" else None)
    window = Window.of(rows, settings, *rows["time"].dt.date)
    forecast = pd.DataFrame({"time": pd.to_datetime(forecast_stamps, utc=True), "prediction": [10.0, 20.0]})
    forecast = forecast.assign(series=window.names[0], lower=0.0, upper=30.0)
    matched = match(window, forecast[::-1], np.ones((len(window.span), 1), dtype=bool))
    assert (matched.actual.tolist(), matched.prediction.tolist()) == ([1, 2], [10, 20])


def test_a_holdout_is_dated_by_the_first_day_of_each_period():
    holdout = pd.DataFrame({"time": pd.to_datetime(["2024-02-29"], utc=True), "series": "a"})
    holdout = holdout.assign(actual=1.0, prediction=1.0, lower=0.0, upper=2.0)
    matched = from_holdout(holdout, "UTC", Grid(step_minutes=31 * 1440), Settings("units", period="month").calendar)
    assert as_date(matched.days[0]) == date(2024, 2, 1)
