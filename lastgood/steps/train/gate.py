"""Takes a trained version to production: the gate judges it, and promotion moves the alias if it has earned that."""

from dataclasses import dataclass, replace
from typing import Literal

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.registry.interface import CHALLENGER
from lastgood.steps import versions
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.release import aliases, callers
from lastgood.steps.release.alias_state import ServingState
from lastgood.steps.train.quality import check_quality
from lastgood.steps.train.training import reporting_failure
from lastgood.store.versions import version_records
from lastgood.store.versions.ledger import LedgerEntry
from lastgood.store.versions.version_records import VersionRecord, VersionRef
from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter, fit
from lastgood_training.gate.base import CheckResult, verdict_of

LOADS = CheckResult("loads", "passed", "It loads from the registry and predicts as it did in memory.")
_HEADLINES = {"refused": "Refused by the gate.", "needs_approval": "The gate leaves it to a person."}
Outcome = Literal["promote", "refused", "held", "awaiting_approval", "superseded"]


@dataclass(frozen=True)
class Decision:
    """What becomes of a version after the gate, such as promotion or a wait for approval, and why."""

    outcome: Outcome
    reason: str


def gate(ctx: PipelineContext, ref: VersionRef, fitter: Fitter = fit) -> list[CheckResult]:
    """Run the gate's checks, and record the verdict in the store and on the version in MLflow."""
    record = _recorded(ctx, ref)
    with reporting_failure(ctx, ref.run_id), naming_unusable_rows(ctx):
        state = aliases.reconcile_alias(ctx)
        if state.outage:
            raise state.outage
        if _is_settled(ctx, state, record):
            return []
        checks = [LOADS]
        if ctx.pipeline.gate.enabled:
            candidate = Candidate(versions.from_anywhere(ctx, ref).model, ctx.registry.holdout(ref.run_id))
            checks += check_quality(ctx, candidate, fitter)
        if change := callers.what_changes(ctx, state.ledger.current, ref):
            checks.append(CheckResult("callers", "suspect", f"{change} Tell them before it serves."))
        remedy = "promote NAME VERSION", f"promote {ctx.name} {ref.version}"
        checks = [replace(check, sentence=check.sentence.replace(*remedy)) for check in checks]
        verdict, reason = verdict_of(checks), _reason(ctx, checks)
        if found := ctx.registry.locate(ref):
            ctx.registry.describe(found.version, verdict, _HEADLINES.get(verdict, reason), checks)
        stored = [check.as_json() for check in checks]
        version_records.update(
            ctx.store, ctx.name, ref.run_id, verdict=verdict, reason=reason, checks=stored, state=None
        )
        ctx.registry.end_run(record.run_id)
    notices.clear(ctx, "retrain_failed")
    return checks


def _is_settled(ctx: PipelineContext, state: ServingState, record: VersionRecord) -> bool:
    """Whether the gate can skip this version, since no verdict would change what serves.

    That is so if it is production, was rejected or rolled back, or once served and is older than production.
    """
    book = state.ledger
    if record.run_id not in book.served:
        return record.run_id in book.turned_down
    is_production = book.current is not None and book.current.run_id == record.run_id
    return is_production or record.run_id in book.rolled_back or _outranked(ctx, record, book.current)


def _reason(ctx: PipelineContext, checks: list[CheckResult]) -> str:
    failed = [check for check in checks if check.outcome == "failed"]
    if objections := failed or [check for check in checks if not check.passed]:
        return " ".join(dict.fromkeys(check.sentence for check in objections))
    return "It passed the gate." if ctx.pipeline.gate.enabled else "The gate is off, so its quality was not checked."


def decide(ctx: PipelineContext, ref: VersionRef) -> Decision:
    """Decide whether a gated version may become production, without moving that alias.

    It still sends a notice of a refusal, and makes a version that must wait the challenger.
    """
    return _settle(ctx, ref, may_move=False)


def promote(ctx: PipelineContext, ref: VersionRef) -> Decision:
    """Move `production` to the version if it may serve, deciding afresh so that a rerun obeys holds and rollbacks."""
    return _settle(ctx, ref, may_move=True)


def _recorded(ctx: PipelineContext, ref: VersionRef) -> VersionRecord:
    record = version_records.get(ctx.store, ctx.name, ref)
    if record is None:
        raise LastgoodError(
            f"{ctx.name}: no retrain has finished version {ref.version}. Run `lastgood train {ctx.name}`."
        )
    return record


