"""Which series and times a forecast covers: those at which rows are expected, and any that has a row already."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import day_number
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training.dataset import has_target, is_available, series_codes, shard_of
from lastgood_training.encoding import numbers
from lastgood_training.grid import (
    DAY_MINUTES,
    days_of,
    first_days,
    grid_times,
    infer_grid,
    period_numbers,
    periods_of,
    slots_of,
    wall_minutes,
    weekday,
)
from lastgood_training.metadata import Grid, ModelMetadata

_LIVE_DAYS = 14
_LIVE_PERIODS = 3
_OPENING_HOURS_DAYS = 182
_LARGE_GRID = 200_000_000
# New series with under half or over twice the level of those that stopped are other series, and not their successors.
_LIKE_LEVEL = 2
# Where series began in 3 of the last 84 periods, a few with under a tenth of the total may stop and begin by chance.
_LAUNCHES, _LAUNCH_PERIODS, _SMALL_SHARE = 3, 84, 0.1


@dataclass(frozen=True)
class DueTimes:
    """The values that forecasts must cover, as arrays with one entry for each origin, time and series."""

    names: list[str]
    origins: Ints
    """Places among the origins."""
    periods: Ints
    times: pd.DatetimeIndex
    series: Ints
    rows: Ints
    """Positions in the table, or -1."""
    late: Ints
    """By how many periods the series' own targets are behind the newest of any series."""

    def of(self, names: Sequence[str]) -> "DueTimes":
        """Keep only the times to forecast that belong to the named series."""
        kept = pd.Index(self.names).isin(names)[self.series]
        codes, series = np.unique(self.series[kept], return_inverse=True)
        own = [self.names[code] for code in codes]
        rows, late = self.rows[kept], self.late[kept]
        return DueTimes(own, self.origins[kept], self.periods[kept], self.times[kept], series, rows, late)


def live_periods(metadata: ModelMetadata) -> int:
    """The number of periods without a target after which a series has ended, and is forecast only where it has rows."""
    return metadata.live_days if metadata.settings.period == "day" else _LIVE_PERIODS


def profile(rows: pd.DataFrame, settings: Settings) -> dict[str, Any]:
    """Learn the time grid, opening hours and live series from training rows, as fields of a `ShardProfile`."""
    grid, minutes = infer_grid(rows, settings), wall_minutes(rows[TIME], settings.timezone)
    codes, names = series_codes(rows, settings)
    days = minutes // DAY_MINUTES
    periods = period_numbers(days, settings.calendar)
    # Memory goes by the size of the grid, which rows of single events would make enormous and leave empty.
    cells = len(names) * int(periods.max() - periods.min() + 1) * grid.slots
    if cells > _LARGE_GRID and len(rows) < cells / 20:
        raise UnusableRowsError(
            f"{len(rows):,} rows fill under 5% of their grid: {len(names):,} series, every {grid.step_minutes} "
            "minutes. Add them up to one row for each series and hour or day, with 0 where nothing happened."
        )
    live = periods > periods.max() - (_LIVE_DAYS if settings.period == "day" else _LIVE_PERIODS)
    found = {
        "shard": shard_of(names[0], settings.shards),
        "grid": grid,
        "unused_slots": np.flatnonzero(np.bincount(slots_of(minutes, grid), minlength=grid.slots) == 0).tolist(),
        "live_series": [names[code] for code in np.unique(codes[live])],
    }
    recent = days > days.max() - _OPENING_HOURS_DAYS
    if grid.step_minutes > DAY_MINUTES or np.ptp(days) < 20:
        return found
    return found | _opening_hours(grid, minutes[recent], codes[recent], names)


