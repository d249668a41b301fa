"""Anomaly scores for each cause, as day × series arrays, scaled so that ±1 is the alarm's threshold.

Most are robust z-scores: a statistic minus its median, over a quantile of its absolute deviations. The last day is the
one being judged, and the days before it are the baseline from which medians and quantiles are taken.
"""

import numpy as np

from lastgood_core.arrays import Floats, Mask, fill_nan, nan_quantile, ratio
from lastgood_scoring.findings import Cause
from lastgood_scoring.record import MeasureHistory

MIN_BASELINE = 7  # periods, so that daily data shows every weekday
# A short baseline understates the spread. So thresholds grow by the first plus the second over its length, if over 1.
INFLATION_BASE = 0.8
INFLATION_PERIODS = 10
# The quantile that serves as a robust scale. A week-long fault in the baseline hardly moves it.
SCALE_QUANTILE = 0.8
HIGH_QUANTILE = 0.9  # stands in for the maximum, which one odd day would set
WIDTH_QUANTILE = 0.95  # caps the interval's width, so that a bad version cannot hide behind a wide one
# Thresholds, in multiples of the robust scale, which sound days seldom reach.
LEVEL_THRESHOLD = 3.0
ERROR_THRESHOLD = 3.5
OUTAGE_THRESHOLD = 3
SHIFT_THRESHOLD = 2
SHIFT_SHAPE_FACTOR = 2  # on the usual squared misfit, which adds to it, since a noisy shape fits some shift by chance
MIN_LEVEL_SCALE = 0.01  # A series that is forecast almost exactly must not alarm on rounding.
# Once shifted, a day must fit within this multiple of the baseline's high misfit, or else it is merely odd.
SHIFTED_MISFIT_FACTOR = 1.5
CLEAR_SHIFT = 2  # A gain of this many thresholds counts however the day fits then.
SHIFT_CAP_FACTOR = 2  # loosens the cap on counts' scores, since a shift shows in its gain as well as in the error
# Minimum effect sizes: however steady the baseline, one day opens no incident for less.
MIN_LOG_RATIO = 0.25
MIN_SHIFT_GAIN = 0.6
MIN_OUTAGE_SHARE = 0.1
MIN_ERROR_RATIO = 5.0
MIN_POISSON_Z = 5.0
# From this many series on, the day's median over series is removed as a common factor, such as the weather.
MIN_SERIES_FOR_COMMON_FACTOR = 5
# A series is signed if over this share of its days are negative. A ratio's divisor is padded by interval widths,
# which keeps it from 0, and a signed series needs more because its level may be 0 on any day.
SIGNED_SHARE = 0.05
UNSIGNED_PADDING = 0.1
SIGNED_PADDING = 2


def signals(record: MeasureHistory) -> dict[Cause, Floats]:
    """Score how unusual each day's forecast errors are, as day × series for each possible cause, with ±1 as the alarm
    threshold. Causes come in order of precedence, since an outage or a time shift also moves the level."""
    history = (~np.isnan(record["mae"][:-1])).sum(axis=0)
    enough = min(MIN_BASELINE, record.calendar.season)  # A year of quarters will do.
    inflation = np.where(
        history >= enough, np.maximum(1, INFLATION_BASE + INFLATION_PERIODS / np.maximum(history, 1)), np.nan
    )
    width, counts = _width(record), are_counts(record["actual"][:-1] * record["rows"][:-1])
    found: dict[Cause, Floats] = {}
    if not np.isnan(record["outage"]).all():  # With one row a day, there is neither.
        shift, outage = _shift(record, counts), _outage(record, counts)
        # A day that lost its evening looks like one that came early.
        found = {"time_shift": np.where(outage > np.abs(shift), 0, shift), "partial_outage": outage}
    found |= {"level_shift": _level(record, width, counts), "unexplained": _error(record, width, counts)}
    return {cause: fill_nan(signal / inflation, 0) for cause, signal in found.items()}


def _level(record: MeasureHistory, width: Floats, counts: Mask) -> Floats:
    """A robust z-score of the log ratio of actual to forecast.

    The ratio counts for less where the interval is wide or the day's shape fits badly, as with rain and holidays.
    What the series share can excuse a series' miss, but never adds to it: when half of them jump, so does their
    median, and the sound ones would seem to have fallen.
    """
    own_gap = _log_ratio(record)
    gap = own_gap.copy()
    if gap.shape[1] > MIN_SERIES_FOR_COMMON_FACTOR:
        gap[:, 1:] -= nan_quantile(gap[:, 1:], 0.5, axis=1)[:, None]
    noise = np.sqrt(width / (np.abs(record["predicted"]) + width)) * fill_nan(record["shape"], 1)
    residual, own = (one - nan_quantile(one[:-1], 0.5) for one in (gap / noise, own_gap / noise))
    allowed = LEVEL_THRESHOLD * np.maximum(nan_quantile(np.abs(residual[:-1]), SCALE_QUANTILE), MIN_LEVEL_SCALE)
    miss = record["actual"] - record["predicted"]
    effect_size = np.maximum(np.abs(gap - nan_quantile(gap[:-1], 0.5)) / MIN_LOG_RATIO, np.abs(miss) / width)
    cap = np.minimum(effect_size, _poisson_cap(record, counts, miss))
    residual = residual.clip(own.clip(max=0), own.clip(min=0))
    return np.clip(residual / allowed, -cap, cap)


