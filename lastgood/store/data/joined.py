"""The published rows with the columns of `source.join`. Each join is a table of its own, matched on reading."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from functools import partial

import numpy as np
import pandas as pd

from lastgood.pipeline.file import Pipeline
from lastgood.sources.names import spellings
from lastgood.store.data.deliveries import load_shape
from lastgood.store.data.joined_table import JoinedTable, step_of
from lastgood.store.data.published import Published
from lastgood.store.database import Store
from lastgood_core.calendar import Calendar
from lastgood_core.settings import TIME, fold
from lastgood_training import joins
from lastgood_training.dataset import Dataset, MemoryDataset
from lastgood_training.joins import TimeStep

NEWEST = pd.Timestamp("9000-01-01", tz="UTC")
TEMPLATE_PERIODS = 28


@dataclass(frozen=True)
class Joined:
    """The main source's rows with the columns of `source.join`, which are matched on reading.

    Where several sources have a value for a cell, the main source wins, and then the join that is listed first.
    """

    main: Dataset
    published: Published
    """The main source's table in the store, of which `main` may be a copy in memory."""
    calendar: Callable[[], Calendar] = Calendar
    origin: date | None = None
    """The origin of the forecast that the rows are read for. Without one they are read for training."""
    now: datetime | None = None
    _opened: dict[str, JoinedTable] = field(default_factory=dict)

    @staticmethod
    def open(store: Store, pipeline: Pipeline, as_of: datetime | None = None) -> "Joined":
        main = Published(store, pipeline, as_of)
        kind = JoinedForecast if pipeline.timed and not pipeline.predicts_timed_rows else Joined
        return kind(main, main)

    @property
    def tables(self) -> list[JoinedTable]:
        """Each join's table as it is published now. One that has not changed keeps its cached results."""
        store = self.published.store
        with store.read() as connection:
            for name in self._pipeline.source.join:
                own = self._pipeline.joined(name)
                revision, shape = load_shape(connection, own.name)
                if name not in self._opened or self._opened[name].revision != revision:
                    self._opened[name] = JoinedTable(name, replace(self.published, pipeline=own), revision, shape)
        return list(self._opened.values())

    @property
    def _pipeline(self) -> Pipeline:
        return self.published.pipeline

    @property
    def _on(self) -> list[str]:
        return [name for join in self._pipeline.source.join.values() for name in join.on]

    @property
    def _target(self) -> str:
        return self._pipeline.model.target if self._pipeline.model else ""

    def in_memory(self, last: date, columns: Sequence[str]) -> "Joined":
        rows = self.main.read(last=last, columns=list(dict.fromkeys([*columns, *self._on])))
        return replace(self, main=MemoryDataset(rows, self._target))

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Read the main source's rows with their joined columns.

        Given `last` and `columns`, a forecast pipeline also gets rows for the future times that a join has values for.
        """
        supplied = [(table, self.supplied(table, columns)) for table in self.tables]
        if not any(names for _, names in supplied):
            return self.main.read(first, last, columns)
        keys = [*self._pipeline.time_columns, *filter(None, [self._pipeline.source.series]), *self._on]
        needed = None if columns is None else list(dict.fromkeys([*columns, *keys]))
        rows = self.main.read(first, last, needed)
        own = len(rows)
        if needed and last:
            rows = self._with_times_to_come(rows, first, last, needed)
        spelled = spellings(self._pipeline) | {fold(name): name for name in (*rows, *(columns or ()))}
        has_values = np.arange(len(rows)) < own
        for table, names in supplied:
            for name, values in self.matched(rows, table, names).items():
                if name == fold(self._target):
                    values = values.where(rows.index < own)
                elif table.source.time or table.source.issued:
                    has_values |= values.notna().to_numpy()
                before = rows.get(spelled.get(name, name))
                is_empty = before is None or before.isna().all()
                rows[spelled.get(name, name)] = values if is_empty else before.where(before.notna(), values)
        if len(rows) > own:
            rows = rows[has_values].sort_values(keys[: 1 + bool(self._pipeline.source.series)], ignore_index=True)
        return rows if columns is None else rows[[name for name in columns if name in rows]]

    def last_target_day(self) -> date | None:
        days = sorted(self.main.revisions())
        if not (days and self._pipeline.timed and self._label_tables()):
            return self.main.last_target_day()
        for first in (days[-TEMPLATE_PERIODS:][0], days[0]):
            rows = self.read(first, None, [TIME, self._target]).dropna()
            if len(rows):
                newest: date = rows[TIME].max().date()
                return newest
        return None

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """A number for each day that grows when its rows or any joined labels change. Joined features do not count."""
        added = self._revision_of(self._label_tables())
        return {day: revision + added for day, revision in self.main.revisions(first, last).items()}

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return self.main.counts(first, last)

    def revision_of_joins(self) -> int:
        return self._revision_of(self.tables)

    def _revision_of(self, tables: Sequence[JoinedTable]) -> int:
        return sum(max(table.rows.revisions().values(), default=0) for table in tables)

    def _label_tables(self) -> list[JoinedTable]:
        return [table for table in self.tables if self.supplied(table, [self._target])]

    def supplied(self, table: JoinedTable, columns: Sequence[str] | None = None) -> list[str]:
        """The normalised names of the columns that `table` adds to the main rows, out of `columns` if given."""
        source = self._pipeline.source
        keys = set(map(fold, (*source.series_columns, *source.row_key, *self._on, source.series or "")))
        return [
            name for name in table.columns() if name not in keys and (columns is None or name in map(fold, columns))
        ]

    def matched(self, rows: pd.DataFrame, table: JoinedTable, names: list[str]) -> dict[str, pd.Series]:
        """Look up a join's columns `names` for each row: the target as known now, a feature as known at the time."""
        spelled, target = {fold(name): name for name in rows}, fold(self._target)
        if not names or rows.empty or not all(fold(name) in spelled for name in table.source.on):
            return {name: pd.Series(np.nan, rows.index) for name in names}
        left = pd.DataFrame({name: rows[spelled[fold(name)]] for name in table.source.on}, rows.index)
        left = left.assign(**{name: rows[name] for name in self._pipeline.time_columns})
        step = self._own_step() if table.source.time else None
        found = table.match(left, [target], step, _newest) if target in names else {}
        if features := [name for name in names if name != target]:
            if table.source.aggregate:
                found |= table.before(left.assign(**{TIME: self._events_until(left)}), features, step)
            else:
                known = left if step else table.after_month_ends(left)
                found |= table.match(known, features, step, self._cutoffs if TIME in left else _newest)
        return found

    def _own_step(self) -> TimeStep | None:
        """The step of time that a row of the main source covers, or None if its rows are instants."""
        return None

    def _cutoffs(self, rows: pd.DataFrame) -> pd.Series:
        """For each row, when its prediction is or would have been made."""
        return rows[TIME]

    def _events_until(self, rows: pd.DataFrame) -> pd.Series:
        """For each row, the time before which a joined source's events count in its features: the row's own time."""
        return rows[TIME]

    def _with_times_to_come(
        self, rows: pd.DataFrame, first: date | None, last: date, needed: list[str]
    ) -> pd.DataFrame:
        return rows


