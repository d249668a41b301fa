"""What goes to outputs: the current rows of `export`, with the source's keys and the time of issue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.daily.base import output_names
from lastgood.steps.daily.runs import run_of
from lastgood.store.predictions import output_cursors, prediction_log
from lastgood.store.predictions.output_cursors import Cursor
from lastgood.store.predictions.prediction_log import IS_OWN, Issue, log, of_pipeline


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
        """The rows of that date's file. A forecast that went out in its first period stays as it was, once that ends.

        One that was made afterwards leaves out the periods that were scored, and the file has their current forecast.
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
        return self.rows_of(sorted(issues, key=lambda one: one.day) if made else issues)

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
