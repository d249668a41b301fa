from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood_core.settings import Exclusion, Settings, UnusableRowsError
from lastgood_training.candidate import train
from lastgood_training.fitting import fit_model
from lastgood_training.model import TrainedModel
from lastgood_training.totals import add_up
from tests.support.simulated import SETTINGS, before, cached_fit, city, error, forecast, on, predict, stations

ROWS = city().assign(
    hour=lambda rows: rows["time"].dt.hour * 1.0, weekday=lambda rows: rows["time"].dt.day_of_week * 1.0
)
PLAIN = replace(SETTINGS, recipe="plain", features=("hour", "weekday", "temp", "sky"))
MANY = replace(SETTINGS, series="station")
FIRST, LAST = date(2024, 3, 11), date(2024, 3, 24)
DAY = timedelta(days=1)
ANSWERS = ["prediction", "lower", "upper"]


@pytest.fixture(scope="module", params=[SETTINGS, PLAIN], ids=["forecast", "plain"])
def model(request):
    return train(before(ROWS, FIRST), request.param, cached_fit).model


@pytest.fixture(scope="module")
def ours():
    return train(before(ROWS, FIRST), SETTINGS, cached_fit).model


@given(day=st.dates(FIRST, LAST), seed=st.integers(0, 1000))
def test_a_forecast_ignores_targets_from_its_day_on_and_features_after_it(model, day, seed):
    random, changed = np.random.default_rng(seed), ROWS.copy()
    noise = np.where(random.random(len(ROWS)) < 0.3, np.nan, random.normal(0, 1000, len(ROWS)))
    changed["rides"] = ROWS["rides"].mask(on(ROWS, day, LAST), noise)
    changed["temp"] = ROWS["temp"].mask(on(ROWS, day + DAY, LAST), noise)
    within_a_range = forecast(model, changed, day, LAST).head(24)
    pd.testing.assert_frame_equal(within_a_range, forecast(model, ROWS, day, day), check_exact=True)


def test_a_range_equals_its_days_each_given_only_the_lookback(model):
    rows = ROWS.sample(frac=0.9, random_state=0).sort_index()
    rows = rows[~on(rows, FIRST + 3 * DAY)]
    days = [FIRST + offset * DAY for offset in range(14)]
    # After the day without targets, the lookback counts from a day earlier.
    lookback = (model.metadata.lookback_days + 1) * DAY
    one_by_one = pd.concat([forecast(model, rows[on(rows, day - lookback, day)], day, day) for day in days])
    pd.testing.assert_frame_equal(forecast(model, rows, FIRST, LAST), one_by_one.reset_index(drop=True))


def test_predict_gives_the_forecast_under_the_callers_index_and_order(model):
    rows = before(ROWS, FIRST + DAY).assign(rides=ROWS["rides"].mask(on(ROWS, FIRST))).sample(frac=1, random_state=0)
    answers = predict(model, rows)
    assert answers.index.equals(rows.index[rows["rides"].isna()])
    np.testing.assert_array_equal(answers.sort_index()[ANSWERS], forecast(model, ROWS, FIRST, FIRST)[ANSWERS])


def test_a_day_whose_features_have_not_come_is_forecast_and_marked(model):
    days = [FIRST + offset * DAY for offset in range(14)]
    blind = pd.concat([forecast(model, before(ROWS, day), day, day) for day in days])
    seeing = forecast(model, ROWS, FIRST, LAST)
    assert seeing["with_features"].all()
    assert not blind["with_features"].any()
    assert error(seeing, ROWS) < error(blind, ROWS) < model.metadata.metrics["naive_mae"]
    assert (blind["upper"] - blind["lower"]).mean() > (seeing["upper"] - seeing["lower"]).mean()


def test_the_interval_holds_about_nine_rows_in_ten_by_night_and_by_day():
    # A day's hours miss together, so it takes ten weeks to measure the coverage to about a point.
    rows = city(140)
    model = train(before(rows, FIRST), SETTINGS).model
    both = forecast(model, rows, FIRST, FIRST + 69 * DAY).merge(rows)
    inside = both["rides"].between(both["lower"], both["upper"])
    assert 0.85 < inside.mean() < 0.97
    assert inside.groupby(both["time"].dt.hour // 8).mean().min() > 0.8
    assert both["prediction"].between(both["lower"], both["upper"]).all()
    assert both["lower"].min() >= 0


@pytest.mark.parametrize("days", [1, 7])
def test_a_short_history_still_gives_a_sane_forecast(ours, days):
    forecasts = forecast(ours, ROWS[on(ROWS, FIRST - days * DAY, FIRST)], FIRST, FIRST)
    assert error(forecasts, ROWS) < 0.5 * ROWS.loc[on(ROWS, FIRST), "rides"].mean()


def test_an_unseen_category_counts_as_the_commonest(model):
    hail, dry = (ROWS.assign(sky=ROWS["sky"].mask(on(ROWS, FIRST), sky)) for sky in ("hail", "dry"))
    pd.testing.assert_frame_equal(forecast(model, hail, FIRST, FIRST), forecast(model, dry, FIRST, FIRST))


def test_a_missing_column_is_named(model):
    with pytest.raises(UnusableRowsError, match="lack: temp"):
        predict(model, ROWS.drop(columns="temp"))


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path)
    stored = TrainedModel.load(tmp_path)
    assert forecast(stored, ROWS, FIRST, LAST).equals(forecast(model, ROWS, FIRST, LAST))


