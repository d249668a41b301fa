"""Keeps the ledger and the `production` alias in step. Reconciling them is the first thing that every step does."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.interface import CHALLENGER, PRODUCTION, BrokenVersionError
from lastgood.steps import predict, versions
from lastgood.steps.version_states import show_states
from lastgood.steps.versions import LoadedVersion
from lastgood.store import ledger
from lastgood.store import versions as records
from lastgood.store.ledger import Ledger, LedgerEntry
from lastgood.store.versions import VersionRef

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServingState:
    """The ledger and the aliases, once they agree."""

    ledger: Ledger
    production: VersionRef | None
    challenger: VersionRef | None = None
    deleted: str | None = None
    """How to mend it, when someone has deleted the alias, its version or the registered model."""
    outage: UnavailableError | None = None
    """Set when MLflow did not answer. `production` is then the ledger's."""

    def require_alias(self) -> None:
        if self.deleted:
            raise LastgoodError(self.deleted)


@dataclass(frozen=True)
class Serving:
    """The version that answers in this run: production or, when that cannot be loaded, the last good one."""

    loaded: LoadedVersion
    ledger: Ledger
    note: str = ""
    """Why this is not simply production, from the registry."""
    challenger: VersionRef | None = None


def no_production(ctx: PipelineContext) -> str:
    return f"{ctx.name} has no production version yet. Run `lastgood train {ctx.name}`."


def reconcile_alias(ctx: PipelineContext) -> ServingState:
    """Finish or record whatever moved the alias unseen, tell people, and reissue the forecasts that this outdates."""
    if ctx.pipeline.model is None:
        return ServingState(ledger.read(ctx.store, ctx.name), None)
    try:
        with ctx.store.lock(f"alias:{ctx.name}"):
            state = _reconcile(ctx)
    except UnavailableError as outage:
        book = ledger.read(ctx.store, ctx.name)
        return ServingState(book, book.current, outage=outage)
    predict.reissue(ctx, state.production)
    return state


@contextmanager
def changing(ctx: PipelineContext) -> Iterator[ServingState]:
    """For steps that change the aliases or the ledger: reconcile before and after, holding the alias lock throughout.

    Nothing long runs under that lock, so a rollback never waits for scoring or training.
    """
    with ctx.store.lock(f"alias:{ctx.name}"):
        yield _reconcile(ctx)
        state = _reconcile(ctx)
    predict.reissue(ctx, state.production)


def move(ctx: PipelineContext, entry: LedgerEntry, expected: VersionRef | None) -> None:
    """Move `production`, inside `changing`, to a version that was just loaded from the registry."""
    # A write-ahead intent: after a crash, it tells this move from an outside one.
    ledger.append(ctx.store, ctx.name, entry, pending=True)
    # MLflow has no compare-and-set. Reading again here narrows the race with an outside move to these two calls.
    if ctx.registry.version_of(PRODUCTION) != expected:
        ledger.settle(ctx.store, ctx.name, happened=False)
        raise UnavailableError(f"{ctx.name}: someone moved `production` just now, so it was left alone. Try again.")
    ctx.registry.set_alias(PRODUCTION, entry.after.version)
    ledger.settle(ctx.store, ctx.name, happened=True)


def resolve_production(ctx: PipelineContext) -> Serving | None:
    """Reconcile the alias, and load the version that is to answer. None when nothing has ever been promoted."""
    state = reconcile_alias(ctx)
    state.require_alias()
    if state.outage:
        return _fall_back(ctx, state.ledger, state.outage)
    if state.production is None:
        return None
    try:
        loaded = versions.from_anywhere(ctx, state.production)
    except (UnavailableError, BrokenVersionError) as error:
        return _fall_back(ctx, state.ledger, error)
    notices.clear(ctx, "fallback")
    return Serving(loaded, state.ledger, challenger=state.challenger)


