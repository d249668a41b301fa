"""Sums over time, from forecasts that are written by hand or simulated."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

from lastgood_core.calendar import Duration
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training import sums, windows

SETTINGS = Settings("units", series="shop", horizon=14, quantiles=(0.95,), totals=("all",), windows=("7d", "month"))
ORIGIN = date(2024, 3, 20)


def grid(first, last, shops="ab", step="D", zone="UTC"):
    times = pd.date_range(first, last, freq=step, tz=zone)
    return pd.DataFrame({"time": times.repeat(len(shops)), "series": list(shops) * len(times)})


def sold(*where, **more):
    """Five units at each time."""
    return grid(*where, **more).rename(columns={"series": "shop"}).assign(units=5.0)


def forecast(*where, **more):
    """Ten units at each time, give or take four."""
    rows = grid(*where, **more).assign(prediction=10.0, mean=10.0, final=10.0, lower=6.0, upper=14.0, cold_start=False)
    return rows.assign(day=rows["time"].dt.date)


HISTORY, AHEAD = sold("2024-02-01", "2024-03-19"), forecast(ORIGIN, "2024-04-02")


def added(ahead=AHEAD, rows=HISTORY, origin=ORIGIN, factors=None, **changes):
    ahead, rows = ahead.reset_index(drop=True), rows.reset_index(drop=True)
    found = windows.add_up(replace(SETTINGS, **changes), factors or {}, origin, ahead, rows)
    return found.set_index(["series", "window"]).sort_index()


def test_a_month_counts_its_actuals_and_only_its_forecast_is_unsure():
    found = added(rows=sold("2024-02-01", "2024-03-25"))
    assert found["mean"].to_dict() == {
        **{(shop, "7d"): 70 for shop in "ab"},
        **{(shop, "month"): 19 * 5 + 12 * 10 for shop in "ab"},
        ("all", "7d"): 140,
        ("all", "month"): 430,
    }
    month = found.loc["a", "month"]
    assert (month["start"], month["end"], month["so_far"]) == (date(2024, 3, 1), date(2024, 3, 31), 95)
    assert 4 * 12**0.5 < month["q95"] - month["mean"] < 4 * 12
    assert month["q95"] == month["upper"] and found["complete"].all()


def test_a_window_past_the_horizon_is_cut_short_and_marked_or_else_left_out():
    found = added(forecast(ORIGIN, "2024-03-26"), windows=("week", "month"))
    assert found.loc["a"][["start", "end", "complete", "mean"]].to_numpy().tolist() == [
        [date(2024, 3, 1), date(2024, 3, 26), False, 95 + 70],
        [date(2024, 3, 18), date(2024, 3, 24), True, 10 + 50],
    ]


def test_a_day_with_neither_actual_nor_forecast_leaves_its_series_and_total_incomplete():
    gap = (HISTORY["shop"] == "b") & (HISTORY["time"] == "2024-03-05")
    earlier = pd.concat([forecast("2024-03-05", "2024-03-19"), AHEAD])
    for rows in HISTORY[~gap], HISTORY.assign(units=HISTORY["units"].mask(gap)):
        found = added(earlier, rows)
        assert found.index[~found["complete"]].tolist() == [("all", "month"), ("b", "month")]
    out_of_stock = HISTORY.assign(units=HISTORY["units"].mask(gap), stock=~gap)
    assert added(rows=out_of_stock, available="stock")["complete"].all()


def test_days_whose_actuals_are_not_known_yet_count_with_their_earlier_forecast():
    earlier = pd.concat([forecast("2024-03-15", "2024-03-19"), AHEAD])
    rows = HISTORY[(HISTORY["shop"] == "a") | (HISTORY["time"] < "2024-03-17")]
    found = added(earlier, rows, delay=Duration.parse("1d")).xs("month", level="window")
    assert found["so_far"].to_dict() == {"a": 18 * 5, "b": 16 * 5, "all": 34 * 5}
    assert (found["mean"] - found["so_far"]).to_dict() == {"a": 130, "b": 150, "all": 280}
    assert found["complete"].all()
    assert not added(delay=Duration.parse("1d")).loc[("a", "month"), "complete"]


def test_closed_days_and_series_that_begin_or_end_leave_no_gap():
    rows = pd.concat([sold("2024-02-01", "2024-03-09", "a"), sold("2024-03-10", "2024-03-19", "b")])
    ahead = forecast(ORIGIN, "2024-03-31", "b")
    found = added(*(one[one["time"].dt.day_of_week < 6] for one in (ahead, rows))).xs("month", level="window")
    assert found["mean"].to_dict() == {"a": 8 * 5, "b": 8 * 5 + 10 * 10, "all": 180}
    assert found["complete"].all() and set(found["end"]) == {date(2024, 3, 31)}


def test_the_day_on_which_the_clocks_go_forward_is_whole():
    hourly, zone = {"step": "h", "zone": "Europe/Berlin"}, {"timezone": "Europe/Berlin", "windows": ("week",)}
    rows = sold("2024-03-10", "2024-03-30 23:00", **hourly)
    week = added(forecast("2024-03-31", "2024-03-31 23:00", **hourly), rows, date(2024, 3, 31), **zone).loc["a", "week"]
    assert (week["mean"], week["complete"]) == (6 * 24 * 5 + 23 * 10, True)


def test_months_make_quarters_and_weeks_make_no_months():
    rows, ahead = sold("2023-01-01", "2024-04-30", step="ME"), forecast("2024-05-01", "2024-10-01", step="MS")
    found = added(ahead, rows, date(2024, 5, 1), period="month", windows=("quarter",)).loc["a"]
    assert found[["end", "mean"]].to_numpy().tolist() == [[date(2024, 6, 30), 25], [date(2024, 9, 30), 30]]
    with pytest.raises(UnusableRowsError, match="whole weeks"):
        added(period="week")


def test_a_cold_starts_days_err_together_and_no_bound_goes_under_the_actuals():
    found = added(AHEAD.assign(cold_start=AHEAD["series"] == "b", lower=0.0, upper=40.0))
    assert found.loc[("a", "7d"), "upper"] < found.loc[("b", "7d"), "upper"] == pytest.approx(7 * 40)
    assert (found["lower"] == found["so_far"]).all()


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
def test_the_holdout_teaches_how_errors_go_together(correlation):
    random, shops = np.random.default_rng(0), [str(number) for number in range(400)]

    def simulated(first):
        rows = forecast(first, pd.Timestamp(first) + pd.Timedelta(days=6), shops)
        shared, own = np.tile(random.normal(size=len(shops)), 7), random.normal(size=len(rows))
        errors = (correlation**0.5 * shared + (1 - correlation) ** 0.5 * own) * 4 / 1.645
        return rows.assign(actual=10 + errors, lead=np.arange(1, 8).repeat(len(shops)))

    holdout = pd.concat(map(simulated, pd.date_range("2023-12-01", periods=13, freq="7D")), ignore_index=True)
    factors = {"series": windows.calibrate(holdout.assign(**sums.terms(holdout)), SETTINGS)}
    ahead = simulated(ORIGIN)
    found = added(ahead, HISTORY[:0], factors=factors, totals=(), windows=("7d",)).xs("7d", level="window")
    true_margin = 4 * (7 + 42 * correlation) ** 0.5
    assert (found["q95"] - 70).tolist() == pytest.approx([true_margin] * len(shops), rel=0.08)
    assert 0.92 <= (ahead.groupby("series")["actual"].sum() <= found["q95"]).mean() <= 0.98


def order_quantities(means, margins, draw):
    """Each shop's 95% quantile for 14 days, after a holdout of 26 fortnights whose actuals `draw` gives."""
    shops = [f"{number:02}" for number in range(len(means))]

    def simulated(first):
        rows = forecast(first, first + pd.Timedelta(days=13), shops)
        mean, margin = np.tile(means, 14), np.tile(margins, 14)
        rows = rows.assign(prediction=mean, mean=mean, final=mean, lower=(mean - margin).clip(0), upper=mean + margin)
        return rows.assign(actual=draw(mean), lead=np.arange(1, 15).repeat(len(shops)))

    holdout = pd.concat(map(simulated, pd.date_range("2023-03-01", periods=26, freq="14D")), ignore_index=True)
    factors = {"series": windows.calibrate(holdout.assign(**sums.terms(holdout)), SETTINGS)}
    found = added(simulated(pd.Timestamp(ORIGIN)), HISTORY[:0], factors=factors, totals=(), windows=("14d",))
    return found["q95"].to_numpy()


