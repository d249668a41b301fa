"""The published rows with `source.absent: zero`: each delivered time that has no row gets one whose target is 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pandas as pd
import sqlalchemy as sa

from lastgood.errors import UsageError
from lastgood.sources import limits
from lastgood.sources.names import spellings
from lastgood.store import packed
from lastgood.store.data.deliveries import load_records, load_shape
from lastgood.store.data.published import Published, overruled_days, published_days
from lastgood.store.data.undos import undone_days
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import DAY, as_date, day_number, infer_period
from lastgood_core.settings import TIME, Settings, fold
from lastgood_training.absent import between_sparse_files, doubts, feeds
from lastgood_training.dataset import series_codes
from lastgood_training.grid import (
    DAY_MINUTES,
    days_of,
    first_days,
    grid_times,
    infer_grid,
    period_numbers,
    wall_minutes,
)


@dataclass(frozen=True)
class _Zeros:
    """The times at which each series gets a row with a target of 0."""

    times: pd.DatetimeIndex
    days: Ints
    names: list[str]
    at: Mask
    """Whether a zero is added, as time × series."""

    def between(self, first: date | None, last: date | None) -> slice:
        return slice(*np.searchsorted(self.days, [day_number(first or date.min), day_number(last or date.max) + 1]))


@dataclass(frozen=True)
class ZeroFilled:
    """The published rows, plus a row with a target of 0 for each delivered time that lacks one (`source.absent`).

    The zeros are added on reading and never stored, so they follow the setting, late files and undo.
    """

    published: Published
    _found: dict[int, _Zeros | None] = field(default_factory=dict, compare=False)
    """The zeros that were worked out, by the table's revision."""

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        zeros, pipeline = self._zeros(), self.published.pipeline
        if zeros is None or not zeros.at[zeros.between(first, last)].any():
            return self.published.read(first, last, columns)
        series, target = pipeline.source.series, pipeline.settings.target
        keys = [TIME, *filter(None, [series])]
        rows = self.published.read(first, last, None if columns is None else list(dict.fromkeys([*keys, *columns])))
        within = zeros.between(first, last)
        times, codes = np.nonzero(zeros.at[within])
        added = pd.DataFrame({TIME: zeros.times[within][times]})
        if series:
            rows[series] = rows[series].astype(pd.CategoricalDtype(zeros.names))
            added[series] = pd.Categorical.from_codes(codes, dtype=rows[series].dtype)
        # A feature that was empty only where nothing sold would give the target away, so each keeps its last value.
        named = spellings(pipeline).keys() - {fold(target)}
        if carried := [name for name in rows if name not in keys and fold(name) in named]:
            earlier = self.published.read(None, first - DAY, [*keys, *carried]) if first and first > date.min else None
            known = rows[[*keys, *carried]] if earlier is None else pd.concat([earlier, rows[[*keys, *carried]]])
            added = pd.merge_asof(added, known.astype(added.dtypes.to_dict()), on=TIME, by=series)
        added = added.assign(**{name: 0.0 for name in rows if fold(name) == fold(target)})
        rows = pd.concat([rows, added]).sort_values(keys, ignore_index=True)
        if series:
            rows[series] = rows[series].cat.remove_unused_categories()
        return rows if columns is None else rows[[name for name in dict.fromkeys(columns) if name in rows]]

    def last_target_day(self) -> date | None:
        return self.published.last_target_day()

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """A number for each day that changes when its published rows change, or its count of added zero rows does."""
        own, zeros = self.published.revisions(first, last), self._counts(first, last)
        return {day: (own.get(day, 0) << 24) + zeros.get(day, 0) for day in sorted({*own, *zeros})}

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        own, zeros = self.published.counts(first, last), self._counts(first, last)
        return {day: own.get(day, 0) + zeros.get(day, 0) for day in sorted({*own, *zeros})}

    def _counts(self, first: date | None, last: date | None) -> dict[date, int]:
        if (zeros := self._zeros()) is None:
            return {}
        within = zeros.between(first, last)
        counts = pd.Series(zeros.at[within].sum(axis=1)).groupby(zeros.days[within]).sum()
        return {as_date(day): int(count) for day, count in counts.items() if count}

    def _zeros(self) -> _Zeros | None:
        with self.published.store.read() as connection:
            revision = load_shape(connection, self.published.pipeline.name)[0]
        if revision not in self._found:
            found = _find(self.published)
            self._found.clear()
            self._found[revision] = found
            return found
        return self._found.get(revision)


