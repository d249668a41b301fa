"""How far out each day of each series is, for each cause, in multiples of what that series' own history allows.

Every function gives day × series. From 1 on, either way, a day is far out. The last day is the one being judged,
and the others are its yardstick.
"""

import numpy as np

from scoring.findings import Cause
from scoring.record import Record
from scoring.usual import quantile
from training.grid import Floats
from training.history import otherwise, ratio

FEWEST_DAYS = 7
# A usual miss is one that four days in five stay within, so a week-long fault in the yardstick hardly moves it.
USUAL = 0.8
RARE = 0.9
LEVEL_MISSES = 3.1
ERROR_MISSES = 3.5
# However steady the history, nobody is paged for less than these.
LEAST_LEVEL = 0.1
LEAST_SHIFT_GAIN = 0.65
LEAST_OUTAGE = 0.1
LEAST_TIMES_THE_ERROR = 5.0
SERIES_TO_SHARE_WEATHER = 5


def signals(record: Record) -> dict[Cause, Floats]:
    """In the order in which causes are preferred: an outage or a shift also moves the level and the error."""
    history = (~np.isnan(record["mae"][:-1])).sum(axis=0)
    # A short history understates what can happen.
    caution = np.where(history >= FEWEST_DAYS, np.maximum(1, 0.8 + FEWEST_DAYS / np.maximum(history, 1)), np.nan)
    shift, outage = _shift(record), _outage(record)
    found: dict[Cause, Floats] = {
        # A day that lost its evening looks like one that came early.
        "time_shift": np.where(outage > np.abs(shift), 0, shift),
        "partial_outage": outage,
        "level_shift": _level(record),
        "unexplained": _error(record),
    }
    return {cause: otherwise(signal / caution, 0) for cause, signal in found.items()}


def level_gap(record: Record) -> Floats:
    """The log of actual over forecast, in a form that also holds near zero and for negative targets."""
    actual, predicted = record["actual"], record["predicted"]
    base = np.minimum(np.abs(actual), np.abs(predicted)) + 0.05 * record["width"] + _tiny(record)
    gap: Floats = np.sign(actual - predicted) * np.log1p(np.abs(actual - predicted) / base)
    return gap


def _level(record: Record) -> Floats:
    """Rain and holidays move the level too, but they also bend the day's shape or widen its interval."""
    gap = level_gap(record)
    if gap.shape[1] > SERIES_TO_SHARE_WEATHER:
        gap[:, 1:] -= quantile(gap[:, 1:], 0.5, axis=1)[:, None]
    width = record["width"] + _tiny(record)
    doubt = np.sqrt(width / (np.abs(record["predicted"]) + width)) * otherwise(record["shape"], 1)
    surprise = gap / doubt
    surprise -= quantile(surprise[:-1], 0.5)
    unusual = np.abs(gap - quantile(gap[:-1], 0.5)) > LEAST_LEVEL
    beyond_interval = np.abs(record["actual"] - record["predicted"]) > width
    allowed = LEVEL_MISSES * np.maximum(quantile(np.abs(surprise[:-1]), USUAL), 0.01)
    return np.where(unusual | beyond_interval, surprise / allowed, 0)


def _shift(record: Record) -> Floats:
    """Signed by direction. A day that fits no better than usual once shifted is not a shifted day."""
    gain, shape = record["shift_gain"], record["shape"]
    fits = shape * np.exp(-gain / 2) <= 1.5 * quantile(shape[:-1], RARE)
    allowed = LEAST_SHIFT_GAIN + 2 * np.maximum(quantile(gain[:-1], USUAL), 0)
    return np.where(fits | (gain > 2 * allowed), np.maximum(gain, 0) * np.sign(record["shift_minutes"]) / allowed, 0)


def _outage(record: Record) -> Floats:
    """Zeros count for less on a day that was forecast to be far quieter than usual, such as a closed one."""
    size = np.abs(record["predicted"])
    share = record["outage"] * np.minimum(ratio(size, quantile(size[:-1], 0.5)), 1)
    beyond: Floats = share / (LEAST_OUTAGE + 3 * quantile(share[:-1], USUAL))
    return beyond


def _error(record: Record) -> Floats:
    error = np.log(ratio(record["mae"] + _tiny(record), record["width"] + _tiny(record)))
    error -= quantile(error[:-1], 0.5)
    allowed = np.maximum(ERROR_MISSES * quantile(error[:-1], USUAL), np.log(LEAST_TIMES_THE_ERROR))
    beyond: Floats = np.maximum(error, 0) / allowed
    return beyond


def _tiny(record: Record) -> Floats:
    """Keeps ratios finite for a perfect forecast and for a series that is all zeros."""
    tiny: Floats = 1e-3 * otherwise(quantile(np.abs(record["predicted"][:, 0]), 0.5), 0) + 1e-12
    return tiny
