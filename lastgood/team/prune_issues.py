"""Removes old issues that later ones replaced. Each period keeps the issue that counts, and every score stays."""

from datetime import timedelta
from itertools import groupby

from lastgood.alerts.announce import scoring_lock
from lastgood.context import PipelineContext
from lastgood.outputs.destinations import cursor_of
from lastgood.store.monitoring import scores
from lastgood.store.predictions import prediction_log, prediction_values


def prune_issues(ctx: PipelineContext, days: int, *, act: bool) -> int:
    """Count, and with `act` delete, the superseded forecasts of scored periods over `days` days old."""
    before = ctx.calendar.start(ctx.today - timedelta(days))
    written = min((cursor_of(ctx, section).position for section in ctx.pipeline.outputs), default=None)
    scored_on = {one.day: one.issue for one in scores.outlines(ctx.store, ctx.name) if one.is_scored}
    replaced = prediction_log.replaced_issues(ctx.store, ctx.pipeline, before, written)
    spare = [one for one in replaced if one.day in scored_on and one.id != scored_on[one.day]]
    # A period at a time, so that a daily run waits for seconds at most.
    for _, of_period in groupby(spare if act else (), key=lambda one: one.day):
        with scoring_lock(ctx):
            prediction_values.remove_issues(ctx.store, ctx.pipeline, list(of_period))
    return len(spare)
