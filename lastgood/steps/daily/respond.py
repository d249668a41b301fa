"""`alerts.on_incident`: rolls back, or asks for a retrain, when an incident is the model's and not the data's."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from lastgood.alerts.announce import scoring_lock
from lastgood.context import PipelineContext
from lastgood.steps import versions
from lastgood.steps.daily.previous_version import compare
from lastgood.steps.release import aliases, operate
from lastgood.store.monitoring import incidents, responses
from lastgood.store.monitoring.incidents import Incident
from lastgood.store.monitoring.responses import Action, Response
from lastgood_scoring.findings import DATA_FAULTS

_MOST_PERIODS = 14


def roll_back(ctx: PipelineContext, day: date) -> Response | None:
    """Roll back to the previous version and hold it, if it would have done clearly better on an open incident's rows.

    It acts only if `alerts.on_incident` has `rollback`. `day` is the daily run's, and says which targets are known.
    """
    waiting = list(_unanswered(ctx, "rollback"))
    serving = aliases.resolve_production(ctx) if waiting else None
    # A hold is a person's word on what serves.
    if serving is None or serving.ledger.held or serving.loaded.ref != serving.ledger.current:
        return None
    previous = next(filter(None, (versions.if_usable(ctx, ref) for ref in serving.ledger.earlier)), None)
    if previous is None:
        return None
    for incident in waiting:
        first = max(incident.opened, ctx.calendar.shift(incident.last_day, 1 - _MOST_PERIODS))
        last = min(incident.last_day, ctx.calendar.last_known(day))
        found = compare(ctx, previous, serving.loaded, (first, last), incident.series)
        if found and found.previous_is_clearly_better:
            figures = f"{found.figures} on the same {found.rows:,} rows"
            reason = f"Incident since {incident.opened}: version {previous.version} would have had {figures}."
            automatic = replace(ctx, caller=replace(ctx.caller, name=f"on_incident ({ctx.caller.name})"))
            operate.rollback(automatic, previous.version, reason, expected=serving.loaded.ref)
            return _record(ctx, "rollback", waiting, f"Rolled back to version {previous.version}. {reason}")
    return None


def request_retrain(ctx: PipelineContext, *, retry: bool = False) -> Response | None:
    """Record a retrain request for the open incidents that have none, if `alerts.on_incident` asks for one.

    The caller starts the retrain. With `retry` it gets its earlier request again, in case it died before doing so.
    """
    with scoring_lock(ctx):
        if waiting := list(_unanswered(ctx, "retrain")):
            newest = waiting[-1]
            reason = f"Retraining, because of the incident since {newest.opened} ({newest.cause})."
            return _record(ctx, "retrain", waiting, reason)
    earlier = responses.read(ctx.store, ctx.name) if retry else []
    return next((one for one in earlier if (one.action, one.taken_by) == ("retrain", ctx.caller.name)), None)


def _unanswered(ctx: PipelineContext, action: Action) -> Iterator[Incident]:
    """Yield the open incidents that still call for this action, except acknowledged ones and data faults."""
    if action not in ctx.pipeline.alerts.on_incident:
        return
    answered = {one.incident for one in responses.read(ctx.store, ctx.name) if one.action == action}
    known = incidents.read(ctx.store, ctx.name)
    faults = [one for one in known if one.cause in DATA_FAULTS]
    for incident in known:
        # A backfill's incidents are history, and were never announced.
        is_live = incident.waits and incident.announced == "opened" and incident.id not in answered
        if is_live and not any(_explains(fault, incident) for fault in faults):
            yield incident


def _explains(fault: Incident, incident: Incident) -> bool:
    """Whether a data fault is this incident, or may have caused it."""
    at_once = fault.opened <= incident.last_day and incident.opened <= fault.last_day
    return at_once and (not fault.series or bool(set(fault.series) & set(incident.series)))


def _record(ctx: PipelineContext, action: Action, answered: list[Incident], reason: str) -> Response:
    made = [Response(incident.id, action, ctx.now(), ctx.caller.name, reason) for incident in answered]
    responses.add(ctx.store, ctx.name, made)
    return made[-1]
