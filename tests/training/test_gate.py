import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import Duration
from lastgood_core.settings import Exclusion, Settings
from lastgood_training.candidate import Candidate, train
from lastgood_training.gate import judge
from lastgood_training.gate.significance import is_worse
from lastgood_training.model import TrainedModel
from tests.support.simulated import SETTINGS, before, cached_fit, city, flowers, on, stations

ROWS = city(112).assign(
    hour=lambda rows: rows["time"].dt.hour * 1.0, weekday=lambda rows: rows["time"].dt.day_of_week * 1.0
)
PLAIN = replace(SETTINGS, recipe="plain", features=("hour", "weekday", "temp", "sky"))
CLASSES = Settings("kind", ("petal", "stem", "month"), "plain", "classification", timed=False, key=("id",))
DAY, WEEK = date(2024, 3, 18), timedelta(weeks=1)
NOW = before(ROWS, DAY)
both_recipes = pytest.mark.parametrize("settings", [SETTINGS, PLAIN], ids=["forecast", "plain"])


def last_weeks(settings):
    return train(before(ROWS, DAY - WEEK), settings, cached_fit).model


def failed(rows, settings, production):
    checks = judge(train(rows, settings, cached_fit), production, rows, cached_fit)
    json.dumps([vars(check) for check in checks], allow_nan=False)
    return {check.name for check in checks if not check.passed}


def with_newest(weeks, values):
    return NOW.assign(rides=NOW["rides"].mask(on(NOW, DAY - weeks * WEEK, DAY), values))


SABOTAGE = {
    "shuffled": (NOW.assign(rides=np.random.default_rng(0).permutation(NOW["rides"])), "beats_constant"),
    "zeroed": (with_newest(2, 0), "newest_days"),
    "tenfold": (with_newest(1, NOW["rides"] * 10), "newest_days"),
    "shifted": (with_newest(1, NOW["rides"].shift(5)), "newest_days"),
    "stuck feature": (NOW.assign(temp=12.0), "features"),
}


@both_recipes
def test_a_clean_retrain_passes_with_no_further_fit(settings):
    candidate = train(NOW, settings, cached_fit)
    checks = judge(candidate, last_weeks(settings), NOW, fitter=None)
    assert [check.sentence for check in checks if not check.passed] == []
    assert {"beats_constant", "production", "features", "limit", "newest_days"} <= {check.name for check in checks}


@both_recipes
@pytest.mark.parametrize("sabotage", SABOTAGE)
def test_spoiled_data_is_refused(settings, sabotage):
    rows, check = SABOTAGE[sabotage]
    assert check in failed(rows, settings, last_weeks(settings))


@both_recipes
@pytest.mark.parametrize("newer_by", [WEEK, 0 * WEEK])
def test_a_crippled_estimator_is_refused_with_or_without_new_days(settings, newer_by):
    # The `forecast` recipe's blend makes up for crippled trees, so it loses its features as well.
    features = () if settings.recipe == "forecast" else settings.features
    crippled = replace(settings, params={"max_iter": 1}, features=features)
    assert {"production", "limit"} <= failed(before(ROWS, DAY - WEEK + newer_by), crippled, last_weeks(settings))


def test_a_constant_model_is_refused_even_as_the_first():
    assert failed(NOW, replace(PLAIN, estimator="sklearn.dummy.DummyRegressor"), None) == {"beats_constant"}


def test_a_refit_that_went_wrong_is_refused_though_its_holdout_is_good():
    good = train(NOW, SETTINGS, cached_fit)
    wrong = train(SABOTAGE["shuffled"][0], SETTINGS, cached_fit).model.fits
    checks = judge(Candidate(TrainedModel(good.model.metadata, wrong), good.holdout), None, NOW)
    assert [check.name for check in checks if not check.passed] == ["refit"]


