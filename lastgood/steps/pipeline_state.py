"""A pipeline's state: its headline, and what needs a person. `status`, the console and the report all show this one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

from lastgood.alerts.delivery import undelivered
from lastgood.alerts.notices import CONSOLE_VIEWS, title_of
from lastgood.context import PipelineContext
from lastgood.registry.interface import PRODUCTION
from lastgood.steps.daily import health
from lastgood.steps.release import alias_state
from lastgood.steps.release.alias_state import OutsideMove, ServingState
from lastgood.steps.release.aliases import no_production
from lastgood.store.monitoring import incidents, notices, scores
from lastgood.store.monitoring.incidents import Incident
from lastgood.store.monitoring.notices import Notice
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions import version_records
from lastgood.store.versions.ledger import LedgerEntry
from lastgood.store.versions.version_records import VersionRecord

Tone = Literal["bad", "watch", "plain", "good"]
WORST_FIRST: tuple[Tone, ...] = ("bad", "watch", "plain", "good")
RECENT_PERIODS = 28
NOT_YET_FIXED = "Acknowledged, not yet fixed"
# Notices of work that has stopped.
URGENT = {"halt", "source_missing", "overdue_run", "settings_changed", "alias_deleted", "foreign_model", "fallback"}
# Notices of a decision that waits, which is no fault.
DECISIONS = {"hold", "challenger"}


@dataclass(frozen=True)
class Acknowledgement:
    at: datetime
    by: str | None
    """Who acknowledged it. This and `reason` are None where release 0.2.0 recorded it for a notice."""
    reason: str | None


@dataclass(frozen=True)
class Need:
    """Something that needs a person, or that a person has acknowledged and that still stands."""

    kind: str
    """A notice's kind, or `incident`."""
    text: str
    title: str
    urgent: bool = False
    view: str = ""
    """The console's view that says more, as a path below the pipeline's own."""
    acknowledgeable: bool = False
    acknowledgement: Acknowledgement | None = None

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "text": self.text, **(vars(self.acknowledgement) if self.acknowledgement else {})}


@dataclass(frozen=True)
class PipelineState:
    serving: ServingState
    record: VersionRecord | None
    """The record of the version that serves."""
    needs: list[Need]
    """What needs a person, the urgent first."""
    acknowledged: list[Need]
    incidents: list[Incident]
    days: list[DayScore]
    """The newest scores, oldest first."""
    data_through: date | None
    data_is_stale: bool
    headline: str
    tone: Tone

    @property
    def outside_move(self) -> OutsideMove | None:
        """The move of `production` in MLflow that no run has dealt with."""
        return _production_move(self.serving)

    @property
    def since(self) -> datetime | None:
        """When the serving version took over. None if nothing serves, or no run has yet recorded its move in MLflow."""
        moves = self.serving.ledger.moves
        return moves[-1].moved_at if moves and self.serving.production and moves[-1] in self.recorded else None

    @property
    def recorded(self) -> list[LedgerEntry]:
        """The ledger's stored entries, without those for alias moves in MLflow that the next run is still to record."""
        upcoming = [move.entry for move in self.serving.outside]
        return [entry for entry in self.serving.ledger.entries if entry not in upcoming]

    @property
    def last_scored(self) -> DayScore | None:
        return _last_scored(self.days)


def read(
    ctx: PipelineContext,
    serving: ServingState,
    faults: Mapping[str, tuple[str, str]] | None,
    paused: Collection[str] | None = None,
) -> PipelineState:
    """Work out the pipeline's state, with its headline and what needs a person, and write nothing.

    `faults` is the result of `health.faults`, and `paused` holds the ids of the pipeline's paused DAGs. Either is None
    if the caller could not find it out, and the state then claims nothing about it.
    """
    known = incidents.read(ctx.store, ctx.name)
    days = scores.newest(ctx.store, ctx.name, RECENT_PERIODS + ctx.calendar.gap)[::-1]
    found = [*(_of_incident(one) for one in known if one.closed is None), *_of_notices(ctx, serving, faults)]
    if ctx.pipeline.model and not (serving.ledger.current or serving.foreign or serving.challenger):
        found.append(Need("no_production", no_production(ctx), "nothing serves yet"))
    found += [Need("undelivered", text, "a message is stuck") for text in undelivered(ctx)]
    found += [Need("paused", f"{dag_id} is paused in Airflow.", "paused") for dag_id in paused or ()]
    found.sort(key=lambda need: not need.urgent)
    needs = [need for need in found if not need.acknowledgement]
    acknowledged = [need for need in found if need.acknowledgement]
    through = ctx.rows.last_target_day()
    # Yesterday's rows may not be due yet.
    is_stale = through is not None and through < ctx.calendar.shift(ctx.calendar.to_score(ctx.today), -1)
    headline, tone = _trouble(serving, needs, acknowledged) or _calm(ctx, days, is_running=paused is not None)
    return PipelineState(
        serving=serving,
        record=version_records.get(ctx.store, ctx.name, serving.production) if serving.production else None,
        needs=needs,
        acknowledged=acknowledged,
        incidents=known,
        days=days,
        data_through=through,
        data_is_stale=is_stale,
        headline=headline[0].upper() + headline[1:],
        tone=tone,
    )


