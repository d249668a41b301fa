"""Prediction intervals: normalised split-conformal, calibrated to 90% on the holdout, lead by lead."""

from collections.abc import Mapping, Sequence

import numpy as np

from lastgood_core.arrays import Floats, Ints, fill_nan, ratio
from lastgood_training.metadata import Interval
from lastgood_training.recipes.base import Predictions

COVERAGE = 0.9
_CALIBRATION_ROWS = 200_000
# With this many independent errors, the holdout has half the say in the interval's skew, and in how its width varies.
_EVIDENCE_FOR_SKEW, _EVIDENCE_FOR_WIDTHS = 300, 30
_RECIPES_SCALE = 3  # the place in `_difficulty` of the recipe's first measure
# A count's outer quantile is not rounded outwards from this near a whole number, or an item that never sells gets 1.
_ROUNDING_SLACK = 0.1


def quantile_name(level: float) -> str:
    """The name of a quantile's column.

    >>> quantile_name(0.1), quantile_name(0.975)
    ('q10', 'q97.5')
    """
    return f"q{100 * level:g}"


def calibrate(
    actual: Floats, predictions: Predictions, least: float | None, levels: Sequence[float] = (), slots: float = 1
) -> Interval:
    """Fit the 90% split-conformal interval to the holdout's errors. `least` is a value that no target goes below, and
    `levels` are the quantiles to give beside the interval.

    A day's `slots` err together, and so do a forecast's leads. The fewer independent errors that leaves, the more the
    interval is drawn towards a symmetric one, and the more it is widened.
    """
    errors, difficulty, leads = actual - predictions.values, _difficulty(predictions), _leads(predictions)
    evidence = max(len(errors) / leads.max() / slots, 1.0)
    interval = _calibrate(errors, difficulty, least, evidence)
    if leads.max() > 1:
        present = np.unique(leads)
        factors = [_conformal_quantile(interval, errors[leads == lead], difficulty[leads == lead]) for lead in present]
        by_lead = smooth_by_lead(present, np.array(factors), np.bincount(leads)[present])
        by_lead *= _conformal_quantile(interval, errors / np.maximum(by_lead[leads - 1], 1e-6), difficulty)
        interval = interval.model_copy(update={"by_lead": np.maximum(by_lead, 0.05).tolist()})
    scores = errors / np.maximum(_full_widths(interval, predictions), 1e-12)
    # Each stays on its side of the median and of the interval's ends, so that none can cross another.
    marks, limits = [(1 - COVERAGE) / 2, 0.5, (1 + COVERAGE) / 2], [-interval.below, 0.0, interval.above]
    quantiles, margin = {}, _margin(evidence)
    for level in sorted(levels):
        low = max((limit for mark, limit in zip(marks, limits, strict=True) if mark <= level + 1e-9), default=-np.inf)
        high = min((limit for mark, limit in zip(marks, limits, strict=True) if mark >= level - 1e-9), default=np.inf)
        quantiles[quantile_name(level)] = margin * float(np.clip(_score_quantile(scores, level, evidence), low, high))
    sides = {"below": margin * interval.below, "above": margin * interval.above}
    whole = all((values == values.round()).all() for values in (actual, predictions.values))
    return interval.model_copy(update=sides | {"quantiles": quantiles, "whole": whole, "whole_tails": True})


def smooth_by_lead(leads: Ints, values: Floats, weights: Ints) -> Floats:
    """Smooth values by forecast lead with isotonic regression, into a non-decreasing one for each lead from 1 on."""
    from scipy.optimize import isotonic_regression

    return np.asarray(np.interp(np.arange(1, leads.max() + 1), leads, isotonic_regression(values, weights=weights).x))


def bounds(interval: Interval | None, predictions: Predictions) -> dict[str, Floats]:
    """The interval's `lower` and `upper` bounds and any quantiles around the predictions, by column name."""
    point = predictions.values
    if interval is None:
        return {"lower": point, "upper": point}
    widths = _full_widths(interval, predictions) * np.where(predictions.with_features, 1.0, interval.without_features)
    multiples = {"lower": -interval.below, "upper": interval.above, **interval.quantiles}
    found = {name: _shifted(interval, point, multiple * widths) for name, multiple in multiples.items()}
    if interval.whole and interval.whole_tails:
        return found | whole_quantiles(interval, found)
    for name, multiple in interval.quantiles.items():
        if interval.whole and -interval.below < multiple < interval.above:
            found[name] = found[name].round().clip(np.ceil(found["lower"]), np.floor(found["upper"]))
    return found


def whole_quantiles(interval: Interval, found: Mapping[str, Floats]) -> dict[str, Floats]:
    """Round the quantile forecasts in `found` to whole numbers. Those at or beyond the 90% interval's ends are rounded
    outwards, since a bound of 0.8 holds no more counts than 0 does, and the others to the nearest inside it."""
    rounded = {}
    for name in interval.quantiles:
        from_median = float(name[1:]) / 100 - 0.5
        if abs(from_median) < COVERAGE / 2 - 1e-9:
            rounded[name] = found[name].round().clip(np.ceil(found["lower"]), np.floor(found["upper"]))
        else:
            side = np.sign(from_median)
            rounded[name] = side * np.ceil(side * found[name] - _ROUNDING_SLACK) + 0.0
    return rounded


def widening(interval: Interval, actual: Floats, predictions: Predictions) -> float:
    """The factor by which the interval must grow to cover 90% of these rows."""
    errors = (actual - predictions.values) / _lead_factors(interval, predictions)
    return _conformal_quantile(interval, errors, _difficulty(predictions))