def test_excluding_the_spoiled_days_lets_the_retrain_through():
    settings = replace(PLAIN, exclude=(Exclusion(DAY - WEEK, DAY - timedelta(days=2)),))
    spoiled = NOW.assign(rides=NOW["rides"].mask(on(NOW, DAY - WEEK, DAY - timedelta(days=2)), 0))
    assert failed(spoiled, settings, last_weeks(PLAIN)) == set()


@both_recipes
def test_doubled_demand_is_promoted_within_four_retrains(settings):
    rows = ROWS.assign(rides=ROWS["rides"].mask(ROWS["time"].dt.date >= DAY - WEEK, ROWS["rides"] * 2))
    assert any(not failed(before(rows, DAY + weeks * WEEK), settings, last_weeks(settings)) for weeks in range(4))


def test_the_limit_makes_no_allowance_for_a_holdout_restated_in_another_unit():
    settings = replace(PLAIN, holdout_days=21)
    assert "limit" in failed(with_newest(4, NOW["rides"] * 60), settings, last_weeks(settings))


@both_recipes
@pytest.mark.parametrize("days", [21, 30, 77])
def test_a_first_version_is_refused_only_if_its_newest_days_are_spoiled(settings, days):
    rows = ROWS.head(24 * days)
    assert failed(rows, settings, None) == set()
    spoiled = rows.assign(rides=rows["rides"].mask(rows.index >= 24 * (days - 5), rows["rides"] * 10))
    checks = judge(train(spoiled, settings, cached_fit), None, spoiled)
    [check] = [check for check in checks if check.name == "newest_days"]
    assert not check.passed
    assert "lastgood promote" in check.sentence


def test_one_day_that_would_loosen_the_limit_is_refused():
    rows = NOW.assign(rides=NOW["rides"].mask(on(NOW, DAY - timedelta(days=3)), NOW["rides"] * 10))
    assert "newest_days" in failed(rows, PLAIN, last_weeks(PLAIN))


def test_the_newest_days_are_checked_when_production_predicts_something_else():
    rows = SABOTAGE["tenfold"][0].rename(columns={"rides": "trips"})
    assert "newest_days" in failed(rows, replace(PLAIN, target="trips"), last_weeks(PLAIN))


@pytest.mark.parametrize("rows", [NOW.drop(columns="temp"), NOW.assign(temp=np.nan)], ids=["absent", "empty"])
def test_a_production_whose_feature_is_gone_is_compared_by_its_stored_errors(rows):
    without = replace(PLAIN, features=("hour", "weekday", "sky"))
    assert failed(rows, without, last_weeks(PLAIN)) == {"production", "limit"}
    renamed = replace(without, features=(*without.features, "degrees"))
    assert failed(rows.assign(degrees=NOW["temp"]), renamed, last_weeks(PLAIN)) == set()


def test_a_production_with_another_target_does_not_block():
    assert failed(NOW.rename(columns={"rides": "trips"}), replace(PLAIN, target="trips"), last_weeks(PLAIN)) == set()


def test_a_better_recipe_passes_on_the_same_data():
    assert failed(before(ROWS, DAY - WEEK), SETTINGS, last_weeks(replace(PLAIN, features=("hour",)))) == set()


def test_an_older_candidate_is_judged_on_its_quality_alone():
    assert failed(before(ROWS, DAY - WEEK), SETTINGS, train(NOW, SETTINGS, cached_fit).model) == set()


def test_mostly_zero_series_pass_unless_shuffled():
    rows, settings = stations(dict.fromkeys("abcd", 0.12)), replace(SETTINGS, series="station")
    production = train(rows.head(-4 * 24 * 7), settings, cached_fit).model
    assert failed(rows, settings, production) == set()
    assert failed(rows, settings, None) == set()
    shuffled = rows.assign(rides=np.random.default_rng(0).permutation(rows["rides"]))
    assert "history" in failed(shuffled, settings, production)


