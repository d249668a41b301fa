import json
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from lastgood_training.candidate import Candidate, train
from lastgood_training.gate import judge
from lastgood_training.gate.production import is_worse
from lastgood_training.model import TrainedModel
from lastgood_training.settings import Exclusion, Settings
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
def test_a_production_whose_feature_is_gone_does_not_block(rows):
    assert failed(rows, replace(PLAIN, features=("hour", "weekday", "sky")), last_weeks(PLAIN)) == set()


def test_a_production_with_another_target_does_not_block():
    assert failed(NOW.rename(columns={"rides": "trips"}), replace(PLAIN, target="trips"), last_weeks(PLAIN)) == set()


def test_a_better_recipe_passes_on_the_same_data():
    assert failed(before(ROWS, DAY - WEEK), SETTINGS, last_weeks(replace(PLAIN, features=("hour",)))) == set()


def test_an_older_candidate_is_judged_on_its_quality_alone():
    assert failed(before(ROWS, DAY - WEEK), SETTINGS, train(NOW, SETTINGS, cached_fit).model) == set()


def test_mostly_zero_series_pass_unless_shuffled():
    rows, settings = stations(dict.fromkeys("abcd", 0.12)), replace(SETTINGS, series="station")
    assert failed(rows, settings, None) == set()
    shuffled = rows.assign(rides=np.random.default_rng(0).permutation(rows["rides"]))
    assert failed(shuffled, settings, None) == {"beats_constant"}


def test_classifiers_are_judged_on_weighted_f1():
    rows = flowers(900)
    production = train(rows.head(600), CLASSES, cached_fit).model
    shuffled = rows.assign(kind=np.random.default_rng(0).permutation(rows["kind"]))
    assert failed(rows, CLASSES, production) == set()
    assert "beats_constant" in failed(shuffled, CLASSES, production)
    assert failed(rows, replace(CLASSES, features=("stem", "month")), production) == {"production"}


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
