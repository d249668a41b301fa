import numpy as np
import pytest
from scipy.stats import poisson

from lastgood_training.intervals import bounds, calibrate, cross_validated_coverage
from lastgood_training.metadata import Interval
from lastgood_training.recipes.base import Predictions


def test_coverage_is_measured_on_rows_that_the_interval_was_not_learned_from():
    errors, predictions = np.random.default_rng(0).normal(size=8000), Predictions(np.zeros(8000), np.ones(8000, bool))
    assert cross_validated_coverage(errors, predictions, None) == pytest.approx(0.9, abs=0.015)
    # The wide interval holds all of the calm half, and the narrow one holds P(|z| < 0.1645) = 13% of the other.
    errors[4000:] *= 10
    assert cross_validated_coverage(errors, predictions, None) == pytest.approx((1 + 0.13) / 2, abs=0.015)


def point(values, *difficulty):
    return Predictions(values, np.ones(len(values), bool), difficulty)


def test_series_that_differ_by_six_powers_of_ten_each_get_an_interval_of_their_own_size():
    scale = np.repeat(10.0 ** np.arange(-2, 5), 2000)
    actual, predictions = scale * np.random.default_rng(0).normal(size=len(scale)), point(0 * scale, scale)
    found = bounds(calibrate(actual, predictions, None), predictions)
    np.testing.assert_allclose(found["upper"] / scale, 1.645, rtol=0.08)


def test_intervals_from_short_holdouts_hold_nine_in_ten_on_average():
    random, predictions = np.random.default_rng(1), point(np.zeros(12))
    intervals = [calibrate(random.normal(size=12), predictions, None) for _ in range(200)]
    fresh = random.normal(size=(5000, 1))
    lower, upper = (np.array([bounds(one, predictions)[side][0] for one in intervals]) for side in ("lower", "upper"))
    assert 0.89 < ((lower <= fresh) & (fresh <= upper)).mean() < 0.95


def test_quantiles_of_counts_are_whole_numbers_that_do_not_cross():
    rates = np.random.default_rng(2).uniform(0.1, 8, 5000)
    actual, predictions = np.random.default_rng(3).poisson(rates) * 1.0, point(rates.round())
    found = bounds(calibrate(actual, predictions, 0.0, [0.01, 0.06, 0.3, 0.5, 0.9, 0.94]), predictions)
    ordered = np.array([found[name] for name in ("q1", "lower", "q6", "q30", "q50", "q90", "q94", "upper")])
    assert (np.diff(ordered, axis=0) >= 0).all()
    assert (ordered[2:-1] % 1 == 0).all()


def test_the_outer_quantiles_of_slow_items_are_whole_and_hold_their_share():
    rates = np.repeat([0, 0.1, 0.2, 0.4, 0.6], 2000)
    predictions = point(0 * rates, rates**0.5)
    interval = calibrate(np.random.default_rng(0).poisson(rates) * 1.0, predictions, 0.0, [0.05, 0.9, 0.95, 0.99])
    found = bounds(interval, predictions)
    quantiles = np.array([found[name] for name in ("q5", "q90", "q95", "q99")])
    assert (quantiles % 1 == 0).all() and (np.diff(quantiles, axis=0) >= 0).all()
    held = poisson.cdf(found["q95"], rates)
    assert held[rates > 0].mean() >= 0.95 and held.min() > 0.93 and not found["q95"][rates == 0].any()
    # The interval is not rounded, and an earlier format's `q95` is its end.
    earlier = bounds(Interval(**interval.model_dump(exclude={"whole_tails"})), predictions)
    assert (earlier["q95"] == found["upper"]).all() and poisson.cdf(earlier["q95"], rates).min() < 0.9
