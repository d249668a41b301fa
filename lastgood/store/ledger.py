"""The ledger: every move of `production`, who made it and why. Holds and rollbacks are read from it alone."""

from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from lastgood.store.database import Store
from lastgood.store.schema import Instant, metadata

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
)

Kind = Literal["retrain", "promote", "rollback", "outside", "restore", "resume"]


@dataclass(frozen=True)
class Entry:
    moved_at: datetime
    kind: Kind
    from_version: int | None
    to_version: int
    moved_by: str
    reason: str
    rolls_back: bool = False
    """`from_version` is rolled back by this move."""
    held: bool = False
    """The pipeline is held from here on."""


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...]
    pending: Entry | None = None
    """A move that was announced and not confirmed: the alias may or may not have moved."""

    @property
    def moves(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind != "resume"]

    @property
    def current(self) -> int | None:
        return self.entries[-1].to_version if self.entries else None

    @property
    def held(self) -> bool:
        return bool(self.entries) and self.entries[-1].held

    @property
    def served(self) -> set[int]:
        return {move.to_version for move in self.moves}

    @property
    def rolled_back(self) -> set[int]:
        versions: set[int] = set()
        for move in self.moves:
            if move.rolls_back and move.from_version is not None:
                versions.add(move.from_version)
            versions.discard(move.to_version)
        return versions

    @property
    def earlier(self) -> list[int]:
        """Where rollbacks lead, one after another: what served before the current version and was not rolled back."""
        path: list[int] = []
        for move in self.moves:
            if move.rolls_back and move.to_version in path:
                # Versions that a rollback jumped over came after its target, so they are no way back from it.
                while path.pop() != move.to_version:
                    pass
            path.append(move.to_version)
        barred = self.rolled_back | {self.current}
        return [version for version in dict.fromkeys(reversed(path)) if version not in barred]


_SELECT = (
    sa.select(table.c.pending, *(table.c[field.name] for field in fields(Entry)))
    .where(table.c.pipeline == sa.bindparam("pipeline"))
    .order_by(table.c.id)
)


def read(store: Store, pipeline: str) -> Ledger:
    with store.read() as connection:
        rows = connection.execute(_SELECT, {"pipeline": pipeline}).all()
    entries = [Entry(*row[1:]) for row in rows]
    if rows and rows[-1].pending:
        return Ledger(tuple(entries[:-1]), entries[-1])
    return Ledger(tuple(entries))


def append(store: Store, pipeline: str, entry: Entry, *, pending: bool = False) -> None:
    with store.write() as connection:
        connection.execute(table.insert(), {"pipeline": pipeline, "pending": pending, **asdict(entry)})


def settle(store: Store, pipeline: str, *, happened: bool) -> None:
    """Confirm the pending move, or strike it out."""
    change = table.update().values(pending=False) if happened else table.delete()
    with store.write() as connection:
        connection.execute(change.where(table.c.pipeline == pipeline, table.c.pending))
