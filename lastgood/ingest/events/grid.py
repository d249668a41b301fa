"""Lays a log's sums on a regular grid. A step without events is 0 if it was delivered, and has no row if not."""

from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.events.partial import MINUTE, Summer
from lastgood.sources import limits
from lastgood.sources.cells import UnreadableError
from lastgood.sources.times import DAY, NEVER
from lastgood.store import packed
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME
from lastgood_training.absent import MANY_EVENTS, USUAL_PERIODS, Doubts, SeriesFeed, between_sparse_files, doubts, feeds

RECENT_PERIODS, FEWEST_PERIODS = 14, 5
"""How many periods show when a feed's last event usually comes."""


def on_grid(
    summer: Summer, sums: pa.Table, readings: pa.Table, files: pa.Table, now: int
) -> tuple[pa.Table, np.ndarray]:
    """Return an event log's aggregates with a row for each series and time step that its files cover, and the days that
    lack a file. A step without events sums to 0, unless `source.absent` is unknown. `readings` has the sums by file."""
    source, by = summer.source, ", ".join(["step", *summer.series])
    by_period = summer.query(f"SELECT {by}, {summer.totals} FROM sums GROUP BY ALL", sums=summer.by_period(sums))
    series = _series(summer, by_period)
    steps, codes, missing = np.empty((3, 0), np.int64)
    if len(sums):
        steps, codes, missing = _delivered(
            summer, by_period, series, _cells(summer, sums, series, readings, files, now), now
        )
    values, places = [], count()
    for how in source.aggregate.values():
        place = 0 if how == "count" else next(places)
        spelled = {"count": "coalesce(events, 0)", "sum": f"if(events IS NULL, 0, v{place})"}
        value = spelled.get(how, f"v{place} / nullif(n{place}, 0)" if how == "mean" else f"v{place}")
        # Rounded, so that the order in which events were added never makes a published sum look changed.
        values.append(f"if({value} % 1 = 0, {value}, printf('%.12g', {value}::DOUBLE)::DOUBLE)")
    grid = (
        f"(FROM steps JOIN series USING (code)) {'' if source.absent == 'unknown' else 'LEFT'} JOIN sums USING ({by})"
    )
    sql = f"SELECT {by}, {', '.join(values)} FROM {grid} WHERE step >= start ORDER BY {by}"
    table = summer.query(sql, steps=pa.table({"step": steps, "code": codes}), series=series, sums=by_period)
    table = table.set_column(0, TIME, table["step"].cast(packed.TYPES["timestamp"]))
    return table.rename_columns([TIME, *source.series_columns, *source.aggregate]), missing


def missing_days(summer: Summer, sums: pa.Table, readings: pa.Table, files: pa.Table, now: int) -> np.ndarray:
    """The days, between an event log's first and last, that seem to lack a file rather than to have had no events."""
    if not len(sums):
        return np.empty(0, np.int64)
    cells = _cells(summer, sums, series := _series(summer, sums), readings, files, now)
    days = np.arange(cells["day"].min(), cells["day"].max() + 1)
    return np.asarray(days[_by_day(summer, series, cells, days)[2].lacking.any(axis=0)])


def _series(summer: Summer, sums: pa.Table) -> pa.Table:
    numbered = f"SELECT {', '.join([*summer.series, 'min(step) AS start'])} FROM sums GROUP BY ALL"
    return summer.query(f"SELECT *, row_number() OVER () - 1 AS code FROM ({numbered}) ORDER BY code", sums=sums)


