"""Whether a period's targets have come, judged for each series against its own history."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan, nan_quantile
from lastgood_core.calendar import Calendar
from lastgood_scoring.findings import Finding, listed
from lastgood_scoring.window import DAILY, HISTORY_DAYS, Window, excluded
from lastgood_scoring.wording import during, period_name
from lastgood_training.absent import BUSY_GAPS, UNLIKELY_SILENCE
from lastgood_training.grid import grid_times

Verdict = Literal["complete", "not_scored", "awaiting_actuals"]

# A series is complete with five-sixths of its rows or, if their number varies, within this many typical deviations.
SHARE_ALLOWED_MISSING = 1 / 6
DEVIATIONS_ALLOWED = 3
DEVIATION_QUANTILE = 0.6  # The typical deviation. It is near the median, so that days with faults do not widen it.
# A day is scored when complete series hold this share of the rows expected from the series that sent any.
SHARE_TO_SCORE = 1 / 4
# A feed is patchy if some series falls short on over this share of days. There, only a lasting shortfall is reported.
PATCHY_SHARE = 0.1
DAYS_TO_STAY_SHORT = 3
# A weekly or coarser series is expected while it has rows in half of this many recent periods.
RECENT_PERIODS = 6
# In a catalogue, where an item that stops is no news, at least this many series and this share of them are occasional.
FEWEST_OCCASIONAL, OCCASIONAL_SHARE = 3, 0.05
# An occasional series has a target other than 0 in under this share of the periods. Five days a week is more.
ACTIVE_SHARE = 2 / 3
# A stop is reported for this many periods, so that a pipeline that starts just after it notices.
NEW_STOP_PERIODS = 14
# Series that stop are missed even in a catalogue if they held this share of the recent targets.
LARGE_SHARE = 0.1
# Series fall short or stop together when their number exceeds this multiple of the most before, by a few more. The few
# keep one or two series from counting where none did before.
TIMES_MOST_BEFORE = 2
SERIES_BEYOND_MOST = 2
SEASONS_FOR_A_MEDIAN = 2  # One earlier Sunday or January may have been an accident.

_UNITS = {60: "hours", 15: "quarter-hours"}


@dataclass(frozen=True)
class Arrival:
    """How many of one period's targets have come, and whether they are enough to score it."""

    day: date
    verdict: Verdict
    rows: int
    expected: int
    note: str = ""
    owed: bool = False
    """Whether the period cannot be scored because rows that should have come are missing."""
    short: tuple[str, ...] = ()
    """The series that have too few rows, and are left out of the score."""
    alarming: tuple[str, ...] = ()
    """The short series whose shortfall is unusual for this feed."""

    def findings(self, watched: Collection[str], calendar: Calendar = DAILY) -> list[Finding]:
        """The `missing_data` findings for this period's targets. `watched` are series already known to be missing."""
        if self.verdict != "complete":
            return [Finding(self.day, "missing_data", (), True, self.note)] if self.owed else []
        still = tuple(name for name in self.short if name in watched)
        new = tuple(name for name in self.alarming if name not in watched)
        when = during(self.day, calendar)
        return [
            Finding(self.day, "missing_data", names, opens, f"Rows of {listed(names)} are missing {when}.")
            for names, opens in ((still, False), (new, True))
            if names
        ]


def arrivals(window: Window, days: Sequence[date], *, absent_is_zero: bool = False) -> list[Arrival]:
    """Judge whether each period's targets have come. With `absent_is_zero`, no row may mean that nothing happened."""
    counts = window.count(np.isfinite(window.target))
    # A row that was not available needs no target. It may be a plan, so alone it does not show that its day has come.
    spared = window.count(~window.available & ~np.isfinite(window.target))
    counts += spared * (counts.any(axis=1, keepdims=True) | ~window.count(window.available).any(axis=1, keepdims=True))
    excused = excluded(window.settings, window.first_days, window.names)
    slots, sizes = _slots_by_day(window), _sizes(window)
    found = []
    for day in days:
        recent = slice(window.place(day) - HISTORY_DAYS, window.place(day) + 1)
        expected, short = _expected_rows(counts[recent], excused[recent], slots[recent], window)
        start = window.calendar.start(day)
        excuses = excused[recent].copy()
        excuses[-1] |= absent_is_zero & _may_be_quiet(counts[recent], sizes[recent])
        found.append(_arrival(window, start, counts[recent], sizes[recent], expected[-1], short, excuses))
    return found


