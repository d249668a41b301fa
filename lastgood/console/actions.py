"""An operator's actions. Each first says what it would change, and then calls the step that the command line calls."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from lastgood.alerts.announce import acknowledge
from lastgood.console.summary import Summary
from lastgood.console.views import views_of
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.steps.daily import health
from lastgood.steps.release import operate, version_states
from lastgood.steps.release.version_states import REJECTED, ROLLED_BACK
from lastgood.store.versions import version_records
from lastgood.store.versions.version_records import VersionRef


class Visitor(Protocol):
    """Whoever is logged in, with what they may see and do in Airflow."""

    @property
    def name(self) -> str: ...

    def may_read(self, dag_id: str) -> bool: ...

    def may_edit(self, dag_id: str) -> bool: ...

    def paused_dags(self) -> set[str] | None:
        """The ids of the paused DAGs, or None if Airflow does not say."""

    def trigger(self, dag_id: str, note: str) -> str:
        """Start a run of the DAG in the visitor's name, and return its id."""

    def newest_run(self, dag_id: str) -> str | None: ...

    def run_state(self, dag_id: str, run_id: str) -> str | None:
        """The DAG run's state in Airflow, such as `running` or `failed`. None if there is no such run."""

    def close_forms(self, dag_id: str) -> None:
        """Close the DAG's open approval forms."""


@dataclass(frozen=True)
class StartedRun:
    run_id: str


@dataclass(frozen=True)
class ActionRequest:
    ctx: PipelineContext
    summary: Summary
    visitor: Visitor
    version: int | None


@dataclass(frozen=True)
class ActionPlan:
    """What an operator's action would change, to be shown for confirmation, and the function that does it."""

    title: str
    changes: list[str]
    run: Callable[[str], str | StartedRun]
    """Does the action, given the reason. It returns a sentence on what it did, or the DAG run that it started."""
    state: object = None
    """Whatever else must be the same when the plan is confirmed."""
    closes_forms: bool = True
    """Whether the action adds to the ledger, which outdates any approval form that is open in Airflow."""

    @property
    def digest(self) -> str:
        """A hash of the plan, which the confirmation sends back, so that only what the operator has read is done."""
        return hashlib.sha256(repr((self.title, self.changes, self.state)).encode()).hexdigest()


def _now_serving(request: ActionRequest) -> str:
    production = request.summary.serving.production
    return f"version {production.version}" if production else "no version"


def propose(action: str, request: ActionRequest) -> ActionPlan:
    """Return what an operator's action, such as `rollback`, would change, without doing it. Raises if it is impossible.

    Except for `acknowledge`, the plan first lists how alias moves made directly in MLflow will be handled.
    """
    if action == "acknowledge":
        return _acknowledge(request)
    serving = request.summary.serving
    if serving.foreign:
        raise LastgoodError(serving.foreign)
    if serving.outage and action != "retrain":
        raise UnavailableError(f"{serving.outage} Nothing can be moved until it does.")
    plan = ACTIONS[action](request)
    first = [f"First, as in any run: {move.sentence.removeprefix(f'{request.ctx.name}: ')}" for move in serving.outside]
    return replace(plan, changes=[*first, *plan.changes])


def _rollback(request: ActionRequest) -> ActionPlan:
    ctx, book = request.ctx, request.summary.serving.ledger
    if book.current is None:
        raise LastgoodError("No version serves, so there is nothing to roll back from.")
    before = book.current
    to, current = operate.rollback_target(ctx, book, before, request.version).version, before.version
    if to == current:
        raise LastgoodError(f"Version {to} is production already.")
    changes = [
        f"`production` moves from version {current} to version {to}.",
        f"Version {current} counts as rolled back, and no retrain brings it back.",
        *views_of(ctx).rollback_effects(to),
        "The pipeline is held: retrains go on, but none is promoted until someone resumes.",
    ]
    title = f"Roll back to version {to}"
    return ActionPlan(title, changes, lambda why: operate.rollback(ctx, to, why, expected=before))


def _resume(request: ActionRequest) -> ActionPlan:
    book = request.summary.serving.ledger
    if not book.held:
        raise LastgoodError(f"{request.ctx.name} is not held.")
    changes = ["The hold ends.", f"`production` stays on {_now_serving(request)} until a retrain passes the gate."]
    return ActionPlan("Resume", changes, lambda why: operate.resume(request.ctx, why), len(book.entries))


