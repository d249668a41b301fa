"""The distribution of a sum of forecasts, over series or over time.

A margin is half the width of a 90% interval. Margins add up as the standard deviations of equally correlated errors do,
and the result is scaled by a conformal factor, so that it holds 90% of the holdout's own sums. A sum of counts
over time also has Poisson noise, which the factor does not scale: it is most of a slow item's error, and little of a
busy one's, so no one factor would fit both.
"""

from collections.abc import Sequence
from math import log

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_training.intervals import COVERAGE, quantile_name

# The correlation of errors that is assumed until a holdout says more. Both are typical of the benchmark's tuning tasks.
ACROSS_SERIES, OVER_TIME = 0.3, 0.5
# With this many independent errors, the holdout has half the say in a factor.
_EVIDENCE_FOR_FACTOR = 20
# A holdout with next to no errors must not take a sum's interval away.
_LEAST_FACTOR = 0.1
# A Poisson count's 95% quantile lies this many standard deviations above its mean, and this many counts more: 0.3 for
# its skew (by the Cornish-Fisher expansion) and 0.5 for continuity.
_POISSON_DEVIATIONS, _POISSON_COUNTS = 1.645, 0.8
TERMS = ["mean", "margins", "squares", "cold_margins", "negative"]


def terms(forecast: pd.DataFrame, cold: pd.Series | bool = False) -> pd.DataFrame:
    """For each forecast row, the additive terms from which the interval of a sum of forecasts is computed.

    They are the `mean`, the margin (the interval's longer side, as 0 may cut one short), its square, and whether the
    lower bound is negative. The margin of a `cold` row, whose series is new, goes into `cold_margins` instead.
    """
    centres = forecast["prediction"], forecast["mean"]
    margin = np.maximum(forecast["upper"] - np.minimum(*centres), np.maximum(*centres) - forecast["lower"])
    own = margin * np.logical_not(cold)
    found = forecast["mean"], own, own**2, margin - own, (forecast["lower"] < 0).astype(int)
    return pd.DataFrame(dict(zip(TERMS, found, strict=True)))


def overridden(own: pd.DataFrame, final: pd.Series) -> pd.DataFrame:
    """Replace the means of forecast rows with the overrides `final`, and rescale their margins (interval half-widths).

    A margin changes in proportion, so a closed day needs no safety stock. It grows by no more than the mean does, or
    a slow item's would be multiplied a hundredfold. Where values may be negative it stays, as proportions mean nothing.
    """
    margins = own["margins"] + own["cold_margins"]
    limit = 1 + (final - own["mean"]).clip(lower=0) / margins
    scale = np.fmin((final / own["mean"]).abs(), limit).where((own["negative"] == 0) & (final != own["mean"]), 1)
    scale = scale.where(margins > 0, 1)
    scaled = {name: own[name] * scale for name in ("margins", "cold_margins")}
    return own.assign(mean=final, squares=own["squares"] * scale**2, **scaled)


def dispersion_of(holdout: pd.DataFrame) -> float:
    """The holdout's squared error as a share of Poisson variance, at most 1. It is 0 for a target that is no count."""
    actual, mean = holdout["actual"], holdout["mean"]
    if (actual < 0).any() or (actual != actual.round()).any() or mean.sum() <= 0:
        return 0.0
    return min(float(((actual - mean) ** 2).sum() / mean.sum()), 1.0)


def own_margins(
    sums: pd.DataFrame, correlation: float, factor: Floats | float = 1.0, dispersion: float = 0.0
) -> pd.Series:
    """The half-width of the 90% interval of each sum of forecasts, leaving out new series (cold starts).

    The rows' half-widths add as standard deviations with that `correlation` do, times `factor`, with a `dispersion`
    share of Poisson variance added. The result never exceeds their plain sum.
    """
    variance = (1 - correlation) * sums["squares"] + correlation * sums["margins"] ** 2
    return ((factor**2 * variance + _poisson_margins(sums, dispersion) ** 2) ** 0.5).clip(upper=sums["margins"])


def as_terms(totals: pd.DataFrame, factor: float) -> pd.DataFrame:
    """Give each total over series its own interval half-width (`margins`) and that squared (`squares`), so that totals
    can be summed over time as single forecasts are. `factor` scales the half-width."""
    margins = own_margins(totals, ACROSS_SERIES, factor)
    return totals.assign(margins=margins, squares=margins**2)


def calibrate(sums: pd.DataFrame, correlation: float, evidence: float, dispersion: float = 0.0) -> float:
    """The factor on the interval widths of summed forecasts at which 90% of their `actual` values are covered. It is
    shrunk towards 1, the more so the fewer independent errors (`evidence`) there are."""
    margins = own_margins(sums, correlation)
    excess = (sums["actual"] - sums["mean"]) ** 2 - _poisson_margins(sums, dispersion) ** 2
    scores = (excess.clip(lower=0) ** 0.5 / margins)[margins > 0]
    if scores.empty:
        return 1.0
    return float(max(scores.quantile(COVERAGE), _LEAST_FACTOR) ** (evidence / (evidence + _EVIDENCE_FOR_FACTOR)))


def bounds(
    sums: pd.DataFrame, correlation: float, factor: Floats | float, levels: Sequence[float] = (), dispersion: float = 0
) -> dict[str, pd.Series]:
    """The `lower` and `upper` bounds and any quantiles of summed forecasts, from a logistic (long-tailed) distribution.

    The holdout lacks the cold starts. They are taken to err together, as a new store's items and days do, and
    independently of the rest. A bound is under 0 only if that of one of the sum's rows is.
    """
    margins = np.hypot(own_margins(sums, correlation, factor, dispersion), sums["cold_margins"])
    least, top = np.where(sums["negative"] > 0, -np.inf, 0), (1 + COVERAGE) / 2
    named = {"lower": 1 - top, "upper": top} | {quantile_name(level): level for level in levels}
    return {name: (sums["mean"] + margins * _logit(level) / _logit(top)).clip(least) for name, level in named.items()}


def _poisson_margins(sums: pd.DataFrame, dispersion: float) -> pd.Series:
    margins: pd.Series = dispersion**0.5 * (_POISSON_DEVIATIONS * sums["mean"].clip(lower=0) ** 0.5 + _POISSON_COUNTS)
    return margins


def _logit(share: float) -> float:
    return log(share / (1 - share))