class JoinedForecast(Joined):
    """`Joined` for a forecast, whose rows cover a step of time each, and are predicted before they come."""

    def supplied(self, table: JoinedTable, columns: Sequence[str] | None = None) -> list[str]:
        """The columns that the join supplies, less the target if the main source has it, so a plan is no actual."""
        names = super().supplied(table, columns)
        if (target := fold(self._target)) in names:
            with self.published.store.read() as connection:
                if target in load_shape(connection, self._pipeline.name)[1].seen:
                    names.remove(target)
        return names

    def _own_step(self) -> TimeStep:
        return step_of(self.published)

    def _cutoffs(self, rows: pd.DataFrame) -> pd.Series:
        return _by_day(rows, partial(self._issued_at, self.calendar()))

    def _events_until(self, rows: pd.DataFrame) -> pd.Series:
        """For each row, the time before which joined events count: the start of the day when it is first forecast.

        Later forecasts of the row use the same time, which keeps the lag that the model learned.
        """
        calendar = self.calendar()
        return _by_day(rows, lambda day: datetime.combine(_first_issue_day(calendar, day), time(), calendar.zone))

    def _issued_at(self, calendar: Calendar, day: date) -> datetime:
        """The moment as of which joined features are read for that day's rows: when its forecast is or was made.

        In training, that is its earliest forecast.
        """
        if self.origin is None:
            return calendar.run_time(_first_issue_day(calendar, day))
        if self.now and day >= self.origin >= calendar.origin_on(calendar.day_of(self.now)):
            return self.now
        return calendar.run_time(calendar.issue_day(min(day, self.origin)))

    def _with_times_to_come(
        self, rows: pd.DataFrame, first: date | None, last: date, needed: list[str]
    ) -> pd.DataFrame:
        """Append rows for the future times up to `last` that the main source lacks, patterned on its recent rows."""
        newest = self.last_target_day()
        if not newest or newest > last or not self._pipeline.model:
            return rows
        calendar, settings = self.calendar(), self._pipeline.settings
        last = min(last, calendar.shift(newest, calendar.horizon + calendar.gap + calendar.most_late + 2))
        recent = self.main.read(calendar.shift(newest, 1 - TEMPLATE_PERIODS), newest, needed)
        carried = {settings.series, *settings.series_columns, *settings.totals, *self._on}
        coming = joins.times_to_come(
            recent[[TIME, *(name for name in recent if name in carried)]], settings, calendar, last
        )
        keys = [TIME, *filter(None, [settings.series])]
        there = rows.loc[rows[TIME] > recent[TIME].max(), keys] if len(recent) else rows[keys]
        is_new = ~pd.MultiIndex.from_frame(coming[keys]).isin(pd.MultiIndex.from_frame(there))
        coming = coming[is_new & (coming[TIME].dt.date >= (first or date.min))]
        both = pd.concat([rows, coming], ignore_index=True) if len(coming) else rows
        return both.astype({settings.series: "category"}) if settings.series else both


def _newest(rows: pd.DataFrame) -> pd.Series:
    return pd.Series(NEWEST, rows.index)


def _first_issue_day(calendar: Calendar, day: date) -> date:
    return calendar.issue_day(calendar.shift(day, 1 - calendar.horizon))


def _by_day(rows: pd.DataFrame, moment: Callable[[date], datetime]) -> pd.Series:
    """Map each row's local day to `moment(day)`, in UTC, with one call for each distinct day."""
    codes, days = pd.factorize(rows[TIME].dt.tz_localize(None).dt.normalize())
    moments = [moment(day.date()).astimezone(UTC) for day in days]
    return pd.Series(pd.DatetimeIndex(moments, tz="UTC").take(codes), rows.index)
