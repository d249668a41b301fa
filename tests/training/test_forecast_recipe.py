"""The `forecast` recipe on simulated series whose expected values are known."""

import io
import json
from dataclasses import fields, replace
from functools import cache

import holidays
import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import series_codes
from lastgood_training.grid import first_days, periods_of, wall_minutes
from lastgood_training.recipes.base import Query
from lastgood_training.recipes.forecast import fit as fitting
from lastgood_training.recipes.forecast import model as predicting
from lastgood_training.recipes.forecast.blend import Blend, fit_blend
from lastgood_training.recipes.forecast.fit import RECIPE
from lastgood_training.recipes.forecast.panel import ForecastExamples, Inputs

# The step, the steps in a season, the steps in all, the period, and the horizon in periods.
FREQUENCIES = {
    "10min": ("10min", 144, 144 * 35, "day", 2),
    "hourly": ("h", 24, 24 * 70, "day", 7),
    "daily": ("D", 7, 300, "day", 14),
    "weekly": ("W-MON", 52, 220, "week", 13),
    "monthly": ("MS", 12, 100, "month", 12),
    "quarterly": ("QS", 4, 100, "quarter", 4),
}
DAILY = Settings("units", series="shop", horizon=14)


def table(values, step="D", start="2015-01-05", **features):
    """`values` and each feature are by series, and then by time."""
    time = pd.date_range(start, periods=len(next(iter(values.values()))), freq=step, tz="UTC")
    frames = [
        pd.DataFrame({"time": time, "shop": name, "units": units} | {key: one[name] for key, one in features.items()})
        for name, units in values.items()
    ]
    return pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)


def ask(rows, settings, origins=1):
    """The last periods, as that many horizons in a row."""
    periods, horizon = periods_of(rows, settings), settings.horizon
    first = periods.max() + 1 - origins * horizon
    places = np.flatnonzero(periods >= first)
    leads = (periods[places] - first) % horizon + 1
    codes, names = series_codes(rows.iloc[places], settings)
    minutes = wall_minutes(rows["time"].iloc[places], settings.timezone)
    return Query(names, codes, minutes, places, first_days(periods[places] - leads + 1, settings.calendar), leads)


def backtest(rows, settings, origins=1):
    query = ask(rows, settings, origins)
    model = RECIPE.fit(rows.iloc[: query.rows[0]].dropna(subset="units"), settings)
    return model, query


def answers(model, rows, query):
    predictions = model.predict(rows, query)
    found = {"prediction": predictions.values, "mean": predictions.mean, "with_features": predictions.with_features}
    return rows.iloc[query.rows].assign(**found)


def mae(model, rows, query, column="units"):
    found = answers(model, rows, query)
    return (found["prediction"] - found[column]).abs().mean()


def alone(model, learner):
    return replace(model, blend=Blend.fixed(tuple(np.eye(3)[learner])))


def local_alone(model, member):
    weights = np.eye(model.local_blend.by_lead.shape[1])[member]
    return replace(model, local_blend=Blend.fixed(tuple(weights)), learners=None, blend=Blend.fixed((1,)))


@cache
def case(frequency):
    """Three shops of different sizes, each with its own season, slow growth, promotions and 5% of noise."""
    step, season, length, period, horizon = FREQUENCIES[frequency]
    random, t = np.random.default_rng(0), np.arange(length)
    promo = {name: (random.random(length) < 0.15) * 1.0 for name in "abc"}
    values = {
        name: size
        * (1 + 0.4 * np.sin(2 * np.pi * t / season + size))
        * (1 + 0.3 * t / length)
        * (1 + 0.3 * promo[name])
        for name, size in zip("abc", (10, 200, 3000), strict=True)
    }
    noisy = {name: one * random.lognormal(0, 0.05, length) for name, one in values.items()}
    rows = table(noisy, step, promo=promo)
    settings = Settings("units", ("promo",), series="shop", period=period, horizon=horizon)
    return rows, *backtest(rows, settings, origins=2)


@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_every_series_is_forecast_better_than_by_seasonal_naive(frequency):
    rows, model, query = case(frequency)
    _, season, _, period, _ = FREQUENCIES[frequency]
    # Far enough back to be known at every lead.
    back = {"10min": 7, "hourly": 7, "daily": 2}[frequency] * season if period == "day" else season
    found = answers(model, rows.assign(naive=rows.groupby("shop")["units"].shift(back)), query)
    errors = found[["prediction", "naive"]].sub(found["units"], axis=0).abs().groupby(found["shop"]).mean()
    assert (errors["prediction"] < errors["naive"]).all()
    assert (errors["prediction"] / errors["naive"]).mean() < 0.75


