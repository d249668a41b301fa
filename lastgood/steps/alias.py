"""Keeps the ledger and the `production` alias in step. Every read and move of the alias goes through here."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lastgood.alerts import notices
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.interface import CHALLENGER, PRODUCTION, BrokenVersionError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.predict import issue_days
from lastgood.store import forecasts, ledger
from lastgood.store.ledger import Entry, Ledger


@dataclass(frozen=True)
class Standing:
    """The ledger and the aliases, once they agree."""

    ledger: Ledger
    production: int | None
    challenger: int | None
    deleted: str | None = None
    """What to do about it, when someone has deleted the alias or its version."""

    def require_alias(self) -> None:
        if self.deleted:
            raise LastgoodError(self.deleted)


@contextmanager
def locked(site: Site) -> Iterator[None]:
    """While this is held, nothing of Lastgood's moves the alias or issues a forecast for the pipeline."""
    with site.store.lock(f"alias:{site.name}"):
        yield


def look(site: Site) -> Standing:
    """Read the alias, and finish or record whatever moved it unseen. Call it under `locked`."""
    try:
        challenger, production = site.registry.version_of(CHALLENGER), site.registry.version_of(PRODUCTION)
    except UnavailableError as error:
        notices.tell(site, "registry", "unreachable", f"{error} Scoring goes on from copies, and retrains wait.")
        raise
    notices.clear(site, "registry")
    book = ledger.read(site.store, site.name)
    if book.pending:
        ledger.settle(site.store, site.name, happened=production == book.pending.to_version)
        book = ledger.read(site.store, site.name)
    if production is not None and production != book.current:
        _record_outside_move(site, book, production, challenger)
        return look(site)

    deleted = _how_to_mend(site, book) if production is None and book.entries else None
    if challenger is not None and challenger == production:
        site.registry.delete_alias(CHALLENGER)
        challenger = None
    standing = Standing(book, production, challenger, deleted)
    _tell_people(site, standing)
    if production is not None:
        _reissue(site, production)
    return standing


def move(site: Site, standing: Standing, entry: Entry) -> Standing:
    """Move the alias, having looked under the same lock and checked that the version loads."""
    _set(site, entry, expected=standing.production)
    return look(site)


def _set(site: Site, entry: Entry, expected: int | None) -> None:
    # Announced first, so that after a crash the next look can tell this move from an outside one.
    ledger.append(site.store, site.name, entry, pending=True)
    # MLflow has no compare-and-set. Reading again here narrows the race with an outside move to these two calls.
    if site.registry.version_of(PRODUCTION) != expected:
        ledger.settle(site.store, site.name, happened=False)
        raise UnavailableError(f"{site.name}: someone moved `production` just now, so it was left alone. Try again.")
    site.registry.set_alias(PRODUCTION, entry.to_version)
    ledger.settle(site.store, site.name, happened=True)


def _record_outside_move(site: Site, book: Ledger, target: int, challenger: int | None) -> None:
    previous = book.current

    def record(reason: str, *, rolls_back: bool = False, held: bool = True) -> None:
        entry = Entry(site.now(), "outside", previous, target, "outside", reason, rolls_back, held)
        ledger.append(site.store, site.name, entry)

    try:
        versions.from_registry(site, target)
    except BrokenVersionError as error:
        record("Moved in MLflow, to a version that does not load.")
        notices.tell(site, "broken_version", str(target), f"{error} Someone had pointed `production` at it.")
        if previous is not None:
            _restore(site, target, previous)
        return
    if target == challenger:
        record("Moved in MLflow, to the challenger.", held=False)
    elif previous is not None and target < previous:
        record("Moved back in MLflow.", rolls_back=True)
    else:
        record("Moved in MLflow.")


def _restore(site: Site, broken: int, previous: int) -> None:
    """Point the alias back, for those who load it straight from MLflow."""
    with suppress(BrokenVersionError):
        versions.from_registry(site, previous)
        reason = f"Version {broken} does not load, so version {previous} goes on serving."
        _set(site, Entry(site.now(), "restore", broken, previous, site.caller.name, reason, True, True), broken)


def _how_to_mend(site: Site, book: Ledger) -> str:
    if book.current is not None and site.registry.get(book.current):
        return (
            f"{site.name}: the `production` alias was deleted; version {book.current} had it. "
            f"Run `lastgood promote {site.name} {book.current}` to put it back."
        )
    mend = f"`lastgood promote {site.name} VERSION` with a version that is left, or a new one from `lastgood train`"
    if book.earlier:
        mend = f"`lastgood rollback {site.name}`, or {mend}"
    return f"{site.name}: version {book.current} was production and has been deleted from MLflow. Run {mend}."


def _tell_people(site: Site, standing: Standing) -> None:
    """Done at every look, each message once, so that a crash just after a move cannot leave it untold."""
    if standing.deleted:
        notices.tell(site, "alias_deleted", str(standing.ledger.current), standing.deleted)
    else:
        notices.clear(site, "alias_deleted")
    if standing.ledger.held:
        last = standing.ledger.entries[-1]
        text = (
            f"{site.name} is held on version {last.to_version} ({last.moved_by}: {last.reason}) Retrains go on, but "
            f"production stays until `lastgood resume {site.name}` or `lastgood promote {site.name} VERSION`."
        )
        notices.tell(site, "hold", str(len(standing.ledger.entries)), text)
    else:
        for kind in ("hold", "challenger", "broken_version"):
            notices.clear(site, kind)


def _reissue(site: Site, production: int) -> None:
    """Days that have not ended are forecast by what serves now."""
    open_days = forecasts.last_issues(site.store, site.pipeline, first=site.today)
    if days := [day for day, issue in open_days.items() if issue.version != production]:
        # If production cannot forecast, the last issue stands, and the daily run says what is wrong.
        with suppress(LastgoodError):
            issue_days(site, versions.from_anywhere(site, production), days)
