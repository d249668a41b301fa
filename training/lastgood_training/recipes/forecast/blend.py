"""Weights for the learners and the local forecasts, from their errors on the newest rows."""

from dataclasses import dataclass

import numpy as np

from lastgood_core.arrays import Floats, Ints, ratio
from lastgood_training.recipes.forecast.learners import LEARNER_PRIOR

_SEASONAL_NAIVE = len(LEARNER_PRIOR)
_MOST_FOR_LEARNERS = 0.88
_OBSERVATIONS_FOR_HALF = 300
_PRIOR_STRENGTH = 1
_SERIES_POWER = 4


@dataclass(frozen=True)
class Blend:
    """The members are the learners, and then the local forecasts."""

    by_lead: Floats  # 2 × member: the weights at the shortest and the longest lead
    by_series: Floats  # series × member: a factor on those. The last row is for series that training did not see.

    def weights(self, series: Ints, farness: Floats) -> Floats:
        """Row × member, adding up to 1."""
        weights = (self.by_lead[0] + farness[:, None] * (self.by_lead[1] - self.by_lead[0])) * self.by_series[series]
        shares: Floats = weights / weights.sum(axis=1, keepdims=True)
        return shares

    def with_more_series(self, count: int) -> "Blend":
        """They get the weights of a series that training did not see."""
        return Blend(self.by_lead, np.concatenate([self.by_series, self.by_series[-1:].repeat(count, axis=0)]))


def prior_blend(local_prior: tuple[float, ...], observations: float, series: int) -> Blend:
    """The learners get more of the weight, the more independent targets they have seen."""
    learned = _MOST_FOR_LEARNERS * observations / (observations + _OBSERVATIONS_FOR_HALF)
    weights = np.concatenate([learned * np.array(LEARNER_PRIOR), (1 - learned) * np.array(local_prior)])
    return Blend(np.tile(weights, (2, 1)), np.ones((series + 1, len(weights))))


def fit_blend(prior: Blend, errors: Floats, weights: Floats, farness: Floats, series: Ints, periods: Ints) -> Blend:
    """`errors` is row × member, and the other arrays have an entry for each row."""
    count = len(prior.by_series)
    seen = np.bincount(np.unique(series.astype(np.int64) << 32 | periods) >> 32, minlength=count)
    ends = np.column_stack([1 - farness, farness])
    # Series move together, so many series are less evidence than as many periods.
    evidence = float(np.sqrt(seen.sum() * seen.max()))
    some = slice(None, None, 1 + len(errors) // 5000)
    by_lead = _fit_by_lead(prior.by_lead, errors[some], weights[some], ends[some], evidence)

    # Within a series, a member counts for more or less as it did better or worse there than elsewhere.
    losses = np.column_stack([np.bincount(series, weights * np.abs(column), count) for column in errors.T]).astype(
        float
    )
    blended = np.bincount(series, weights * np.abs((errors * (ends @ by_lead)).sum(axis=1)), count).astype(float)
    overall = ratio(losses.sum(axis=0), blended.sum(keepdims=True), 1.0)
    relative = (ratio(losses, blended[:, None], 1.0) + 1e-3) / (overall + 1e-3)
    by_series = relative.clip(0.05, 20) ** -(_SERIES_POWER * seen / (seen + 10))[:, None]

    # Where seasonal naive beat everything else by more than chance would, it is the forecast.
    best_other = np.minimum(np.delete(losses, _SEASONAL_NAIVE, axis=1).min(axis=1), blended)
    unbeaten = losses[:, _SEASONAL_NAIVE] < (1 - 2 / np.sqrt(seen.clip(4))) * best_other
    by_series[unbeaten] = np.arange(errors.shape[1]) == _SEASONAL_NAIVE
    return Blend(by_lead, by_series)


def _fit_by_lead(prior: Floats, errors: Floats, weights: Floats, ends: Floats, evidence: float) -> Floats:
    """Minimise the absolute error by exponentiated gradient descent, with a penalty for leaving the prior."""
    unit = float(weights @ np.abs(errors @ prior[0])) + 1e-9
    by_lead, penalty = prior, 2 * (_PRIOR_STRENGTH / evidence + 0.005)
    for _ in range(60):
        signs = np.sign((errors * (ends @ by_lead)).sum(axis=1))
        gradient = (ends.T * (weights * signs)) @ errors / unit
        by_lead = np.exp((np.log(by_lead) - 2 * gradient.clip(-0.5, 0.5) + penalty * np.log(prior)) / (1 + penalty))
        by_lead = (by_lead / by_lead.sum(axis=1, keepdims=True)).clip(1e-9)
    return by_lead
