"""Scores periods on the predictions that were issued for them, and scores again those whose rows have changed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from lastgood.alerts.announce import announce, scoring_lock
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood.progress import Progress, silent
from lastgood.steps.daily.runs import run_of
from lastgood.steps.predict import why_paused
from lastgood.steps.release.aliases import Serving, no_production
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions import version_records
from lastgood_core.calendar import batches
from lastgood_scoring.window import HISTORY_DAYS


def score(
    ctx: PipelineContext,
    serving: Serving | None,
    periods: Sequence[date],
    *,
    quiet: bool = False,
    again: bool = True,
    progress: Progress = silent,
) -> list[DayScore]:
    """Score these consecutive periods, and any other whose rows have changed, and return the scores of these.

    With `again=False` these too are scored only if they need it. `quiet` records incidents and sends nothing.
    """
    if serving is None or not periods:
        return [DayScore(period, "before_model", note=no_production(ctx)) for period in periods]
    with scoring_lock(ctx):
        revisions, scored_on = ctx.revisions(), scores.revisions(ctx.store, ctx.name)
        if reason := why_paused(ctx, serving.loaded):
            # With no revision, these are scored again once production predicts what the file asks for.
            new = [DayScore(one, "before_model", note=reason, scored_at=ctx.now()) for one in periods]
            with ctx.store.write() as connection:
                scores.append(connection, ctx.name, [one for one in new if one.day not in scored_on])
            return scores.read(ctx.store, ctx.name, periods[0], periods[-1])
        changed = [period for period, seen in scored_on.items() if seen != revisions.get(period)]
        # The frequency may have changed since.
        changed = [period for period in changed if ctx.calendar.start(period) == period]
        due = sorted(
            {*(periods if again else ()), *changed, *run_of(ctx).overlooked(serving, periods[-1])}
            - scores.of_other_quantities(ctx.store, ctx.name, ctx.settings.predicts)
        )
        # Each batch reads weeks of history too, so one of a day or two would save no memory.
        for batch in batches(
            due, serving.loaded.model.metadata.rows_per_day, shortest=7, gap=HISTORY_DAYS * ctx.calendar.period_days
        ):
            run_of(ctx).score(serving, batch, revisions)
            progress(due.index(batch[-1]) + 1, len(due))
        if due:
            announce(ctx, due, quiet=quiet)
        _log_errors(ctx)
        return scores.read(ctx.store, ctx.name, periods[0], periods[-1])


def is_current(ctx: PipelineContext, period: date) -> bool:
    """Whether the period has a score, made since it ended and on its present rows."""
    return any(
        one.is_scored
        and one.revision == ctx.revisions().get(period)
        and one.scored_at is not None
        and ctx.calendar.has_ended(period, ctx.calendar.day_of(one.scored_at))
        for one in scores.read(ctx.store, ctx.name, period, period)
    )


def _log_errors(ctx: PipelineContext) -> None:
    """Copy daily errors to the versions' runs in MLflow. Those missed while it is down go with a later run."""
    waiting, through = scores.not_logged(ctx.store, ctx.name)
    by_run: dict[tuple[str, str], dict[date, float]] = defaultdict(dict)
    for result in waiting:
        if result.run_id and result.value is not None:
            by_run[result.run_id, result.metric][result.day] = result.value
    with suppress(UnavailableError):
        for (run_id, metric), errors in by_run.items():
            if (record := version_records.original(ctx.store, ctx.name, run_id)) and record.last_day:
                ctx.registry.log_daily_error(run_id, metric, errors, record.last_day)
        scores.mark_logged(ctx.store, ctx.name, through)