def test_classifiers_are_judged_on_weighted_f1():
    rows = flowers(900)
    production = train(rows.head(600), CLASSES, cached_fit).model
    shuffled = rows.assign(kind=np.random.default_rng(0).permutation(rows["kind"]))
    assert failed(rows, CLASSES, production) == set()
    assert "beats_constant" in failed(shuffled, CLASSES, production)
    assert failed(rows, replace(CLASSES, features=("stem", "month")), production) == {"production"}


def test_without_a_time_no_fit_is_judged_on_rows_that_it_has_seen():
    settings, rows = Settings("petal", ("stem", "kind"), "tabular", timed=False, key=("id",)), flowers(900)
    # This tree's refit knows every row's target, and on new rows it is the worse model.
    memorising = replace(settings, estimator="sklearn.tree.DecisionTreeRegressor")
    assert failed(rows, settings, train(rows, memorising, cached_fit).model) == set()
    assert "production" in failed(rows, memorising, train(rows, settings, cached_fit).model)


def test_without_a_time_a_retrain_on_spoiled_new_rows_is_refused():
    settings, rows = replace(CLASSES, recipe="tabular"), flowers(900)
    production = train(rows.head(600), settings, cached_fit).model
    assert failed(rows, settings, production) == set()
    assert failed(rows.assign(kind=rows["kind"].mask(rows.index >= 600, "tea")), settings, production) == {"production"}


def test_regression_without_a_time_is_compared_row_by_row():
    settings, rows = Settings("petal", ("stem", "kind"), "plain", timed=False, key=("id",)), flowers(900)
    production = train(rows.head(600), settings).model
    assert failed(rows, settings, production) == set()
    assert "production" in failed(rows, replace(settings, features=("stem",)), production)


def with_holdout(candidate, **columns):
    return Candidate(candidate.model, candidate.holdout.assign(**columns))


@pytest.mark.parametrize(("gain", "passes"), [(0.02, False), (0.1, True)])
def test_a_constant_must_be_beaten_clearly(gain, passes):
    candidate = train(NOW, PLAIN, cached_fit)
    actual = candidate.holdout["actual"]
    barely_better = with_holdout(candidate, prediction=actual.median() + gain * (actual - actual.median()))
    assert {check.name: check.passed for check in judge(barely_better, None, NOW)}["beats_constant"] == passes


@pytest.mark.parametrize(
    ("gaps", "worse"),
    [([1.0, 1.1, 0.9, 1.0], True), ([0.2, 0.21, 0.19, 0.2], False), ([9.0, -6.0, 7.0, -6.0], False)],
    ids=["steady and large", "steady but small", "large but noise"],
)
def test_only_a_gap_that_is_both_large_and_significant_makes_a_candidate_worse(gaps, worse):
    rival_errors = np.full(4, 10.0)
    assert is_worse(rival_errors + gaps, rival_errors, margin=0.05) == worse


def compared(rows, settings, production):
    checks = judge(train(rows, settings, cached_fit), production, rows, cached_fit)
    return next(check.figures.get("compared") for check in checks if check.name == "production")


def test_only_the_days_that_production_has_not_seen_are_compared():
    assert compared(NOW, replace(SETTINGS, features=("temp",)), last_weeks(SETTINGS)) == 7


def test_only_the_rows_that_both_held_out_are_compared():
    # With no key, rows are held out by their features, so these two hold out different fifths.
    rows, settings = flowers(1500), Settings("petal", ("stem", "kind"), "plain", timed=False)
    production = train(rows, replace(settings, features=("stem", "kind", "month"))).model
    assert 30 < compared(rows, settings, production) < 100, "about one row in 25"