def _may_be_quiet(counts: Ints, sizes: Floats) -> Mask:
    """The series that have no rows while others do, but whose target is 0 so often that this may well be chance."""
    quiet_share = ((counts > 0) & (sizes == 0)).sum(axis=0) / np.maximum((counts > 0).sum(axis=0), 1)
    silent_periods = (counts[::-1].cumsum(axis=0) == 0).sum(axis=0)
    is_likely = (quiet_share >= BUSY_GAPS) & (quiet_share**silent_periods >= UNLIKELY_SILENCE)
    return np.asarray(is_likely & (silent_periods > 0) & counts[-1].any())


def _expected_rows(counts: Ints, excused: Mask, slots: Ints, window: Window) -> tuple[Floats, Mask]:
    """The rows expected and whether too few came, each as day × series, for the history and then the day."""
    started = counts.cumsum(axis=0) > 0
    history = np.where(started & ~excused, counts, np.nan)[:-1]
    usual = _usual_rows(history, window.calendar)
    # A series that fills every slot also follows the 23- and 25-hour days.
    expected = np.where(usual == window.grid.slots, slots[:, None], usual) * started
    deviation = fill_nan(nan_quantile(np.abs(history - expected[:-1]), DEVIATION_QUANTILE), 0)
    allowed = np.maximum(expected * SHARE_ALLOWED_MISSING, DEVIATIONS_ALLOWED * deviation)
    return expected, (expected > 0) & ((counts == 0) | (expected - counts > allowed + 1e-9))