def _fall_back(ctx: PipelineContext, book: Ledger, cause: LastgoodError) -> Serving:
    if book.current is None:
        raise cause
    load = versions.from_copy if isinstance(cause, UnavailableError) else versions.from_anywhere
    failure = ""
    for ref in dict.fromkeys([book.current, *(record.ref for record in versions.good_versions(ctx, book))]):
        try:
            loaded = load(ctx, ref)
        except BrokenVersionError as error:
            failure = failure or (f" {error}" if str(error) != str(cause) else "")
            continue
        if loaded and (ref == book.current or not versions.mismatch(ctx, loaded)):
            note = f"{cause} Version {loaded.version} serves from this worker's copy."
            if ref != book.current:
                notices.replace(ctx, "fallback", f"{book.current.version}/{loaded.version}", note)
            return Serving(loaded, book, note)
    raise type(cause)(f"{cause} No other version of {ctx.name} that served can be loaded here.{failure}")


def _reconcile(ctx: PipelineContext) -> ServingState:
    try:
        challenger, production = ctx.registry.version_of(CHALLENGER), ctx.registry.version_of(PRODUCTION)
    except UnavailableError as error:
        notices.tell(ctx, "registry", "unreachable", f"{error} Scoring goes on from copies, and retrains wait.")
        raise
    notices.clear(ctx, "registry")
    book = ledger.read(ctx.store, ctx.name)
    if book.pending:
        ledger.settle(ctx.store, ctx.name, happened=production == book.pending.after)
        book = ledger.read(ctx.store, ctx.name)
    if production and production != book.current:
        _handle_outside_move(ctx, book, production, challenger)
        return _reconcile(ctx)
    serves = challenger and production and challenger.run_id == production.run_id
    # A rejection is written to the ledger first, so a crash may have left the alias.
    if serves or (
        challenger and book.entries and (book.entries[-1].kind, book.entries[-1].after) == ("reject", challenger)
    ):
        ctx.registry.delete_alias(CHALLENGER)
        challenger = None
    if production:
        _complete_old_records(ctx, production)
    deleted = _how_to_mend(ctx, book, book.current) if production is None and book.current else None
    state = ServingState(book, production, challenger, deleted)
    _tell_people(ctx, state)
    if not deleted:
        show_states(ctx, book, challenger)
    return state


def _handle_outside_move(ctx: PipelineContext, book: Ledger, target: VersionRef, challenger: VersionRef | None) -> None:
    """Record a move that someone made in MLflow, and undo it if its version must not serve."""
    previous = book.current
    entry = LedgerEntry(ctx.now(), "outside", previous, target, "outside", "Moved in MLflow.", held=True)
    if objection := _objection(ctx, book, target):
        # After a crash, the rejection may be on record already.
        if not (book.entries and book.entries[-1].rejected and book.entries[-1].after == target):
            rejection = replace(entry, reason=objection, held=previous is not None, rejected=True)
            ledger.append(ctx.store, ctx.name, rejection)
        _put_back(ctx, target, previous)
        log.warning("%s: `production` was moved to version %d in MLflow, and is put back.", ctx.name, target.version)
        return
    if previous and previous.run_id == target.run_id:
        entry = replace(entry, reason="Moved in MLflow, to a copy of the same version.", held=book.held)
    elif challenger and challenger.run_id == target.run_id:
        entry = replace(entry, reason="Moved in MLflow, to the challenger.", held=False)
    elif previous and _first_number(ctx, target) < _first_number(ctx, previous):
        entry = replace(entry, reason="Moved back in MLflow.", rolls_back=True)
    ledger.append(ctx.store, ctx.name, entry)
    hold = f" It is held there until `lastgood resume {ctx.name}`." if entry.held else ""
    log.warning("%s: `production` was moved to version %d in MLflow.%s", ctx.name, target.version, hold)


def _objection(ctx: PipelineContext, book: Ledger, target: VersionRef) -> str | None:
    """Why an outside move to this version cannot stand, if it cannot."""
    try:
        loaded = versions.from_registry(ctx, target)
    except BrokenVersionError as error:
        return str(error).removeprefix(f"{ctx.name}: ").replace("version", "Version", 1)
    versions.remember(ctx, loaded.record)
    if target.run_id not in book.served and (loaded.record.verdict == "refused" or ctx.registry.is_refused(target)):
        insist = f"To serve it all the same, run `lastgood promote {ctx.name} {target.version}`."
        return " ".join(filter(None, [f"The gate refused version {target.version}.", loaded.record.reason, insist]))
    return None if book.current and book.current.run_id == target.run_id else versions.mismatch(ctx, loaded)


