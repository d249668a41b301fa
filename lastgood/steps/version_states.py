"""Shows in MLflow's own pages what has become of each version, and whether the pipeline is held."""

from dataclasses import dataclass

from lastgood.context import PipelineContext
from lastgood.store import versions as records
from lastgood.store.ledger import Ledger
from lastgood.store.versions import VersionRecord, VersionRef

HELD = "serving, held"


@dataclass(frozen=True)
class VersionState:
    name: str
    sentence: str


def show_states(ctx: PipelineContext, book: Ledger, challenger: VersionRef | None) -> None:
    """The store remembers what was shown, so MLflow is called only for a state that has changed."""
    known = records.by_run(ctx.store, ctx.name)
    in_use = {ref.run_id: ref for ref in (challenger, book.current) if ref}
    newest = max((known[run_id].recency for run_id in in_use if run_id in known), default=None)
    settled = _settled(ctx, book, challenger)
    for run_id, record in known.items():
        state = settled.get(run_id) or _never_served(record, is_outdated=bool(newest and record.recency < newest))
        if state and state.name != record.state:
            if found := in_use.get(run_id) or ctx.registry.locate(record.ref):
                ctx.registry.show_state(found.version, state.name, state.sentence)
            if state.name == HELD:
                ctx.registry.show_hold(state.sentence)
            elif record.state == HELD and not book.held:
                ctx.registry.show_hold(None)
            records.update(ctx.store, ctx.name, run_id, state=state.name)


def _settled(ctx: PipelineContext, book: Ledger, challenger: VersionRef | None) -> dict[str, VersionState]:
    """By run, the states that the ledger and the aliases give. A later entry overrides an earlier one."""
    states = {}
    for entry in book.entries:
        when = f"on {ctx.calendar.day_of(entry.moved_at)}"
        if entry.kind == "reject":
            states[entry.after.run_id] = VersionState("rejected", f"Rejected {when} by {entry.moved_by}.")
        elif not entry.rejected and entry.kind not in ("resume", "restore"):
            if entry.before:
                name, by = ("rolled back", f" by {entry.moved_by}") if entry.rolls_back else ("superseded", "")
                sentence = f"{name.capitalize()} {when}{by}. Version {entry.after.version} took over."
                states[entry.before.run_id] = VersionState(name, sentence)
            states[entry.after.run_id] = VersionState("serving", f"Serving as `production`, promoted {when}.")
    if book.held and book.current:
        states[book.current.run_id] = VersionState(
            HELD,
            f"Held on version {book.current.version}: retrains go on, but do not move `production`. "
            f"To end the hold, run `lastgood resume {ctx.name}` or `lastgood promote {ctx.name} VERSION`.",
        )
    if challenger:
        decide = f"`lastgood approve {ctx.name}` serves it, and `lastgood reject {ctx.name}` turns it down."
        states[challenger.run_id] = VersionState("waiting", f"Waiting as the challenger. {decide}")
    return states


def _never_served(record: VersionRecord, *, is_outdated: bool) -> VersionState | None:
    """None while its retrain has yet to gate or promote it."""
    if record.verdict == "refused":
        return VersionState("refused", "Refused. It has not served.")
    if record.verdict == "passed" and (is_outdated or record.state == "waiting"):
        return VersionState("superseded", "Superseded by a newer version before it served.")
    return None
