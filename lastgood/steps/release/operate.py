"""An operator's moves: rollback, resume, promote, approve and reject. Each returns what it did, in a sentence."""

from contextlib import suppress
from dataclasses import replace

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.registry.interface import CHALLENGER, BrokenVersionError
from lastgood.steps import versions
from lastgood.steps.release import aliases, callers, self_review
from lastgood.steps.release.alias_state import ServingState
from lastgood.steps.versions import LoadedVersion
from lastgood.store.versions import adopted, ledger
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood.store.versions.version_records import VersionRef


class NotWaitingError(LastgoodError):
    """An approval or rejection was refused: no challenger waits, another one does, or the form shown is out of date."""


class SelfReviewError(NotWaitingError):
    """Whoever asked for a retrain has tried to approve its version, which `prevent_self_review` forbids."""


def rollback(ctx: PipelineContext, to: int | None = None, reason: str = "", expected: VersionRef | None = None) -> str:
    """Move `production` back to version `to`, or the previous one, and hold it there. Returns a message for the user.

    If `expected` is given and is no longer production, it raises LastgoodError and moves nothing.
    """
    with aliases.changing(ctx) as state:
        book, before = state.ledger, state.ledger.current
        if before is None:
            raise LastgoodError(aliases.no_production(ctx))
        if expected and before != expected:
            raise LastgoodError(f"{ctx.name}: version {expected.version} is no longer production, so nothing moved.")
        if state.production and to == state.production.version:
            return f"Version {to} is production already. Nothing moved."
        target = rollback_target(ctx, book, before, to)
        why = reason or "Rolled back by an operator."
        entry = LedgerEntry(ctx.now(), "rollback", before, target, ctx.caller.name, why, rolls_back=True, held=True)
        aliases.move(ctx, entry, state.production)
    moved = f"Rolled back from version {before.version} to {target.version}."
    if adopted.description(ctx.store, target.run_id):
        moved += " It was adopted, so callers of the alias have its own inputs and answer again."
    return f"{moved} Retrains wait for `lastgood resume {ctx.name}`."


def rollback_target(ctx: PipelineContext, book: Ledger, current: VersionRef, to: int | None) -> VersionRef:
    """Version `to` or else the newest earlier one that loads. Raises LastgoodError if a rollback cannot go there."""
    return _previous(ctx, book, current) if to is None else _served_before(ctx, book, to)


def resume(ctx: PipelineContext, reason: str = "") -> str:
    with aliases.changing(ctx) as state:
        state.require_alias()
        current = state.production
        if current is None or not state.ledger.held:
            return f"{ctx.name} is not held."
        why = reason or "Resumed by an operator."
        ledger.append(ctx.store, ctx.name, LedgerEntry(ctx.now(), "resume", current, current, ctx.caller.name, why))
    return f"The hold is over. Version {current.version} serves until a retrain passes the gate."


def promote_by_hand(ctx: PipelineContext, version: int, reason: str = "") -> str:
    """Make a version production, whatever the gate, a rollback or the order of versions says, and end any hold."""
    with aliases.changing(ctx) as state:
        record = _chosen(ctx, version).record
        if record.ref == state.production and not state.ledger.held:
            return f"Version {version} is production already. Nothing moved."
        refuse_self_review(ctx, state.ledger, record.ref)
        versions.remember(ctx, record)
        why = reason or "Promoted by an operator."
        entry = LedgerEntry(ctx.now(), "promote", state.production, record.ref, ctx.caller.name, why)
        aliases.move(ctx, entry, state.production)
        if record.verdict == "refused":
            notices.clear(ctx, "retrain_refused")
    overruled = f" The gate had refused it: {record.reason}" if record.verdict == "refused" else ""
    change = callers.what_changes(ctx, state.production, record.ref)
    return f"Version {version} is production now.{overruled} {change or ''}".rstrip()


