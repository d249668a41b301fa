"""An operator's moves: rollback, resume and promote. Each returns what it did, in a sentence."""

from contextlib import suppress

from lastgood.alerts import notices
from lastgood.errors import LastgoodError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import aliases, versions
from lastgood.steps.versions import LoadedVersion
from lastgood.store import ledger
from lastgood.store.ledger import Ledger, LedgerEntry
from lastgood.store.versions import VersionRef


def rollback(site: Site, to: int | None = None, reason: str = "") -> str:
    with aliases.changing(site) as state:
        book, before = state.ledger, state.ledger.current
        if before is None:
            raise LastgoodError(aliases.no_production(site))
        if state.production and to == state.production.version:
            return f"Version {to} is production already. Nothing moved."
        target = _previous(site, book, before) if to is None else _served_before(site, book, to)
        why = reason or "Rolled back by an operator."
        entry = LedgerEntry(site.now(), "rollback", before, target, site.caller.name, why, rolls_back=True, held=True)
        aliases.move(site, entry, state.production)
    moved = f"Rolled back from version {before.version} to {target.version}."
    return f"{moved} Retrains wait for `lastgood resume {site.name}`."


def resume(site: Site, reason: str = "") -> str:
    with aliases.changing(site) as state:
        state.require_alias()
        current = state.production
        if current is None or not state.ledger.held:
            return f"{site.name} is not held."
        why = reason or "Resumed by an operator."
        ledger.append(site.store, site.name, LedgerEntry(site.now(), "resume", current, current, site.caller.name, why))
    return f"The hold is over. Version {current.version} serves until a retrain passes the gate."


def promote_by_hand(site: Site, version: int, reason: str = "") -> str:
    """The operator's word overrides the gate, a rollback and the order of versions, and ends a hold."""
    with aliases.changing(site) as state:
        record = _chosen(site, version).record
        if record.ref == state.production and not state.ledger.held:
            return f"Version {version} is production already. Nothing moved."
        versions.remember(site, record)
        why = reason or "Promoted by an operator."
        entry = LedgerEntry(site.now(), "promote", state.production, record.ref, site.caller.name, why)
        aliases.move(site, entry, state.production)
        if record.verdict == "refused":
            notices.clear(site, "retrain_refused")
    overruled = f" The gate had refused it: {record.reason}" if record.verdict == "refused" else ""
    return f"Version {version} is production now.{overruled}"


def _previous(site: Site, book: Ledger, current: VersionRef) -> VersionRef:
    obstacles = []
    for ref in book.earlier:
        obstacle = f"Version {ref.version} does not load or is gone."
        with suppress(BrokenVersionError):
            loaded = versions.from_registry(site, ref)
            obstacle = versions.mismatch(site, loaded) or ""
            if not obstacle:
                return loaded.ref
        obstacles.append(obstacle)
    nothing = f"{site.name}: no sound version served before version {current.version}, so nothing moved."
    remedy = f"`lastgood promote {site.name} VERSION` serves any version that loads."
    raise LastgoodError(" ".join([nothing, *obstacles[:3], remedy]))


def _chosen(site: Site, version: int) -> LoadedVersion:
    loaded = versions.from_registry(site, versions.lookup(site, version))
    if mismatch := versions.mismatch(site, loaded):
        raise LastgoodError(f"{site.name}: nothing moved. {mismatch} Change the file back first.")
    return loaded


def _served_before(site: Site, book: Ledger, version: int) -> VersionRef:
    ref = _chosen(site, version).ref
    if ref.run_id in book.rolled_back or ref.run_id not in book.served:
        why = "was rolled back" if ref.run_id in book.rolled_back else "never served"
        raise LastgoodError(
            f"{site.name}: version {version} {why}, so nothing moved. "
            f"If you mean it, run `lastgood promote {site.name} {version}`."
        )
    return ref