def _usual_rows(history: Floats, calendar: Calendar) -> Floats:
    """The median count at each period's place in the season, such as its weekday, for the history and one more."""
    season = calendar.season
    seasons = np.pad(history, ((0, -len(history) % season), (0, 0)), constant_values=np.nan)
    seasons = seasons.reshape(len(seasons) // season, season, history.shape[1])
    known = (~np.isnan(seasons)).sum(axis=0) >= SEASONS_FOR_A_MEDIAN
    usual = np.where(known, nan_quantile(seasons, 0.5), nan_quantile(history, 0.5))
    if calendar.period != "day":  # The history spans years, and a series that has ended must not be missed that long.
        recent = nan_quantile(history[-RECENT_PERIODS:], 0.5)
        usual = np.fmin(np.where(known, usual, np.nan), recent)
    return fill_nan(usual, 0)[np.arange(len(history) + 1) % season]


def _arrival(
    window: Window, day: date, counts: Ints, sizes: Floats, expected: Floats, short: Mask, excused: Mask
) -> Arrival:
    def named(which: Mask) -> tuple[str, ...]:
        return tuple(window.names[index] for index in np.flatnonzero(which))

    rows, due = int(counts[-1].sum()), int(expected.sum())
    period, name = window.calendar.period, period_name(day, window.calendar)
    unexcused = short & ~excused
    owed = bool(unexcused[-1].any())
    if not rows:
        silent = not counts.any()
        habit = f", as on most recent {day:%A}s" if period == "day" else f", as in similar {period}s"
        note = f"No targets have arrived for {name}{'' if due or silent else habit}."
        return Arrival(day, "awaiting_actuals", 0, due, note, owed or silent)
    scorable = (counts > 0) & ~short
    weight = np.maximum(expected, counts[-1])
    if weight[scorable[-1]].sum() < SHARE_TO_SCORE * weight[counts[-1] > 0].sum():
        unit = "rows" if window.settings.series else _UNITS.get(window.grid.step_minutes, "rows")
        note = f"Only {rows:,} of {due:,} {unit} arrived for {name}; a {period} needs five-sixths of them to be scored."
        return Arrival(day, "not_scored", rows, due, note, owed)
    left_out = named(short[-1])
    note = f"Left out for missing rows: {listed(left_out)}." if left_out else ""
    feed_ran = scorable.sum(axis=1) >= short.sum(axis=1)
    feed_ran[-1] = True
    alarming = _unusual_shortfall(unexcused[feed_ran])
    if _is_catalogue(sizes):
        stopped = _unusual_stops(counts[feed_ran], sizes[feed_ran], unexcused[feed_ran])
        alarming = np.where(counts[-1] > 0, alarming, stopped)
    return Arrival(day, "complete", rows, due, note, False, left_out, named(unexcused[-1] & alarming))


def _is_catalogue(sizes: Floats) -> bool:
    """Whether the series are like a catalogue's items: several come and go, or sell only now and then."""
    active = sizes[np.ix_(sizes.any(axis=1), sizes.any(axis=0))] > 0
    occasional = active.sum(axis=0) < ACTIVE_SHARE * len(active)
    return bool(occasional.sum() >= max(FEWEST_OCCASIONAL, OCCASIONAL_SHARE * len(occasional)))


def _unusual_stops(counts: Ints, sizes: Floats, short: Mask) -> Mask:
    """Mark the series that have lately stopped sending rows, if they held a large share of the target or far more
    stopped at once than before, as when a shop's feed fails. The arguments are period × series."""
    missed = short & (counts[::-1].cumsum(axis=0)[::-1] == 0)
    stops = missed & (missed.cumsum(axis=0) == 1)
    number, levels = stops.sum(axis=1), sizes.sum(axis=0) / np.maximum((counts > 0).sum(axis=0), 1)
    most_before = np.maximum.accumulate(np.append(0, number[:-1]))
    unusual = (number > TIMES_MOST_BEFORE * most_before + SERIES_BEYOND_MOST) | (
        stops @ levels >= LARGE_SHARE * np.median(sizes.sum(axis=1))
    )
    return np.asarray((stops & unusual[:, None])[-NEW_STOP_PERIODS:].any(axis=0))


def _unusual_shortfall(short: Mask) -> Mask:
    """Mark the series to report if they lack rows, given `short`, a period × series mask of too few rows. That is all,
    unless the feed often falls short and is no worse now: then only those that are newly short for several periods."""
    fell = (short[1:] & ~short[:-1]).sum(axis=1)
    if (
        len(fell) < 2
        or (fell[:-1] > 0).mean() <= PATCHY_SHARE
        or fell[-1] > TIMES_MOST_BEFORE * fell[:-1].max() + SERIES_BEYOND_MOST
    ):
        return np.ones(short.shape[1], dtype=bool)
    return np.asarray(short[-DAYS_TO_STAY_SHORT:].all(axis=0) & ~short[:-DAYS_TO_STAY_SHORT].any(axis=0))


def _sizes(window: Window) -> Floats:
    """Period × series: the sum of the absolute targets."""
    shape, cells = (
        (len(window.span), len(window.names)),
        window.days.astype(np.int64) * len(window.names) + window.series,
    )
    return np.bincount(cells, fill_nan(np.abs(window.target), 0), shape[0] * shape[1]).reshape(shape).astype(float)


def _slots_by_day(window: Window) -> Ints:
    if window.calendar.period != "day":
        return np.ones(len(window.span), dtype=np.int64)
    times = grid_times(window.grid, window.settings.timezone, window.span.start, window.span.stop - 1)
    days = times.tz_localize(None).to_numpy().astype("datetime64[D]").view(np.int64) - window.span.start
    return np.bincount(days, minlength=len(window.span))[: len(window.span)]
