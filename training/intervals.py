"""The 90% interval, learned from the errors on the holdout."""

import numpy as np
from scipy.optimize import nnls

from training.grid import Floats, Mask
from training.model import Interval

COVERAGE = 0.9
_ROWS_TO_LEARN_FROM = 200_000


def learn_interval(actual: Floats, prediction: Floats, signs: Floats, least: float | None) -> Interval:
    """Fit the size of an error to the signs of a hard forecast, then stretch each side to hold the right share."""
    chosen = np.random.default_rng(0).permutation(len(actual))[:_ROWS_TO_LEARN_FROM]
    actual, prediction, signs = actual[chosen], prediction[chosen], signs[chosen]
    errors = actual - prediction
    sizes = np.abs(errors)
    if not sizes.any():
        return Interval(weights=[0.0] * signs.shape[1], below=1.0, above=1.0, least=least)
    widths = np.full(len(sizes), sizes.mean())
    for _ in range(4):
        # Reweighting makes quiet hours count as much as busy ones, and the cap keeps a few wild days from deciding.
        weights = nnls(signs / widths[:, None], np.minimum(sizes / widths, 6.0))[0]
        weights[0] = max(weights[0], 0.001 * sizes.mean())
        widths = signs @ weights
    scores = errors / widths
    tail = (1 - COVERAGE) / 2
    least_side = 0.25 * np.abs(scores).mean()
    below, above = max(-np.quantile(scores, tail), least_side), max(np.quantile(scores, 1 - tail), least_side)
    interval = Interval(weights=weights.tolist(), below=below, above=above, least=least)
    factor = stretch(interval, actual, prediction, signs)
    return interval.model_copy(update={"below": float(below * factor), "above": float(above * factor)})


def cross_validated_coverage(actual: Floats, prediction: Floats, signs: Floats, least: float | None) -> float:
    """The share of rows inside an interval learned on the other half of them. On its own rows it is always 90%."""
    if len(actual) < 2:
        return 0.0
    halves = slice(len(actual) // 2), slice(len(actual) // 2, None)
    inside = 0
    for learned, tried in (halves, halves[::-1]):
        interval = learn_interval(actual[learned], prediction[learned], signs[learned], least)
        lower, upper = bounds(interval, prediction[tried], signs[tried], np.ones(len(actual[tried]), dtype=bool))
        inside += int(((lower <= actual[tried]) & (actual[tried] <= upper)).sum())
    return inside / len(actual)


def stretch(interval: Interval, actual: Floats, prediction: Floats, signs: Floats) -> float:
    """The factor by which the interval must grow to hold its share of these rows."""
    errors = actual - prediction
    room = _widths(interval, signs) * np.where(errors < 0, interval.below, interval.above)
    return float(np.quantile(np.abs(errors) / np.maximum(room, 1e-12), COVERAGE, method="higher"))


def bounds(interval: Interval | None, prediction: Floats, signs: Floats, with_features: Mask) -> tuple[Floats, Floats]:
    if interval is None:
        return prediction, prediction
    widths = _widths(interval, signs) * np.where(with_features, 1.0, interval.without_features)
    lower = prediction - interval.below * widths
    if interval.least is not None:
        lower = np.minimum(np.maximum(lower, interval.least), prediction)
    return lower, prediction + interval.above * widths


def signs_of(prediction: Floats, others: list[Floats]) -> Floats:
    """Row × sign. Errors of counts grow with the root of the forecast, errors of level with the forecast itself."""
    size = np.abs(prediction)
    return np.column_stack([np.ones(len(size)), np.sqrt(size), size, *others])


def _widths(interval: Interval, signs: Floats) -> Floats:
    widths: Floats = (signs * interval.weights).sum(axis=1)
    return widths