def _opening_hours(grid: Grid, minutes: Ints, codes: Ints, names: list[str]) -> dict[str, Any]:
    days = minutes // DAY_MINUTES
    used, open_on = np.zeros((7, grid.slots), dtype=bool), np.zeros((len(names), 7), dtype=bool)
    used[weekday(days), slots_of(minutes, grid)] = open_on[codes, weekday(days)] = True
    spans = pd.Series(days).groupby(codes).agg(["min", "max"])
    # It takes three weeks without a Sunday to say that a series is closed on Sundays.
    settled = spans.index[spans["max"] - spans["min"] >= 20]
    closed = {names[code]: np.flatnonzero(~open_on[code]).tolist() for code in settled[~open_on[settled].all(axis=1)]}
    unused = {day: np.flatnonzero(~used[day]).tolist() for day in range(7) if (used.any(axis=0) & ~used[day]).any()}
    return {"unused_by_weekday": unused, "closed_weekdays": closed}


def due(
    metadata: ModelMetadata, rows: pd.DataFrame, origins: Ints, known: Ints, horizon: int, replaced: list[str] | None
) -> DueTimes:
    """List the series and times that each origin's forecast must cover.

    `origins` and `known` are period numbers: each forecast's first, and the first whose targets it does not have.
    `replaced` names the series that newer ones have succeeded, which are left out. If None, they are found from `rows`.
    """
    settings, calendar = metadata.settings, metadata.settings.calendar
    codes, present = series_codes(rows, settings)
    names = sorted({*present, *metadata.live_series})
    series, row_days = pd.Index(names).get_indexer(present)[codes], days_of(rows, settings)
    # A series that is not available has not ended, and is forecast as 0 at the times when it never is.
    unavailable = ~is_available(rows, settings)
    periods, filled = period_numbers(row_days, calendar), has_target(rows, settings) | unavailable
    instants = pd.DatetimeIndex(rows[TIME]).as_unit("us").asi8
    stamps, stamp_days = _stamps(metadata, origins, horizon, wall_minutes(rows[TIME][unavailable], settings.timezone))
    stamp_periods = period_numbers(stamp_days, calendar)
    closed = _closed(metadata, names, series[filled], row_days[filled])
    trained = np.isin(names, list(metadata.live_series))
    order = np.argsort(periods, kind="stable")
    sorted_periods = periods[order]

    def rows_within(first: int, stop: int) -> Ints:
        return order[slice(*np.searchsorted(sorted_periods, [first, stop]))]

    entries = [np.empty((6, 0), dtype=np.int64)]
    for place, (origin, frontier) in enumerate(zip(origins, known, strict=True)):
        recent, own = rows_within(frontier - live_periods(metadata), frontier), rows_within(origin, origin + horizon)
        recent = recent[filled[recent]]
        live, behind = np.zeros(len(names), dtype=bool), np.zeros(len(names), dtype=np.int64)
        live[series[recent]] = True
        behind[series[recent]] = frontier - 1 - periods[recent]  # A series' newest row is assigned last.
        late = behind * _has_missed_an_open_day(behind, closed, frontier)
        ended = pd.Index(names).isin(replaced or [])
        if replaced is None and late.any():
            ended = (late > 0) & pd.Index(names).isin(replaced_series(metadata, rows, frontier))
        live = (live if live.any() else trained) & ~ended
        own = own[~ended[series[own]]]  # A plan or a join may still give a replaced series rows.
        within = np.arange(*np.searchsorted(stamp_periods, [origin, origin + horizon]))
        at, of = np.nonzero(live & ~closed[weekday(stamp_days[within])])
        from_rows = [periods[own], instants[own], series[own], own]
        from_grid = [stamp_periods[within][at], stamps[within][at], of, np.full(len(of), -1)]
        both = np.concatenate([from_rows, from_grid], axis=1)
        # With one row a period its stamp may move, so the period identifies it. Rows come first, and so are kept.
        moment = np.unique(both[0 if metadata.grid.slots == 1 else 1], return_inverse=True)[1]
        kept = np.unique(moment * len(names) + both[2], return_index=True)[1]
        entries.append(np.vstack([np.full(len(kept), place), both[:, kept], late[both[2, kept]]]))
    places, due_periods, moments, due_series, positions, late = np.concatenate(entries, axis=1)
    times = pd.DatetimeIndex(moments.astype("datetime64[us]"), tz="UTC").tz_convert(settings.timezone)
    return DueTimes(names, places, due_periods, times, due_series, positions, late)


