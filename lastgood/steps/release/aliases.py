"""Keeps the ledger and the `production` alias in step. Reconciling them is the first thing that every step does."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.interface import CHALLENGER, PRODUCTION, BrokenVersionError, ForeignModelError
from lastgood.steps import versions
from lastgood.steps.reissue import reissue
from lastgood.steps.release.alias_state import (
    NOTICE_KINDS,
    OutsideMove,
    ServingState,
    alias_notices,
    compare,
    last_challenger,
    locked_state,
    outage_notice,
)
from lastgood.steps.release.version_states import show_states
from lastgood.steps.versions import LoadedVersion
from lastgood.store.versions import ledger, version_records
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood.store.versions.version_records import VersionRef

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Serving:
    """The version that answers in this run: production or, when that cannot be loaded, the last good one."""

    loaded: LoadedVersion
    ledger: Ledger
    note: str = ""
    """Why the version is not production as loaded from the registry, if it is not."""
    challenger: VersionRef | None = None


def no_production(ctx: PipelineContext) -> str:
    waiting = last_challenger(ctx)
    step = f"Version {waiting.version} waits for `lastgood approve {ctx.name}`." if waiting else ""
    return f"{ctx.name} has no production version yet. {step or f'Run `lastgood train {ctx.name}`.'}"


def reconcile_alias(ctx: PipelineContext) -> ServingState:
    """Bring the ledger and MLflow's aliases into step after a crash or a move in MLflow, without predicting anything.

    Raises ForeignModelError if the registered model is another home's. To only read, use `alias_state.read_state`.
    """
    return locked_state(ctx, _reconcile)


def follow_alias(ctx: PipelineContext) -> None:
    """Between daily runs: reconcile, and reissue the predictions that a move in MLflow has outdated."""
    reissue(ctx, reconcile_alias(ctx).production)


@contextmanager
def changing(ctx: PipelineContext) -> Iterator[ServingState]:
    """For steps that change the aliases or the ledger: reconcile before and after, holding the alias lock throughout.

    Nothing long runs under that lock, so a rollback never waits for scoring or training.
    """
    with ctx.store.lock(f"alias:{ctx.name}"):
        yield _reconcile(ctx)
        state = _reconcile(ctx)
    reissue(ctx, state.production)


def move(ctx: PipelineContext, entry: LedgerEntry, expected: VersionRef | None) -> None:
    """Move the `production` alias to `entry.after`, and record that in the ledger. Call it inside `changing`.

    The version must just have loaded from the registry. Raises UnavailableError if the alias is not on `expected`.
    """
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
    serving = load_production(ctx, reconcile_alias(ctx))
    if serving and not serving.note:
        notices.clear(ctx, "fallback")
    elif serving and (current := serving.ledger.current) and serving.loaded.ref.run_id != current.run_id:
        notices.replace(ctx, "fallback", f"{current.version}/{serving.loaded.version}", serving.note)
    return serving


def load_production(ctx: PipelineContext, state: ServingState) -> Serving | None:
    """Load production or, if that fails, the last good version, without recording anything. None if nothing serves."""
    state.require_alias()
    if state.outage:
        return _fall_back(ctx, state.ledger, state.outage)
    if state.production is None:
        return None
    try:
        loaded = versions.from_anywhere(ctx, state.production)
    except (UnavailableError, BrokenVersionError) as error:
        return _fall_back(ctx, state.ledger, error)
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
            return Serving(loaded, book, f"{cause} Version {loaded.version} serves from this worker's copy.")
    raise type(cause)(f"{cause} No other version of {ctx.name} that served can be loaded here.{failure}")


def _reconcile(ctx: PipelineContext) -> ServingState:
    """Record or undo each move made in MLflow, and update the notices. The result's `outside` holds those moves."""
    dealt_with: list[OutsideMove] = []
    while (state := _settled(ctx)).outside:
        dealt_with.append(state.outside[0])
        _deal_with(ctx, state.outside[0], state)
    if state.has_spent_challenger:
        ctx.registry.delete_alias(CHALLENGER)
    if state.production:
        _complete_old_records(ctx, state.production)
    notices.synchronise(ctx, NOTICE_KINDS, alias_notices(ctx, state))
    if not state.deleted:
        show_states(ctx, state.ledger, state.challenger)
    return replace(state, outside=tuple(dealt_with))


def _settled(ctx: PipelineContext) -> ServingState:
    """Check that the registered model is this home's, settle any pending move of ours, and return the state."""
    try:
        state = compare(ctx)
    except UnavailableError as error:
        notices.tell(ctx, "registry", *outage_notice(error))
        raise
    notices.clear(ctx, "registry")
    if state.foreign:
        # A clone shares the team's channels, so only a home that has served something tells people.
        if state.ledger.current:
            notices.synchronise(ctx, NOTICE_KINDS, alias_notices(ctx, state))
        raise ForeignModelError(state.foreign)
    ctx.registry.claim()
    if pending := ledger.read(ctx.store, ctx.name).pending:
        ledger.settle(ctx.store, ctx.name, happened=pending in state.ledger.entries)
    return state


def _deal_with(ctx: PipelineContext, outside: OutsideMove, state: ServingState) -> None:
    """Record a move that someone made in MLflow, and undo it if its version may not have that alias."""
    entry, book = outside.entry, ledger.read(ctx.store, ctx.name)
    if book.with_entry(entry) != book:
        ledger.append(ctx.store, ctx.name, entry)
    outcome = "is put back" if entry.rejected else "is held there" if entry.held else "stays there"
    log.warning(
        "%s: `%s` was moved to version %d in MLflow, and %s.", ctx.name, outside.alias, entry.after.version, outcome
    )
    if not entry.rejected:
        return
    back = state.challenger if outside.alias == CHALLENGER else state.production
    if back is None:
        ctx.registry.delete_alias(outside.alias)
    elif outside.alias == CHALLENGER:
        ctx.registry.set_alias(CHALLENGER, back.version)
    else:
        reason = f"Put back on version {back.version}."
        move(ctx, LedgerEntry(ctx.now(), "restore", entry.after, back, ctx.caller.name, reason, held=True), entry.after)


def _complete_old_records(ctx: PipelineContext, production: VersionRef) -> None:
    record = version_records.get(ctx.store, ctx.name, production)
    if record and record.predicts is None:
        with suppress(BrokenVersionError):
            settings = versions.from_anywhere(ctx, production).model.metadata.settings
            version_records.fill_predicts(ctx.store, ctx.name, settings.predicts)
