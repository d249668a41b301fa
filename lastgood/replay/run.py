"""Runs retrain, gate, forecast, score and alert for each day of a stretch of history."""

from calendar import SUNDAY
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from lastgood.days import DAY, days_between
from lastgood.errors import LastgoodError, UsageError
from lastgood.progress import Progress, silent
from lastgood.registry.memory import MemoryRegistry
from lastgood.replay.fits import fitting_ahead
from lastgood.replay.rows import MemoryRows
from lastgood.site import Caller, Site
from lastgood.steps.aliases import resolve_production
from lastgood.steps.forecast import forecast
from lastgood.steps.retrain import retrain
from lastgood.steps.score import MAX_DAYS, score
from lastgood.store import ledger
from lastgood.store.database import Store
from lastgood.store.scores import DayScore
from training.fit import Fitter


@dataclass(frozen=True)
class Replay:
    site: Site
    """Its store, in memory, holds the forecasts, scores, incidents and ledger that the days would have left."""
    first: date
    last: date
    retrains: list[dict[str, Any]]
    days: list[DayScore]


def replay(site: Site, first: date, last: date, progress: Progress = silent) -> Replay:
    """Start from nothing, and touch none of the real site's registry, records or channels."""
    _check_span(site, first, last)
    sandbox = in_memory(site, last)
    days = days_between(first, last)
    retrain_days = [day for day in days if day == first or day.weekday() == SUNDAY]
    retrains, scored = [], []
    with fitting_ahead(on_morning_of(sandbox, last), retrain_days) as fitter:
        for done, day in enumerate(days, start=1):
            if day in retrain_days:
                retrains.append(_retrain(on_morning_of(sandbox, day), day, fitter))
            serving = resolve_production(on_morning_of(sandbox, day))
            forecast(on_morning_of(sandbox, day), serving, day)
            scored += score(on_morning_of(sandbox, day + DAY), serving, day, day)
            progress(done, len(days))
    if ledger.read(sandbox.store, site.name).current is None:
        raise LastgoodError(f"No retrain of the replay reached production. The last said: {retrains[-1]['reason']}")
    return Replay(on_morning_of(sandbox, last + DAY), first, last, retrains, scored)


def in_memory(site: Site, last: date) -> Site:
    """The same pipeline and rows up to `last`, with an empty store and registry and nobody to tell."""
    settings = site.pipeline.settings
    silent = site.pipeline.alerts.model_copy(update={"notify": (), "heartbeat": None})
    return replace(
        site,
        pipeline=replace(site.pipeline, alerts=silent),
        store=Store.open("sqlite://"),
        rows=MemoryRows(site.rows.read(last=last, columns=settings.columns), settings.target),
        registry=MemoryRegistry(),
        caller=Caller("replay"),
    )


def on_morning_of(site: Site, day: date) -> Site:
    morning = datetime.combine(day, site.pipeline.source.ready_time, site.pipeline.zone)
    return replace(site, now=lambda: morning)


def _retrain(site: Site, day: date, fitter: Fitter) -> dict[str, Any]:
    try:
        return retrain(site, day, fitter).as_json()
    except UsageError:
        raise
    except LastgoodError as error:
        failed = {"version": None, "holdout_mae": None, "promoted": False, "outcome": "failed"}
        return {"day": day, **failed, "reason": str(error)}


def _check_span(site: Site, first: date, last: date) -> None:
    if not site.pipeline.settings.timed:
        raise UsageError(f"{site.pipeline.file} has no `source.time`, so there are no days to replay.")
    if last < first:
        raise UsageError(f"--to {last} is before --from {first}.")
    if last >= site.today:
        raise UsageError(f"--to {last} has not ended. A replay runs over history.")
    if (last - first).days > MAX_DAYS:
        raise UsageError(f"A replay covers at most {MAX_DAYS:,} days. Check the years of --from and --to.")
    if site.rows.last_target_day() is None:
        raise LastgoodError(f"{site.name}: no row with a target is published, so there is nothing to replay.")
