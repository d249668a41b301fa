"""Finds a lasting bias at long leads, in the total of all series.

A forecast that follows the newest actuals hides such a bias at lead 1. Forecasts from nearby origins share their
surprises, so by chance alone their errors stay on one side for as long as the lead. The test therefore looks at a
longer run than that, and its standard error allows for a level that walks at random.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lastgood_core.arrays import Floats, figure
from lastgood_core.calendar import Calendar
from lastgood_scoring.findings import Finding

# Shorter forecasts have no lead that the alarm at lead 1 does not speak for.
SHORTEST_HORIZON = 3
# A smaller share of the actuals is not worth a page, however sure. Each block of the run must show half of it.
LEAST_BIAS = 0.1
# The test is made afresh each period, and its standard error is itself an estimate, so the bar is high.
STANDARD_ERRORS = 4.0
# A block is a week of days, which evens out the weekdays, or one coarser period. A run outlasts the lead by the first
# number of blocks, and has at least the second.
DAILY_BLOCKS, COARSE_BLOCKS = (2, 4), (3, 6)
# An incident ends when this many of the newest blocks are clear.
BLOCKS_TO_CLOSE = 2
MIN_MEASURED_SHARE = 0.5  # With fewer of its periods measured, a block does not even out the weekdays.
# The noise is measured over this many times the run, as far as there is history.
NOISE_RUNS = 3
# The median of a standard normal variable's absolute value.
NORMAL_MEDIAN = 0.6745


@dataclass(frozen=True)
class LongLead:
    """One period's forecast at its longest lead, as sums over the scored rows."""

    lead: int
    excess: float
    """The mean forecast less the actuals."""
    size: float
    """The absolute actuals."""


def is_long(lead: int, calendar: Calendar) -> bool:
    return calendar.horizon >= SHORTEST_HORIZON and lead > calendar.horizon / 2


def periods_needed(calendar: Calendar) -> int:
    """How many periods of history the test for a lasting forecast bias reads at most."""
    block, blocks = _run(calendar.horizon + calendar.gap, calendar)
    return NOISE_RUNS * block * blocks


def _run(steps: int, calendar: Calendar) -> tuple[int, int]:
    """Return (periods in a block, blocks to test) for the test of lasting bias in forecasts made `steps` periods ahead.
    A block is a week of days, or one coarser period."""
    block, (beyond, fewest) = (7, DAILY_BLOCKS) if calendar.period == "day" else (1, COARSE_BLOCKS)
    return block, max(-(-steps // block) + beyond, fewest)


def bias_finding(
    history: Mapping[date, LongLead], day: date, known: Sequence[Finding], calendar: Calendar, tolerance: float = 1.0
) -> Finding | None:
    """Return a finding if the total's forecasts at long leads have been too high or too low for a run of periods up to
    `day`. Periods with a `known` fault in the features or in all series are left out."""
    if day not in history:
        return None
    reported = {one.day for one in known if one.watch == "features" or (one.watch != "bias" and not one.subjects)}
    steps, end = history[day].lead + calendar.gap, calendar.number(day)
    block, blocks = _run(steps, calendar)
    length = block * blocks
    table = np.zeros((NOISE_RUNS * length, 3))  # Newest first. A period with no measure has the lead 0.
    for period, one in history.items():
        if period not in reported and 0 <= (age := end - calendar.number(period)) < len(table):
            table[age] = one.lead, one.excess, one.size
    leads, excess, size = table[:length].T
    shares = _block_shares(table, block)
    by_block = shares[:length:block]
    bias, least = excess.sum() / (size.sum() or np.nan), LEAST_BIAS * tolerance
    shows = np.sign(bias) * by_block > least / 2
    before = max((one for one in history if one < day), default=None)
    opens = not any(one.watch == "bias" and one.day == before for one in known)
    if opens:
        found = shows.all() and abs(bias) > least
        found = found and abs(bias) > STANDARD_ERRORS * tolerance * _standard_error(shares, steps, block, length)
    else:
        found = size.any() and (shows | np.isnan(by_block))[:BLOCKS_TO_CLOSE].any()
    if not found:
        return None
    measured = leads[leads > 0]
    named = " to ".join(dict.fromkeys(f"{lead:.0f}" for lead in (measured.min(), measured.max())))
    evidence = (
        f"From {calendar.shift(day, 1 - length)} to {calendar.end(day)}, the forecasts at lead {named} were "
        f"{abs(bias):.0%} too {'high' if bias > 0 else 'low'} in total, by {figure(abs(excess.sum()) / len(measured))} "
        f"a {calendar.period}. The table `accuracy` has the bias of each series and lead."
    )
    return Finding(day, "lasting_bias", (), opens, evidence)


def _block_shares(table: Floats, block: int) -> Floats:
    """The forecast bias over each `block` consecutive periods, as a share of their actuals, or NaN if over half are
    missing. `table` has a row of (lead, forecast less actuals, absolute actuals) for each period."""
    leads, excess, size = sliding_window_view(table, block, axis=0).transpose(1, 0, 2)
    is_known = ((leads > 0).mean(axis=1) >= MIN_MEASURED_SHARE) & size.any(axis=1)
    return np.asarray(excess.sum(axis=1) / np.where(is_known, size.sum(axis=1), np.nan))


def _standard_error(shares: Floats, steps: int, block: int, length: int) -> float:
    """The standard error of the mean bias, over `length` periods, of forecasts made `steps` ahead.

    It takes the actuals for a random walk, whose step it estimates from the changes in `shares`, the relative bias of
    each `block` periods. Putting part of them down to noise found more biases in noisy totals, and raised more false
    alarms.
    """

    def variance(weights: Floats) -> float:
        """The variance of a weighted sum of errors, each of which adds up the last `steps` steps of variance 1."""
        return float(np.square(np.convolve(weights, np.ones(steps))).sum())

    # A bias's own onset is no step of the walk, so the blocks across the start of the run are left out.
    ages = np.arange(len(shares))
    shares = np.where((length - block <= ages) & (ages < length), np.nan, shares)
    change = np.nanmedian(np.abs(shares[block:] - shares[:-block])) / NORMAL_MEDIAN
    of_a_change = variance(np.repeat([1 / block, -1 / block], block))
    return float(change * np.sqrt(variance(np.full(length, 1 / length)) / of_a_change))
