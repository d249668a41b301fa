"""Checks of one column on one day against its baseline days. Each returns a cause and its evidence, or None.

A threshold is the largest of a minimum effect size, the sampling noise at the day's number of rows, and a margin over
the most that the column moved on any baseline day.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lastgood_core.arrays import Floats, figure, ratio
from lastgood_scoring.findings import Cause, listed
from lastgood_scoring.samples import FEWEST_BASELINE_DAYS, DayAndBaseline

ColumnFault = tuple[Cause, str]
ColumnCheck = Callable[[DayAndBaseline], ColumnFault | None]

MARGIN = 1.5  # over the most that a baseline day moved, which a sound day will now and then exceed a little
# Minimum effect sizes, since on many rows even a harmless change is significant.
MIN_SHARE_JUMP = 0.15  # in the share of rows that are empty or new
MIN_DISTANCE = 0.15  # in total variation distance
MIN_UNIT_RATIO = 1.8  # Smaller changes of size are left to the test of the distribution.
# Margins over noise. They are wide because every column is tested every day.
UNIT_STANDARD_ERRORS = 5  # of the day's mean logarithm
UNIT_DEVIATIONS = 4.5  # of the baseline days' means
DISTANCE_NOISE = 2  # over the root of the day's rows
KNOWN_CODES_SHARE = 0.9  # A code whose values are nearly all known ones has changed its mix, and not its unit.
SWAP_DISTANCE_DIVISOR = 5  # If sorting the codes' shares divides the distance by this, they only changed places.
# Chance alone must be less likely than e to the minus this.
MIN_LOG_ODDS = 12.0
# A value repeated from day to day is frozen once the chance of that, at its usual rate of repeats, is below this.
CHANCE_OF_REPEATS = 0.001
# A value that repeats on this share of days moves in steps, as a price does, and is never taken for frozen.
MOST_USUAL_REPEATS = 0.25
CHANCE_OF_ONE_VALUE = 0.01  # One value in every row must be this unlikely even on the baseline day that had it most.
BINS = 10  # Deciles keep enough rows in each bin.
MOST_CODE_BINS = 24  # Rarer codes share one bin, since nearly empty bins only add noise.


def empty_cells(seen: DayAndBaseline) -> ColumnFault | None:
    rows = np.bincount(seen.all_places).astype(float)
    if jump := _jump(rows - seen.rows, rows):
        return "feature_empty", f"is empty in {jump[0]:.0%} of rows, against {jump[1]:.0%} before."
    return None


def frozen_value(seen: DayAndBaseline) -> ColumnFault | None:
    if not len(seen.today) or np.ptp(seen.today):
        return None
    value, rows = seen.today[0], len(seen.today)
    shares = ratio(seen.by_day(seen.values == value), seen.rows)[:-1]
    if seen.is_daily:
        days = int(np.argmin(shares[::-1] == 1)) + 1
        if repeats_beyond_chance(ratio(seen.by_day(seen.values), seen.rows)[:-days], days):
            return "feature_frozen", f"has been {seen.column.spell(value)} for {days} days. It usually changes daily."
        return None
    usual = float((seen.before == value).mean())
    if usual**rows < np.exp(-MIN_LOG_ODDS) and np.nanmax(shares) ** rows < CHANCE_OF_ONE_VALUE:
        return "feature_frozen", f"is {seen.column.spell(value)} in every row, against {usual:.0%} of rows before."
    return None


def repeats_beyond_chance(earlier: Floats, periods: int) -> bool:
    """Whether a feature with these `earlier` means by period is unlikely to stay constant for so many `periods`."""
    repeats = ((np.diff(earlier) == 0).sum() + 0.5) / max(len(earlier), 1)
    return bool(repeats < MOST_USUAL_REPEATS and repeats ** (periods - 1) < CHANCE_OF_REPEATS)


def changed_unit(seen: DayAndBaseline) -> ColumnFault | None:
    """Detect a change of unit by comparing geometric means, which it multiplies and which outliers hardly move."""
    if seen.column.categories is not None or (
        seen.is_code and np.isin(seen.today, seen.distinct[0]).mean() > KNOWN_CODES_SHARE
    ):
        return None
    nonzero = seen.values != 0
    logs = np.log(np.abs(np.where(nonzero, seen.values, 1)))
    counts = seen.by_day(nonzero)
    means = ratio(seen.by_day(logs), counts)
    usual = means[:-1][counts[:-1] > 0]
    if not counts[-1] or len(usual) < FEWEST_BASELINE_DAYS:
        return None
    level, noise = np.median(usual), logs[nonzero & (seen.places < seen.last)].std() / np.sqrt(counts[-1])
    # A calendar feature such as the day of the year drops sharply too, but to a small whole number.
    restarts = seen.is_daily and means[-1] < level and not (seen.today % 1).any()
    threshold = max(
        np.log(MIN_UNIT_RATIO),
        UNIT_STANDARD_ERRORS * noise,
        MARGIN * np.abs(usual - level).max(),
        UNIT_DEVIATIONS * usual.std(),
    )
    if abs(means[-1] - level) <= threshold or restarts:
        return None
    sizes = f"{figure(np.exp(means[-1]))}, against {figure(np.exp(level))} before"
    return "feature_drift", f"has a typical size of {sizes}. Check whether its unit has changed."


def new_categories(seen: DayAndBaseline) -> ColumnFault | None:
    if not seen.is_code:
        return None
    values, first_places, _ = seen.distinct
    names, new = seen.column.categories, np.setdiff1d(seen.today, values)
    if names is not None:
        new = np.array([code for code in new if names[int(code)] not in seen.column.trained_on])
    if seen.is_daily:
        # A new season or month is no fault, so only another spelling of a known value counts.
        spellings = {_plain(names[int(code)]) for code in values} if names else set()
        new = np.array([code for code in new if names and _plain(names[int(code)]) in spellings])
    if not len(new):
        return None
    was_new = first_places[np.searchsorted(values, seen.before)] == seen.places[: len(seen.before)]
    counts = seen.by_day(np.append(was_new, np.isin(seen.today, new)))
    settled = _settled(seen)
    if jump := _jump(counts[settled], seen.rows[settled]):
        examples = listed([seen.column.spell(code) for code in new])
        return "new_categories", f"has new values in {jump[0]:.0%} of rows: {examples}."
    return None


@dataclass(frozen=True)
class Shift:
    """How far a column's distribution on one day is from its baseline's, and the fault that this shows, if any."""

    distance: float
    """The total variation distance between the day's histogram and the baseline's: 0 is the same, 1 is no overlap."""
    threshold: float
    fault: ColumnFault | None = None


def distribution_shift(seen: DayAndBaseline) -> Shift:
    """Compare the day's histogram with the baseline's by total variation distance, and name any fault. The threshold
    allows for each baseline day's distance from the days before it, so a trend is expected."""
    values, _, counts = seen.distinct
    if seen.is_code:
        common = np.sort(values[np.argsort(-counts, kind="stable")[:MOST_CODE_BINS]])
        bins = np.where(np.isin(seen.values, common), np.searchsorted(common, seen.values), len(common))
    else:
        ranks = np.searchsorted(counts.cumsum(), np.arange(1, BINS) * len(seen.before) / BINS)
        bins = np.searchsorted(np.unique(values[ranks]), seen.values)
    width = int(bins.max()) + 1
    table = np.bincount(seen.places * width + bins, minlength=(seen.last + 1) * width).reshape(-1, width).astype(float)
    earlier = table.cumsum(axis=0) - table
    own, usual = ratio(table, seen.rows[:, None]), ratio(earlier, earlier.sum(axis=1, keepdims=True))
    distances = np.abs(own - usual).sum(axis=1) / 2
    by_chance = np.sqrt(ratio(usual * (1 - usual), seen.rows[:, None]) / (2 * np.pi)).sum(axis=1)
    moved = np.nanmax((distances - by_chance)[_settled(seen)][:-1], initial=0)
    threshold = by_chance[-1] + max(MIN_DISTANCE, DISTANCE_NOISE / np.sqrt(len(seen.today)), MARGIN * moved)
    distance, threshold = float(distances[-1]), 1.0 if seen.is_daily else min(float(threshold), 1.0)
    if distance <= threshold + 1e-9:
        return Shift(distance, threshold)
    if not seen.is_code:
        medians = f"Its median is {figure(np.median(seen.today))}, against {figure(np.median(seen.before))} before."
        return Shift(
            distance, threshold, ("distribution_shift", f"has shifted in {distance:.0%} of its rows. {medians}")
        )
    most = int(np.abs(own[-1] - usual[-1])[: len(common)].argmax())
    shares = (
        f"is {seen.column.spell(common[most])} in {own[-1, most]:.0%} of rows, against {usual[-1, most]:.0%} before."
    )
    if np.abs(np.sort(own[-1]) - np.sort(usual[-1])).sum() / 2 < by_chance[-1] + distance / SWAP_DISTANCE_DIVISOR:
        return Shift(distance, threshold, ("codes_swapped", f"{shares} Its codes seem to have changed places."))
    return Shift(distance, threshold, ("distribution_shift", shares))


