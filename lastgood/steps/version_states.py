"""What has become of each version. The console shows it, and so do MLflow's own pages, with any hold."""

from collections.abc import Mapping
from dataclasses import dataclass

from lastgood.context import PipelineContext
from lastgood.store import versions as records
from lastgood.store.ledger import Ledger
from lastgood.store.versions import VersionRecord, VersionRef

SERVING = "serving"
HELD = "serving, held"
WAITING = "waiting"
REFUSED = "refused"
REJECTED = "rejected"
SUPERSEDED = "superseded"
ROLLED_BACK = "rolled back"
ALIAS_DELETED = "alias deleted"
UNDECIDED = "undecided"


@dataclass(frozen=True)
class VersionState:
    name: str
    sentence: str


def states_of(
    ctx: PipelineContext,
    known: Mapping[str, VersionRecord],
    book: Ledger,
    production: VersionRef | None,
    challenger: VersionRef | None,
) -> dict[str, VersionState]:
    """By run, the state of each known version. The aliases override the ledger, which may not have a move yet."""
    settled = _from_ledger(ctx, book) | _from_aliases(ctx, book, production, challenger)
    in_use = [known[ref.run_id] for ref in (challenger, production) if ref and ref.run_id in known]
    newest = max((record.recency for record in in_use), default=None)
    return {
        run_id: settled.get(run_id) or _never_served(record, is_outdated=bool(newest and record.recency < newest))
        for run_id, record in known.items()
    }


def show_states(ctx: PipelineContext, book: Ledger, challenger: VersionRef | None) -> None:
    """The store remembers what was shown, so MLflow is called only for a state that has changed."""
    known = records.by_run(ctx.store, ctx.name)
    in_use = {ref.run_id: ref for ref in (challenger, book.current) if ref}
    for run_id, state in states_of(ctx, known, book, book.current, challenger).items():
        record = known[run_id]
        if state.name not in (record.state, UNDECIDED):
            if found := in_use.get(run_id) or ctx.registry.locate(record.ref):
                ctx.registry.show_state(found.version, state.name, state.sentence)
            if state.name == HELD:
                ctx.registry.show_hold(state.sentence)
            elif record.state == HELD and not book.held:
                ctx.registry.show_hold(None)
            records.update(ctx.store, ctx.name, run_id, state=state.name)


def _from_ledger(ctx: PipelineContext, book: Ledger) -> dict[str, VersionState]:
    """A later entry overrides an earlier one."""
    states = {}
    for entry in book.entries:
        when = f"on {ctx.calendar.day_of(entry.moved_at)}"
        if entry.kind == "reject":
            states[entry.after.run_id] = VersionState(REJECTED, f"Rejected {when} by {entry.moved_by}.")
        elif not entry.rejected and entry.kind not in ("resume", "restore"):
            if entry.before:
                name, by = (ROLLED_BACK, f" by {entry.moved_by}") if entry.rolls_back else (SUPERSEDED, "")
                sentence = f"{name.capitalize()} {when}{by}. Version {entry.after.version} took over."
                states[entry.before.run_id] = VersionState(name, sentence)
            how = "brought back by a rollback" if entry.rolls_back else "promoted"
            states[entry.after.run_id] = VersionState(SERVING, f"Serving as `production`, {how} {when}.")
    if book.held and book.current:
        states[book.current.run_id] = VersionState(
            HELD,
            f"Held on version {book.current.version}: retrains go on, but do not move `production`. "
            f"To end the hold, run `lastgood resume {ctx.name}` or `lastgood promote {ctx.name} VERSION`.",
        )
    return states


def _from_aliases(
    ctx: PipelineContext, book: Ledger, production: VersionRef | None, challenger: VersionRef | None
) -> dict[str, VersionState]:
    states = {}
    if book.current and production is None:
        states[book.current.run_id] = VersionState(ALIAS_DELETED, "It served until `production` was deleted in MLflow.")
    elif book.current and production != book.current:
        states[book.current.run_id] = VersionState(SUPERSEDED, "It served until `production` was moved in MLflow.")
    if challenger and not (production and production.run_id == challenger.run_id):
        decide = f"`lastgood approve {ctx.name}` serves it, and `lastgood reject {ctx.name}` turns it down."
        states[challenger.run_id] = VersionState(WAITING, f"Waiting as the challenger. {decide}")
    if production and production != book.current:
        states[production.run_id] = VersionState(SERVING, "Serving as `production`, which was moved here in MLflow.")
    return states


def _never_served(record: VersionRecord, *, is_outdated: bool) -> VersionState:
    if record.verdict == "refused":
        return VersionState(REFUSED, "Refused. It has not served.")
    if record.verdict in ("passed", "needs_approval") and (is_outdated or record.state in (WAITING, SUPERSEDED)):
        return VersionState(SUPERSEDED, "Superseded by a newer version before it served.")
    return VersionState(UNDECIDED, "Its retrain has not gated or promoted it.")
