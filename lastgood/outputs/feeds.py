"""What each kind of problem sends to outputs: the rows of `export`, with the source's keys and the time of issue."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.progress import silent
from lastgood.steps.daily.forecasts import FORECAST_COLUMNS, ForecastRun
from lastgood.store import predictions, row_predictions
from lastgood.store.output_cursors import Log
from lastgood.store.predictions import Issue
from lastgood_training.settings import TIME, ProblemName


@dataclass(frozen=True)
class Change:
    """The latest rows of some periods, which replace all that a destination holds for them."""

    periods: list[date] | None
    """None stands for a whole table without a time."""
    rows: pd.DataFrame


@dataclass(frozen=True)
class Feed(ABC):
    """`after` is always a position in the log."""

    ctx: PipelineContext

    @property
    def log(self) -> Log:
        return Log(self.ctx.store, predictions.issues, self.ctx.name)

    @abstractmethod
    def changes(self, after: int) -> Iterator[Change]:
        """For a table: what has changed, in batches that fit in memory."""

    @abstractmethod
    def dates(self, after: int) -> list[date]:
        """For a path with `{date}`: the dates whose files have changed."""

    @abstractmethod
    def of_date(self, day: date) -> pd.DataFrame:
        """The rows of that date's file."""

    def current(self) -> Iterator[pd.DataFrame]:
        """For a path without `{date}`: the rows of its one file."""
        return (change.rows for change in self.changes(0))

    def _batches(self, after: int) -> Iterator[list[date]]:
        days = self.log.dates("day", after)
        for first, last in self.ctx.spans(days, silent) if days else ():
            yield [day for day in days if first <= day <= last]

    def _local(self, times: pd.Series) -> pd.Series:
        return pd.to_datetime(times, utc=True).dt.as_unit("us").dt.tz_convert(self.ctx.pipeline.zone)


class ForecastFeed(Feed):
    def changes(self, after: int) -> Iterator[Change]:
        for periods in self._batches(after):
            last = predictions.last_issues(self.ctx.store, self.ctx.pipeline, periods[0], periods[-1])
            yield Change(periods, self.rows_of([last[period] for period in periods]))

    def dates(self, after: int) -> list[date]:
        return self.log.dates("origin", after)

    def of_date(self, day: date) -> pd.DataFrame:
        return self.rows_of(predictions.issues_from(self.ctx.store, self.ctx.pipeline, day))

    def current(self) -> Iterator[pd.DataFrame]:
        yield self.rows_of(predictions.last_issues(self.ctx.store, self.ctx.pipeline, self.first_current()).values())

    def first_current(self) -> date:
        """Where the forecast in force begins: today's period, or the newest forecast's first if that is earlier."""
        return min(self.log.latest("origin") or date.max, self.ctx.calendar.start(self.ctx.today))

    def rows_of(self, issues: Collection[Issue]) -> pd.DataFrame:
        ctx = self.ctx
        stored = predictions.read_forecast(ctx.store, ctx.pipeline, issues)
        quantiles = sorted((name for name in stored if name[0] == "q"), key=lambda name: float(name[1:]))
        frame = self.with_source_keys(stored[[*FORECAST_COLUMNS, *quantiles]])
        return frame.assign(issued_at=self._local(stored["issue"].map({one.id: one.issued_at for one in issues})))

    def with_source_keys(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Put the source's own series column, or columns, after `time` and `series`."""
        frame = ForecastRun(self.ctx).with_series_columns(frame.copy())
        if (name := self.ctx.settings.series) and name.lower() not in frame:
            frame.insert(2, name, frame["series"])
        return frame


class TimedRowsFeed(Feed):
    @property
    def log(self) -> Log:
        return Log(self.ctx.store, row_predictions.table, self.ctx.name)

    def changes(self, after: int) -> Iterator[Change]:
        for days in self._batches(after):
            yield Change(days, self._rows(days))

    def dates(self, after: int) -> list[date]:
        return self.log.dates("day", after)

    def of_date(self, day: date) -> pd.DataFrame:
        return self._rows([day])

    def _rows(self, days: list[date]) -> pd.DataFrame:
        ctx, key, frames = self.ctx, list(self.ctx.settings.key), []
        for day in days:
            batches, times = row_predictions.read(ctx.store, ctx.name, day, day), self.log.times_of_issue(day, day)
            each = [one.rows.assign(version=one.ref.version, issued_at=times[one.id]) for one in batches]
            rows = pd.concat(each, ignore_index=True)
            frames.append(rows.drop_duplicates(key, keep="last") if set(key) <= set(rows) else rows)
        # Every batch has the same columns, also when a later version knows another class.
        outputs = [name for some in row_predictions.outputs_by_day(ctx.store, ctx.name).values() for name in some]
        columns = list(dict.fromkeys([TIME, *key, *outputs, "version", "issued_at"]))
        frame = pd.concat(frames, ignore_index=True).reindex(columns=columns)
        return _with_whole_keys(frame, key).assign(issued_at=self._local(frame["issued_at"]))


class RowsFeed(Feed):
    """A table without a time is sent whole, under the date of its newest prediction."""

    def changes(self, after: int) -> Iterator[Change]:
        yield Change(None, self._rows())

    def dates(self, after: int) -> list[date]:
        newest = self.log.latest("issued_at")
        return [self.ctx.calendar.day_of(newest)] if isinstance(newest, datetime) else []

    def of_date(self, day: date) -> pd.DataFrame:
        return self._rows()

    def _rows(self) -> pd.DataFrame:
        frame = predictions.read_rows(self.ctx.store, self.ctx.pipeline, with_issued_at=True)
        return _with_whole_keys(frame, self.ctx.settings.key).assign(issued_at=self._local(frame["issued_at"]))


FEEDS: dict[ProblemName, type[Feed]] = {"forecast": ForecastFeed, "timed_rows": TimedRowsFeed, "rows": RowsFeed}


def _with_whole_keys(frame: pd.DataFrame, key: Collection[str]) -> pd.DataFrame:
    """The store holds every number as a float, and a reader joins on the id 12, not on 12.0."""
    return frame.assign(**{name: frame[name].convert_dtypes() for name in key if name in frame})
