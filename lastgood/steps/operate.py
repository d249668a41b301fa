"""An operator's moves: rollback, resume and promote. Each returns what it did, in a sentence."""

from contextlib import suppress

from lastgood.errors import LastgoodError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import alias, versions
from lastgood.steps.serving import no_production
from lastgood.store import ledger
from lastgood.store.ledger import Entry, Ledger


def rollback(site: Site, to: int | None = None, reason: str = "") -> str:
    with alias.locked(site):
        standing = alias.look(site)
        book = standing.ledger
        if book.current is None:
            raise LastgoodError(no_production(site))
        if to is not None and to == standing.production:
            return f"Version {to} is production already. Nothing moved."
        target = _previous(site, book) if to is None else _chosen(site, book, to)
        why = reason or "Rolled back by an operator."
        entry = Entry(site.now(), "rollback", book.current, target, site.caller.name, why, rolls_back=True, held=True)
        alias.move(site, standing, entry)
    return f"Rolled back from version {book.current} to {target}. Retrains wait for `lastgood resume {site.name}`."


def resume(site: Site, reason: str = "") -> str:
    with alias.locked(site):
        standing = alias.look(site)
        standing.require_alias()
        if standing.production is None or not standing.ledger.held:
            return f"{site.name} is not held."
        why = reason or "Resumed by an operator."
        version = standing.production
        ledger.append(site.store, site.name, Entry(site.now(), "resume", version, version, site.caller.name, why))
        alias.look(site)
    return f"The hold is over. Version {version} serves until a retrain passes the gate."


def promote_by_hand(site: Site, version: int, reason: str = "") -> str:
    """The operator's word overrides the gate, a rollback and the order of versions, and ends a hold."""
    with alias.locked(site):
        standing = alias.look(site)
        record = versions.from_registry(site, version).record
        if version == standing.production and not standing.ledger.held:
            return f"Version {version} is production already. Nothing moved."
        why = reason or "Promoted by an operator."
        alias.move(site, standing, Entry(site.now(), "promote", standing.production, version, site.caller.name, why))
    overruled = f" The gate had refused it: {record.reason}" if record.verdict == "refused" else ""
    return f"Version {version} is production now.{overruled}"


def _previous(site: Site, book: Ledger) -> int:
    for version in book.earlier:
        with suppress(BrokenVersionError):
            return versions.from_registry(site, version).version
    broken = f" (version {', '.join(map(str, book.earlier[:5]))} does not load)" if book.earlier else ""
    raise LastgoodError(
        f"{site.name}: no sound version served before version {book.current}{broken}, so nothing moved. "
        f"`lastgood promote {site.name} VERSION` serves any version that loads."
    )


def _chosen(site: Site, book: Ledger, version: int) -> int:
    versions.from_registry(site, version)
    if version in book.rolled_back or version not in book.served:
        why = "was rolled back" if version in book.rolled_back else "never served"
        raise LastgoodError(
            f"{site.name}: version {version} {why}, so nothing moved. "
            f"If you mean it, run `lastgood promote {site.name} {version}`."
        )
    return version
