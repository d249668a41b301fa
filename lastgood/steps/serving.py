"""Which version answers: production or, when it cannot be had, the last good one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lastgood.alerts import notices
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.steps import alias, versions
from lastgood.steps.versions import Loaded
from lastgood.store import ledger
from lastgood.store.ledger import Ledger
from lastgood.store.versions import Version, by_number


@dataclass(frozen=True)
class Serving:
    loaded: Loaded
    ledger: Ledger
    note: str = ""
    """Why this is not simply production, from the registry."""


def no_production(site: Site) -> str:
    return f"{site.name} has no production version yet. Run `lastgood train {site.name}`."


@contextmanager
def serving(site: Site) -> Iterator[Serving | None]:
    """Resolve the alias once, and keep it still meanwhile. None when nothing has ever been promoted."""
    with alias.locked(site):
        yield _resolve(site)


def good_versions(site: Site, book: Ledger) -> list[Version]:
    """The versions that served and were not rolled back, newest first."""
    good = book.served - book.rolled_back
    records = [record for record in by_number(site.store, site.name).values() if record.version in good]
    return sorted(records, key=lambda record: record.recency, reverse=True)


def _resolve(site: Site) -> Serving | None:
    try:
        standing = alias.look(site)
        standing.require_alias()
        if standing.production is None:
            return None
        loaded = versions.from_anywhere(site, standing.production)
    except (UnavailableError, BrokenVersionError) as error:
        return _fall_back(site, error)
    notices.clear(site, "fallback")
    return Serving(loaded, standing.ledger)


def _fall_back(site: Site, cause: LastgoodError) -> Serving:
    book = ledger.read(site.store, site.name)
    if book.current is None:
        raise cause
    unreachable = isinstance(cause, UnavailableError)
    for version in dict.fromkeys([book.current, *(record.version for record in good_versions(site, book))]):
        with suppress(BrokenVersionError):
            loaded = versions.from_copy(site, version) if unreachable else versions.from_anywhere(site, version)
            if loaded is not None:
                note = f"{cause} Version {version} serves from this worker's copy."
                if version != book.current:
                    notices.tell(site, "fallback", f"{book.current}/{version}", note)
                return Serving(loaded, book, note)
    raise type(cause)(f"{cause} No other version of {site.name} that served can be loaded here.")