@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_a_forecast_reads_only_the_lookback_before_its_origin(frequency):
    rows, model, query = case(frequency)
    together = model.predict(rows, query)
    days = wall_minutes(rows["time"], "UTC") // 1440
    for origin in np.unique(query.known_before):
        places = np.flatnonzero(query.known_before == origin)
        changed = rows.assign(units=rows["units"].mask(days >= origin, 1e6))[days >= origin - model.lookback_days]
        apart = model.predict(changed, query.take(places))
        np.testing.assert_allclose(apart.values, together.values[places], rtol=1e-5)
        np.testing.assert_allclose(apart.mean, together.mean[places], rtol=1e-5)


@pytest.mark.parametrize("frequency", ["hourly", "daily", "monthly"])
def test_a_model_is_stored_as_text_and_plain_arrays_and_a_second_fit_gives_the_same(frequency):
    rows, model, query = case(frequency)
    files = model.save()
    assert json.loads(files["state.json"])["series"] == ["a", "b", "c"]
    assert {one.dtype.kind for one in np.load(io.BytesIO(files["arrays.npz"]), allow_pickle=False).values()} == {*"fi"}
    assert all(files[name].startswith(b"tree\n") for name in files.keys() - {"state.json", "arrays.npz"})
    assert answers(RECIPE.load(files, model.settings), rows, query).equals(answers(model, rows, query))
    assert backtest(rows, model.settings, origins=2)[0].save() == files


@cache
def reverting(period):
    """Series whose shocks reverse in the next period, which no local forecast expects and every learner can find."""
    random, (step, length) = np.random.default_rng(1), {"day": ("D", 18), "month": ("MS", 60)}[period]
    shocks = random.normal(0, 5, (150, length))
    for t in range(1, length):
        shocks[:, t] -= 0.85 * shocks[:, t - 1]
    rows = table({f"s{number}": 100 + one for number, one in enumerate(shocks)}, step)
    return rows, *backtest(rows, Settings("units", series="shop", period=period), origins=2)


@pytest.mark.parametrize("period", ["day", "month"])
@pytest.mark.parametrize("learner", [1, 2], ids=["linear", "trees"])
def test_each_learner_finds_what_the_local_forecasts_miss_and_has_a_share_of_the_blend(period, learner):
    rows, model, query = reverting(period)
    local = min(mae(local_alone(model, member), rows, query) for member in range(model.local_blend.by_lead.shape[1]))
    assert mae(alone(model, learner), rows, query) < 0.9 * local
    assert mae(model, rows, query) < local
    assert model.blend.by_lead[0, learner] > 0.1


def test_the_trees_find_an_effect_that_is_not_linear():
    random = np.random.default_rng(2)
    temp = {f"s{number}": random.uniform(0, 30, 80) for number in range(60)}
    rows = table(
        {name: 100 + 3 * np.abs(one - 15) + random.normal(0, 2, 80) for name, one in temp.items()}, "MS", temp=temp
    )
    model, query = backtest(rows, Settings("units", ("temp",), series="shop", period="month", horizon=2))
    assert mae(alone(model, 2), rows, query) < 0.6 * mae(alone(model, 1), rows, query)


@pytest.mark.parametrize("part", ["network", "trees"])
def test_each_part_of_the_effect_model_learns_a_promotion(part):
    rows, model, query = case("hourly")
    query = query.take(np.flatnonzero(query.known_before == query.known_before.min()))
    effects, network = model.effects, model.effects.networks[0]
    silent = replace(network, layers=[0 * values for values in network.layers])
    kept = replace(effects, boosters=[]) if part == "network" else replace(effects, networks=[silent])
    base = replace(local_alone(model, 1), effects=kept)
    lift = base.predict(rows.assign(promo=rows["promo"].mask(rows.index.isin(query.rows), 1.0)), query).values
    lift /= base.predict(rows.assign(promo=rows["promo"].mask(rows.index.isin(query.rows), 0.0)), query).values
    assert {"network": 1.25, "trees": 1.07}[part] < np.median(lift) < 1.35


