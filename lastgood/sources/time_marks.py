"""Each row's start, from time columns that name its start, its end or its number in the day (`source.time_marks`)."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.pipeline.source import HOUR_ENDING, Source
from lastgood.sources import intervals, periods, times
from lastgood.sources.cells import Column
from lastgood.sources.times import DAY, NEVER, SECOND, AmbiguousError, Times, WallClock
from lastgood_core.arrays import Mask
from lastgood_core.calendar import as_date, infer_period

MINUTE = 60 * SECOND
SETTLEMENT_MINUTES = 30
MONTH, QUARTER = 30 * 1440, 91 * 1440
STEP_MINUTES = {"week": 7 * 1440, "month": MONTH, "quarter": QUARTER}


@dataclass(frozen=True)
class Spelling:
    """How a source writes its times, as inferred from earlier rows: date order, interval notation and time step."""

    order: str | None = None
    unspaced_intervals: bool = False
    step_minutes: int | None = None


@dataclass(frozen=True)
class RowTimes:
    """The parsed times of a block's rows."""

    column: Column
    """The time columns, combined into one."""
    times: Times
    """The parsed time of each distinct cell of `column`."""
    spelling: Spelling


def read(parts: dict[str, Column], source: Source, spelling: Spelling, is_idle: Callable[[], Mask]) -> RowTimes:
    """Parse the time columns, `parts`, into each row's start. `is_idle` marks the rows that hold nothing, or zero."""
    zone = ZoneInfo(source.timezone)
    column = times.joined(list(parts.values())) if source.time_format else _joined(parts)
    if source.marks == "period":
        return _numbered(column, source, spelling)
    wall = times.wall_clock(column.values, zone, source.time_format, spelling.order, spelling.unspaced_intervals)
    spelling = replace(spelling, order=wall.order, unspaced_intervals=wall.unspaced_intervals)
    if source.utc_offset:
        stated = datetime.strptime(source.utc_offset, "%z").utcoffset() or timedelta()
        wall = replace(wall, offset=np.where(wall.offset == NEVER, int(stated.total_seconds()) * SECOND, wall.offset))
    found = times.localize(wall, zone)
    if source.marks == "start" or (found.moments == NEVER).all():
        return RowTimes(column, found, spelling)
    step = _stated_step(source) or spelling.step_minutes or _step_of(wall, list(parts))
    if step >= 1440:
        found = _period_starts(column, found, step, zone)
    else:
        found = _starts(column, wall, step * MINUTE, zone, is_idle)
    return RowTimes(column, found, replace(spelling, step_minutes=step))


def _joined(parts: dict[str, Column]) -> Column:
    """The time columns joined into one, with a colon between the hour and a column of minutes."""
    *others, last = periods.with_units(parts)
    if len(others) < 2 or not re.fullmatch(times.MINUTE_COLUMN, list(parts)[-1]):
        return times.joined([*others, last])
    whole = times.joined([*others, Column(pc.replace_substring_regex(last.values, r"^(\d)$", r"0\1"), last.codes)])
    return Column(pc.replace_substring_regex(whole.values, r"( \d\d?) (\d\d)$", r"\1:\2"), whole.codes)


def _stated_step(source: Source) -> int | None:
    """The minutes between source rows by `source.frequency`. None if it gives none, or is the step of an aggregate."""
    return None if source.aggregate else source.step_minutes or STEP_MINUTES.get(source.period or "")