def _cells(
    summer: Summer, sums: pa.Table, series: pa.Table, readings: pa.Table, files: pa.Table, now: int
) -> pd.DataFrame:
    """One row for each delivery, series and step that has events: their count, first and last time, and `day`."""
    named = f"JOIN series USING ({', '.join(summer.series)})" if summer.series else "CROSS JOIN series"
    sql = (
        "SELECT dense_rank() OVER (ORDER BY position, part) AS file, code, step, sum(events)::BIGINT AS events, "
        "min(first) AS first, max(last) AS last, max(written) AS written "
        f"FROM readings JOIN files USING (number) {named} WHERE first <= {now} "
        "AND step BETWEEN (SELECT min(step) FROM sums) AND (SELECT max(step) FROM sums) "
        "GROUP BY position, part, code, step"
    )
    cells: pd.DataFrame = summer.query(sql, sums=sums, readings=readings, files=files, series=series).to_pandas()
    first, last = (summer.wall_clock(cells[end].to_numpy()) // DAY for end in ("first", "last"))
    # A cell that Lastgood 0.2 made may span days.
    return pd.concat([cells.assign(day=last), cells.assign(day=first)[first < last]])


def _by_day(
    summer: Summer, series: pa.Table, cells: pd.DataFrame, days: np.ndarray
) -> tuple[list[SeriesFeed], np.ndarray, Doubts]:
    """Return an event log's groups of series that are delivered together, a series × day mask of where there are
    events, and the gaps that may be missing data rather than 0."""
    codes, places = cells["code"].to_numpy(), cells["day"].to_numpy() - days[0]
    found = list(feeds(cells["file"].to_numpy(), codes, places, late_rows=summer.source.strategy != "replace"))
    # The most that one file has, since files may repeat each other.
    daily = cells.groupby([codes, places, "file"], sort=False)["events"].sum().clip(upper=np.iinfo(np.int8).max)
    events = np.zeros((len(series), len(days)), np.int8)
    np.maximum.at(events, tuple(map(daily.index.get_level_values, (0, 1))), daily.to_numpy(np.int8))
    parts = [pd.factorize(series[name].to_numpy())[0] for name in summer.series if len(summer.series) > 1]
    return found, events > 0, doubts(events, found, parts, 7)


def _delivered(
    summer: Summer, sums: pa.Table, series: pa.Table, cells: pd.DataFrame, now: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairs of time step and series code that an event log's files cover in full, so that no event means 0,
    as two arrays. The third array has the days that lack a file."""
    seen = np.unique(sums["step"].to_numpy())
    first, last = map(as_date, summer.period_of(seen[[0, -1]]))
    days = np.array([day_number(day) for day in summer.calendar.periods(first, summer.calendar.shift(last, 1))])
    within_day = np.arange(0, DAY, (summer.source.step_minutes or 1440) * MINUTE)
    steps = np.union1d(summer.instants((days[:-1, None] * DAY + within_day).ravel()), seen)
    rows = int((len(steps) - np.searchsorted(steps, series["start"].to_numpy())).sum())
    if (
        max(rows * (1 + len(summer.series) + len(summer.source.aggregate)), len(series) * len(steps))
        > limits.CELLS_IN_MEMORY
    ):
        raise UnreadableError(
            f"would make {rows:,} rows, over the limit of {limits.CELLS_IN_MEMORY:,} cells. Set a longer "
            "`source.frequency`, or fewer `source.series` columns."
        )
    bounds = summer.instants(days * DAY)
    codes, periods = cells["code"].to_numpy(), np.searchsorted(bounds, cells["step"].to_numpy(), side="right") - 1
    latest, written = np.full((len(series), len(days) - 1), NEVER), np.full(len(series), NEVER)
    np.maximum.at(latest, (codes, periods), cells["last"].to_numpy())
    np.maximum.at(written, codes, cells["written"].to_numpy())
    delivered = np.zeros((len(steps), len(series)), bool)
    period_of_step = np.searchsorted(bounds, steps, side="right") - 1
    every_day, starts = np.arange(days[0], days[-1]), days[:-1] - days[0]
    found, has_events, (stopped, skipped, lacking) = _by_day(summer, series, cells, every_day)
    for feed in found:
        own = np.logical_or.reduceat(np.pad(feed.delivered, (0, len(every_day) - len(feed.delivered))), starts)
        newest = np.flatnonzero(own)[-1]
        recent = np.arange(max(newest - 2 * RECENT_PERIODS, 0), newest + 1)
        lasts = pd.Series(latest[np.ix_(feed.members, recent)].max(axis=0), days[recent])
        lasts, end = lasts[lasts > NEVER], bounds[newest + 1]
        is_closed = own[period_of_step]
        if len(lasts) and (end > now or not _is_whole(summer, lasts, written[feed.members].max() < end)):
            is_closed[np.searchsorted(steps, lasts.iloc[-1], side="right") - 1 :] = False
        delivered[:, feed.followers] |= is_closed[:, None]

    def by_step(by_day: np.ndarray) -> np.ndarray:
        return np.asarray(np.logical_or.reduceat(by_day, starts, axis=1).T[period_of_step])

    is_long, between = summer.calendar.period != "day", between_sparse_files(has_events, found, 7)
    if summer.source.absent == "zero":
        delivered |= by_step(between) & (period_of_step < period_of_step[-1])[:, None]
        delivered &= ~by_step(stopped if is_long else stopped | (lacking & ~between))
    else:
        delivered &= ~by_step(stopped | lacking) & (by_step(has_events) | ~by_step(skipped))
    if is_long and _starts_late(has_events, summer.calendar.period_days):
        delivered[0] = False
    at, codes = np.nonzero(delivered)
    return steps[at], codes, every_day[(between | (lacking & is_long)).any(axis=0)]


def _starts_late(has_events: np.ndarray, period_days: int) -> bool:
    """Whether a log begins partway through its first period: after a longer gap than its early days have."""
    days = np.flatnonzero(has_events.any(axis=0))[:USUAL_PERIODS]
    return len(days) >= MANY_EVENTS and bool(days[0] > max(np.diff(days).max() - 1, period_days // 10))


def _is_whole(summer: Summer, lasts: pd.Series, was_written_within: bool) -> bool:
    """Whether an event log's newest period is complete, as its last event comes about as late as in earlier periods.
    `lasts` has each period's last event time. The test is stricter if the file was written within that period."""
    *usual, newest = (summer.wall_clock(lasts.to_numpy()) - lasts.index.to_numpy() * DAY)[-RECENT_PERIODS:]
    if was_written_within:
        return bool(usual) and bool(0 < min(usual) <= newest)
    # A copy made since may still be of an export that stops far short.
    margin = max(np.ptp(usual or [0]), summer.calendar.period_days * DAY // 10)
    return len(usual) < FEWEST_PERIODS or bool(newest >= min(usual) - margin)
