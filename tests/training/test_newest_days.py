from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.gate.base import GateInput
from lastgood_training.gate.newest_days import newest_days
from lastgood_training.table import TrainingTable
from tests.support.simulated import cached_fit, city

DAILY = Settings("sales", ("open",), "plain", estimator="sklearn.linear_model.LinearRegression")
HOURLY = replace(DAILY, target="rides", features=("temp",))


def shop(last, days=140):
    time = pd.date_range(end=last, periods=days, tz="UTC", unit="us")
    sales = np.where(time.day_of_week < 5, 1000, 700) * np.random.default_rng(0).lognormal(0, 0.1, days)
    return pd.DataFrame({"time": time, "open": 1.0, "sales": sales})


def scaled(rows, first, last, factor):
    chosen = rows["time"].between(pd.Timestamp(first, tz="UTC"), pd.Timestamp(last, tz="UTC"))
    return rows.assign(sales=rows["sales"].mask(chosen, factor * rows["sales"]))


def check(rows, settings=DAILY, first_version=False):
    week_ago = rows[rows["time"] <= rows["time"].max() - pd.Timedelta(weeks=1)]
    production = None if first_version else train(week_ago, settings, cached_fit).model
    return newest_days(
        GateInput(train(rows, settings, cached_fit), production, TrainingTable(rows), cached_fit, (), None)
    )


@pytest.mark.parametrize("holidays", [None, "DE"])
@pytest.mark.parametrize("factor", [0, 0.1, 0.4, 2])
def test_a_first_version_serves_after_a_christmas_that_it_has_never_seen(factor, holidays):
    rows = scaled(shop("2024-01-03"), "2023-12-23", "2024-01-01", factor)
    assert check(rows, replace(DAILY, holidays=holidays), first_version=True).passed


@pytest.mark.parametrize("first_version", [True, False])
@pytest.mark.parametrize("factor", [0, 0.1, 10])
def test_rescaled_days_are_refused_and_named(factor, first_version):
    found = check(scaled(shop("2024-03-10"), "2024-03-06", "2024-03-10", factor), first_version=first_version)
    assert found.outcome == "failed"
    assert "5 days from 2024-03-06" in found.sentence


def test_christmas_does_not_excuse_a_tenfold_target():
    assert not check(scaled(shop("2024-01-03"), "2023-12-24", "2023-12-28", 10), first_version=True).passed


@pytest.mark.parametrize("closed_last_year", [True, False])
def test_a_closure_passes_if_those_dates_were_closed_a_year_before(closed_last_year):
    rows = scaled(shop("2024-08-11", 500), "2024-08-05", "2024-08-11", 0)
    rows = scaled(rows, "2023-08-07", "2023-08-13", 0 if closed_last_year else 1)
    assert check(rows).passed == closed_last_year


def test_a_closure_that_a_feature_foretells_passes():
    rows = scaled(scaled(shop("2024-03-10"), "2024-03-06", "2024-03-10", 0), "2023-11-01", "2023-11-04", 0)
    assert check(rows.assign(open=np.sign(rows["sales"]))).passed


def test_a_frozen_daily_feed_is_refused():
    rows = shop("2024-03-10")
    assert "repeats the day before" in check(rows.assign(sales=rows["sales"].head(-5)).ffill()).sentence


@pytest.mark.parametrize(("hours", "passes"), [(1, True), (-1, True), (5, False), (-8, False)])
def test_shifted_hours_are_refused_but_a_change_of_the_clocks_is_not(hours, passes):
    rows = city(42)
    rides = rows["rides"].mask(rows.index >= 24 * 35, np.roll(rows["rides"], hours))
    assert check(rows.assign(rides=rides), HOURLY, first_version=True).passed == passes


def test_a_frozen_hourly_feed_is_refused():
    rows = city(42)
    assert not check(rows.assign(rides=rows["rides"].mask(rows.index >= 24 * 37, 99.9)), HOURLY, True).passed


@pytest.mark.parametrize("seed", range(4))
def test_small_counts_and_heavy_tails_pass(seed):
    rows, random = shop("2024-03-10"), np.random.default_rng(seed)
    for sales in (random.poisson(0.5, 140), random.poisson(3, 140), 40 + 8 * random.standard_t(3, 140)):
        assert check(rows.assign(sales=sales * 1.0)).passed


@pytest.mark.parametrize("seed", range(5))
def test_intermittent_demand_passes(seed):
    random = np.random.default_rng(seed)
    rows = shop("2015-04-30", 120).assign(sales=random.poisson(0.3, 120) * random.integers(1, 5, 120) * 1.0)
    for some in (rows.head(-7), rows):
        assert check(some, Settings("sales")).passed


def test_series_that_have_all_been_renamed_cannot_be_checked():
    rows = shop("2024-03-10")
    rows["shop"] = np.where(rows.index < 126, "north", "NORTH")
    assert check(rows, replace(DAILY, series="shop"), first_version=True).outcome == "not_checked"


@pytest.mark.parametrize("days", [1, -1, 3])
def test_shifted_dates_are_refused(days):
    rows = shop("2024-03-10")
    rows["sales"] *= np.where(rows["time"].dt.day_of_week < 5, 1, 0.3)
    moved = rows["sales"].mask(rows.index >= 133, np.roll(rows["sales"], days))
    assert check(rows, first_version=True).passed
    assert "dates were shifted" in check(rows.assign(sales=moved), first_version=True).sentence


def test_small_counts_without_a_weekly_pattern_are_not_taken_for_shifted_dates():
    """With this seed, chance makes a usual week that fits the last days three times better once it is moved."""
    counts = np.random.default_rng(314).choice([1.0, 2.0, 3.0], 58, p=[0.15, 0.7, 0.15])
    assert check(shop("2024-03-10", 58).assign(sales=counts), first_version=True).passed


def test_a_dead_feed_is_still_refused_when_the_forecast_has_come_to_expect_it():
    settings, rows = Settings("sales"), scaled(shop("2024-03-10"), "2024-02-22", "2024-03-10", 0)
    production = train(rows.head(-21), settings, cached_fit).model
    assert not newest_days(
        GateInput(train(rows, settings), production, TrainingTable(rows), cached_fit, (), None)
    ).passed