def test_slow_and_busy_items_are_both_covered_though_slow_ones_have_narrow_daily_intervals():
    means = np.repeat([0.05, 0.1, 0.3, 1, 3, 10], 5)
    quantiles = order_quantities(means, 2 * means**0.7, np.random.default_rng(0).poisson)
    covered = poisson.cdf(quantiles, 14 * means)
    assert covered.min() >= 0.94 and covered.max() <= 0.99


@pytest.mark.parametrize("noise", [[-1, 0, 1], [-0.5, 0.5]], ids=["steady counts", "no counts"])
def test_a_target_that_is_steadier_than_a_poisson_count_gets_no_such_margin(noise):
    random = np.random.default_rng(0)
    quantiles = order_quantities([100.0] * 10, [1.5] * 10, lambda mean: mean + random.choice(noise, len(mean)))
    assert quantiles - 1400 == pytest.approx(1.645 * np.std(noise) * 14**0.5, rel=0.4)


@pytest.mark.parametrize("factor", [0, 0.5, 3])
def test_the_order_quantity_follows_an_override(factor):
    own = added()
    found = added(AHEAD.assign(final=AHEAD["mean"].mask(AHEAD["series"] == "a", 10 * factor)))
    pd.testing.assert_frame_equal(found[["mean", "lower", "q95"]], own[["mean", "lower", "q95"]])
    for name, figure in {"final": "mean", "final_lower": "lower", "final_q95": "q95"}.items():
        assert found.loc[("a", "7d"), name] == pytest.approx(factor * own.loc[("a", "7d"), figure])
        assert found.loc[("b", "7d"), name] == own.loc[("b", "7d"), name] == own.loc[("b", "7d"), figure]
    assert found.loc[("a", "month"), "final_q95"] >= 19 * 5 + 120 * factor
    assert found.loc[("all", "7d"), "final_q95"] > found.loc[("all", "7d"), "final"] == 70 + 70 * factor


@pytest.mark.parametrize(
    ("mean", "lower", "upper", "wanted"), [(0.01, 0, 1.01, 80.99), (0, 0, 1, 81), (0, 0, 0, 40), (1, -3, 5, 44)]
)
def test_an_override_of_a_forecast_near_0_does_not_multiply_its_safety_stock(mean, lower, upper, wanted):
    ahead = AHEAD.assign(prediction=float(mean), mean=float(mean), lower=lower, upper=upper, final=40.0)
    assert added(ahead, windows=("1d",)).loc[("a", "1d"), "final_q95"] == pytest.approx(wanted)


def test_a_renamed_series_is_not_counted_twice_in_its_total():
    rows = pd.concat([sold("2024-02-01", "2024-03-14", "a"), sold("2024-03-15", "2024-03-19", "b")])
    ahead = pd.concat([forecast("2024-03-15", "2024-03-19", "a"), forecast(ORIGIN, "2024-03-31", "b")])
    found = added(ahead, rows).xs("month", level="window")
    assert found["mean"].to_dict() == {"a": 14 * 5, "b": 5 * 5 + 120, "all": 19 * 5 + 120}