def cross_validated_coverage(actual: Floats, predictions: Predictions, least: float | None, slots: float = 1) -> float:
    """The share of rows inside an interval calibrated on the other half of them."""
    if len(actual) < 2:
        return 0.0
    point, difficulty = predictions.values, _difficulty(predictions)
    halves = slice(len(actual) // 2), slice(len(actual) // 2, None)
    inside, evidence = 0, max(len(actual) / 2 / _leads(predictions).max() / slots, 1.0)
    for learned, tried in (halves, halves[::-1]):
        interval = _calibrate((actual - point)[learned], difficulty[learned], least, evidence)
        widths = _widths(interval, difficulty[tried]) * _margin(2 * evidence)
        lower, upper = (_shifted(interval, point[tried], side * widths) for side in (-interval.below, interval.above))
        inside += int(((lower <= actual[tried]) & (actual[tried] <= upper)).sum())
    return inside / len(actual)


def _calibrate(errors: Floats, difficulty: Floats, least: float | None, evidence: float) -> Interval:
    """Fit a 90% prediction interval: regress the absolute errors on the predictors in `difficulty` to get a width, then
    take quantiles of error over width. `evidence` counts the independent errors, and `least` is any floor."""
    from scipy.optimize import nnls  # Slow to import, and of no use to a process that only predicts.

    chosen = np.random.default_rng(0).permutation(len(errors))[:_CALIBRATION_ROWS]
    errors, difficulty = errors[chosen], difficulty[chosen]
    sizes = np.abs(errors)
    if not sizes.any():
        return Interval(weights=[0.0] * difficulty.shape[1], below=1.0, above=1.0, least=least)
    # Series may differ in size by many powers of ten, so the first guess is not a constant, and the floor is low.
    floor = 0.001 * np.quantile(sizes[sizes > 0], 0.05)
    alone = fill_nan(ratio(sizes.mean(keepdims=True), difficulty.mean(axis=0)), 0.0)
    widths = (difficulty * alone)[:, 1:].mean(axis=1) + 0.01 * sizes.mean()
    for _ in range(8):
        # Iteratively reweighted least squares: quiet hours count as much as busy ones, and outliers are capped.
        weights = nnls(difficulty / widths[:, None], np.minimum(sizes / widths, 6.0))[0]
        weights[0] = max(weights[0], floor)
        widths = difficulty @ weights
    if alone[_RECIPES_SCALE : _RECIPES_SCALE + 1].any():
        prior = np.zeros(len(weights))
        prior[[0, _RECIPES_SCALE]] = floor, alone[_RECIPES_SCALE]
        weights += _EVIDENCE_FOR_WIDTHS / (_EVIDENCE_FOR_WIDTHS + evidence) * (prior - weights)
    scores = errors / (difficulty @ weights)
    tail = (1 - COVERAGE) / 2
    least_side = 0.25 * np.abs(scores).mean()
    below = max(-_score_quantile(scores, tail, evidence), least_side)
    above = max(_score_quantile(scores, 1 - tail, evidence), least_side)
    interval = Interval(weights=weights.tolist(), below=below, above=above, least=least)
    factor = _conformal_quantile(interval, errors, difficulty)
    return interval.model_copy(update={"below": float(below * factor), "above": float(above * factor)})


def _score_quantile(scores: Floats, level: float, evidence: float) -> float:
    """A quantile of scaled errors, shrunk towards a symmetric distribution's, since a short holdout's bias seldom
    lasts. `evidence` counts the independent errors: the more there are, the less it shrinks."""
    own, opposite = np.quantile(scores, [level, 1 - level])
    trust = evidence / (evidence + _EVIDENCE_FOR_SKEW)
    return float(trust * own + (1 - trust) * (own - opposite) / 2)


def _margin(evidence: float) -> float:
    """The factor that widens an interval calibrated on `evidence` independent errors: 1.28 for 10, 1.06 for 100."""
    return float(1 + 1.4 / evidence**0.7)


def _conformal_quantile(interval: Interval, errors: Floats, difficulty: Floats) -> float:
    room = _widths(interval, difficulty) * np.where(errors < 0, interval.below, interval.above)
    return float(np.quantile(np.abs(errors) / np.maximum(room, 1e-12), COVERAGE, method="higher"))


def _difficulty(predictions: Predictions) -> Floats:
    """The predictors of an error's size, as row × predictor: 1, the root of the absolute prediction, the absolute
    prediction, and any that the model supplies."""
    size = np.abs(predictions.values)
    return np.column_stack([np.ones(len(size)), np.sqrt(size), size, *predictions.difficulty])


def _widths(interval: Interval, difficulty: Floats) -> Floats:
    widths: Floats = (difficulty * interval.weights).sum(axis=1)
    return widths


def _leads(predictions: Predictions) -> Ints:
    return np.ones(len(predictions.values), dtype=np.int64) if predictions.leads is None else predictions.leads


def _lead_factors(interval: Interval, predictions: Predictions) -> Floats:
    return np.take(interval.by_lead, _leads(predictions) - 1, mode="clip")


def _full_widths(interval: Interval, predictions: Predictions) -> Floats:
    return _widths(interval, _difficulty(predictions)) * _lead_factors(interval, predictions)


def _shifted(interval: Interval, point: Floats, by: Floats) -> Floats:
    return point + by if interval.least is None else np.maximum(point + by, np.minimum(interval.least, point))
