"""Takes a trained version to production: the gate judges it, and promotion moves the alias if it has earned that."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from lastgood.alerts import notices
from lastgood.errors import LastgoodError
from lastgood.registry.interface import CHALLENGER, BrokenVersionError
from lastgood.site import Site
from lastgood.steps import aliases, versions
from lastgood.steps.aliases import ServingState
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.train import reporting_failure
from lastgood.steps.versions import LoadedVersion
from lastgood.store import versions as records
from lastgood.store.ledger import LedgerEntry
from lastgood.store.versions import VersionRecord, VersionRef
from training.candidate import Candidate
from training.fit import Fitter, fit
from training.gate import Check, judge

LOADS = Check("loads", True, "It loads from the registry and predicts as it did in memory.", {})
Outcome = Literal["promote", "refused", "held", "superseded"]


@dataclass(frozen=True)
class Decision:
    outcome: Outcome
    reason: str


def gate(site: Site, ref: VersionRef, fitter: Fitter = fit) -> list[Check]:
    """Run the gate's checks, and record the verdict in the store and on the version in MLflow."""
    record = _recorded(site, ref)
    with reporting_failure(site, ref.run_id), naming_unusable_rows(site):
        state = aliases.reconcile_alias(site)
        if state.outage:
            raise state.outage
        if ref.run_id in state.ledger.served:
            # Its verdict is history: judging it again against its successors would rewrite that.
            return []
        checks = [LOADS]
        if site.pipeline.gate:
            checks += _quality(site, versions.from_anywhere(site, ref), state.ledger.current, fitter)
        remedy = "promote NAME VERSION", f"promote {site.name} {ref.version}"
        checks = [replace(check, sentence=check.sentence.replace(*remedy)) for check in checks]
        failed = [check.sentence for check in checks if not check.passed]
        passing = "It passed the gate." if site.pipeline.gate else "The gate is off, so its quality was not checked."
        verdict, reason = ("refused", " ".join(failed)) if failed else ("passed", passing)
        if found := site.registry.locate(ref):
            site.registry.describe(found.version, verdict, "Refused by the gate." if failed else passing, checks)
        records.update(site.store, site.name, ref.run_id, verdict=verdict, reason=reason)
        site.registry.end_run(record.run_id)
    notices.clear(site, "retrain_failed")
    return checks


def decide(site: Site, ref: VersionRef) -> Decision:
    """Say what `promote` would do now. A refusal is reported, and a version that must wait becomes the challenger."""
    return _settle(site, ref, may_move=False)


def promote(site: Site, ref: VersionRef) -> Decision:
    """Decide afresh and act, so that a task cleared months later obeys every hold and rollback since."""
    return _settle(site, ref, may_move=True)


def _recorded(site: Site, ref: VersionRef) -> VersionRecord:
    record = records.get(site.store, site.name, ref)
    if record is None:
        raise LastgoodError(
            f"{site.name}: no retrain has finished version {ref.version}. Run `lastgood train {site.name}`."
        )
    return record


def _quality(site: Site, candidate: LoadedVersion, production: VersionRef | None, fitter: Fitter) -> list[Check]:
    rival, remarks = None, []
    if production:
        obstacle = f"Production, version {production.version}, no longer loads, so there is nothing to compare with."
        with suppress(BrokenVersionError):
            rival = versions.from_anywhere(site, production)
        if rival and versions.predicts(rival.model.description.settings) != candidate.record.predicts:
            rival, obstacle = None, "It was not compared with production, which predicts something else."
        if rival is None:
            remarks.append(Check("production", True, obstacle, {}))
    description = candidate.model.description
    columns = [*description.settings.columns, *(rival.model.description.settings.columns if rival else [])]
    rows = site.rows.read(last=description.last_day, columns=list(dict.fromkeys(columns)))
    holdout = site.registry.holdout(candidate.record.run_id)
    return [*judge(Candidate(candidate.model, holdout), rival.model if rival else None, rows, fitter), *remarks]


def _settle(site: Site, ref: VersionRef, *, may_move: bool) -> Decision:
    record = _recorded(site, ref)
    with reporting_failure(site, ref.run_id), aliases.changing(site) as state:
        if state.deleted:
            raise LastgoodError(f"{state.deleted} The new version is number {ref.version}. {_verdict(record)}")
        decision = _decision(site, state, record)
        if decision.outcome == "refused":
            text = f"{site.name}: version {ref.version} was refused, so production did not change. {record.reason}"
            notices.replace(site, "retrain_refused", f"{ref.version} {ref.run_id}", text)
        elif decision.outcome == "held":
            notices.clear(site, "retrain_refused")
            if not _outranked(site, record, state.challenger):
                site.registry.set_alias(CHALLENGER, versions.from_registry(site, ref).version)
        elif decision.outcome == "promote" and may_move:
            _move(site, state, record)
    return decision


def _verdict(record: VersionRecord) -> str:
    return f"The gate refused it. {record.reason}" if record.verdict == "refused" else record.reason


def _decision(site: Site, state: ServingState, record: VersionRecord) -> Decision:
    version, production, name = record.version, state.production, site.name
    stays = f"Version {production.version} goes on serving." if production else "Nothing serves yet."
    if production and record.run_id == production.run_id:
        return Decision("promote", f"Version {version} is production already.")
    if record.run_id in state.ledger.rolled_back:
        only = f"only `lastgood promote {name} {version}` brings it back"
        return Decision("superseded", f"Version {version} was rolled back, and {only}. {stays}")
    if record.predicts not in (None, asked := versions.predicts(site.pipeline.settings)):
        return Decision("superseded", f"{versions.mismatch_text(site, version, str(record.predicts), asked)} {stays}")
    if _outranked(site, record, production):
        older = f"Version {version} is older than production: its data ends on {record.last_day}."
        return Decision("superseded", f"{older} {stays}")
    if record.verdict != "passed":
        reason = record.reason or "No gate has judged it."
        return Decision("refused", f"Version {version} was refused. {reason} {stays}")
    if state.ledger.held:
        release = f"`lastgood promote {name} {version}` serves it; `lastgood resume {name}` ends the hold."
        return Decision("held", f"Version {version} passed, but the pipeline is held. {stays} {release}")
    return Decision("promote", f"Version {version} is production now. {record.reason}")


def _outranked(site: Site, record: VersionRecord, other: VersionRef | None) -> bool:
    """Whether the other version predicts the same quantity from newer data."""
    rival = records.get(site.store, site.name, other) if other else None
    return rival is not None and rival.predicts in (None, record.predicts) and rival.recency > record.recency


def _move(site: Site, state: ServingState, record: VersionRecord) -> None:
    if state.production is None or state.production.run_id != record.run_id:
        target = versions.from_registry(site, record.ref).ref
        entry = LedgerEntry(site.now(), "retrain", state.production, target, site.caller.name, record.reason)
        aliases.move(site, entry, state.production)
        notices.clear(site, "retrain_refused")
    # An earlier try of this step may have marked the run as failed.
    site.registry.end_run(record.run_id)
    if state.challenger and not _outranked(site, record, state.challenger):
        site.registry.delete_alias(CHALLENGER)
    notices.clear(site, "retrain_failed")
