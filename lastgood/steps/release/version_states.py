"""What has become of each version. The console and the report show it, and so do MLflow's pages, with any hold."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lastgood.context import PipelineContext
from lastgood.steps.release.alias_state import WAITING, ServingState
from lastgood.store.versions import version_records
from lastgood.store.versions.ledger import Ledger
from lastgood.store.versions.version_records import VersionRecord, VersionRef

SERVING = "serving"
HELD = "serving, held"
REFUSED = "refused"
REJECTED = "rejected"
SUPERSEDED = "superseded"
ROLLED_BACK = "rolled back"
ALIAS_DELETED = "alias deleted"
CUT_OFF = "cut off"
UNDECIDED = "undecided"


@dataclass(frozen=True)
class VersionState:
    name: str
    sentence: str


@dataclass(frozen=True)
class Version:
    record: VersionRecord
    state: VersionState

    @property
    def number(self) -> int:
        return self.record.version

    @property
    def serves(self) -> bool:
        return self.state.name in (SERVING, HELD)


def listed(ctx: PipelineContext, serving: ServingState) -> list[Version]:
    """Each known model version with its state, such as serving or refused, newest first.

    A version that was copied in the registry has the number under which it serves, served or waits.
    """
    known, book = version_records.by_run(ctx.store, ctx.name), serving.ledger
    settled = _from_ledger(ctx, book) | _from_aliases(ctx, serving, known)
    in_use = {ref.run_id: ref for ref in (serving.challenger, serving.production) if ref}
    newest = max((known[run_id].recency for run_id in in_use if run_id in known), default=None)
    refs = book.served | in_use
    found = [
        Version(
            replace(record, version=refs.get(run_id, record).version),
            settled.get(run_id) or _never_served(record, is_outdated=bool(newest and record.recency < newest)),
        )
        for run_id, record in known.items()
    ]
    return sorted(found, key=lambda one: (one.number, one.record.requested_at), reverse=True)


def show_states(ctx: PipelineContext, book: Ledger, challenger: VersionRef | None) -> None:
    """Write each version's state to MLflow. The store remembers what was written, so only changes cost a call."""
    in_use = {ref.run_id: ref for ref in (challenger, book.current) if ref}
    for version in listed(ctx, ServingState(book, book.current, challenger)):
        record, state, run_id = version.record, version.state, version.record.run_id
        if state.name not in (record.state, UNDECIDED):
            if found := in_use.get(run_id) or ctx.registry.locate(record.ref):
                ctx.registry.show_state(found.version, state.name, state.sentence)
            if state.name == HELD:
                ctx.registry.show_hold(state.sentence)
            elif record.state == HELD and not book.held:
                ctx.registry.show_hold(None)
            version_records.update(ctx.store, ctx.name, run_id, state=state.name)


def _from_ledger(ctx: PipelineContext, book: Ledger) -> dict[str, VersionState]:
    """The state that the ledger gives each version, by run id. A later entry overrides an earlier one."""
    states = {}
    for entry in book.entries:
        when = f"on {ctx.calendar.day_of(entry.moved_at)}"
        if entry.kind == "reject":
            states[entry.after.run_id] = VersionState(REJECTED, f"Rejected {when} by {entry.moved_by}.")
        elif not entry.rejected and entry.kind not in ("resume", "restore"):
            if entry.before:
                who = " in MLflow" if entry.kind == "outside" else f" by {entry.moved_by}"
                name, by = (ROLLED_BACK, who) if entry.rolls_back else (SUPERSEDED, "")
                sentence = f"{name.capitalize()} {when}{by}. Version {entry.after.version} took over."
                states[entry.before.run_id] = VersionState(name, sentence)
            how = f"brought back by a rollback {when}" if entry.rolls_back else f"promoted {when}"
            how = "which was moved here in MLflow" if entry.kind == "outside" else how
            states[entry.after.run_id] = VersionState(SERVING, f"Serving as `production`, {how}.")
    if book.held and book.current:
        states[book.current.run_id] = VersionState(
            HELD,
            f"Held on version {book.current.version}: retrains go on, but do not move `production`. "
            f"To end the hold, run `lastgood resume {ctx.name}` or `lastgood promote {ctx.name} VERSION`.",
        )
    return states


def _from_aliases(
    ctx: PipelineContext, serving: ServingState, known: Mapping[str, VersionRecord]
) -> dict[str, VersionState]:
    states, current, challenger = {}, serving.ledger.current, serving.challenger
    if current and serving.foreign:
        states[current.run_id] = VersionState(CUT_OFF, "It served until its registered model became another home's.")
    elif current and serving.deleted:
        states[current.run_id] = VersionState(ALIAS_DELETED, "It served until `production` was deleted in MLflow.")
    if challenger:
        is_doubted = challenger.run_id in known and known[challenger.run_id].verdict == "needs_approval"
        why = ", since the gate could not pass it" if is_doubted else ""
        decide = f"`lastgood approve {ctx.name}` serves it, and `lastgood reject {ctx.name}` turns it down."
        states[challenger.run_id] = VersionState(WAITING, f"Waiting as the challenger{why}. {decide}")
    return states


def _never_served(record: VersionRecord, *, is_outdated: bool) -> VersionState:
    if record.verdict == "refused":
        return VersionState(REFUSED, "Refused. It has not served.")
    if record.verdict in ("passed", "needs_approval") and (is_outdated or record.state in (WAITING, SUPERSEDED)):
        return VersionState(SUPERSEDED, "Superseded by a newer version before it served.")
    return VersionState(UNDECIDED, "Its retrain has not gated or promoted it.")