def _of_incident(incident: Incident) -> Need:
    text = f"Incident open since {incident.opened} ({incident.cause}). {incident.evidence}"
    title, view = incident.cause.replace("_", " "), f"incidents/{incident.id}"
    return Need("incident", text, title, True, view, True, _acknowledgement(incident))


def _acknowledgement(of: Incident | Notice) -> Acknowledgement | None:
    if of.acknowledged_at is None:
        return None
    return Acknowledgement(of.acknowledged_at, of.acknowledged_by, of.acknowledged_reason)


def _of_notices(
    ctx: PipelineContext, serving: ServingState, faults: Mapping[str, tuple[str, str]] | None
) -> list[Need]:
    """The problems that need a person, from the stored notices, corrected by the current aliases and `faults`.

    The correction matters because a dead scheduler neither records new notices nor ends old ones.
    """
    seen = dict(faults or {})
    if (move := _production_move(serving)) and not move.entry.rejected:
        # These were found of the version that served before the move.
        seen = {kind: fault for kind, fault in seen.items() if kind not in ("stale_production", "settings_changed")}
    looked_for = {"registry", *(health.KINDS if faults is not None else ())}
    if serving.outage:
        seen["registry"] = alias_state.outage_notice(serving.outage)
    else:
        seen |= alias_state.alias_notices(ctx, serving)
        looked_for |= set(alias_state.NOTICE_KINDS)
    standing = [
        one
        for one in notices.read(ctx.store, ctx.name)
        if one.kind not in looked_for or (one.kind in seen and one.key == seen[one.kind][0])
    ]
    found = [_of_notice(one.kind, one.text, True, _acknowledgement(one)) for one in standing]
    told, upcoming = {one.kind for one in standing}, {move.sentence: move for move in serving.outside}
    for kind, (_, text) in seen.items():
        if text in upcoming:
            found.append(_of_outside_move(kind, upcoming[text]))
        elif kind not in told:
            # Acknowledging records the faults that `health` finds. Only a run records those of the aliases.
            found.append(_of_notice(kind, text, kind in health.KINDS, None))
    return found


def _of_notice(kind: str, text: str, acknowledgeable: bool, acknowledgement: Acknowledgement | None) -> Need:
    view = CONSOLE_VIEWS.get(kind, "")
    return Need(kind, text, title_of(kind), kind in URGENT, view, acknowledgeable, acknowledgement)


def _of_outside_move(kind: str, move: OutsideMove) -> Need:
    """The need for an alias moved in MLflow. It is urgent if `production` is on a version that may not serve."""
    if move.alias == PRODUCTION and move.entry.rejected:
        return Need(kind, move.sentence, "moved in MLflow, to a version that may not serve", True, "versions")
    return Need(kind, move.sentence, "moved in MLflow", False, "versions")


def _production_move(serving: ServingState) -> OutsideMove | None:
    return next((move for move in serving.outside if move.alias == PRODUCTION), None)


def _last_scored(days: list[DayScore]) -> DayScore | None:
    return next((day for day in reversed(days) if day.is_scored), None)


def _trouble(serving: ServingState, needs: list[Need], acknowledged: list[Need]) -> tuple[str, Tone] | None:
    """The headline and tone of the worst open problem, or None if there is none."""
    open_incidents = sum(need.kind == "incident" for need in needs)
    if serving.deleted:
        return "no production alias", "bad"
    if serving.foreign:
        return title_of("foreign_model"), "bad"
    if open_incidents:
        return "an incident is open" if open_incidents == 1 else f"{open_incidents} incidents are open", "bad"
    if needs and needs[0].urgent:
        return needs[0].title, "bad"
    if _production_move(serving):
        return "moved in MLflow", "watch"
    if needs:
        return needs[0].title, "watch"
    if unfixed := [need for need in acknowledged if need.kind not in DECISIONS]:
        return f"{NOT_YET_FIXED}: {unfixed[0].title}", "watch"
    return (acknowledged[0].title, "watch") if acknowledged else None


def _calm(ctx: PipelineContext, days: list[DayScore], *, is_running: bool) -> tuple[str, Tone]:
    """The headline and tone when no problem is open. Only a pipeline whose DAGs are known to run is called healthy."""
    last, newest = _last_scored(days), days[-1].status if days else None
    if ctx.pipeline.model is None or not ctx.pipeline.timed:
        return "all clear" if is_running else "no fault on record", "good"
    # The newest days of timed rows always wait for their labels.
    if newest == "awaiting_actuals" and not ctx.pipeline.predicts_timed_rows:
        return "awaiting actuals", "plain"
    # A forecast expects no rows of a day on which nothing was available.
    if newest == "not_scored" and (days[-1].expected_rows or ctx.pipeline.predicts_timed_rows):
        return "not scored", "watch"
    if last is None:
        return "too early to say", "plain"
    if last.status == "warning":
        return f"a warning on {last.day}", "watch"
    return "healthy" if is_running else "no fault on record", "good"
