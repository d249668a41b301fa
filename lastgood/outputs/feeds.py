"""What goes to outputs: the current rows of `export`, with the source's keys and the time of issue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.daily.base import output_names
from lastgood.steps.daily.runs import run_of
from lastgood.store.predictions import output_cursors, prediction_log
from lastgood.store.predictions.output_cursors import Cursor
from lastgood.store.predictions.prediction_log import Issue


@dataclass(frozen=True)
class Replacement:
    """The current rows of some periods, which replace all that a destination holds for them."""

    periods: list[date] | None
    """None stands for a whole table without a time."""
    rows: pd.DataFrame


@dataclass(frozen=True)
class Feed:
    ctx: PipelineContext

    def changes(self, after: Cursor) -> Iterator[Replacement]:
        """For a table: what has changed since the cursor, in batches that fit in memory."""
        ctx = self.ctx
        days = {issue.day for issue in output_cursors.changed(ctx.store, ctx.pipeline, after)}
        if days:
            issues = [
                one for one in prediction_log.current(ctx.store, ctx.pipeline, min(days), max(days)) if one.day in days
            ]
            for periods, some in run_of(ctx).batches(issues, days):
                yield Replacement(periods, self.rows_of(some, output_names(issues)))

    def dates(self, after: Cursor) -> list[date]:
        """For a path with `{date}`: the dates whose files have changed."""
        return run_of(self.ctx).file_dates(output_cursors.changed(self.ctx.store, self.ctx.pipeline, after))

    def of_date(self, day: date) -> pd.DataFrame:
        """The rows of that date's file. That of a forecast whose first period has ended stays as it was issued."""
        ctx = self.ctx
        forecast = prediction_log.issues_from(
            ctx.store, ctx.pipeline, day, withdrawn=ctx.calendar.has_ended(day, ctx.today)
        )
        return self.rows_of(
            forecast or [one for one in prediction_log.current(ctx.store, ctx.pipeline, day, day) if not one.origin]
        )

    def current(self) -> Iterator[pd.DataFrame]:
        """For a path without `{date}`: the rows of its one file."""
        issues = prediction_log.current(self.ctx.store, self.ctx.pipeline, self.first_current())
        return (self.rows_of(some, output_names(issues)) for _, some in run_of(self.ctx).batches(issues))

    def first_current(self) -> date:
        """Where the forecast in force begins: today's period, or the newest forecast's first if that is earlier."""
        origin = prediction_log.newest(self.ctx.store, self.ctx.pipeline, "origin")
        return min(origin or date.min, self.ctx.calendar.start(self.ctx.today))

    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str] = ()) -> pd.DataFrame:
        run = run_of(self.ctx)
        frame = run.with_source_keys(run.rows_of(issues, outputs or output_names(issues)))
        times = pd.to_datetime(frame.pop("issue").map({one.id: one.issued_at for one in issues}), utc=True)
        return frame.assign(issued_at=times.dt.as_unit("us").dt.tz_convert(self.ctx.pipeline.zone))
