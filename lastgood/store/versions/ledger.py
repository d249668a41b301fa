"""The ledger: every move of `production`, who made it and why. A pending entry is the write-ahead intent of a move."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata
from lastgood.store.versions.version_records import VersionRef

table = sa.Table(
    "ledger",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False, index=True),
    sa.Column("moved_at", Instant, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("from_version", sa.Integer),
    sa.Column("to_version", sa.Integer, nullable=False),
    sa.Column("moved_by", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("rolls_back", sa.Boolean, nullable=False),
    sa.Column("held", sa.Boolean, nullable=False),
    sa.Column("pending", sa.Boolean, nullable=False),
    sa.Column("from_run", sa.Text, index=True),
    sa.Column("to_run", sa.Text, nullable=False, server_default=""),
    sa.Column("rejected", sa.Boolean, nullable=False, server_default=sa.false()),
)

MoveKind = Literal["retrain", "promote", "rollback", "outside", "restore", "resume", "approve", "reject", "challenger"]


@dataclass(frozen=True)
class LedgerEntry:
    moved_at: datetime
    kind: MoveKind
    before: VersionRef | None
    after: VersionRef
    moved_by: str
    reason: str
    rolls_back: bool = False
    """Whether this move rolls back the version `before`."""
    held: bool = False
    """Whether the pipeline is held from here on, so that no retrain is promoted."""
    rejected: bool = False
    """Whether Lastgood undoes this move in MLflow (`outside` or `challenger`), or a person rejected a challenger."""


@dataclass(frozen=True)
class Ledger:
    entries: tuple[LedgerEntry, ...]
    pending: LedgerEntry | None = None
    """A write-ahead intent that was never confirmed: the alias may or may not have moved."""

    def with_entry(self, entry: LedgerEntry) -> "Ledger":
        """A ledger with the entry added and nothing pending, or this one if the entry repeats a last, rejected move."""
        last = self.entries[-1] if self.entries else None
        if entry.rejected and last and (last.rejected, last.kind, last.after) == (True, entry.kind, entry.after):
            return self
        return Ledger((*self.entries, entry))

    def rejection_of(self, run_id: str) -> LedgerEntry | None:
        """The entry in which a person rejected the run as challenger, unless it has served since."""
        own = [one for one in self.entries if one.after.run_id == run_id and (one.kind == "reject" or not one.rejected)]
        return own[-1] if own and own[-1].kind == "reject" else None

    @property
    def moves(self) -> list[LedgerEntry]:
        """The entries that changed what serves."""
        return [entry for entry in self.entries if entry.kind not in ("resume", "restore") and not entry.rejected]

    @property
    def current(self) -> VersionRef | None:
        return next((entry.after for entry in reversed(self.entries) if not entry.rejected), None)

    @property
    def held(self) -> bool:
        return bool(self.entries) and self.entries[-1].held

    @property
    def served(self) -> dict[str, VersionRef]:
        """By run, each version that has served, under the number that it last served with."""
        return {move.after.run_id: move.after for move in self.moves}

    @property
    def turned_down(self) -> set[str]:
        """The MLflow run ids of the versions that a person has ever rejected as challenger."""
        return {entry.after.run_id for entry in self.entries if entry.kind == "reject"}

    @property
    def rolled_back(self) -> set[str]:
        """The MLflow run ids of the versions that were rolled back and have not served since."""
        runs: set[str] = set()
        for move in self.moves:
            if move.rolls_back and move.before:
                runs.add(move.before.run_id)
            runs.discard(move.after.run_id)
        return runs

    @property
    def earlier(self) -> list[VersionRef]:
        """The versions that rollbacks would reach in turn: those that served before and were not rolled back."""
        path: list[str] = []
        for move in self.moves:
            if move.rolls_back and move.after.run_id in path:
                # Versions that a rollback jumped over came after its target, so they are no way back from it.
                while path.pop() != move.after.run_id:
                    pass
            path.append(move.after.run_id)
        served, barred = self.served, {*self.rolled_back, *path[-1:]}
        return [served[run_id] for run_id in dict.fromkeys(reversed(path)) if run_id not in barred]


_SELECT = table.select().where(table.c.pipeline == sa.bindparam("pipeline")).order_by(table.c.id)


def read(store: Store, pipeline: str) -> Ledger:
    with store.read() as connection:
        rows = connection.execute(_SELECT, {"pipeline": pipeline}).all()
    entries = [
        LedgerEntry(at, kind, before and VersionRef(before, run), VersionRef(after, to_run), by, why, back, held, void)
        for _, _, at, kind, before, after, by, why, back, held, _, run, to_run, void in rows
    ]
    if rows and rows[-1].pending:
        return Ledger(tuple(entries[:-1]), entries[-1])
    return Ledger(tuple(entries))


def append(store: Store, pipeline: str, entry: LedgerEntry, *, pending: bool = False) -> None:
    row = {name: value for name, value in vars(entry).items() if name in table.c}
    row |= {"from_version": entry.before and entry.before.version, "from_run": entry.before and entry.before.run_id}
    row |= {"to_version": entry.after.version, "to_run": entry.after.run_id}
    with store.write() as connection:
        connection.execute(table.insert(), {"pipeline": pipeline, "pending": pending, **row})


def settle(store: Store, pipeline: str, *, happened: bool) -> None:
    """Confirm the ledger's pending move of `production` if it `happened`, and otherwise delete it."""
    change = table.update().values(pending=False) if happened else table.delete()
    with store.write() as connection:
        connection.execute(change.where(table.c.pipeline == pipeline, table.c.pending))
