"""Runs retrain, gate, forecast, score and alert for each day of a stretch of history."""

from calendar import SUNDAY
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.progress import Progress, silent
from lastgood.registry.memory import MemoryRegistry
from lastgood.replay.fits import fitting_ahead
from lastgood.steps.aliases import resolve_production
from lastgood.steps.daily import run_of
from lastgood.steps.retrain import retrain
from lastgood.steps.score import score
from lastgood.store import ledger
from lastgood.store.database import Store
from lastgood.store.scores import DayScore
from lastgood_training.calendar import DAY
from lastgood_training.dataset import MemoryDataset
from lastgood_training.fitting import Fitter


@dataclass(frozen=True)
class Replay:
    ctx: PipelineContext
    """Its store, in memory, holds the forecasts, scores, incidents and ledger that the days would have left."""
    first: date
    last: date
    retrains: list[dict[str, Any]]
    days: list[DayScore]


def replay(ctx: PipelineContext, first: date, last: date, progress: Progress = silent) -> Replay:
    """Start from nothing, and touch none of the real ctx's registry, records or channels."""
    days = _days(ctx, first, last)
    sandbox = in_memory(ctx, last)
    retrain_days = [day for day in days if day == first or day.weekday() == SUNDAY]
    retrains, scored = [], []
    with fitting_ahead(on_morning_of(sandbox, last), retrain_days) as fitter:
        for done, day in enumerate(days, start=1):
            if day in retrain_days:
                retrains.append(_retrain(on_morning_of(sandbox, day), day, fitter))
            serving = resolve_production(on_morning_of(sandbox, day))
            run_of(on_morning_of(sandbox, day)).issue(serving, day)
            scored += score(on_morning_of(sandbox, day + DAY), serving, [day])
            progress(done, len(days))
    if ledger.read(sandbox.store, ctx.name).current is None:
        raise LastgoodError(f"No retrain of the replay reached production. The last said: {retrains[-1]['reason']}")
    return Replay(on_morning_of(sandbox, last + DAY), first, last, retrains, scored)


def in_memory(ctx: PipelineContext, last: date) -> PipelineContext:
    """The same pipeline and rows up to `last`, with an empty store and registry and nobody to tell."""
    settings = ctx.settings
    silent = ctx.pipeline.alerts.model_copy(update={"notify": (), "heartbeat": None})
    return replace(
        ctx,
        pipeline=replace(ctx.pipeline, alerts=silent),
        store=Store.open("sqlite://"),
        rows=MemoryDataset(ctx.rows.read(last=last, columns=settings.columns), settings.target),
        registry=MemoryRegistry(),
        caller=Caller("replay"),
    )


def on_morning_of(ctx: PipelineContext, day: date) -> PipelineContext:
    return replace(ctx, now=lambda: ctx.calendar.run_time(day))


def _retrain(ctx: PipelineContext, day: date, fitter: Fitter) -> dict[str, Any]:
    try:
        return retrain(ctx, day, fitter).as_json()
    except UsageError:
        raise
    except LastgoodError as error:
        failed = {"version": None, "holdout_mae": None, "promoted": False, "outcome": "failed"}
        return {"day": day, **failed, "reason": str(error)}


def _days(ctx: PipelineContext, first: date, last: date) -> list[date]:
    if not ctx.calendar.has_ended(last, ctx.today):
        raise UsageError(f"--to {last} has not ended. A replay runs over history.")
    days = run_of(ctx).periods(first, last)
    if ctx.rows.last_target_day() is None:
        raise LastgoodError(f"{ctx.name}: no row with a target is published, so there is nothing to replay.")
    return days