def test_newest_days_with_the_usual_total_and_another_shape_are_refused():
    candidate = train(NOW, SETTINGS, cached_fit)
    holdout = candidate.holdout
    hour, newest = holdout["time"].dt.hour, on(holdout, DAY - WEEK, DAY)
    # A usual day is 20% too high throughout. The newest are 35% off, and in both directions.
    factor = np.where(newest, np.where(hour % 2, 1.35, 0.65), np.where(hour % 2, 1.22, 1.18))
    checks = judge(with_holdout(candidate, prediction=holdout["actual"] * factor), last_weeks(SETTINGS), NOW)
    assert "newest_days" in {check.name for check in checks if not check.passed}


def verdict(name, candidate, production, rows):
    return next(check for check in judge(candidate, production, rows, cached_fit) if check.name == name)


def test_a_forecaster_worse_than_seasonal_naive_is_refused_even_as_the_first():
    good = train(NOW, SETTINGS, cached_fit)
    actual, naive = good.holdout["actual"], good.holdout["naive"]
    bad = with_holdout(good, prediction=actual + 1.3 * (naive - actual))
    assert verdict("beats_naive", good, last_weeks(SETTINGS), NOW).passed
    assert not verdict("beats_naive", bad, last_weeks(SETTINGS), NOW).passed
    assert not verdict("beats_naive", bad, None, NOW).passed
    assert not verdict("beats_naive", tuned(bad), None, NOW).passed


def tuned(candidate, **changes):
    metadata = candidate.model.metadata
    settings = replace(metadata.settings, **(changes or {"params": {"max_iter": 50}}))
    return Candidate(
        TrainedModel(metadata.model_copy(update={"settings": settings}), candidate.model.fits), candidate.holdout
    )


def test_a_large_series_does_not_hide_a_small_one_from_the_floor_unless_the_metric_is_unscaled():
    rows, settings = stations({"large": 3000, "small": 10}), replace(SETTINGS, series="station")
    good = train(rows, settings, cached_fit)
    holdout = good.holdout
    bad = tuned(with_holdout(good, prediction=holdout["prediction"] + 30 * (holdout["series"] == "small")))
    assert not verdict("beats_naive", bad, None, rows).passed
    assert "WAPE" in (by_wape := verdict("beats_naive", tuned(bad, metric="wape"), None, rows)).sentence
    assert by_wape.figures["wape"] < by_wape.figures["naive_wape"]


def coarse(frequency, values):
    time = pd.date_range("2018-01-01", periods=len(values), freq=frequency, tz="UTC", unit="us")
    return pd.DataFrame({"time": time, "rides": np.asarray(values, dtype=float)})


PERIODS = [("D", "day", 1, 90), ("W-MON", "week", 4, 40), ("MS", "month", 6, 30), ("QS", "quarter", 2, 12)]


@pytest.mark.parametrize(("frequency", "period", "horizon", "count"), PERIODS)
def test_pure_noise_gets_a_first_version_and_a_retrain_and_a_tenfold_end_does_not(frequency, period, horizon, count):
    settings = Settings("rides", period=period, horizon=horizon)
    rows = coarse(frequency, np.random.default_rng(count).normal(100, 10, count))
    first = rows.head(-7 if period == "day" else -1)
    assert failed(first, settings, None) == set()
    production = train(first, settings, cached_fit).model
    assert failed(rows, settings, production) == set()
    for factor in (10, 0):
        spoiled = rows.assign(rides=rows["rides"].mask(rows.index >= len(first), rows["rides"] * factor))
        assert "newest_days" in failed(spoiled, settings, production)


def test_plain_keeps_the_constant_as_its_floor():
    rows = NOW.assign(rides=np.random.default_rng(0).poisson(50, len(NOW)) * 1.0)
    assert failed(rows, PLAIN, None) == {"beats_constant"}


def test_new_settings_are_judged_over_the_whole_horizon():
    settings = replace(PLAIN, horizon=14)
    check = verdict("production", train(NOW, replace(settings, params={"max_iter": 1})), last_weeks(settings), NOW)
    assert not check.passed
    assert check.figures["compared"] > 14


