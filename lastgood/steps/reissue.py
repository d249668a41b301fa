"""After a move of `production`, has it predict what the move has outdated."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import predict, predict_rows, versions
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import IS_OWN, Issue, log
from lastgood.store.versions import ledger
from lastgood.store.versions.version_records import VersionRef


def reissue(ctx: PipelineContext, production: VersionRef | None) -> None:
    """Have production redo the predictions that a rollback withdrew or another version made, if they may still change.

    A LastgoodError in predicting is suppressed, and left for the daily run to report.
    """
    if production is None:
        return
    first = date.min if ctx.pipeline.source.label_due else ctx.calendar.last_known(ctx.today)
    is_open = log.c.open_until.is_(None) | (log.c.open_until > ctx.now())
    issues = prediction_log.select(ctx.store, prediction_log.of_pipeline(ctx.pipeline, first), IS_OWN, is_open)
    stale = [one for one in issues if one.withdrawn_at or (one.origin and one.latest and one.ref != production)]
    if not ctx.pipeline.timed:
        stale += [one for one in issues[-1:] if one.ref != production]
    # If production cannot predict, the daily run says what is wrong.
    with suppress(LastgoodError):
        if stale and (loaded := versions.if_usable(ctx, production)):
            (_forecasts if stale[0].origin else _rows)(ctx, loaded, stale, issues)
            follow_moves(ctx, production)


def follow_moves(ctx: PipelineContext, used: VersionRef | None) -> None:
    """Reissue predictions if production is no longer `used`, the version that served when predicting began."""
    current = ledger.read(ctx.store, ctx.name).current
    if current != used:
        reissue(ctx, current)


def _forecasts(ctx: PipelineContext, loaded: LoadedVersion, stale: Sequence[Issue], issues: Sequence[Issue]) -> None:
    """Issue again today's whole forecast, and each withdrawn one whose first period has not ended."""
    calendar, horizon = ctx.calendar, loaded.model.metadata.settings.horizon
    todays, by_origin = calendar.origin_on(ctx.today), defaultdict(set)
    standing = {(one.origin, one.day): one for one in issues if not one.withdrawn_at}
    outdated = [one for one in standing.values() if one.origin >= todays and one.ref != loaded.ref]
    for issue in [*stale, *outdated]:
        is_ahead = issue.withdrawn_at and not calendar.has_ended(issue.origin, ctx.today)
        origin = issue.origin if is_ahead else max(issue.origin, min(todays, issue.day))
        last = standing.get((origin, issue.day))
        if calendar.shift(origin, horizon) > issue.day and (last is None or last.ref != loaded.ref):
            by_origin[origin].add(issue.day)
    for origin, periods in sorted(by_origin.items()):
        predict.issue_forecast(ctx, loaded, "move", origin, only=None if origin == todays else periods)


def _rows(ctx: PipelineContext, loaded: LoadedVersion, stale: Sequence[Issue], issues: Sequence[Issue]) -> None:
    """After a move of `production`, predict again the rows of each day with a `stale` issue that is not yet replaced.

    A table without a time is predicted whole.
    """
    redone = {one.day: one.id for one in issues if one.latest and one.cause != "request"}
    for day in {one.day for one in stale if one.id >= redone.get(one.day, 0)}:
        withdrawn = [one for one in stale if one.day == day and one.withdrawn_at]
        if not ctx.pipeline.timed:
            predict_rows.predict_table(ctx, loaded, "move")
        elif loaded.record.saw(day) and not ctx.due_labels:
            continue
        else:
            if ctx.due_labels:
                predict_rows.restore_due(ctx, loaded, day, withdrawn)
            rows = ctx.rows.read(day, day)
            lacking = predict_rows.lacking(predict_rows.stored(ctx, day), rows, ctx.settings.key)
            if ctx.due_labels and loaded.record.saw(day):
                lacking &= ~ctx.due_labels.is_due(rows)
            predict_rows.predict_and_store(ctx, loaded, "move", day, rows, lacking)
        predict_rows.predict_again(ctx, loaded, withdrawn)
