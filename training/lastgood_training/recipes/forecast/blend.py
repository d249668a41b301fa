"""Forecast combination: weights by lead that minimise the absolute error, shrunk towards a prior."""

from dataclasses import dataclass

import numpy as np

from lastgood_core.arrays import Floats
from lastgood_training.recipes.forecast.panel import ForecastExamples

_KNOTS = 3  # The weights are fitted at the shortest, a middle and the longest lead, and interpolated between them.
_MOST_ROWS = 4000  # More rows cost time, and hardly move a dozen weights.
_LARGEST_ERROR = 30  # in units of the base forecast's usual error


@dataclass(frozen=True)
class Blend:
    """The weights of several forecasts at a few leads (knots), between which they are interpolated."""

    by_lead: Floats  # knot × member

    @staticmethod
    def fixed(weights: tuple[float, ...]) -> "Blend":
        """The same weights at every lead."""
        return Blend(np.tile(weights, (_KNOTS, 1)) / sum(weights))

    def weights(self, farness: Floats) -> Floats:
        """The blended forecasts' weights for each row, as row × forecast, adding up to 1.
        They are interpolated by `farness`, which runs from 0 at the shortest lead time to 1 at the longest."""
        knots = _knot_shares(farness)
        # Not a matrix product, whose last digits depend on how many rows it has.
        weights = np.sum([knots[:, [knot]] * self.by_lead[knot] for knot in range(_KNOTS)], axis=0)
        shares: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        return shares


def fit_blend(prior: Blend, members: Floats, examples: ForecastExamples, prior_strength: float) -> Blend:
    """Fit the weights, by lead time, that blend several forecasts with the least absolute error.

    `members` is example × forecast: each one's out-of-sample prediction of `examples.departure`, the scaled error of
    the base forecast. The `prior` weights count as `prior_strength` independent errors.
    """
    some = slice(None, None, 1 + len(members) // _MOST_ROWS)
    errors, weights = (
        (members - examples.departure[:, None])[some].clip(-_LARGEST_ERROR, _LARGEST_ERROR),
        examples.weights[some],
    )
    knots, penalty = _knot_shares(examples.inputs.farness[some]), prior_strength / examples.evidence + 0.005
    return Blend(_fit_by_lead(prior.by_lead, errors, weights, knots, penalty))


def _knot_shares(farness: Floats) -> Floats:
    """Linear interpolation weights, as row × knot, of each `farness` between evenly spaced knots from 0 to 1."""
    shares: Floats = (1 - np.abs(farness[:, None] * (_KNOTS - 1) - np.arange(_KNOTS))).clip(0)
    return shares


def _fit_by_lead(prior: Floats, errors: Floats, weights: Floats, knots: Floats, penalty: float) -> Floats:
    """Fit blend weights, as lead-time knot × forecast, by exponentiated gradient descent on the absolute error.
    `errors` is row × forecast, `knots` each row's interpolation weights, and `penalty` pulls towards `prior`."""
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
