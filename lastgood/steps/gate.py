"""Judges a registered version, and writes the verdict where operators look."""

from contextlib import suppress
from dataclasses import dataclass, replace

from lastgood.alerts import notices
from lastgood.errors import LastgoodError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import alias, versions
from lastgood.steps.failure import reporting_failure
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import Loaded
from lastgood.store.versions import Version
from lastgood.store.versions import get as get_record
from lastgood.store.versions import save as save_record
from training.candidate import Candidate
from training.fit import Fitter, fit
from training.gate import Check, judge

LOADS = Check("loads", True, "It loads from the registry and predicts as it did in memory.", {})


@dataclass(frozen=True)
class Verdict:
    passed: bool
    reason: str
    checks: list[Check]


def recorded(site: Site, version: int) -> Version:
    record = get_record(site.store, site.name, version)
    if record is None:
        raise LastgoodError(
            f"{site.name}: no retrain has finished version {version}. Run `lastgood train {site.name}`."
        )
    return record


def gate(site: Site, version: int, fitter: Fitter = fit) -> Verdict:
    record = recorded(site, version)
    with reporting_failure(site, record.run_id), naming_unusable_rows(site):
        with alias.locked(site):
            standing = alias.look(site)
        standing.require_alias()
        if version in standing.ledger.served:
            # Its verdict is history: judging it again against its successors would rewrite that.
            return Verdict(record.verdict == "passed", record.reason, [])
        checks = [LOADS]
        if site.pipeline.gate:
            checks += _quality(site, versions.from_anywhere(site, version), standing.production, fitter)
        failed = [check.sentence for check in checks if not check.passed]
        passing = "It passed the gate." if site.pipeline.gate else "The gate is off, so its quality was not checked."
        verdict, reason = ("refused", " ".join(failed)) if failed else ("passed", passing)
        site.registry.describe(version, verdict, "Refused by the gate." if failed else passing, checks)
        save_record(site.store, site.name, replace(record, verdict=verdict, reason=reason))
        site.registry.end_run(record.run_id)
    notices.clear(site, "retrain_failed")
    return Verdict(not failed, reason, checks)


def _quality(site: Site, candidate: Loaded, production_version: int | None, fitter: Fitter) -> list[Check]:
    rival, remarks = None, []
    if production_version is not None:
        with suppress(BrokenVersionError):
            rival = versions.from_anywhere(site, production_version)
        if rival is None:
            sentence = (
                f"Production, version {production_version}, no longer loads, so there is nothing to compare with."
            )
            remarks.append(Check("production", True, sentence, {}))
    description = candidate.model.description
    columns = [*description.settings.columns, *(rival.model.description.settings.columns if rival else [])]
    rows = site.rows.read(last=description.last_day, columns=list(dict.fromkeys(columns)))
    holdout = site.registry.holdout(candidate.record.run_id)
    return [*judge(Candidate(candidate.model, holdout), rival.model if rival else None, rows, fitter), *remarks]
