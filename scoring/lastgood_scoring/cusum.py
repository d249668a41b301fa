"""Accumulates evidence over days against one series among many, with a window-limited CUSUM.

Each day of each series gives a log-likelihood ratio (LLR) of a fault against none. The CUSUM is the largest sum of LLRs
over a run of days that ends on the day judged. It is computed afresh from the stored measures, so it has no state that
a rerun or a backfill could spoil.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan, nan_mean, nan_quantile
from lastgood_core.calendar import day_number
from lastgood_scoring.alarm import MAXIMUM_FACTOR, REBOUND_DAYS, open_causes
from lastgood_scoring.evidence import level_run, shift_run
from lastgood_scoring.findings import Cause, Finding
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.signals import HIGH_QUANTILE, MIN_SERIES_FOR_COMMON_FACTOR, SCALE_QUANTILE, are_counts

# The longest run, in days. The days before it are the baseline, of which a series needs `MIN_BASELINE`.
WINDOW = 7
MIN_BASELINE = 14
# With fewer counts a day than this, not even a week of zeros is evidence enough.
MIN_COUNTS = 3
# A day forecast at under this share of the series' usual total, as when it is closed, says nothing about its level.
QUIET_SHARE = 0.2
# The change of level that is tested for, up and down. It is less than twofold, because the forecast follows a fault.
LEVEL_RATIO = 1.75
# By Lorden's bound, a threshold of log(series × this) keeps a test's false alarms this many days apart on average.
RUN_LENGTH = 300
# Demand has surges of several days, from promotions and events, so a rise needs this multiple of the threshold.
RISE_FACTOR = 2.0
# One day's LLR is truncated at this share of the threshold, since a single odd day is for the one-day rules to judge.
DAILY_CAP = 0.8
# The `SCALE_QUANTILE` of a standard normal variable's absolute value.
NORMAL_SCALE = 1.2816


@dataclass(frozen=True)
class _Test:
    """The daily log-likelihood ratios of one fault. The arrays are day × series, and NaN where a day says nothing."""

    cause: Cause
    direction: int
    """1 for a rise or a later pattern, and -1 for a fall or an earlier one."""
    llr: Floats
    expected: Floats
    """The total that each series would have had without a fault."""


def cusum_findings(
    record: MeasureHistory, day: date, known: Sequence[Finding], tolerance: float = 1.0
) -> list[Finding]:
    """Find single series whose level or timing has been off for days, by CUSUM, unless `known` covers them."""
    record = record.up_to(day_number(day))
    # Forecasts of weeks and months stay off for several periods by themselves.
    if record.calendar.period != "day" or day_number(day) not in record.days[-1:]:
        return []
    known = [finding for finding in known if finding.watch in ("errors", "features") and finding.day <= day]
    errors = [finding for finding in known if finding.watch == "errors"]
    reported = record.marked([finding for finding in errors if finding.subjects])
    shared = [day_number(one.day) for one in known if one.watch == "features" or not one.subjects]
    # A day with a fault in the features, or in all series together, counts against no single series.
    rows = np.where(np.isin(record.days, shared)[:, None], np.nan, record["rows"])
    columns = _testable((record["actual"] * rows)[:-WINDOW])
    if len(columns) < MIN_SERIES_FOR_COMMON_FACTOR:
        return []
    reported, causes = reported[:, columns], open_causes(record, errors)
    watched = np.array([causes.get(column, "") for column in columns.tolist()])
    # After a fault, errors rebound while the forecast unlearns it, or linger until the baseline has taken it in.
    settled = ~reported[-1 - REBOUND_DAYS :].any(axis=0)
    free, findings = ~reported[-1], []
    for test in _tests(record, columns, rows[:, columns]):
        strength, lengths = _cusum(test, record.days, reported)
        speaks = free & (test.llr[-1] > 0)
        # An open incident goes on for as long as each day by itself speaks for the fault.
        for opens, chosen in ((True, settled & (strength >= tolerance)), (False, watched == test.cause)):
            if (speaks & chosen).any():
                places = np.flatnonzero(speaks & chosen)
                places = places[np.argsort(-strength[places], kind="stable")]
                concerned, days = columns[places].tolist(), int(lengths[places[0]]) if opens else 1
                if test.cause == "time_shift":
                    words = shift_run(record, concerned, days, test.direction)
                else:
                    words = level_run(record, concerned, test.expected[-days:, places[0]])
                findings.append(Finding(day, test.cause, tuple(record.names[one] for one in concerned), opens, words))
                free[places] = False
    return findings


def _testable(totals: Floats) -> Ints:
    """The columns of the series that have a baseline, are never negative and, as counts, are not too sparse."""
    enough = ((totals > 0).sum(axis=0) >= MIN_BASELINE) & ~(totals < 0).any(axis=0)
    enough &= ~are_counts(totals) | (nan_mean(totals, axis=0) >= MIN_COUNTS)
    return np.flatnonzero(enough[1:]) + 1


def _tests(record: MeasureHistory, columns: Ints, rows: Floats) -> Iterator[_Test]:
    """Yield the daily log-likelihood ratios of each fault, by precedence: late, early, a fall and a rise."""
    actual, predicted = (record[name][:, columns] * rows for name in ("actual", "predicted"))
    expected = _expected(actual, predicted)
    for direction, name in ((1, "late_llr"), (-1, "early_llr")):
        llr = np.where(np.isnan(rows), np.nan, record[name][:, columns])
        if not np.isnan(llr[-1]).all():
            yield _Test("time_shift", direction, _calibrated(llr), expected)
    for direction, llr in _level_llrs(actual, expected).items():
        yield _Test("level_shift", direction, llr, expected)


def _expected(actual: Floats, predicted: Floats) -> Floats:
    """The total that each series would have had if sound, as day × series.

    The forecast is corrected for the day's common factor, such as the weather, and for the series' usual bias, which
    is large where it is the sum of the medians of small counts.
    """
    past = actual[:-WINDOW]
    predicted = np.where(predicted > QUIET_SHARE * nan_mean(past, axis=0), predicted, np.nan)
    expected = np.maximum(predicted + nan_quantile(past - predicted[:-WINDOW], 0.5), predicted / 2)
    common = _over_series(actual / expected, 0.5)
    expected *= np.where(common > QUIET_SHARE, common, np.nan)
    # Medians run low on skewed counts, so a winsorised mean takes out what bias is left.
    miss = past - expected[:-WINDOW]
    bias = nan_mean(miss.clip(nan_quantile(miss, 1 - HIGH_QUANTILE), nan_quantile(miss, HIGH_QUANTILE)), axis=0)
    corrected: Floats = np.maximum(expected + bias, expected / 2)
    return corrected


def _level_llrs(actual: Floats, expected: Floats) -> dict[int, Floats]:
    """The negative binomial log-likelihood ratios, as day × series, of a fall (key -1) and of a rise (key 1) in level,
    against the `expected` totals."""
    size = nan_mean(actual[:-WINDOW], axis=0)
    # A target that is no count has next to no counting noise, which leaves a gamma distribution.
    unit = np.where(are_counts(actual[:-WINDOW]), 1, 1e-6 * size)
    # By Anscombe's transform, the square of this estimates the variance over the mean.
    residual = 2 * np.abs(np.sqrt(actual.clip(0) + unit * 3 / 8) - np.sqrt(expected + unit * 3 / 8)) / NORMAL_SCALE
    excess = (nan_quantile(residual[:-WINDOW], SCALE_QUANTILE) ** 2 - unit) / size
    # Among many series some look steady by luck, so none is taken to be steadier than the median one.
    shape = 1 / np.maximum(excess, max(float(nan_quantile(excess, 0.5)), 1e-6))
    # On a day when the series scatter more than usual, such as a holiday, each one's miss counts for less.
    scatter = np.maximum(_over_series(residual**2 / (unit + expected / shape), SCALE_QUANTILE), 1)
    seen, due = actual / unit, expected / unit

    def llr(factor: float) -> Floats:
        ratio: Floats = seen * np.log(factor) - (seen + shape) * np.log((shape + factor * due) / (shape + due))
        return ratio / scatter

    return {direction: llr(LEVEL_RATIO**direction) for direction in (-1, 1)}


def _calibrated(llr: Floats) -> Floats:
    """Scale down day × series log-likelihood ratios of a time shift for the series whose ratios are often over 1.

    On a day when most series look shifted, the ratios are capped at 0, since the total's alarm covers that.
    """
    past = llr[:-WINDOW]
    enough = (~np.isnan(past)).sum(axis=0) >= MIN_BASELINE
    llr = llr / np.where(enough, np.maximum(nan_quantile(past, SCALE_QUANTILE), 1), np.nan)
    return np.where(_over_series(llr, 0.5) > 0, llr.clip(max=0), llr)


def _over_series(values: Floats, share: float) -> Floats:
    """Each day's quantile over the series, as a column, and NaN on a day with too few series."""
    enough = (~np.isnan(values)).sum(axis=1) >= MIN_SERIES_FOR_COMMON_FACTOR
    return np.where(enough, nan_quantile(values, share, axis=1), np.nan)[:, None]


def _cusum(test: _Test, days: Ints, reported: Mask) -> tuple[Floats, Ints]:
    """Each series' CUSUM on the last day, divided by its threshold, and the number of days in its run.

    A sum starts again after a day that was `reported`. Real errors have heavier tails than the likelihood says, so the
    threshold is also at least a multiple of what the worst series reaches on most days of the baseline.
    """
    bound = float(np.log(test.llr.shape[1] * RUN_LENGTH))
    llr = fill_nan(test.llr, 0).clip(-bound, DAILY_CAP * bound)
    earlier = np.where(reported, -np.inf, llr)
    running, best, lengths = llr.copy(), llr.copy(), np.ones(llr.shape[1], dtype=int)
    for back in range(1, WINDOW):
        running[back:] += np.where((days[back:] - days[:-back] < WINDOW)[:, None], earlier[:-back], -np.inf)
        lengths[running[-1] > best[-1]] = back + 1
        np.maximum(best, running, out=best)
    usual = float(nan_quantile(best[:-WINDOW].max(axis=1), HIGH_QUANTILE))
    is_rise = test.cause == "level_shift" and test.direction > 0
    return best[-1] / (max(bound, MAXIMUM_FACTOR * usual) * (RISE_FACTOR if is_rise else 1)), lengths
