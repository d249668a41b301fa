"""Prediction intervals: normalised split-conformal, calibrated to 90% on the holdout."""

import numpy as np

from lastgood_training.arrays import Floats
from lastgood_training.metadata import Interval
from lastgood_training.recipes.base import Predictions

COVERAGE = 0.9
_CALIBRATION_ROWS = 200_000


def calibrate(actual: Floats, predictions: Predictions, least: float | None) -> Interval:
    """`least` is a value that no target goes below."""
    return _calibrate(actual - predictions.values, _difficulty(predictions), least)


def bounds(interval: Interval | None, predictions: Predictions) -> tuple[Floats, Floats]:
    point = predictions.values
    if interval is None:
        return point, point
    widths = _widths(interval, _difficulty(predictions))
    return _bounds(interval, point, widths * np.where(predictions.with_features, 1.0, interval.without_features))


def widening(interval: Interval, actual: Floats, predictions: Predictions) -> float:
    """The factor by which the interval must grow to cover 90% of these rows."""
    return _conformal_quantile(interval, actual - predictions.values, _difficulty(predictions))


def cross_validated_coverage(actual: Floats, predictions: Predictions, least: float | None) -> float:
    """The share of rows inside an interval calibrated on the other half of them. On its own rows it is always 90%."""
    if len(actual) < 2:
        return 0.0
    point, difficulty = predictions.values, _difficulty(predictions)
    halves = slice(len(actual) // 2), slice(len(actual) // 2, None)
    inside = 0
    for learned, tried in (halves, halves[::-1]):
        interval = _calibrate((actual - point)[learned], difficulty[learned], least)
        lower, upper = _bounds(interval, point[tried], _widths(interval, difficulty[tried]))
        inside += int(((lower <= actual[tried]) & (actual[tried] <= upper)).sum())
    return inside / len(actual)


def _calibrate(errors: Floats, difficulty: Floats, least: float | None) -> Interval:
    """Regress the absolute error on the difficulty, then take quantiles of the errors divided by that width."""
    from scipy.optimize import nnls  # Slow to import, and of no use to a process that only predicts.

    chosen = np.random.default_rng(0).permutation(len(errors))[:_CALIBRATION_ROWS]
    errors, difficulty = errors[chosen], difficulty[chosen]
    sizes = np.abs(errors)
    if not sizes.any():
        return Interval(weights=[0.0] * difficulty.shape[1], below=1.0, above=1.0, least=least)
    widths = np.full(len(sizes), sizes.mean())
    for _ in range(4):
        # Iteratively reweighted least squares: quiet hours count as much as busy ones, and outliers are capped.
        weights = nnls(difficulty / widths[:, None], np.minimum(sizes / widths, 6.0))[0]
        weights[0] = max(weights[0], 0.001 * sizes.mean())
        widths = difficulty @ weights
    scores = errors / widths
    tail = (1 - COVERAGE) / 2
    least_side = 0.25 * np.abs(scores).mean()
    below, above = max(-np.quantile(scores, tail), least_side), max(np.quantile(scores, 1 - tail), least_side)
    interval = Interval(weights=weights.tolist(), below=below, above=above, least=least)
    factor = _conformal_quantile(interval, errors, difficulty)
    return interval.model_copy(update={"below": float(below * factor), "above": float(above * factor)})


def _conformal_quantile(interval: Interval, errors: Floats, difficulty: Floats) -> float:
    room = _widths(interval, difficulty) * np.where(errors < 0, interval.below, interval.above)
    return float(np.quantile(np.abs(errors) / np.maximum(room, 1e-12), COVERAGE, method="higher"))


def _difficulty(predictions: Predictions) -> Floats:
    """Row × measure. Errors of counts grow with the root of the forecast, errors of level with the forecast itself."""
    size = np.abs(predictions.values)
    return np.column_stack([np.ones(len(size)), np.sqrt(size), size, *predictions.difficulty])


def _widths(interval: Interval, difficulty: Floats) -> Floats:
    widths: Floats = (difficulty * interval.weights).sum(axis=1)
    return widths


def _bounds(interval: Interval, point: Floats, widths: Floats) -> tuple[Floats, Floats]:
    lower = point - interval.below * widths
    if interval.least is not None:
        lower = np.minimum(np.maximum(lower, interval.least), point)
    return lower, point + interval.above * widths