def _promote(request: ActionRequest) -> ActionPlan:
    ctx, state = request.ctx, request.summary.serving
    chosen = next((one for one in version_states.listed(ctx, state) if one.number == request.version), None)
    if chosen is None:
        raise LastgoodError(f"{ctx.name} has no such version. Choose one from the list of versions.")
    changes = [f"`production` moves from {_now_serving(request)} to version {chosen.number}."]
    if chosen.serves:
        changes = [f"`production` stays on version {chosen.number}."]
    if chosen.record.verdict == "refused":
        changes.append(f"This overrules the gate, which refused it: {chosen.record.reason}")
    if chosen.record.verdict == "needs_approval":
        changes.append(f"The gate could not pass it: {chosen.record.reason}")
    if chosen.state.name in (ROLLED_BACK, REJECTED):
        changes.append(f"This brings back a version that was {chosen.state.name}.")
    if state.ledger.held:
        changes.append("Any hold ends, so the next retrain that passes the gate replaces it.")
    title = f"Promote version {chosen.number}"
    return ActionPlan(
        title, changes, lambda why: operate.promote_by_hand(ctx, chosen.number, why), chosen.record.run_id
    )


def _challenger(request: ActionRequest) -> VersionRef:
    state = request.summary.serving
    if state.challenger is None:
        raise LastgoodError(f"{request.ctx.name} has no challenger that waits.")
    return state.challenger


def _approve(request: ActionRequest) -> ActionPlan:
    ref = _challenger(request)
    changes = [f"`production` moves from {_now_serving(request)} to version {ref.version}."]
    record = version_records.get(request.ctx.store, request.ctx.name, ref)
    if record and record.verdict == "needs_approval":
        changes.append(f"The gate could not pass it: {record.reason}")
    changes += ["The hold ends."] * request.summary.serving.ledger.held
    return ActionPlan(
        f"Approve version {ref.version}", changes, lambda why: operate.approve(request.ctx, why, ref), ref
    )


def _reject(request: ActionRequest) -> ActionPlan:
    ref = _challenger(request)
    changes = [
        f"Version {ref.version} stops waiting, and only a promotion by hand brings it back.",
        f"`production` stays on {_now_serving(request)}.",
    ]
    return ActionPlan(f"Reject version {ref.version}", changes, lambda why: operate.reject(request.ctx, why, ref), ref)


def _acknowledge(request: ActionRequest) -> ActionPlan:
    texts = [f"Acknowledged: {need.text}" for need in request.summary.needs if need.acknowledgeable]
    if not texts:
        raise LastgoodError(f"{request.ctx.name} has nothing that waits to be acknowledged.")

    def run(reason: str) -> str:
        health.watch(request.ctx)
        incidents, notices = acknowledge(request.ctx, reason)
        counts = {"incident": len(incidents), "notice": len(notices)}
        parts = [f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count]
        return f"Acknowledged {' and '.join(parts) or 'nothing'}."

    changes = ["These stop asking for a person, and stay amber until they are fixed. What serves does not change."]
    return ActionPlan("Acknowledge", [*changes, *texts], run, closes_forms=False)


def _retrain(request: ActionRequest) -> ActionPlan:
    pipeline, dag_id = request.ctx.pipeline, request.ctx.pipeline.dag_id("train")
    if pipeline.model is None:
        raise LastgoodError(f"{pipeline.file} has no `model` section, so there is nothing to train.")
    if dag_id in (request.visitor.paused_dags() or ()):
        raise LastgoodError(f"{dag_id} is paused in Airflow, so a run would not start. Unpause it first.")
    outcome = f"replaces {_now_serving(request)}" if request.summary.serving.production else "becomes production"
    if request.summary.serving.ledger.held or pipeline.gate.approval:
        outcome = "waits as the challenger"
    if request.summary.serving.deleted:
        outcome = "still does not serve: the run fails, since `production` was deleted in MLflow"
    changes = [
        f"Airflow starts a run of {dag_id}, which takes in new data and trains a version.",
        f"If that version passes the gate, it {outcome}.",
        "With unchanged data and settings the run finds its earlier version, and a rejection or rollback stands.",
    ]
    visitor = request.visitor
    # With the newest run in the digest, a form that is sent twice starts one run.
    newest = visitor.newest_run(dag_id)
    return ActionPlan(
        "Retrain now", changes, lambda why: StartedRun(visitor.trigger(dag_id, why)), newest, closes_forms=False
    )


ACTIONS: dict[str, Callable[[ActionRequest], ActionPlan]] = {
    "rollback": _rollback,
    "resume": _resume,
    "promote": _promote,
    "approve": _approve,
    "reject": _reject,
    "acknowledge": _acknowledge,
    "retrain": _retrain,
}