def _log_ratio(record: MeasureHistory) -> Floats:
    """The log of actual over forecast, in a form that also holds near zero and for negative targets."""
    actual, predicted = record["actual"], record["predicted"]
    signed = (np.fmin(actual, predicted)[:-1] < 0).mean(axis=0) > SIGNED_SHARE
    base = (
        np.minimum(np.abs(actual), np.abs(predicted))
        + np.where(signed, SIGNED_PADDING, UNSIGNED_PADDING) * record["width"]
        + _epsilon(record)
    )
    gap: Floats = np.sign(actual - predicted) * np.log1p(np.abs(actual - predicted) / base)
    return gap


def _shift(record: MeasureHistory, counts: Mask) -> Floats:
    """The anomaly score for a time shift, as day × series: how much better the forecast fits when moved, over the gain
    that the series' noise allows. It is positive if the actuals came late."""
    gain, shape = record["shift_gain"], record["shape"]
    allowed = (
        MIN_SHIFT_GAIN
        + SHIFT_THRESHOLD * np.maximum(nan_quantile(gain[:-1], SCALE_QUANTILE), 0)
        + SHIFT_SHAPE_FACTOR * nan_quantile(shape[:-1], 0.5) ** 2
    )
    fits_once_shifted = shape * np.exp(-gain / 2) <= SHIFTED_MISFIT_FACTOR * nan_quantile(shape[:-1], HIGH_QUANTILE)
    signed = np.maximum(gain, 0) * np.sign(record["shift_minutes"]) / allowed
    cap = _poisson_cap(record, counts, record["mae"]) * SHIFT_CAP_FACTOR
    return np.where(fits_once_shifted | (gain > CLEAR_SHIFT * allowed), np.clip(signed, -cap, cap), 0)


def _outage(record: MeasureHistory, counts: Mask) -> Floats:
    """The anomaly score for an outage, as day × series: the share of the forecast that fell in a run of zero actuals,
    over the share that is allowed. It is discounted on days forecast to be quiet or closed."""
    size = np.abs(record["predicted"])
    share = record["outage"] * np.minimum(ratio(size, nan_quantile(size[:-1], 0.5)), 1)
    lost = record["outage"] * size
    score = share / (MIN_OUTAGE_SHARE + OUTAGE_THRESHOLD * nan_quantile(share[:-1], SCALE_QUANTILE))
    return np.minimum(score, _poisson_cap(record, counts, -lost, expected=lost))


def _error(record: MeasureHistory, width: Floats, counts: Mask) -> Floats:
    """A one-sided robust z-score of the log of the MAE over the interval's width."""
    error = np.log((record["mae"] + _epsilon(record)) / width)
    error -= nan_quantile(error[:-1], 0.5)
    allowed = np.maximum(ERROR_THRESHOLD * nan_quantile(error[:-1], SCALE_QUANTILE), np.log(MIN_ERROR_RATIO))
    score: Floats = np.clip(error / allowed, 0, _poisson_cap(record, counts, record["mae"]))
    return score


def are_counts(totals: Floats) -> Mask:
    """By series, whether no daily total is negative, and most of those other than 0 are whole numbers."""
    fractional = (np.abs(totals - totals.round()) > 1e-6).sum(axis=0)
    return np.asarray((2 * fractional < np.maximum((totals > 0).sum(axis=0), 1)) & ~(totals < 0).any(axis=0))


def _poisson_cap(record: MeasureHistory, counts: Mask, miss: Floats, expected: Floats | None = None) -> Floats:
    """A cap on the scores of count series: the miss as a Poisson z-score, by the Anscombe transform.

    It keeps three rides where none is usual from being an incident. Other series have no cap.
    """
    expected = record["predicted"] if expected is None else expected
    seen, due = (np.sqrt(np.maximum(mean, 0) * record["rows"] + 3 / 8) for mean in (expected + miss, expected))
    # The transformed count has a standard deviation of a half, whatever its mean.
    return np.where(counts, np.abs(seen - due) * (2 / MIN_POISSON_Z), np.inf)


def _width(record: MeasureHistory) -> Floats:
    """The mean prediction interval width as day × series, capped at each series' 95th percentile on earlier days."""
    width: Floats = np.minimum(record["width"], nan_quantile(record["width"][:-1], WIDTH_QUANTILE)) + _epsilon(record)
    return width


def _epsilon(record: MeasureHistory) -> Floats:
    """A tiny share of the typical forecast, which keeps ratios finite for a perfect or all-zero series."""
    epsilon: Floats = 1e-3 * fill_nan(nan_quantile(np.abs(record["predicted"][:, 0]), 0.5), 0) + 1e-12
    return epsilon