def _find(published: Published) -> _Zeros | None:
    """Work out at which times each series gets a zero: delivered, but with no row. None if no target is published."""
    pipeline = published.pipeline
    target, series = pipeline.settings.target, pipeline.source.series
    names = {TIME: "timestamp", target: "number"} | ({series: "text"} if series else {})
    schema = packed.schema_of({fold(name): kind for name, kind in names.items()}, *packed.STORED)
    queries = [
        sa.select(one.c.content).where(one.c.pipeline == pipeline.name, one.c.rows > 0).order_by(one.c.day)
        for one in (published_days, overruled_days)
    ]
    queries.append(sa.select(undone_days.c.added).where(undone_days.c.pipeline == pipeline.name))
    with published.store.read() as connection:
        rows, overruled, taken_back = (
            packed.unpack(connection.scalars(query), schema).rename_columns([*names, *packed.STORED]).to_pandas()
            for query in queries
        )
        spans = {one.number: one.span for one in load_records(connection, pipeline.name).values() if one.span}
    has_target = rows[target].notna().to_numpy()
    if not has_target.any():
        return None
    days = days_of(rows, pipeline.settings)
    period, anchor = infer_period(map(as_date, np.unique(days)), pipeline.source.period)
    settings = pipeline.settings_for(pipeline.calendar_for(period, anchor))
    codes, series_names = series_codes(rows, settings)
    times, starts = _grid(rows[has_target], settings)
    if len(times) * len(series_names) > limits.CELLS_IN_MEMORY:
        raise UsageError(
            f"{pipeline.file}: `source.absent: zero` would fill {len(times):,} times of {len(series_names):,} series, "
            f"over the limit of {limits.CELLS_IN_MEMORY:,}. Add the rows up to a longer step with `source.aggregate`."
        )
    time_days = wall_minutes(times, settings.timezone) // DAY_MINUTES
    periods = period_numbers(time_days, settings.calendar)
    steps = starts.searchsorted(pd.DatetimeIndex(rows[TIME]), side="right") - 1
    has_row = np.zeros((len(times), len(series_names)), bool)
    # A row that an undo keeps out was delivered, so its time is not 0, even once it has left a rolling file.
    firsts = taken_back[packed.DELIVERY].map({number: first for number, (first, _) in spans.items()})
    rolled_out = taken_back[days_of(taken_back, settings) < firsts]
    for some in (rows, *(one[one[packed.POSITION] == packed.UNDONE] for one in (overruled, rolled_out))):
        own, own_names = series_codes(some, settings)
        at = starts.searchsorted(pd.DatetimeIndex(some[TIME]), side="right") - 1
        of = pd.Index(series_names).get_indexer(own_names)[own]
        on_grid = (at >= 0) & (of >= 0) & (period_numbers(days_of(some, settings), settings.calendar) <= periods[-1])
        has_row[at[on_grid], of[on_grid]] = True
    known = rows.assign(code=codes, day=days, step=steps)[has_target]
    files = _files(known, spans)
    own_periods = period_numbers(files["day"].to_numpy(), settings.calendar) - periods[0]
    newest = known.groupby("code")["step"].max().reindex(range(len(series_names)), fill_value=0).to_numpy()
    delivered = np.zeros_like(has_row)
    found = list(feeds(files["file"].to_numpy(), files["code"].to_numpy(), own_periods, late_rows=False))
    for feed in found:
        stop = newest[feed.members].max() + 1
        delivered[:stop, feed.followers] |= feed.delivered[periods[:stop] - periods[0], None]
    sold = np.zeros((len(series_names), periods[-1] - periods[0] + 1), bool)
    sold[codes[has_target], period_numbers(days[has_target], settings.calendar) - periods[0]] = True
    spelled = pd.Series(series_names).str.split("/", n=max(len(pipeline.source.series_parts) - 1, 1), expand=True)
    parts = [
        pd.factorize(spelled[place], use_na_sentinel=False)[0] for place in spelled if pipeline.source.series_parts
    ]
    cycle = 7 if period == "day" else 1
    stopped, _, lacking = doubts(sold.view(np.int8), found, parts, cycle)
    delivered &= ~(stopped | lacking).T[periods - periods[0]]
    delivered |= (between_sparse_files(sold, found, cycle) & ~stopped).T[periods - periods[0]]
    oldest = known.groupby("code")["step"].min().reindex(range(len(series_names)), fill_value=len(times)).to_numpy()
    return _Zeros(times, time_days, series_names, delivered & ~has_row & (np.arange(len(times))[:, None] > oldest))


def _grid(rows: pd.DataFrame, settings: Settings) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """The times that the rows would have if none were absent, and the instant at which each one's step starts."""
    grid, calendar, days = infer_grid(rows, settings), settings.calendar, np.unique(days_of(rows, settings))
    if grid.slots > 1:
        times = grid_times(grid, settings.timezone, days[0], days[-1])
        return times, times
    periods = period_numbers(days, calendar)
    # Every other week, say, where no frequency is given.
    stride = 1 if settings.step_minutes or grid.step_minutes == DAY_MINUTES else max(np.gcd.reduce(np.diff(periods)), 1)
    every = np.arange(periods[0], periods[-1] + 1, stride if calendar.period == "day" else 1)
    firsts = first_days(every, calendar)
    stamped = first_days(every + 1, calendar) - 1 if grid.offset_days < 0 else firsts + grid.offset_days

    def instants(minutes: Ints) -> pd.DatetimeIndex:
        wall = pd.DatetimeIndex(minutes.astype("datetime64[m]").astype("datetime64[us]"))
        return wall.tz_localize(settings.timezone, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")

    return instants(stamped * DAY_MINUTES + grid.offset_minutes), instants(firsts * DAY_MINUTES)


def _files(rows: pd.DataFrame, spans: dict[int, list[int]]) -> pd.DataFrame:
    """A table of which `file` delivered which series (`code`) on which `day`, going by the published rows.

    It adds each delivery's first and last day from `spans`, since another file may have replaced those rows. Each
    content of a file that is overwritten with one day at a time counts as a file, since a day may be skipped.
    """
    delivery, position = rows[packed.DELIVERY], rows[packed.POSITION].fillna(0).astype(np.int64)
    one_day = [number for number, (first, last) in spans.items() if first == last]
    file = position.where(delivery.isin(one_day), position.groupby(delivery).transform("min"))
    rows = rows.assign(file=file * (delivery.max() + 1) + delivery)
    one_each = rows[delivery.isin(spans.keys() - one_day)].drop_duplicates(packed.DELIVERY)
    ends = [one_each.assign(day=[spans[number][end] for number in one_each[packed.DELIVERY]]) for end in (0, 1)]
    files = pd.concat([part[["file", "code", "day"]] for part in (rows, *ends)], ignore_index=True).astype(np.int64)
    return files.assign(day=files["day"].clip(rows["day"].min(), rows["day"].max()))
