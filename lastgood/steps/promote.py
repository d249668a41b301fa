"""Decides what becomes of a judged version, and moves `production` if it has earned that."""

from dataclasses import dataclass
from typing import Literal

from lastgood.alerts import notices
from lastgood.registry.interface import CHALLENGER
from lastgood.site import Site
from lastgood.steps import alias, versions
from lastgood.steps.alias import Standing
from lastgood.steps.failure import reporting_failure
from lastgood.steps.gate import recorded
from lastgood.store.ledger import Entry
from lastgood.store.versions import Version
from lastgood.store.versions import get as get_record

Fate = Literal["promote", "refused", "held", "superseded"]


@dataclass(frozen=True)
class Decision:
    fate: Fate
    reason: str


def decide(site: Site, version: int) -> Decision:
    """What `promote` would do now. A version that cannot go through is reported, and made challenger if it waits."""
    return _settle(site, version, may_move=False)


def promote(site: Site, version: int) -> Decision:
    """Decides afresh, so that a task cleared months later obeys every hold and rollback since."""
    return _settle(site, version, may_move=True)


def _settle(site: Site, version: int, *, may_move: bool) -> Decision:
    record = recorded(site, version)
    with reporting_failure(site, record.run_id), alias.locked(site):
        standing = alias.look(site)
        standing.require_alias()
        decision = _decision(site, standing, record)
        if decision.fate == "refused":
            notices.tell(site, "retrain_refused", str(version), f"{site.name}: {decision.reason}")
        elif decision.fate == "held":
            _wait(site, standing, record, decision)
        elif decision.fate == "promote" and may_move:
            _move(site, standing, record)
    return decision


def _decision(site: Site, standing: Standing, record: Version) -> Decision:
    version, production = record.version, standing.production
    stays = f"Version {production} goes on serving." if production else "Nothing serves yet."
    if version == production:
        return Decision("promote", f"Version {version} is production already.")
    if version in standing.ledger.rolled_back:
        only = f"only `lastgood promote {site.name} {version}` brings it back"
        return Decision("superseded", f"Version {version} was rolled back, and {only}. {stays}")
    if _outranked(site, record, production):
        return Decision(
            "superseded", f"Version {version} is older than production: its data ends on {record.last_day}. {stays}"
        )
    if record.verdict != "passed":
        return Decision(
            "refused", f"Version {version} was refused. {record.reason or 'No gate has judged it.'} {stays}"
        )
    if standing.ledger.held:
        release = f"`lastgood promote {site.name} {version}` serves it; `lastgood resume {site.name}` ends the hold."
        return Decision("held", f"Version {version} passed, but the pipeline is held. {stays} {release}")
    return Decision("promote", f"Version {version} is production now. {record.reason}")


def _outranked(site: Site, record: Version, other: int | None) -> bool:
    rival = get_record(site.store, site.name, other) if other is not None else None
    return rival is not None and rival.recency > record.recency


def _wait(site: Site, standing: Standing, record: Version, decision: Decision) -> None:
    notices.clear(site, "retrain_refused")
    if not _outranked(site, record, standing.challenger):
        site.registry.set_alias(CHALLENGER, record.version)
        notices.clear(site, "challenger", keep=[str(record.version)])
        notices.tell(site, "challenger", str(record.version), f"{site.name}: {decision.reason}")


def _move(site: Site, standing: Standing, record: Version) -> None:
    if standing.production != record.version:
        versions.from_registry(site, record.version)
        entry = Entry(site.now(), "retrain", standing.production, record.version, site.caller.name, record.reason)
        standing = alias.move(site, standing, entry)
        notices.clear(site, "retrain_refused")
    # An earlier try of this step may have marked the run as failed.
    site.registry.end_run(record.run_id)
    if standing.challenger is not None and not _outranked(site, record, standing.challenger):
        site.registry.delete_alias(CHALLENGER)
    notices.clear(site, "retrain_failed")
