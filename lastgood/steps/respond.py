"""`alerts.on_incident`: rolls back, or asks for a retrain, when an incident is the model's and not the data's."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood.alerts.announce import scoring_lock
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import aliases, operate, versions
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.retrain import retrain
from lastgood.steps.versions import LoadedVersion
from lastgood.store import incidents, responses
from lastgood.store.incidents import Incident
from lastgood.store.responses import Action, Response
from lastgood_scoring.findings import DATA_FAULTS
from lastgood_training.arrays import figure
from lastgood_training.calendar import DAY, day_number
from lastgood_training.dataset import has_target
from lastgood_training.grid import days_of
from lastgood_training.metrics import METRICS, difference
from lastgood_training.problems import problem_of

# The share of production's error that the previous version must save. Two sound regressors often differ by a tenth
# on a single day, because the errors of one day move together.
_CLEAR_GAIN = {"regression": 0.25, "classification": 0.1}
_FEWEST_ROWS = 3
_MOST_PERIODS = 14


def roll_back(ctx: PipelineContext, day: date) -> Response | None:
    """Go back one version and hold, if that would have done clearly better on an open incident's rows.

    `day` is that of the daily run, and says which targets are known. An incident is tried again on each of its days.
    """
    waiting = list(_unanswered(ctx, "rollback"))
    serving = aliases.resolve_production(ctx) if waiting else None
    # A hold is a person's word on what serves.
    if serving is None or serving.ledger.held or serving.loaded.ref != serving.ledger.current:
        return None
    previous = next(filter(None, (versions.if_usable(ctx, ref) for ref in serving.ledger.earlier)), None)
    if previous is None:
        return None
    columns = [name for one in (previous, serving.loaded) for name in one.model.metadata.settings.columns]
    rows = ctx.rows.read(last=ctx.calendar.last_known(day), columns=list(dict.fromkeys(columns)))
    for incident in waiting:
        if figures := _clearly_better(ctx, previous, serving.loaded, incident, rows):
            reason = f"Incident since {incident.opened}: version {previous.version} would have had {figures}."
            automatic = replace(ctx, caller=replace(ctx.caller, name=f"on_incident ({ctx.caller.name})"))
            operate.rollback(automatic, previous.version, reason, expected=serving.loaded.ref)
            return _record(ctx, "rollback", waiting, f"Rolled back to version {previous.version}. {reason}")
    return None


def request_retrain(ctx: PipelineContext, *, retry: bool = False) -> Response | None:
    """Record that a retrain is due, once for an incident. The caller starts it.

    A `retry` gets the same caller's request again, since its first try may have died before starting the retrain.
    """
    with scoring_lock(ctx):
        if waiting := list(_unanswered(ctx, "retrain")):
            newest = waiting[-1]
            reason = f"Retraining, because of the incident since {newest.opened} ({newest.cause})."
            return _record(ctx, "retrain", waiting, reason)
    earlier = responses.read(ctx.store, ctx.name) if retry else []
    return next((one for one in earlier if (one.action, one.taken_by) == ("retrain", ctx.caller.name)), None)


def respond(ctx: PipelineContext, day: date) -> list[str]:
    """Both actions in one call, with the retrain run here. Returns a sentence on each that was taken."""
    said = []
    try:
        if response := roll_back(ctx, day):
            said.append(response.reason)
        if response := request_retrain(ctx):
            said.append(response.reason)
            said.append(retrain(ctx, day).decision.reason)
    except LastgoodError as error:
        said.append(f"`alerts.on_incident` failed: {error}")
    return said


def _unanswered(ctx: PipelineContext, action: Action) -> Iterator[Incident]:
    """The open incidents that call for this action. One that a person has acknowledged is left to them."""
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


def _clearly_better(
    ctx: PipelineContext, previous: LoadedVersion, current: LoadedVersion, incident: Incident, rows: pd.DataFrame
) -> str | None:
    """Both versions' figures on the incident's rows that neither has seen, if the previous one's is clearly better."""
    settings, metric = ctx.settings, METRICS[ctx.settings.metric_name]
    seen_through = max(one.record.fit_through or date.min for one in (previous, current))
    first = max(incident.opened, seen_through + DAY, ctx.calendar.shift(incident.last_day, 1 - _MOST_PERIODS))
    days = days_of(rows, settings)
    chosen = (days >= day_number(first)) & (days <= day_number(ctx.calendar.end(incident.last_day)))
    chosen &= has_target(rows, settings)
    if incident.series and settings.series:
        chosen &= np.asarray(rows[settings.series].isin(incident.series))
    if chosen.sum() < _FEWEST_ROWS:
        return None
    with naming_unusable_rows(ctx):
        theirs, ours = (
            problem_of(one.model.metadata.settings).evaluate(one.model, rows, chosen)[0] for one in (previous, current)
        )
    if len(theirs) != len(ours):  # The horizon was changed between them.
        return None
    values = metric.compute(theirs), metric.compute(ours)
    their_error, our_error = (1 - value if metric.higher_is_better else value for value in values)
    if (
        their_error > (1 - _CLEAR_GAIN[settings.task]) * our_error
        or not difference(theirs, ours, settings).clearly_better
    ):
        return None
    return f"{metric.label} {figure(values[0])} against {figure(values[1])} on the same {chosen.sum():,} rows"


def _record(ctx: PipelineContext, action: Action, answered: list[Incident], reason: str) -> Response:
    made = [Response(incident.id, action, ctx.now(), ctx.caller.name, reason) for incident in answered]
    responses.add(ctx.store, ctx.name, made)
    return made[-1]