def _has_missed_an_open_day(behind: Ints, closed: Mask, frontier: int) -> Mask:
    """For each series, whether it was open on any of its `behind` days before the day number `frontier`. `closed` is a
    mask of weekday × series."""
    back = np.arange(1, 8)
    return np.asarray(((back[:, None] <= behind) & ~closed[weekday(frontier - back)]).any(axis=0))


def replaced_series(metadata: ModelMetadata, rows: pd.DataFrame, frontier: int) -> list[str]:
    """Return the series that stopped just as the same number began, at a like level, before the period `frontier`.

    Whether they were renamed or succeeded, they have ended, and a total must not count both them and the new ones.
    """
    settings = metadata.settings
    periods = periods_of(rows, settings)
    known = has_target(rows, settings) & (periods < frontier)
    codes, names = series_codes(rows, settings)
    spans = pd.Series(periods[known]).groupby(codes[known]).agg(["min", "max"])
    recent = known & (periods >= frontier - live_periods(metadata))
    levels = pd.Series(np.abs(numbers(rows[settings.target]))[recent]).groupby(codes[recent]).mean()
    # The series of the first season that was read began earlier.
    starts = spans["min"][spans["min"] > spans["min"].min() + settings.calendar.season].value_counts()
    spans = spans.loc[levels.index]
    replaced: list[str] = []
    for last, first in pairwise(np.unique(periods[recent])):
        stopped, began = levels[spans["max"] == last], levels[spans["min"] == first]
        if len(stopped) != len(began) or not stopped.sum() / _LIKE_LEVEL < began.sum() < stopped.sum() * _LIKE_LEVEL:
            continue
        launches = starts[(starts.index < first) & (starts.index >= first - _LAUNCH_PERIODS)]
        is_usual = len(launches) >= _LAUNCHES and len(began) <= 2 * launches.max()
        if not is_usual or stopped.sum() >= _SMALL_SHARE * levels.sum():
            replaced += [names[code] for code in stopped.index]
    return replaced


def _stamps(metadata: ModelMetadata, origins: Ints, horizon: int, also: Ints) -> tuple[Ints, Ints]:
    """The instants of the grid that these forecasts cover, in microseconds, and the day of each.

    They are at the times of the week that training saw, and at those of the wall-clock minutes `also`.
    """
    settings, grid, calendar = metadata.settings, metadata.grid, metadata.settings.calendar
    if not len(origins):
        return origins, origins
    starts = first_days(np.arange(origins.min(), origins.max() + horizon + 1), calendar)
    times = grid_times(grid, settings.timezone, starts[0], starts[-1] - 1)
    minutes = wall_minutes(times, settings.timezone)
    days, slots = minutes // DAY_MINUTES, slots_of(minutes, grid)
    unused = np.ones((7, grid.slots), dtype=bool)
    for part in metadata.parts:
        for day in range(7):
            unused[day] &= np.isin(np.arange(grid.slots), part.unused_on(day))
    unused[weekday(also // DAY_MINUTES), slots_of(also, grid)] = False
    keep = ~unused[weekday(days), slots]
    if calendar.period != "day":
        keep &= np.isin(days, starts + grid.offset_days)
    elif (step_days := grid.step_minutes // DAY_MINUTES) > 1 and metadata.last_day:
        keep &= (days - day_number(metadata.last_day)) % step_days == 0
    return times.asi8[keep], days[keep]


def _closed(metadata: ModelMetadata, names: list[str], series: Ints, days: Ints) -> Mask:
    """Mark, by weekday × series, the days closed in training that have no target in the recent rows either."""
    closed, places = np.zeros((7, len(names)), dtype=bool), {name: place for place, name in enumerate(names)}
    for part in metadata.parts:
        for name, weekdays in part.closed_weekdays.items():
            if name in places:
                closed[weekdays, places[name]] = True
    closed[weekday(days), series] = False
    return closed
