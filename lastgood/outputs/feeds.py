"""What goes to outputs: the current rows of `export`, with the source's keys and the time of issue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.daily.base import output_names
from lastgood.steps.daily.forecast_sums import current_windows, totals_of, windows_of
from lastgood.steps.daily.runs import run_of
from lastgood.store.predictions import output_cursors, prediction_log
from lastgood.store.predictions.output_cursors import Cursor
from lastgood.store.predictions.prediction_log import IS_OWN, Issue, log, of_pipeline


@dataclass(frozen=True)
class Replacement:
    """The current rows of some periods, which replace all that a destination holds for them."""

    periods: list[date] | None
    """The periods to replace, or None for the whole table."""
    rows: pd.DataFrame


@dataclass(frozen=True)
class Feed:
    """Supplies the rows that are written to an output file or table: predictions, or in subclasses their sums."""

    ctx: PipelineContext

    def changes(self, after: Cursor) -> Iterator[Replacement]:
        """Yield the rows to rewrite in an output table, for the periods that changed since its cursor, in batches."""
        ctx = self.ctx
        days = {issue.day for issue in output_cursors.changed(ctx.store, ctx.pipeline, after)}
        if days:
            issues = [
                one for one in prediction_log.current(ctx.store, ctx.pipeline, min(days), max(days)) if one.day in days
            ]
            for periods, some in run_of(ctx).batches(issues, days):
                yield Replacement(periods, self.rows_of(some, output_names(issues)))

    @property
    def shape(self) -> str:
        """The settings that decide an output's rows, as text. When it changes, the output is written anew."""
        return ""

    def dates(self, after: Cursor) -> list[date]:
        """For an output whose path has `{date}`, the dates whose files must be written again since its cursor."""
        return run_of(self.ctx).file_dates(output_cursors.changed(self.ctx.store, self.ctx.pipeline, after))

    def of_date(self, day: date) -> pd.DataFrame:
        """The rows to write to that date's file, for an output whose path has `{date}`."""
        return self.rows_of(self._issues_of_date(day))

    def _issues_of_date(self, day: date) -> list[Issue]:
        """The logged predictions that go into the output file for `day`: mainly the forecast that starts on that day.

        If it was issued by the end of its first period, a rollback after that leaves it in the file. Periods that have
        ended and that it does not cover get their current forecast, and a day of rows gets its current predictions.
        """
        ctx, calendar = self.ctx, self.ctx.calendar
        has_ended, forecast = partial(calendar.has_ended, day), {}
        made = prediction_log.select(ctx.store, of_pipeline(ctx.pipeline), IS_OWN, log.c.origin == day)
        for one in made:
            if not one.withdrawn_at or (has_ended(ctx.today) and not has_ended(calendar.day_of(one.issued_at))):
                forecast[one.day] = one
        current = prediction_log.current(ctx.store, ctx.pipeline, day, made[-1].day if made else day)
        others = [one for one in current if not one.origin or calendar.has_ended(one.day, ctx.today)]
        issues = [*forecast.values(), *(one for one in others if one.day not in forecast)]
        return sorted(issues, key=lambda one: one.day) if made else issues

    def current(self) -> Iterator[pd.DataFrame]:
        """Yield, in batches, the predictions in force, to be written to an output whose path has no `{date}`."""
        issues = prediction_log.current(self.ctx.store, self.ctx.pipeline, self.first_current())
        return (self.rows_of(some, output_names(issues)) for _, some in run_of(self.ctx).batches(issues))

    def first_current(self) -> date:
        """Where the forecast in force begins: today's period, or the newest forecast's first if that is earlier."""
        origin = prediction_log.newest(self.ctx.store, self.ctx.pipeline, "origin")
        return min(origin or date.min, self.ctx.calendar.start(self.ctx.today))

    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str] = ()) -> pd.DataFrame:
        frame = self._read(issues, outputs or output_names(issues))
        times = pd.to_datetime(frame.pop("issue").map({one.id: one.issued_at for one in issues}), utc=True)
        return frame.assign(issued_at=times.dt.as_unit("us").dt.tz_convert(self.ctx.pipeline.zone))

    def _read(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        run = run_of(self.ctx)
        return run.with_source_keys(run.rows_of(issues, outputs))


class TotalsFeed(Feed):
    @property
    def shape(self) -> str:
        return " totals"

    def _read(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        return totals_of(self.ctx, issues)


class WindowsFeed(Feed):
    """Supplies an output with a forecast's sums over `model.windows`. A table gets only the newest forecast's."""

    @property
    def shape(self) -> str:
        return f" windows {self.ctx.settings.windows} {self.ctx.settings.quantiles} {self.ctx.settings.totals}"

    def changes(self, after: Cursor) -> Iterator[Replacement]:
        return (Replacement(None, rows) for rows in self.current())

    def of_date(self, day: date) -> pd.DataFrame:
        return windows_of(run_of(self.ctx), day, self._issues_of_date(day))

    def current(self) -> Iterator[pd.DataFrame]:
        yield current_windows(run_of(self.ctx))


FEEDS: dict[str, type[Feed]] = {"forecasts": Feed, "totals": TotalsFeed, "windows": WindowsFeed}
