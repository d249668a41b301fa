from dataclasses import replace

import numpy as np
import pytest

from lastgood_core.settings import Exclusion
from lastgood_training.candidate import train
from lastgood_training.gate import judge
from tests.support.customers import CHURN, SPEND, customers, day, until
from tests.support.simulated import cached_fit

ROWS = customers()


def refusals(rows, settings=CHURN, production=None, **options):
    results = judge(train(rows, settings, cached_fit), production, rows, cached_fit, **options)
    return {one.name for one in results if not one.passed}


def last_week(settings=CHURN, rows=ROWS):
    return train(until(rows, 113), settings, cached_fit).model


def spoiled(rows, column, values, first):
    return rows.assign(**{column: rows[column].mask(rows["time"].dt.date >= day(first), values)})


@pytest.mark.parametrize("settings", [CHURN, SPEND, replace(CHURN, metric="f1"), replace(CHURN, metric="roc_auc")])
def test_a_clean_retrain_passes(settings):
    assert not refusals(ROWS, settings, last_week(settings), slices=["plan"])


@pytest.mark.parametrize("settings", [CHURN, SPEND])
def test_a_model_of_noise_is_refused(settings):
    assert refusals(ROWS, replace(settings, features=("noise",))) == {"beats_constant"}


@pytest.mark.parametrize(("first", "check"), [(113, "newest_labels"), (80, "newest_labels"), (0, "history")])
def test_flipped_labels_are_refused(first, check):
    assert check in refusals(spoiled(ROWS, "churned", 1 - ROWS["churned"], first), production=last_week())


def test_a_flipped_week_is_refused_without_a_production_and_passes_once_it_is_excluded():
    rows = spoiled(ROWS, "churned", 1 - ROWS["churned"], 113)
    assert "newest_labels" in refusals(rows)
    assert not refusals(rows, replace(CHURN, exclude=(Exclusion(day(113), day(119)),)))


@pytest.mark.parametrize(
    ("settings", "values"), [(CHURN, 0.0), (SPEND, 0.0), (SPEND, 100 * ROWS["spend"]), (SPEND, 200 - ROWS["spend"])]
)
def test_a_week_of_stuck_rescaled_or_reversed_labels_is_refused(settings, values):
    assert "newest_labels" in refusals(spoiled(ROWS, settings.target, values, 113), settings, last_week(settings))


def test_a_new_base_rate_is_drift_and_passes():
    assert not refusals(spoiled(ROWS, "churned", customers(base=1.5)["churned"], 113), production=last_week())


def test_settings_that_lose_a_feature_are_worse_than_production_and_on_a_slice():
    refused = refusals(ROWS, replace(CHURN, features=("plan",)), last_week(), slices=["usage"])
    assert refused == {"production", "slices"}


def test_a_stuck_feature_is_refused():
    assert "features" in refusals(ROWS.assign(plan="free"), production=last_week())


@pytest.mark.parametrize(("per_day", "metric"), [(300, None), (300, "f1"), (40, "average_precision"), (40, None)])
def test_a_rare_class_passes_and_is_refused_when_flipped(per_day, metric):
    rows, settings = customers(per_day=per_day, base=-6.6), replace(CHURN, metric=metric)
    assert rows["churned"].mean() == pytest.approx(0.005, abs=0.002)
    production = last_week(settings, rows)
    assert np.isfinite(production.metadata.metrics["holdout_roc_auc"])
    assert not refusals(rows, settings, production)
    assert "newest_labels" in refusals(spoiled(rows, "churned", 1 - rows["churned"], 113), settings, production)
