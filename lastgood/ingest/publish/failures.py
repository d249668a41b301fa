"""Keeps the count of the rows that fail each check, and finds the earlier warnings that still hold."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.merge.draft import Draft
from lastgood.ingest.plan import Plan
from lastgood.ingest.publish import audit
from lastgood.store.data import failed_checks
from lastgood.store.data.deliveries import load_shape
from lastgood.store.data.published import Published
from lastgood.store.monitoring import notices
from lastgood_core.calendar import day_number


def count(ctx: PipelineContext, plan: Plan) -> None:
    """Update the stored counts of failed checks, for the deliveries that a publish read and the days it changed."""
    if ctx.pipeline.checks:
        read = [entry.record.number for entry in plan.entries]
        failed_checks.replace_halts(ctx.store, ctx.name, read, plan.halted_rows)
        if plan.changed_days:
            _count_warned(ctx, plan.changed_days)


def count_after_undo(ctx: PipelineContext) -> None:
    # A check may name a column that went with the publish. The next ingest says so.
    with suppress(UsageError):
        _count_warned(ctx, list(map(day_number, Published(ctx.store, ctx.pipeline).revisions())))


def still_warned(ctx: PipelineContext, but: Sequence[audit.CheckWarning] = ()) -> list[str]:
    """The keys of the sent check warnings whose delivery still fails that check, except where `but` has a newer warning
    for the same delivery and check."""
    told = notices.keys(ctx.store, ctx.name, "check_warning")
    newer = {(warning.delivery, warning.check) for warning in but}
    starts = tuple(
        f"{name} check {number}{separator}"
        for number, check in enumerate(ctx.pipeline.checks if told else (), 1)
        for name in failed_checks.by_delivery(ctx.store, ctx.pipeline.tables, check.rule)
        for separator in ",:"
        if (name, number) not in newer
    )
    return [key for key in told if key.startswith(starts)]


def _count_warned(ctx: PipelineContext, days: Collection[int]) -> None:
    with ctx.store.read() as connection:
        revision, shape = load_shape(connection, ctx.name)
        as_published = Draft(connection, ctx.pipeline, "", Plan(revision, "", shape))
        counted, found = audit.count_warned_rows(as_published, days)
    failed_checks.replace_warnings(ctx.store, ctx.name, counted, found)