def _settle(ctx: PipelineContext, ref: VersionRef, *, may_move: bool) -> Decision:
    record = _recorded(ctx, ref)
    with reporting_failure(ctx, ref.run_id), aliases.changing(ctx) as state:
        if state.deleted:
            raise LastgoodError(f"{state.deleted} The new version is number {ref.version}. {_verdict(record)}")
        decision = _decision(ctx, state, record)
        if decision.outcome == "refused":
            text = f"{ctx.name}: version {ref.version} was refused, so production did not change. {record.reason}"
            notices.replace(ctx, "retrain_refused", f"{ref.version} {ref.run_id}", text)
        elif decision.outcome in ("held", "awaiting_approval"):
            notices.clear(ctx, "retrain_refused")
            if not _outranked(ctx, record, state.challenger):
                ctx.registry.set_alias(CHALLENGER, versions.from_registry(ctx, ref).version)
        elif decision.outcome == "promote" and may_move:
            _move(ctx, state, record)
    return decision


def _verdict(record: VersionRecord) -> str:
    return f"The gate refused it. {record.reason}" if record.verdict == "refused" else record.reason


def _decision(ctx: PipelineContext, state: ServingState, record: VersionRecord) -> Decision:
    version, production, name = record.version, state.production, ctx.name
    stays = f"Version {production.version} goes on serving." if production else "Nothing serves yet."
    if production and production.run_id in version_records.runs_predicting_otherwise(
        ctx.store, name, ctx.settings.predicts
    ):
        stays = f"Version {production.version} cannot serve what {ctx.pipeline.file} now asks for."
    if production and record.run_id == production.run_id:
        return Decision("promote", f"Version {version} is production already.")
    if record.run_id in state.ledger.rolled_back | (state.ledger.turned_down - state.ledger.served.keys()):
        how = "rolled back" if record.run_id in state.ledger.rolled_back else "rejected"
        only = f"only `lastgood promote {name} {version}` brings it back"
        return Decision("superseded", f"Version {version} was {how}, and {only}. {stays}")
    if record.predicts not in (None, asked := ctx.settings.predicts):
        return Decision("superseded", f"{versions.mismatch_text(ctx, version, str(record.predicts), asked)} {stays}")
    if _outranked(ctx, record, production):
        older = f"Version {version} is older than production: its data ends on {record.last_day}."
        return Decision("superseded", f"{older} {stays}")
    if record.verdict not in ("passed", "needs_approval"):
        reason = record.reason or "No gate has judged it."
        return Decision("refused", f"Version {version} was refused. {reason} {stays}")
    doubted = record.verdict == "needs_approval"
    if state.ledger.held:
        release = f"`lastgood promote {name} {version}` serves it; `lastgood resume {name}` ends the hold."
        waits = f"waits, and the pipeline is held. {record.reason}" if doubted else "passed, but the pipeline is held."
        return Decision("held", f"Version {version} {waits} {stays} {release}")
    if (doubted or ctx.pipeline.gate.approval) and _outranked(ctx, record, state.challenger):
        return Decision("superseded", f"Version {version} is older than the challenger that waits. {stays}")
    if doubted or ctx.pipeline.gate.approval:
        decide = f"Decide with `lastgood approve {name}` or `lastgood reject {name}`."
        waits = f"waits as the challenger. {record.reason}" if doubted else "passed, and waits as the challenger."
        return Decision("awaiting_approval", f"Version {version} {waits} {stays} {decide}")
    return Decision("promote", f"Version {version} is production now. {record.reason}")


def _outranked(ctx: PipelineContext, record: VersionRecord, other: VersionRef | None) -> bool:
    """Whether the other version predicts the same quantity from newer data."""
    rival = version_records.get(ctx.store, ctx.name, other) if other else None
    return rival is not None and rival.predicts in (None, record.predicts) and rival.recency > record.recency


def _move(ctx: PipelineContext, state: ServingState, record: VersionRecord) -> None:
    if state.production is None or state.production.run_id != record.run_id:
        target = versions.from_registry(ctx, record.ref).ref
        entry = LedgerEntry(ctx.now(), "retrain", state.production, target, ctx.caller.name, record.reason)
        aliases.move(ctx, entry, state.production)
        notices.clear(ctx, "retrain_refused")
    # An earlier try of this step may have marked the run as failed.
    ctx.registry.end_run(record.run_id)
    if state.challenger and not _outranked(ctx, record, state.challenger):
        ctx.registry.delete_alias(CHALLENGER)
    notices.clear(ctx, "retrain_failed")
