"""Explanations find the effects that were planted in simulated data, and add up."""

from dataclasses import replace
from datetime import date

import holidays
import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.explain.forecasts import ForecastCase, _calendar_parts, decompose
from lastgood_training.explain.rows import RowExplainer
from lastgood_training.fitting import fit_model
from tests.support import planted
from tests.support.simulated import SETTINGS, before, cached_fit, city, predict

ORIGIN, MEMORIAL_DAY = date(2024, 5, 20), date(2024, 5, 27)
SALES = Settings("units", ("price", "promotion", "noise", "region"), series="shop", horizon=14, holidays="US")
LINEAR = {"recipe": "plain", "estimator": "sklearn.linear_model.LinearRegression"}


def case_of(rows, settings, origin, day, series=("",)):
    model = fit_model(before(rows, origin), settings, cached_fit)
    rows = rows.assign(**{settings.target: rows[settings.target].where(rows["time"].dt.date < origin)})
    return ForecastCase(model, rows, origin, day, list(series))


def sales(seed=0):
    rows = planted.sales(holidays=holidays.country_holidays("US"), seed=seed)
    return rows.assign(time=rows["time"].dt.tz_localize("UTC"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("day", "price", "promotion"),
    [(date(2024, 5, 21), 12, 1), (date(2024, 5, 25), 8, 1), (MEMORIAL_DAY, 10, 0)],
)
def test_a_forecast_splits_into_the_planted_effects(day, price, promotion):
    """As a mean over three draws of the data, since one fit's parts vary by a few units."""
    found = []
    for rows in map(sales, range(3)):
        rows.loc[rows["time"].dt.date == day, ["price", "promotion"]] = price, promotion
        case = case_of(rows, SALES, ORIGIN, day, ["north"])
        parts = decompose(case, "prediction")
        assert parts.base == pytest.approx(planted.LEVELS["north"], abs=5)
        assert parts.base + sum(parts.contributions.values()) == pytest.approx(case.value("prediction"))
        found.append(parts.contributions)
    truth = {"price": (price - 10) * planted.PER_EURO, "promotion": promotion * planted.PROMOTION, "noise": 0}
    truth |= {"day of week": planted.WEEKDAYS[day.weekday()], "holidays": planted.HOLIDAY * (day == MEMORIAL_DAY)}
    assert pd.DataFrame(found)[list(truth)].mean().to_dict() == pytest.approx(truth, rel=0.35, abs=3)


@pytest.mark.slow
def test_a_month_splits_into_its_level_and_season():
    times = pd.date_range("2016-01-01", "2024-12-01", freq="MS", tz="UTC", unit="us")
    units = 500 + 240 * (times.month == 12) + np.random.default_rng(0).normal(0, 3, len(times))
    settings = Settings("units", period="month", horizon=3)
    case = case_of(pd.DataFrame({"time": times, "units": units}), settings, date(2024, 10, 1), date(2024, 12, 1))
    parts = decompose(case, "mean")
    assert (parts.base, parts.contributions["time of year"]) == pytest.approx((520, 220), abs=20)


@pytest.mark.slow
def test_an_hour_has_its_time_of_day_and_its_weather():
    rows, day = city(), date(2024, 3, 19)
    rows.loc[rows["time"].dt.date == day, "sky"] = "rain"
    rows["temp"] = rows["temp"].mask(
        rows["time"].dt.date == day, rows.groupby(rows["time"].dt.hour)["temp"].transform("median")
    )
    case = replace(case_of(rows, SETTINGS, day, day), at=pd.Timestamp("2024-03-19 08:00", tz="UTC"))
    parts = decompose(case, "prediction")
    # The peak is 345 in the dry, the average hour about 100, and rain halves it.
    assert (parts.contributions["time of day"], parts.contributions["sky"]) == pytest.approx((245, -172), rel=0.25)
    assert parts.base + sum(parts.contributions.values()) == pytest.approx(case.value("prediction"))


def test_many_features_of_a_linear_forecaster_get_exactly_their_terms():
    random, names, day = np.random.default_rng(0), [*"abcde"], date(2024, 3, 1)
    rows = pd.DataFrame(random.choice([1.0, 2, 2, 2, 3], (61, 5)), columns=names)
    rows.iloc[-1] = 3.0
    rows = rows.assign(time=pd.date_range("2024-01-01", day, tz="UTC", unit="us"), units=rows @ [1, 2, 3, 4, 5])
    parts = decompose(case_of(rows, Settings("units", (*names,), **LINEAR), day, day), "prediction")
    assert [parts.base, *(parts.contributions[name] for name in names)] == pytest.approx([30, 1, 2, 3, 4, 5])


def test_a_spike_that_is_no_holiday_is_not_put_down_to_the_month():
    day = date(2024, 3, 13)
    rows = pd.DataFrame({"time": pd.date_range("2024-01-01", "2024-04-30", tz="UTC", unit="us"), "x": 1, "units": 10.0})
    case = case_of(rows, Settings("units", ("x",), horizon=14, **LINEAR), date(2024, 3, 4), day)
    around = rows[rows["time"] >= "2024-03-04"].assign(day=rows["time"].dt.date)
    parts = _calendar_parts(case, around.assign(mean=10.0 + 30 * (around["day"] == day)))
    assert {name: size for name, size in parts.contributions.items() if abs(size) > 1e-9} == {"this day alone": 30}


def test_a_forecasters_importance_goes_to_the_features_that_matter():
    settings = Settings("units", ("price", "promotion", "noise"), series="shop", holdout_days=60, **LINEAR)
    importance = train(sales().query("shop == 'north'"), settings, cached_fit).measure_importance()
    assert importance["promotion"] > importance["price"] > 0.1 > 0.02 > importance["noise"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [200, 20_000])
def test_reasons_follow_an_interaction_in_small_and_large_batches(count):
    rows, batch = planted.accounts(3000), planted.accounts(count, seed=1)
    settings = Settings("spend", ("usage", "plan", "tickets", "noise_0"), "tabular", timed=False, key=("id",))
    model = train(rows, settings, cached_fit).model
    first = RowExplainer.of(model, rows).reasons(batch, predict(model, batch.drop(columns="spend")), 1)["reason_1"]
    by_tickets = first[(batch["plan"] == "pro") & (batch["tickets"] == -2) & (batch["usage"].abs() < 1)]
    by_usage = first[(batch["tickets"] == 0) & (batch["usage"] < -1)]
    # They add 30 on this plan and 15 on the average one, and their Shapley value is the mean of the two.
    sizes = by_tickets.str.extract(r"tickets = -2 \((.*)\)")[0].astype(float)
    assert sizes.between(0.75 * 22.5, 1.25 * 22.5).mean() > 0.95
    assert len(by_usage) and by_usage.str.match(r"usage = -\d\.?\d* \(-").all()