def approve(
    ctx: PipelineContext, reason: str = "", expected: VersionRef | None = None, ledger_entries: int | None = None
) -> str:
    """Make the challenger production.

    A form passes what it showed: the version that was `expected` to wait, and how many entries the ledger had. If
    either has changed, nothing is done.
    """
    with aliases.changing(ctx) as state:
        ref = _chosen(ctx, _challenger(ctx, state, expected, ledger_entries).version).ref
        refuse_self_review(ctx, state.ledger, ref)
        entry = LedgerEntry(ctx.now(), "approve", state.production, ref, ctx.caller.name, reason or "Approved.")
        aliases.move(ctx, entry, state.production)
    change = callers.what_changes(ctx, state.production, ref)
    return f"Version {ref.version} is approved, and is production now. {change or ''}".rstrip()


def reject(
    ctx: PipelineContext, reason: str = "", expected: VersionRef | None = None, ledger_entries: int | None = None
) -> str:
    """Turn the challenger down. A rerun of its retrain does not bring it back; only `promote` does."""
    with aliases.changing(ctx) as state:
        ref, book = _challenger(ctx, state, expected, ledger_entries), state.ledger
        entry = LedgerEntry(ctx.now(), "reject", book.current, ref, ctx.caller.name, reason or "Rejected.")
        ledger.append(ctx.store, ctx.name, replace(entry, held=book.held, rejected=True))
        ctx.registry.describe(
            ref.version, "rejected", f"It waited as the challenger, and {entry.moved_by} rejected it. {reason}"
        )
    stays = f"Version {book.current.version} goes on serving." if book.current else "Nothing serves yet."
    return f"Version {ref.version} is rejected. {stays}"


def refuse_self_review(ctx: PipelineContext, book: Ledger, ref: VersionRef) -> None:
    if objection := self_review.objection(ctx, book, ref, ctx.caller.name):
        raise SelfReviewError(f"{ctx.name}: nothing moved. {objection}")


def _challenger(
    ctx: PipelineContext, state: ServingState, expected: VersionRef | None, ledger_entries: int | None
) -> VersionRef:
    if expected and (state.challenger is None or state.challenger.run_id != expected.run_id):
        raise NotWaitingError(
            f"Version {expected.version} no longer waits: it was decided on, or a newer one replaced it."
        )
    if ledger_entries not in (None, len(state.ledger.entries)):
        raise NotWaitingError(
            f"`production` or its hold has changed since the form was written. To decide on the challenger "
            f"all the same, use the console, `lastgood approve {ctx.name}` or `lastgood reject {ctx.name}`."
        )
    for move in state.outside:
        # Whoever decides may mean the version that MLflow showed, and not the one that has the alias back.
        if move.alias == CHALLENGER and not expected:
            moved = f"someone had moved `challenger` to version {move.entry.after.version}, and it was put back"
            raise NotWaitingError(f"{ctx.name}: {moved}, so nothing was decided. {move.entry.reason}")
    if state.challenger is None:
        raise NotWaitingError(f"{ctx.name} has no challenger that waits, so nothing changed.")
    return state.challenger


def _previous(ctx: PipelineContext, book: Ledger, current: VersionRef) -> VersionRef:
    obstacles = []
    for ref in book.earlier:
        obstacle = f"Version {ref.version} does not load or is gone."
        with suppress(BrokenVersionError):
            loaded = versions.from_registry(ctx, ref)
            obstacle = versions.mismatch(ctx, loaded) or ""
            if not obstacle:
                return loaded.ref
        obstacles.append(obstacle)
    nothing = f"{ctx.name}: no sound version served before version {current.version}, so nothing moved."
    remedy = f"`lastgood promote {ctx.name} VERSION` serves any version that loads."
    raise LastgoodError(" ".join([nothing, *obstacles[:3], remedy]))


def _chosen(ctx: PipelineContext, version: int) -> LoadedVersion:
    loaded = versions.from_registry(ctx, versions.lookup(ctx, version))
    if mismatch := versions.mismatch(ctx, loaded):
        raise LastgoodError(f"{ctx.name}: nothing moved. {mismatch} Change the file back first.")
    return loaded


def _served_before(ctx: PipelineContext, book: Ledger, version: int) -> VersionRef:
    ref = _chosen(ctx, version).ref
    if ref.run_id in book.rolled_back or ref.run_id not in book.served:
        why = "was rolled back" if ref.run_id in book.rolled_back else "never served"
        raise LastgoodError(
            f"{ctx.name}: version {version} {why}, so nothing moved. "
            f"If you mean it, run `lastgood promote {ctx.name} {version}`."
        )
    return ref
