"""Compares the aliases with the ledger: what stands, and what the next run will do about it. It writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.interface import CHALLENGER, PRODUCTION, BrokenVersionError, ForeignModelError
from lastgood.steps import versions
from lastgood.steps.release import self_review
from lastgood.store.versions import ledger, version_records
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood.store.versions.version_records import VersionRef

# The state that the store notes for the challenger.
WAITING = "waiting"
NOTICE_KINDS = ("foreign_model", "alias_deleted", "rejected_move", "rejected_challenger", "hold", "challenger")


@dataclass(frozen=True)
class OutsideMove:
    """A move that someone made in MLflow, and that no run has dealt with."""

    alias: str
    entry: LedgerEntry
    """The move as a ledger entry. `after` is where the alias points, and `rejected` says that it will be put back."""
    sentence: str
    """What happened, and what the next run will do."""


@dataclass(frozen=True)
class ServingState:
    """Which versions serve and wait, and the ledger, as they will be once the next run has dealt with moves in MLflow.

    If `outside` lists no such move, this is the present state.
    """

    ledger: Ledger
    production: VersionRef | None
    challenger: VersionRef | None = None
    deleted: str | None = None
    """A message with the remedy, if someone has deleted the alias, its version or the registered model."""
    outage: UnavailableError | None = None
    """Set when MLflow did not answer. `production` is then the ledger's."""
    foreign: str | None = None
    """Why the registered model is not this home's, and what to do. Its aliases are then not looked at."""
    outside: tuple[OutsideMove, ...] = ()
    has_spent_challenger: bool = False
    """Whether the `challenger` alias is still on a version that has been decided on."""

    def require_alias(self) -> None:
        if self.foreign:
            raise ForeignModelError(self.foreign)
        if self.deleted:
            raise LastgoodError(self.deleted)


def read_state(ctx: PipelineContext) -> ServingState:
    """Read what serves and waits, for display, without writing. An MLflow outage is in the result, and not raised."""
    return locked_state(ctx, compare)


def locked_state(ctx: PipelineContext, find: Callable[[PipelineContext], ServingState]) -> ServingState:
    """Call `find` under the alias lock. If MLflow cannot be reached, return the state that the ledger gives."""
    if ctx.pipeline.model is None:
        return ServingState(ledger.read(ctx.store, ctx.name), None)
    try:
        # Without the lock, a move of Lastgood's own that is half done would look like someone else's.
        with ctx.store.lock(f"alias:{ctx.name}"):
            return find(ctx)
    except UnavailableError as outage:
        book = ledger.read(ctx.store, ctx.name)
        return ServingState(book, book.current, outage=outage)


def compare(ctx: PipelineContext) -> ServingState:
    """Compare MLflow's aliases with the ledger, for a caller that holds the alias lock. Raises UnavailableError."""
    book = ledger.read(ctx.store, ctx.name)
    if foreign := ctx.registry.why_foreign():
        return ServingState(book, None, foreign=foreign)
    challenger, production = ctx.registry.version_of(CHALLENGER), ctx.registry.version_of(PRODUCTION)
    book = book.with_entry(book.pending) if book.pending and book.pending.after == production else Ledger(book.entries)
    outside: list[OutsideMove] = []
    is_spent = False
    if challenger and (objection := _objection(ctx, book, challenger, is_decision=False)):
        waiting = last_challenger(ctx)
        # A rejection is written to the ledger first, so the alias may still be on the version that waited.
        is_spent = waiting is not None and waiting.run_id == challenger.run_id
        back = ctx.registry.locate(waiting) if waiting and not is_spent else None
        if not is_spent:
            outside.append(_challenger_move(ctx, book, challenger, objection, back))
            book = book.with_entry(outside[-1].entry)
        challenger = back
    if production and production != book.current:
        outside.append(_production_move(ctx, book, production, challenger))
        book = book.with_entry(outside[-1].entry)
        if outside[-1].entry.rejected:
            production = book.current and ctx.registry.locate(book.current)
    if challenger and production and challenger.run_id == production.run_id:
        challenger, is_spent = None, True
    deleted = _how_to_mend(ctx, book, book.current) if production is None and book.current else None
    return ServingState(book, production, challenger, deleted, outside=tuple(outside), has_spent_challenger=is_spent)


