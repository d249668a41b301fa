"""How far out each day of each series is, for each cause, in multiples of what that series' own history allows.

Every function gives day × series. From 1 on, either way, a day is far out. The last day is the one being judged,
and the others are its yardstick.
"""

import numpy as np

from lastgood_scoring.findings import Cause
from lastgood_scoring.record import MeasureHistory
from lastgood_training.arrays import Floats, fill_nan, nan_quantile, ratio

FEWEST_DAYS = 7
# A usual miss is one that four days in five stay within, so a week-long fault in the yardstick hardly moves it.
USUAL = 0.8
RARE = 0.9
LEVEL_MISSES = 3.0
ERROR_MISSES = 3.5
# However steady the history, one day pages nobody for less than these.
LEAST_LEVEL_GAP = 0.25
LEAST_SHIFT_GAIN = 0.6
LEAST_OUTAGE = 0.1
LEAST_TIMES_THE_ERROR = 5.0
LEAST_COUNTING_ERRORS = 5.0
SERIES_TO_SHARE_WEATHER = 5


def signals(record: MeasureHistory) -> dict[Cause, Floats]:
    """In the order in which causes are preferred: an outage or a shift also moves the level and the error."""
    history = (~np.isnan(record["mae"][:-1])).sum(axis=0)
    # A short history understates what can happen.
    caution = np.where(history >= FEWEST_DAYS, np.maximum(1, 0.8 + 10 / np.maximum(history, 1)), np.nan)
    shift, outage = _shift(record), _outage(record)
    found: dict[Cause, Floats] = {
        # A day that lost its evening looks like one that came early.
        "time_shift": np.where(outage > np.abs(shift), 0, shift),
        "partial_outage": outage,
        "level_shift": _level(record),
        "unexplained": _error(record),
    }
    return {cause: fill_nan(signal / caution, 0) for cause, signal in found.items()}


def _level(record: MeasureHistory) -> Floats:
    """Rain and holidays move the level too, but they also bend the day's shape or widen its interval."""
    gap, width = _level_gap(record), _width(record)
    if gap.shape[1] > SERIES_TO_SHARE_WEATHER:
        gap[:, 1:] -= nan_quantile(gap[:, 1:], 0.5, axis=1)[:, None]
    doubt = np.sqrt(width / (np.abs(record["predicted"]) + width)) * fill_nan(record["shape"], 1)
    surprise = gap / doubt
    surprise -= nan_quantile(surprise[:-1], 0.5)
    allowed = LEVEL_MISSES * np.maximum(nan_quantile(np.abs(surprise[:-1]), USUAL), 0.01)
    miss = record["actual"] - record["predicted"]
    material = np.maximum(np.abs(gap - nan_quantile(gap[:-1], 0.5)) / LEAST_LEVEL_GAP, np.abs(miss) / width)
    most = np.minimum(material, _beyond_counting(record, miss))
    return np.clip(surprise / allowed, -most, most)


def _level_gap(record: MeasureHistory) -> Floats:
    """The log of actual over forecast, in a form that also holds near zero and for negative targets."""
    actual, predicted = record["actual"], record["predicted"]
    signed = (np.fmin(actual, predicted)[:-1] < 0).mean(axis=0) > 0.05
    base = np.minimum(np.abs(actual), np.abs(predicted)) + np.where(signed, 2, 0.1) * record["width"] + _tiny(record)
    gap: Floats = np.sign(actual - predicted) * np.log1p(np.abs(actual - predicted) / base)
    return gap


def _shift(record: MeasureHistory) -> Floats:
    """Signed by direction. Where shapes fit loosely anyway, some shift always fits better, so it takes more."""
    gain, shape = record["shift_gain"], record["shape"]
    allowed = (
        LEAST_SHIFT_GAIN + 2 * np.maximum(nan_quantile(gain[:-1], USUAL), 0) + 2 * nan_quantile(shape[:-1], 0.5) ** 2
    )
    fits_once_shifted = shape * np.exp(-gain / 2) <= 1.5 * nan_quantile(shape[:-1], RARE)
    signed = np.maximum(gain, 0) * np.sign(record["shift_minutes"]) / allowed
    most = _beyond_counting(record, record["mae"]) * 2
    return np.where(fits_once_shifted | (gain > 2 * allowed), np.clip(signed, -most, most), 0)


def _outage(record: MeasureHistory) -> Floats:
    """Zeros count for less on a day that was forecast to be far quieter than usual, such as a closed one."""
    size = np.abs(record["predicted"])
    share = record["outage"] * np.minimum(ratio(size, nan_quantile(size[:-1], 0.5)), 1)
    lost = record["outage"] * size
    beyond = share / (LEAST_OUTAGE + 3 * nan_quantile(share[:-1], USUAL))
    return np.minimum(beyond, _beyond_counting(record, -lost, expected=lost))


def _error(record: MeasureHistory) -> Floats:
    error = np.log((record["mae"] + _tiny(record)) / _width(record))
    error -= nan_quantile(error[:-1], 0.5)
    allowed = np.maximum(ERROR_MISSES * nan_quantile(error[:-1], USUAL), np.log(LEAST_TIMES_THE_ERROR))
    beyond: Floats = np.clip(error / allowed, 0, _beyond_counting(record, record["mae"]))
    return beyond


def _beyond_counting(record: MeasureHistory, miss: Floats, expected: Floats | None = None) -> Floats:
    """For series of counts, the most that a mean miss can signify: three rides where none is usual are no incident."""
    totals = record["actual"] * record["rows"]
    counts = ~((totals[:-1] < 0) | (np.abs(totals[:-1] - totals[:-1].round()) > 1e-6)).any(axis=0)
    expected = record["predicted"] if expected is None else expected
    roots = np.sqrt(np.maximum([expected + miss, expected], 0) * record["rows"] + 3 / 8)
    # The square root of a count varies by a half, whatever its size.
    return np.where(counts, 2 * np.abs(roots[0] - roots[1]) / LEAST_COUNTING_ERRORS, np.inf)


def _width(record: MeasureHistory) -> Floats:
    """The interval's, up to the widest that is not rare: a bad version cannot excuse itself with a wide one."""
    width: Floats = np.minimum(record["width"], nan_quantile(record["width"][:-1], 0.95)) + _tiny(record)
    return width


def _tiny(record: MeasureHistory) -> Floats:
    """Keeps ratios finite for a perfect forecast and for a series that is all zeros."""
    tiny: Floats = 1e-3 * fill_nan(nan_quantile(np.abs(record["predicted"][:, 0]), 0.5), 0) + 1e-12
    return tiny