@pytest.mark.parametrize("member", [1, 2, 3, 4], ids=["theta", "damped", "drift", "mean"])
def test_each_local_forecast_of_monthly_data_follows_a_trend_and_a_season(member):
    t = np.arange(96)
    rows = table({"a": (100 + t) * (1 + 0.3 * np.sin(np.pi * t / 6))}, "MS")
    model, query = backtest(rows, Settings("units", series="shop", period="month", horizon=12))
    assert mae(local_alone(model, 0), rows, query) == pytest.approx(12, rel=1e-4)
    assert mae(local_alone(model, member), rows, query) < 6


def test_a_level_that_wanders_is_followed_nearly_as_well_as_by_the_last_value():
    walks = 500 + np.random.default_rng(3).normal(0, 3, (10, 200)).cumsum(axis=1)
    rows = table({f"s{number}": walk for number, walk in enumerate(walks)})
    model, query = backtest(rows, replace(DAILY, horizon=1), origins=40)
    best = np.abs(np.diff(walks[:, -41:])).mean()
    assert mae(model, rows, query) < 1.1 * best
    assert mae(local_alone(model, 2), rows, query) < 1.15 * best


@pytest.mark.parametrize("share_of_far_rows", [0.5, 0.9])
def test_the_blend_moves_to_the_member_that_is_best_at_each_lead(share_of_far_rows):
    random, rows = np.random.default_rng(4), np.arange(4000)
    far, series, errors = (random.random(4000) < share_of_far_rows) * 1.0, rows // 500, random.normal(0, 1, (4000, 5))
    errors[far == 0, 0] *= 0.2
    errors[far == 1, 1] *= 0.2
    ones = {one.name: np.ones(4000) for one in fields(Inputs) if one.name != "names"}
    examples = ForecastExamples(Inputs(**ones | {"farness": far}, names={}), np.ones(4000), series, rows % 500)
    blend = fit_blend(Blend.fixed((1,) * 5), errors, examples, 2)
    near, distant = blend.weights(np.array([0.0, 1.0]))
    assert min(near[0], distant[1]) > 0.6


def test_a_month_of_hours_whose_level_wanders_is_forecast_better_than_by_repeating_yesterday():
    random, hours = np.random.default_rng(10), np.arange(24 * 44)
    shape = 1 + 0.3 * np.sin(2 * np.pi * hours / 24)
    rows = table({name: 100 * shape * np.exp(random.normal(0, 0.01, len(hours)).cumsum()) for name in "abc"}, "h")
    model, query = backtest(rows, replace(DAILY, horizon=1), origins=14)
    found = answers(model, rows.assign(yesterday=rows.groupby("shop")["units"].shift(24)), query)
    assert mae(model, rows, query) < (found["yesterday"] - found["units"]).abs().mean()


def test_the_mean_of_sparse_counts_adds_up_where_the_median_is_zero():
    random, rates = np.random.default_rng(5), np.linspace(0.03, 0.5, 120)
    rows = table({f"s{rate:.3f}": random.poisson(rate, 250) * 1.0 for rate in rates})
    model, query = backtest(rows, DAILY, origins=3)
    found = answers(model, rows, query)
    assert found["mean"].mean() == pytest.approx(rates.mean(), rel=0.05)
    assert (found["prediction"] == 0).mean() > 0.9


@pytest.mark.parametrize(("step", "period", "season"), [("D", "day", 7), ("MS", "month", 12)])
def test_flat_zero_and_repeating_series_stay_exact_beside_a_huge_one(step, period, season):
    random = np.random.default_rng(6)
    exact = {"zero": np.zeros(112), "flat": np.full(112, 7.0), "rota": 3.0 + np.arange(112) % season}
    rows = table(exact | {"huge": random.lognormal(13, 0.4, 112).round()}, step)
    model, query = backtest(rows, replace(DAILY, period=period))
    found = answers(model, rows, query).query("shop != 'huge'")
    np.testing.assert_array_equal(found["prediction"], found["units"])
    np.testing.assert_allclose(found["mean"], found["units"], rtol=1e-6)


def test_closed_weekdays_and_a_stamp_that_moves_change_nothing_on_the_other_days():
    rows = table({"a": 50.0 + 10 * (np.arange(112) % 7) + np.random.default_rng(7).normal(0, 1, 112)})
    rows = rows[rows["time"].dt.day_of_week < 5].reset_index(drop=True)
    moved = rows.assign(time=rows["time"] + pd.to_timedelta(np.where(rows.index < 60, 4, 5), unit="h"))
    (model, query), (other, other_query) = (backtest(one, replace(DAILY, horizon=12)) for one in (rows, moved))
    assert mae(model, rows, query) < 2
    np.testing.assert_array_equal(other.predict(moved, other_query).values, model.predict(rows, query).values)