def _objection(ctx: PipelineContext, book: Ledger, target: VersionRef, *, is_decision: bool) -> str | None:
    """Why an alias that someone moved to `target` in MLflow must be put back, or None if it may stay.

    It may stay if a person, or else the gate, last accepted the version. One that needs approval is refused only with
    `is_decision`, which means that the move would make it production without its being the challenger.
    """
    number, record = target.version, version_records.get(ctx.store, ctx.name, target)
    insist = f"To serve it all the same, run `lastgood promote {ctx.name} {number}`."
    if rejection := book.rejection_of(target.run_id):
        return f"Version {number} was rejected by {rejection.moved_by}. {insist}"
    if target.run_id in book.served:
        return None
    if record is None or record.verdict == "unjudged":
        return f"No gate has judged version {number}. {insist}"
    if record.verdict == "refused":
        return " ".join(filter(None, [f"The gate refused version {number}.", record.reason, insist]))
    if record.verdict == "needs_approval" and is_decision:
        return f"The gate could not pass version {number}, and it is not the challenger. {record.reason} {insist}"
    return None


def last_challenger(ctx: PipelineContext) -> VersionRef | None:
    """The version that the store last noted as waiting, wherever the alias points now."""
    return next((one.ref for one in version_records.by_run(ctx.store, ctx.name).values() if one.state == WAITING), None)


def _challenger_move(
    ctx: PipelineContext, book: Ledger, target: VersionRef, objection: str, back: VersionRef | None
) -> OutsideMove:
    entry = LedgerEntry(ctx.now(), "challenger", book.current, target, "outside", objection, held=book.held)
    follows = f"puts it back on version {back.version}" if back else "takes it away"
    sentence = f"{_moved(ctx, CHALLENGER, target)}. The next run {follows}. {objection}"
    return OutsideMove(CHALLENGER, replace(entry, rejected=True), sentence)


def _production_move(
    ctx: PipelineContext, book: Ledger, target: VersionRef, challenger: VersionRef | None
) -> OutsideMove:
    previous, moved = book.current, _moved(ctx, PRODUCTION, target)
    entry = LedgerEntry(ctx.now(), "outside", previous, target, "outside", "Moved in MLflow.", held=True)
    is_challenger = challenger is not None and challenger.run_id == target.run_id
    until = f"there until `lastgood resume {ctx.name}`"
    objection = _obstacle(ctx, book, target) or _objection(ctx, book, target, is_decision=not is_challenger)
    if objection := objection or self_review.objection(ctx, book, target, approver=None):
        back = previous and ctx.registry.locate(previous)
        follows = f"puts it back on version {back.version}, and holds it {until}" if back else "takes it away"
        entry = replace(entry, reason=objection, held=previous is not None, rejected=True)
        return OutsideMove(PRODUCTION, entry, f"{moved}. The next run {follows}. {objection}")
    if previous and previous.run_id == target.run_id:
        entry = replace(entry, reason="Moved in MLflow, to a copy of the same version.", held=book.held)
    elif is_challenger:
        entry = replace(entry, reason="Moved in MLflow, to the challenger.", held=False)
    elif previous and _first_number(ctx, target) < _first_number(ctx, previous):
        entry = replace(entry, reason="Moved back in MLflow.", rolls_back=True)
    hold = f", and holds `production` {until}" if entry.held else ""
    return OutsideMove(PRODUCTION, entry, f"{moved}. The next run serves that version{hold}.")