def test_other_horizons_are_compared_at_the_leads_that_both_have():
    candidate = train(NOW, replace(SETTINGS, horizon=5), cached_fit)
    holdout = candidate.holdout
    late, early = (
        with_holdout(candidate, prediction=holdout["prediction"].mask(leads, 0))
        for leads in (holdout["lead"] > 1, holdout["lead"] == 1)
    )
    checks = judge(late, last_weeks(SETTINGS), NOW, cached_fit)
    assert [check.passed for check in checks if check.name in ("production", "limit")] == [True, True]
    production = last_weeks(replace(PLAIN, features=("hour", "weekday")))
    assert "at the leads that both have" in verdict("production", late, production, NOW).sentence
    assert verdict("production", late, production, NOW).passed
    assert not verdict("production", early, production, NOW).passed


def test_a_production_that_shares_no_lead_leaves_it_to_a_person():
    candidate = train(NOW, replace(PLAIN, delay=Duration.parse("2d")), cached_fit)
    check = verdict("production", candidate, last_weeks(PLAIN), NOW)
    assert (check.outcome, "none of its leads" in check.sentence) == ("not_checked", True)


@pytest.mark.parametrize(("metric", "passes"), [("mae", True), ("rmse", False)])
def test_production_is_compared_on_the_pipelines_metric(metric, passes):
    settings = replace(PLAIN, metric=metric)
    candidate = train(NOW, settings, cached_fit)
    holdout = candidate.holdout
    # Exact but for one hour of each day, which is off by 20 times the MAE.
    miss = 20 * candidate.model.metadata.metrics["holdout_mae"] * (holdout["time"].dt.hour == 8)
    check = verdict(
        "production", with_holdout(candidate, prediction=holdout["actual"] + miss), last_weeks(settings), NOW
    )
    assert (check.passed, metric.upper() in check.sentence) == (passes, True)


@pytest.mark.parametrize("metric", ["log_loss", "roc_auc"])
def test_classifiers_are_judged_on_the_pipelines_metric(metric):
    rows, settings = flowers(900), replace(CLASSES, metric=metric, params={"n_estimators": 30, "min_samples_leaf": 5})
    production = train(rows.head(600), settings).model
    shuffled = rows.assign(kind=np.random.default_rng(0).permutation(rows["kind"]))
    checks = judge(train(rows, settings), production, rows)
    assert all(check.passed for check in checks)
    assert {check.name for check in checks if metric in check.figures} == {"beats_constant", "production"}
    assert failed(shuffled, settings, None) == {"beats_constant"}
    assert "production" in failed(rows, replace(settings, features=("stem", "month")), production)


def test_a_week_off_is_not_a_fault_though_no_calendar_names_it():
    off = on(NOW, DAY - WEEK, DAY - timedelta(days=3))
    saturday = NOW.loc[on(NOW, DAY - timedelta(days=9)), "rides"].to_numpy()
    rows = NOW.assign(rides=NOW["rides"].mask(off, np.resize(0.7 * saturday, len(NOW)).round()))
    assert failed(rows, PLAIN, last_weeks(PLAIN)) == set()


@pytest.mark.parametrize(("holidays", "factor", "passes"), [(None, 3.3, False), ("US", 3.3, True), ("US", 8, False)])
def test_days_near_a_public_holiday_may_have_twice_the_error(holidays, factor, passes):
    rows = before(ROWS, date(2024, 2, 22))  # Presidents' Day was on the 19th.
    candidate = tuned(train(rows, PLAIN, cached_fit), holidays=holidays)
    actual = candidate.holdout["actual"]
    error = np.where(on(candidate.holdout, date(2024, 2, 17), date(2024, 2, 21)), 0.05 * factor, 0.05)
    production = train(before(ROWS, date(2024, 2, 15)), replace(PLAIN, params={"max_iter": 1}), cached_fit).model
    check = verdict("newest_days", with_holdout(candidate, prediction=actual * (1 + error)), production, rows)
    assert check.passed == passes