def test_an_excluded_outage_reaches_no_lag(ours):
    outage = Exclusion(FIRST - 3 * DAY, FIRST - DAY)
    settings = replace(SETTINGS, exclude=(outage,))
    broken = ROWS.assign(rides=ROWS["rides"].mask(on(ROWS, outage.first, outage.last), 0))
    excluding = TrainedModel(
        ours.metadata.model_copy(update={"settings": settings}), {0: replace(ours.fits[0], settings=settings)}
    )
    assert forecast(excluding, broken, FIRST, LAST).equals(forecast(excluding, ROWS, FIRST, LAST))
    assert not forecast(ours, broken, FIRST, LAST).equals(forecast(ours, ROWS, FIRST, LAST))


@pytest.mark.parametrize(("step", "spring", "autumn"), [("h", 23, 25), ("15min", 92, 100), ("D", 1, 1)])
def test_days_when_the_clocks_change_have_their_own_length(step, spring, autumn):
    zone = "America/New_York"
    rows = city(21, step, zone)
    model = fit_model(rows, replace(SETTINGS, timezone=zone), cached_fit)
    for day, length in ((date(2024, 3, 10), spring), (date(2024, 11, 3), autumn)):
        times = pd.date_range(day, day + DAY, freq=step, tz=zone, inclusive="left")
        eve = pd.date_range(day - 7 * DAY, day, freq=step, tz=zone, inclusive="left", unit="us")
        forecasts = forecast(model, rows.head(len(eve)).assign(time=eve), day, day)
        assert forecasts["time"].tolist() == times.tolist()
        assert len(forecasts) == length
        assert forecasts["prediction"].notna().all()


def test_weekly_rows_are_forecast_only_on_their_weekday():
    rows = city(7 * 60, "7D")
    model = train(rows, SETTINGS).model
    last = model.metadata.last_day
    assert forecast(model, rows, last + DAY, last + 7 * DAY)["day"].tolist() == [last + 7 * DAY]


@pytest.mark.parametrize("shards", [1, 3])
def test_series_that_start_are_forecast_and_series_that_stopped_are_not(shards):
    day = date(2024, 2, 11)
    rows = stations({"007": 100, "late": 50, "new": 60, "rare": 0.1, "stopped": 30})
    for name, first, last in (("late", 1, 30), ("new", 1, 39), ("stopped", 20, 42)):
        rows = rows[~((rows["station"] == name) & rows["time"].dt.day_of_year.between(first, last))]
    model = train(before(rows, day - 3 * DAY), replace(MANY, shards=shards), cached_fit).model
    forecasts = forecast(model, rows, day, day)
    assert forecasts.groupby("series").size().to_dict() == {"007": 24, "late": 24, "new": 24, "rare": 24}
    assert error(forecasts, rows, "station") < 0.3 * rows.loc[on(rows, day), "rides"].mean()
    alone = forecast(model, rows[rows["station"] == "late"], day, day)
    np.testing.assert_array_equal(alone[ANSWERS], forecasts.loc[forecasts["series"] == "late", ANSWERS])


def test_negative_and_fractional_targets_are_forecast_as_they_are():
    rows = ROWS.assign(rides=(ROWS["rides"] - 150) / 1000)
    model = fit_model(before(rows, FIRST), SETTINGS, cached_fit)
    forecasts = forecast(model, rows, FIRST, LAST)
    assert forecasts["prediction"].min() < -0.1
    assert error(forecasts, rows) < 0.5 * rows["rides"].diff(168).abs().mean()


def test_one_return_lets_no_other_series_or_total_go_under_zero():
    days, random = pd.date_range("2024-01-01", periods=84, tz="UTC"), np.random.default_rng(0)
    rates = {"mug": 0.5, "jug": 1.5, "tray": 0.5}
    rows = pd.concat(
        pd.DataFrame({"time": days, "item": name, "units": random.poisson(rates[name], 84) * 1.0}) for name in rates
    )
    rows = rows.sort_values("time", kind="stable", ignore_index=True)
    rows.loc[(rows["item"] == "tray") & (rows["time"] == days[3]), "units"] = -3
    model = train(before(rows, FIRST), Settings("units", series="item", totals=("item",)), cached_fit).model
    forecasts = forecast(model, rows, FIRST, LAST)
    for found in (forecasts, add_up(model.metadata, forecasts)):
        assert (found.groupby("series")["lower"].min() < 0).to_dict() == {"jug": False, "mug": False, "tray": True}
    later = forecast(model, rows[rows["time"] > days[3]], LAST, LAST)
    assert (later.set_index("series")["lower"] < 0).to_dict() == {"jug": False, "mug": False, "tray": True}
    rows.loc[(rows["item"] == "mug") & on(rows, FIRST), "units"] = -1
    assert forecast(model, rows, LAST, LAST).set_index("series").loc["mug", "lower"] < 0


def test_a_holiday_is_forecast_like_the_weekends_it_resembles():
    rows = city().assign(holiday=0.0)
    for day in (date(2024, 1, 15), date(2024, 2, 7), date(2024, 2, 23), date(2024, 3, 12)):
        sunday = rows.loc[on(rows, day - (day.weekday() + 1) * DAY), ["temp", "sky", "rides"]]
        rows.loc[on(rows, day), [*sunday, "holiday"]] = sunday.assign(holiday=1.0).to_numpy()
    model = fit_model(before(rows, FIRST), replace(SETTINGS, features=("temp", "sky", "holiday")), cached_fit)
    by_hour = forecast(model, rows, day, day)["prediction"]
    assert by_hour[14] > 1.5 * by_hour[8]


def test_hours_that_never_had_a_target_are_not_forecast():
    shop = ROWS[ROWS["hour"].between(9, 17)]
    forecasts = forecast(train(before(shop, FIRST), SETTINGS).model, before(shop, FIRST), FIRST, FIRST)
    assert forecasts["time"].dt.hour.tolist() == list(range(9, 18))
    assert error(forecasts, shop) < 0.5 * shop["rides"].mean()