def _moved(ctx: PipelineContext, alias: str, target: VersionRef) -> str:
    return f"{ctx.name}: someone moved `{alias}` to version {target.version} in MLflow"


def _obstacle(ctx: PipelineContext, book: Ledger, target: VersionRef) -> str | None:
    """Why the version cannot serve, whatever the gate said: it does not load, or predicts something else. Or None."""
    try:
        loaded = versions.from_registry(ctx, target)
    except BrokenVersionError as error:
        return str(error).removeprefix(f"{ctx.name}: ").replace("version", "Version", 1)
    return None if book.current and book.current.run_id == target.run_id else versions.mismatch(ctx, loaded)


def _first_number(ctx: PipelineContext, ref: VersionRef) -> int:
    """The number under which the version's run was first registered. A copy has a higher one, and is no newer."""
    return (version_records.original(ctx.store, ctx.name, ref.run_id) or ref).version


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


def outage_notice(error: UnavailableError) -> tuple[str, str]:
    """The key and the text of the notice that MLflow does not answer."""
    return "unreachable", f"{error} Scoring goes on from copies, and retrains wait."


def alias_notices(ctx: PipelineContext, state: ServingState) -> dict[str, tuple[str, str]]:
    """The key and text, by kind, of each notice that the aliases call for, such as a hold or a waiting challenger.

    They are derived from the ledger, so that none is lost in a crash and none outlives its cause.
    """
    if state.foreign:
        return {"foreign_model": ("foreign", state.foreign)}
    name, book, current = ctx.name, state.ledger, state.ledger.current
    entries = [entry for entry in book.entries if entry.kind not in ("reject", "challenger")]
    standing: dict[str, tuple[str, str]] = {}
    if state.deleted and current:
        standing["alias_deleted"] = str(current.version), state.deleted
    last = next((entry for entry in reversed(entries) if entry.kind != "restore"), None)
    if last and last.rejected:
        text = f"{_moved(ctx, PRODUCTION, last.after)}, and it was put back. {last.reason}"
        standing["rejected_move"] = str(len(entries)), text
    if book.entries and (last := book.entries[-1]).kind == "challenger":
        text = f"{_moved(ctx, CHALLENGER, last.after)}, and it was put back. {last.reason}"
        standing["rejected_challenger"] = str(len(book.entries)), text
    if book.held and current:
        text = (
            f"{name} is held on version {current.version} ({entries[-1].moved_by}: {entries[-1].reason.rstrip('.')}). "
            f"Retrains go on, but production stays until `lastgood resume {name}` or `lastgood promote {name} VERSION`."
        )
        standing["hold"] = str(len(entries)), text
    if state.challenger and (waits := _challenger_notice(ctx, book, state.challenger)):
        standing["challenger"] = waits
    # No run has put these back or held them yet, so their own sentences stand in.
    for move in state.outside:
        if move.alias == CHALLENGER:
            standing["rejected_challenger"] = "upcoming", move.sentence
        elif move.entry.held or move.entry.rejected:
            standing.pop("hold", None)
            standing["rejected_move" if move.entry.rejected else "hold"] = "upcoming", move.sentence
    return standing


def _challenger_notice(ctx: PipelineContext, book: Ledger, challenger: VersionRef) -> tuple[str, str] | None:
    name, number, record = ctx.name, challenger.version, version_records.get(ctx.store, ctx.name, challenger)
    doubt = record.reason if record and record.verdict == "needs_approval" else None
    if not (book.held or ctx.pipeline.gate.approval or doubt):
        return None
    why = "because the pipeline is held" if book.held else "for approval"
    waits = f"waits {why}. {doubt}" if doubt else f"passed the gate, and waits {why}."
    serve = f"promote {name} {number}" if book.held else f"approve {name}"
    remedy = f"`lastgood {serve}` serves it, and `lastgood reject {name}` turns it down."
    return f"{number} {why}", f"{name}: version {number} {waits} {remedy}"