def test_a_holiday_and_the_day_after_it_are_learned_from_the_calendar():
    days = pd.date_range("2015-01-05", "2018-07-10")
    closed = np.array([day in holidays.US(years=day.year) for day in days])
    expected = 100 * np.where(closed, 0.3, np.where(np.roll(closed, 1), 1.4, 1))
    rows = table({"a": expected * np.random.default_rng(8).lognormal(0, 0.03, len(days))})
    model, query = backtest(rows, replace(DAILY, holidays="US-NY"))
    by_day = answers(model, rows, query).set_index("time")["prediction"]
    assert by_day["2018-07-04"] < 50
    assert by_day["2018-07-05"] > 120
    assert by_day["2018-07-09"] == pytest.approx(100, abs=8)


@pytest.mark.parametrize(
    ("rule", "start"),
    [("ME", 0), ("BME", 0), ("BMS", 0), ("WOM-2FRI", 0), ("ME", -150)],
    ids=["last day", "last working day", "first working day", "second Friday", "signed"],
)
def test_a_doubling_on_one_day_of_each_month_is_forecast_for_the_series_that_has_it(rule, start):
    days, random = pd.date_range("2015-01-05", periods=760), np.random.default_rng(11)
    expected = {"a": 100 + 100 * days.isin(pd.date_range(days[0], days[-1], freq=rule)), "b": np.full(760, 100)}
    rows = table({name: start + one + random.normal(0, 4, 760) for name, one in expected.items()}, usual=expected)
    model, query = backtest(rows, replace(DAILY, horizon=35))
    found = answers(RECIPE.load(model.save(), model.settings), rows, query)
    np.testing.assert_allclose(found["prediction"] - start, found["usual"], rtol=0.06)


def test_a_payday_that_a_weekend_moves_to_friday_is_forecast_on_that_friday():
    days = pd.date_range("2015-01-05", "2017-06-30")  # The 25th of June 2017 is a Sunday.
    paydays = [pd.offsets.BDay().rollback(day) for day in days[days.day == 25]]
    expected = {"a": 100 + 60 * days.isin(paydays)}
    rows = table({"a": expected["a"] * np.random.default_rng(12).lognormal(0, 0.04, len(days))}, usual=expected)
    model, query = backtest(rows, DAILY)
    found = answers(model, rows, query)
    np.testing.assert_allclose(found["prediction"], found["usual"], rtol=0.06)


def test_weekly_data_follows_a_holiday_that_moves():
    weeks = pd.date_range("2015-01-05", "2019-05-27", freq="W-MON")
    fridays = pd.DatetimeIndex(holidays.GB(years=range(2015, 2020)).get_named("Good Friday"))
    expected = {"a": 400 + 320 * weeks.isin(fridays - pd.Timedelta(days=4))}
    rows = table({"a": expected["a"] * np.random.default_rng(13).lognormal(0, 0.04, len(weeks))}, "7D", usual=expected)
    model, query = backtest(rows, replace(DAILY, period="week", horizon=13, holidays="GB"))
    found = answers(model, rows, query)
    np.testing.assert_allclose(found["prediction"], found["usual"], rtol=0.08)


def test_a_yearly_season_is_kept_in_the_model_and_needs_no_long_lookback():
    days = pd.date_range("2015-01-05", "2018-12-20")
    expected = np.where(days.month == 12, 200, 100)
    rows = table({"a": expected * np.random.default_rng(9).lognormal(0, 0.03, len(days))})
    model, query = backtest(rows, replace(DAILY, horizon=28))
    assert model.lookback_days < 100
    assert model.predict(rows.tail(28 + model.lookback_days), query).values[-10:].mean() > 170


@pytest.mark.parametrize("frequency", ["daily", "monthly"])
def test_new_short_and_ended_series_get_forecasts_of_their_own_size(frequency):
    rows, model, query = case(frequency)
    query = query.take(np.flatnonzero(query.known_before == query.known_before.min()))
    history, usual = rows.iloc[: query.rows[0]], rows.iloc[query.rows].groupby("shop")["units"].mean()
    new = history[history["shop"] == "b"].tail(3).assign(shop="new")
    ended = history[history["shop"] == "c"].iloc[:-10]
    found = model.predict(pd.concat([ended, new]), replace(query, names=["a", "new", "c"]))
    means = pd.Series(found.values).groupby(query.series).mean()
    np.testing.assert_allclose(means, usual, rtol=0.5)
    assert np.isfinite(model.predict(history, replace(query, names=["x", "y", "z"])).values).all()