def first_fault(seen: DayAndBaseline, checks: tuple[ColumnCheck, ...]) -> ColumnFault | None:
    """Return the first fault in a column on the day judged, as (cause, evidence), or None. It tests for empty cells and
    then, if the day and its baseline have values, runs `checks` in order."""
    if fault := empty_cells(seen):
        return fault
    return next(filter(None, (check(seen) for check in checks)), None) if has_values(seen) else None


def has_values(seen: DayAndBaseline) -> bool:
    return bool(len(seen.today) and np.count_nonzero(seen.rows[:-1]) >= FEWEST_BASELINE_DAYS)


def _settled(seen: DayAndBaseline) -> slice:
    """A slice of a column's days that skips the first few, which have too few days before them to be compared with."""
    return slice(min(FEWEST_BASELINE_DAYS, seen.last // 2), None)


def _jump(counts: Floats, rows: Floats) -> tuple[float, float] | None:
    """Return the last day's share `counts` / `rows` and the earlier days' share, if the last is far above every earlier
    day's, and significantly so by a binomial likelihood ratio test. Else None."""
    shares = ratio(counts, rows)
    share, usual = float(shares[-1]), (counts[:-1].sum() + 0.5) / (rows[:-1].sum() + 1)
    if not share > np.nanmax(shares[:-1], initial=0) + MIN_SHARE_JUMP or share <= usual:
        return None
    divergence = share * np.log(share / usual) + (1 - share) * np.log(max(1 - share, 1e-12) / (1 - usual))
    return (share, float(usual)) if rows[-1] * divergence > MIN_LOG_ODDS else None


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
