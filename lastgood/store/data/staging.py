"""Staged rows: the write phase of write-audit-publish. Every worker can reach them, and no reader sees them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata, upsert

ABANDONED_AFTER = timedelta(days=2)
BUFFER_BYTES = 16_000_000

stagings = sa.Table(
    "stagings",
    metadata,
    sa.Column("staging", sa.Text, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("at", Instant, nullable=False),
    sa.Column("plan", sa.Text),
)

staged_rows = sa.Table(
    "staged_rows",
    metadata,
    sa.Column("staging", sa.Text, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("delivery", sa.Integer, primary_key=True),
    sa.Column("block", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


@dataclass
class RowWriter:
    """Buffers staged rows, and writes them in few transactions, each too short to keep other writers waiting."""

    store: Store
    staging: str
    _rows: list[dict[str, Any]] = field(default_factory=list)
    _bytes: int = 0

    def write(self, delivery: int, day: int, block: int, content: bytes) -> None:
        self._rows.append({"day": day, "delivery": delivery, "block": block, "content": content})
        self._bytes += len(content)
        if self._bytes > BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._rows:
            with self.store.write() as connection:
                connection.execute(staged_rows.insert().values(staging=self.staging), self._rows)
        self._rows, self._bytes = [], 0

    def discard(self, delivery: int) -> None:
        self.flush()
        with self.store.write() as connection:
            rows = staged_rows.c
            connection.execute(staged_rows.delete().where(rows.staging == self.staging, rows.delivery == delivery))


def save_plan(connection: sa.Connection, staging: str, pipeline: str, plan: str | None) -> None:
    upsert(connection, stagings, [{"staging": staging, "pipeline": pipeline, "at": datetime.now(UTC), "plan": plan}])


def load_plan(connection: sa.Connection, staging: str) -> str | None:
    plan: str | None = connection.scalar(sa.select(stagings.c.plan).where(stagings.c.staging == staging))
    return plan


def clear_rows(connection: sa.Connection, staging: str) -> None:
    connection.execute(staged_rows.delete().where(staged_rows.c.staging == staging))


def drop(connection: sa.Connection, staging: str) -> None:
    """Delete a staging area with its rows, and any that killed runs left long ago."""
    old = connection.scalars(sa.select(stagings.c.staging).where(stagings.c.at < datetime.now(UTC) - ABANDONED_AFTER))
    for name in [staging, *old]:
        clear_rows(connection, name)
        connection.execute(stagings.delete().where(stagings.c.staging == name))