def test_missing_features_are_imputed_and_marked_but_static_attributes_are_not_missed():
    rows, _, _ = case("daily")
    rows = rows.assign(region=rows["shop"].map({"a": "north", "b": "south", "c": "south"}))
    for features, marked in ((("region",), True), (("region", "promo"), False)):
        model, query = backtest(rows, replace(DAILY, features=features))
        found = model.predict(rows.iloc[: query.rows[0]], query)
        assert (found.with_features == marked).all()
        assert np.median(np.abs(found.values / rows["units"].to_numpy()[query.rows] - 1)) < 0.1


def test_a_table_too_large_for_one_panel_is_sampled_and_forecast_in_parts(monkeypatch):
    rows, model, query = case("daily")
    whole = answers(model, rows, query)
    for module in (fitting, predicting):
        monkeypatch.setattr(module, "CELLS_AT_ONCE", 300)
    pd.testing.assert_frame_equal(answers(model, rows, query), whole)
    sampled = answers(backtest(rows, model.settings, origins=2)[0], rows, query)
    assert (sampled["prediction"] / sampled["units"] - 1).abs().groupby(sampled["shop"]).mean().max() < 0.1


@pytest.mark.parametrize("length", [1, 2, 5, 13])
@pytest.mark.parametrize(("step", "period"), [("h", "day"), ("D", "day"), ("W-MON", "week"), ("QS", "quarter")])
def test_a_few_rows_are_enough_for_a_forecast(length, step, period):
    rows = table({"a": 20.0 + np.arange(length + 48) % 3}, step, price={"a": np.arange(length + 48.0)})
    settings = Settings("units", ("price",), series="shop", period=period, step_minutes=60 if step == "h" else None)
    found = RECIPE.fit(rows.head(length), settings).predict(rows, ask(rows, settings))
    np.testing.assert_allclose(found.values, 21, atol=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"holidays": "Atlantis"}, "such as US-CA"),
        ({"holidays": "US-XX"}, "such as US-CA"),
        ({"params": {"trees": 3}}, "has no trees"),
        ({"params": {"learning_rate": "fast"}}, "give learning_rate a number"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_row_is_read(change, message):
    with pytest.raises(UnusableRowsError, match=message):
        RECIPE.check(replace(DAILY, **change))


def test_scikit_learns_names_for_parameters_reach_the_trees():
    rows, model, _ = case("monthly")
    params = {"max_iter": 6, "max_leaf_nodes": 3, "min_samples_leaf": 5, "max_depth": None, "random_state": 1}
    trees = backtest(rows, replace(model.settings, params=params))[0].learners.booster.dump_model()["tree_info"]
    assert [tree["num_leaves"] for tree in trees] == [3] * 6


@pytest.mark.parametrize("frequency", ["hourly", "daily", "monthly"])
def test_a_lone_spike_hardly_moves_the_forecast_and_a_lasting_jump_does(frequency):
    step, season, length, period, horizon = FREQUENCIES[frequency]
    units = np.random.default_rng(0).poisson(250 + 75 * np.sin(np.arange(length) * 2 * np.pi / season))
    rows = table({"a": units.astype(float)}, step, "2015-01-01")
    model, query = backtest(rows, replace(DAILY, period=period, horizon=horizon))
    origin, steps = query.rows[0], len(query) // horizon

    def change(first, last, factor):
        edited = rows.assign(units=rows["units"] * np.where(rows.index.to_series().between(first, last), factor, 1))
        return model.predict(edited, query).values.mean() / model.predict(rows, query).values.mean()

    for back in (1, 3, 7):
        assert change(origin - back, origin - back, 40) == pytest.approx(1, abs=0.15)
    assert change(origin - 4 * steps, origin, 5) > 1.5


def test_a_lone_spikes_size_does_not_reach_the_forecast_through_earlier_years():
    random, days = np.random.default_rng(0), np.arange(800)
    yearly = 250 + 100 * np.sin(days * 2 * np.pi / 365)
    rows = table({name: yearly + random.normal(0, 20, len(days)) for name in "ab"}, "D", "2015-01-01")
    # The typo comes after training, as it does between two retrains.
    model, query = backtest(rows, DAILY, origins=2)[0], ask(rows, DAILY)

    def with_typo(value):
        edited = rows.assign(units=rows["units"].mask(rows.index == query.rows[0] - 6, value))
        return model.predict(edited, query).values

    assert with_typo(7e9) == pytest.approx(with_typo(2500), rel=1e-6)