def _first_number(ctx: PipelineContext, ref: VersionRef) -> int:
    """A copy has a higher number than its original, and is no newer."""
    return (records.original(ctx.store, ctx.name, ref.run_id) or ref).version


def _put_back(ctx: PipelineContext, rejected: VersionRef, previous: VersionRef | None) -> None:
    """Point the alias back, or remove it if there is nothing to point it at, for those who load it from MLflow."""
    if back := previous and ctx.registry.locate(previous):
        reason = f"Put back on version {back.version}."
        move(ctx, LedgerEntry(ctx.now(), "restore", rejected, back, ctx.caller.name, reason, held=True), rejected)
    else:
        ctx.registry.delete_alias(PRODUCTION)


def _complete_old_records(ctx: PipelineContext, production: VersionRef) -> None:
    record = records.get(ctx.store, ctx.name, production)
    if record and record.predicts is None:
        with suppress(BrokenVersionError):
            settings = versions.from_anywhere(ctx, production).model.metadata.settings
            records.fill_predicts(ctx.store, ctx.name, settings.predicts)


def _how_to_mend(ctx: PipelineContext, book: Ledger, current: VersionRef) -> str:
    if found := ctx.registry.locate(current):
        return (
            f"{ctx.name}: the `production` alias was deleted; version {current.version} had it. "
            f"Run `lastgood promote {ctx.name} {found.version}` to put it back."
        )
    mend = f"`lastgood promote {ctx.name} VERSION` with a version that is left, or a new one from `lastgood train`"
    if any(map(ctx.registry.locate, book.earlier[:10])):
        mend = f"`lastgood rollback {ctx.name}`, or {mend}"
    return (
        f"{ctx.name}: the version that was production, number {current.version}, has been deleted from MLflow, or its "
        f"registered model has been deleted or renamed. Give a renamed model its name back, or run {mend}."
    )


def _tell_people(ctx: PipelineContext, state: ServingState) -> None:
    """Derive the alias's notices from the ledger, so that none is lost in a crash and none outlives its cause."""
    name, current = ctx.name, state.ledger.current
    entries = [entry for entry in state.ledger.entries if entry.kind != "reject"]
    standing: dict[str, tuple[str, str]] = {}
    if state.deleted and current:
        standing["alias_deleted"] = str(current.version), state.deleted
    last = next((entry for entry in reversed(entries) if entry.kind != "restore"), None)
    if last and last.rejected:
        text = f"{name}: someone moved `production` to version {last.after.version} in MLflow, and it was put back."
        standing["rejected_move"] = str(len(entries)), f"{text} {last.reason}"
    if state.ledger.held and current:
        text = (
            f"{name} is held on version {current.version} ({entries[-1].moved_by}: {entries[-1].reason.rstrip('.')}). "
            f"Retrains go on, but production stays until `lastgood resume {name}` or `lastgood promote {name} VERSION`."
        )
        standing["hold"] = str(len(entries)), text
    waiting = records.get(ctx.store, name, state.challenger) if state.challenger else None
    doubt = waiting.reason if waiting and waiting.verdict == "needs_approval" else None
    if state.challenger and (state.ledger.held or ctx.pipeline.gate.approval or doubt):
        number, why = state.challenger.version, "because the pipeline is held" if state.ledger.held else "for approval"
        serve = f"promote {name} {number}" if state.ledger.held else f"approve {name}"
        remedy = f"`lastgood {serve}` serves it, and `lastgood reject {name}` turns it down."
        waits = f"waits {why}. {doubt}" if doubt else f"passed the gate, and waits {why}."
        standing["challenger"] = f"{number} {why}", f"{name}: version {number} {waits} {remedy}"
    notices.synchronise(ctx, ("alias_deleted", "rejected_move", "hold", "challenger"), standing)
