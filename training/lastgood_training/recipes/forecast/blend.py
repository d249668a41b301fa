"""Forecast combination: weights by lead and by series that minimise the absolute error, shrunk towards a prior."""

from dataclasses import dataclass, replace

import numpy as np

from lastgood_core.arrays import Floats, Ints, ratio
from lastgood_training.recipes.forecast.panel import Examples

_KNOTS = 3  # The weights are fitted at the shortest, a middle and the longest lead, and interpolated between them.
_MOST_ROWS = 4000  # More rows cost time, and hardly move a dozen weights.
_LARGEST_ERROR = 30  # in units of the base forecast's usual error
_SERIES_POWER = 4  # A member whose error on a series is 10% higher than elsewhere loses up to a third of its weight.
_PERIODS_FOR_HALF = 10  # A series with so many periods of errors gets half of that power.


@dataclass(frozen=True)
class Blend:
    by_lead: Floats  # knot × member
    by_series: Floats  # series × member: a factor on those. The last row is for all further series.

    @staticmethod
    def fixed(weights: tuple[float, ...]) -> "Blend":
        """The same weights at every lead and for every series."""
        return Blend(np.tile(weights, (_KNOTS, 1)) / sum(weights), np.ones((1, len(weights)), np.float32))

    def weights(self, series: Ints, farness: Floats) -> Floats:
        """Row × member, adding up to 1."""
        knots = _knot_shares(farness)
        # Not a matrix product, whose last digits depend on how many rows it has.
        weights = sum(knots[:, [knot]] * self.by_lead[knot] for knot in range(_KNOTS))
        weights = weights * self.by_series[np.minimum(series, len(self.by_series) - 1)]
        shares: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        return shares


def fit_blend(prior: Blend, members: Floats, examples: Examples, prior_strength: float) -> Blend:
    """`members` is example × member: each one's departure, as forecast without knowing the example's target.

    The prior counts as `prior_strength` independent errors.
    """
    some = slice(None, None, 1 + len(members) // _MOST_ROWS)
    errors, weights = _errors(members, examples)[some], examples.weights[some]
    knots, penalty = _knot_shares(examples.inputs.farness[some]), prior_strength / examples.evidence + 0.005
    return replace(prior, by_lead=_fit_by_lead(prior.by_lead, errors, weights, knots, penalty))


def fit_by_series(blend: Blend, members: Floats, examples: Examples) -> Blend:
    """Give each member more or less weight on a series, as it did better or worse there than elsewhere."""
    errors, weights, count = _errors(members, examples), examples.weights, int(examples.series.max()) + 2
    columns = [*errors.T, (errors * blend.weights(examples.series, examples.inputs.farness)).sum(axis=1)]
    *each, blended = (np.bincount(examples.series, weights * np.abs(one), count).astype(float) for one in columns)
    losses, seen = np.column_stack(each), examples.periods_by_series(count)
    overall = ratio(losses.sum(axis=0), blended.sum(keepdims=True), 1.0)
    relative = (ratio(losses, blended[:, None], 1.0) + 1e-3) / (overall + 1e-3)
    by_series = relative.clip(0.05, 20) ** -(_SERIES_POWER * seen / (seen + _PERIODS_FOR_HALF))[:, None]
    return replace(blend, by_series=by_series.astype(np.float32))


def _errors(members: Floats, examples: Examples) -> Floats:
    return np.asarray((members - examples.departure[:, None]).clip(-_LARGEST_ERROR, _LARGEST_ERROR))


def _knot_shares(farness: Floats) -> Floats:
    """Row × knot: the weights of linear interpolation."""
    shares: Floats = (1 - np.abs(farness[:, None] * (_KNOTS - 1) - np.arange(_KNOTS))).clip(0)
    return shares


def _fit_by_lead(prior: Floats, errors: Floats, weights: Floats, knots: Floats, penalty: float) -> Floats:
    """Minimise the absolute error by exponentiated gradient descent, with a penalty for leaving the prior."""
    losses = knots.T @ (weights * np.abs(errors @ prior[0]))
    # A knot that few rows bear on moves less.
    units, by_lead = (losses + 0.3 * losses.mean() + 1e-9)[:, None], prior
    for _ in range(40):
        signs = np.sign((errors * (knots @ by_lead)).sum(axis=1))
        gradient = (knots.T * (weights * signs)) @ errors / units
        # Only the differences between members matter, and the limit on a step must not erase them.
        gradient = (gradient - (gradient * by_lead).sum(axis=1, keepdims=True)).clip(-0.5, 0.5)
        by_lead = np.exp((np.log(by_lead) - 2 * gradient + 2 * penalty * np.log(prior)) / (1 + 2 * penalty))
        by_lead = (by_lead / by_lead.sum(axis=1, keepdims=True)).clip(1e-9)
    return by_lead