def _step_of(wall: WallClock, names: list[str]) -> int:
    """Infer the minutes between rows from the commonest gap between their times, or raise AmbiguousError. It is 60 if
    the time columns' `names` say "hour ending" and all times are whole hours."""
    distinct = np.unique(wall.clock[wall.clock != NEVER])
    is_hourly = any(re.search(HOUR_ENDING, name) for name in names) and not (distinct % (60 * MINUTE)).any()
    if is_hourly:
        return 60
    if len(distinct) > 2:
        step = int(pd.Series(np.diff(distinct) // MINUTE).mode().iloc[0])
        if step and not 1440 % step:
            return step
        if (period := infer_period(map(as_date, np.unique(distinct // DAY)))[0]) != "day":
            return STEP_MINUTES[period]
    raise AmbiguousError("has times that name an interval's end, but do not show its length. Set `source.frequency`.")


def _starts(column: Column, wall: WallClock, step: int, zone: ZoneInfo, is_idle: Callable[[], Mask]) -> Times:
    """Convert the ends of intervals shorter than a day to their starts. Around a change of the clocks, the cells show
    which of two ways an end is written in. Grid operators add the step to the start's wall clock, so spring's hour from
    01:00 ends at 02:00. Meters write what the clock shows when the hour ends, which is 03:00."""
    known = wall.clock != NEVER
    # An end may be given as the last minute or second within the interval, such as 00:59.
    short = -wall.clock % step
    clock = np.where(known & (short <= MINUTE) & (step > MINUTE), wall.clock + short, wall.clock)
    ends = times.localize(replace(wall, clock=clock), zone)
    found = times.localize(replace(wall, clock=np.where(known & ~wall.is_start, clock - step, clock)), zone)
    moments, repeats, skipped, counts = found.moments.copy(), found.repeats.copy(), found.skipped.copy(), column.counts
    for cell in np.flatnonzero(found.skipped & ~ends.skipped & ~wall.is_start):
        moments[cell] = ends.moments[cell] - step
        twins = ends.skipped & ~found.skipped & (found.moments == moments[cell])
        # With both spellings of that end, one is the placeholder of the skipped hour.
        skipped[cell] = twins.any()
        if twins.any() and is_idle()[column.rows_where(twins)].all() and not is_idle()[column.codes == cell].all():
            skipped[cell], skipped[twins] = False, True
    for cell in np.flatnonzero((ends.repeats > 0) & (found.repeats == 0) & ~wall.is_start & ~wall.is_flagged):
        last = clock == clock[cell] + ends.repeats[cell] * SECOND
        if counts[cell] >= 2 * counts[last].sum():
            repeats[cell], repeats[last], moments[last] = ends.repeats[cell], 0, ends.moments[last] - step
    return replace(found, moments=moments, repeats=repeats, skipped=skipped)


def _period_starts(column: Column, ends: Times, step: int, zone: ZoneInfo) -> Times:
    """Convert the ends of days or longer periods to their starts. A bare date is the last day of its day or week, and
    midnight is the end of the day before."""
    known = ends.moments != NEVER
    before = times.local_clock(np.where(known, ends.moments, 0) - 1, zone) // DAY
    if step < MONTH:
        days = np.where(column.matching(r"\d:\d\d"), before, np.where(known, ends.days, 0)) - step // 1440 + 1
    else:
        months = before.astype("datetime64[D]").astype("datetime64[M]")
        days = (months - np.timedelta64(2 if step == QUARTER else 0, "M")).astype("datetime64[D]").astype(np.int64)
    days = np.where(column.matching(f"{periods.SPELLING}|{intervals.SPELLING}") & known, ends.days, days)
    return times.localize(WallClock.of(np.where(known, days * DAY, NEVER), ends.order), zone)


def _numbered(column: Column, source: Source, spelling: Spelling) -> RowTimes:
    """Parse a date and a period's number within that day into times. Period 1 starts at local midnight."""
    zone, step = ZoneInfo(source.timezone), (_stated_step(source) or SETTLEMENT_MINUTES) * MINUTE
    found = pc.extract_regex(column.values, r"^(?P<date>.+) (?P<number>\d{1,4})$")
    dates, numbers = (part.fill_null("") for part in found.flatten())
    number = pc.utf8_lpad(numbers, 1, "0").cast(pa.int64()).to_numpy()
    date_format = source.time_format and re.sub(r" %H.*", "", source.time_format)
    wall = times.wall_clock(dates, zone, date_format, spelling.order)
    days = times.localize(wall, zone).days
    known = (days != NEVER) & (number > 0)
    midnight, following = (
        times.localize(WallClock.of((np.where(known, days, 0) + later) * DAY), zone).moments for later in (0, 1)
    )
    moments = midnight + (number - 1) * step
    result = Times(
        moments=np.where(known, moments, NEVER),
        days=np.where(known, days, NEVER),
        repeats=np.zeros(len(days), np.int64),
        skipped=known & (moments >= following),
        order=wall.order,
    )
    return RowTimes(column, result, replace(spelling, order=wall.order))
