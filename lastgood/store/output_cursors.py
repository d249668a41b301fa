"""How far each output has got through the append-only log of predictions, and queries on that log."""

import hashlib
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata, upsert

table = sa.Table(
    "output_cursors",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("output", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("written_at", Instant, nullable=False),
)


@dataclass(frozen=True)
class Cursor:
    position: int = 0
    """Every entry of the log up to this id has been written."""
    written_at: datetime | None = None


def key_of(problem: str, address: str) -> str:
    """The name of an output's cursor. Each kind of problem has its own log."""
    return hashlib.sha256(f"{problem} {address}".encode()).hexdigest()[:24]


def read(store: Store, pipeline: str, output: str) -> Cursor:
    query = sa.select(table.c.position, table.c.written_at)
    with store.read() as connection:
        found = connection.execute(query.where(table.c.pipeline == pipeline, table.c.output == output)).first()
    return Cursor(*found) if found else Cursor()


def save(store: Store, pipeline: str, output: str, cursor: Cursor) -> None:
    with store.write() as connection:
        upsert(connection, table, [{"pipeline": pipeline, "output": output, **vars(cursor)}])


@dataclass(frozen=True)
class Log:
    """One pipeline's entries in an append-only table of predictions. A challenger's are under another name."""

    store: Store
    entries: sa.Table
    pipeline: str

    def end(self, after: int) -> int:
        """The id of the newest entry, or `after` if none is newer. No entry with a lower id can appear later."""
        newest = self._select(sa.func.max(self.entries.c.id), after=after)
        with self.store.read() as connection:
            if not self.store.is_sqlite and connection.scalar(newest):
                # Postgres hands out ids before the commit, so wait for the inserts that are under way.
                connection.exec_driver_sql(f"LOCK TABLE {self.entries.name} IN SHARE MODE")
            return int(connection.scalar(newest) or after)

    def dates(self, column: str, after: int = 0) -> list[date]:
        """The distinct values of a date column among the entries after that id, in order."""
        values = self.entries.c[column]
        query = self._select(values, after=after).where(values.is_not(None)).distinct().order_by(values)
        with self.store.read() as connection:
            return list(connection.scalars(query))

    def latest(self, column: str) -> date | None:
        with self.store.read() as connection:
            found: date | None = connection.scalar(self._select(sa.func.max(self.entries.c[column])))
        return found

    def times_of_issue(self, first: date, last: date) -> dict[int, datetime]:
        """By id, for the entries of these days."""
        columns = self.entries.c
        query = self._select(columns.id, columns.issued_at).where(columns.day.between(first, last))
        with self.store.read() as connection:
            return {row.id: row.issued_at for row in connection.execute(query)}

    def _select(self, *columns: sa.ColumnElement[Any], after: int = 0) -> sa.Select[Any]:
        return sa.select(*columns).where(self.entries.c.pipeline == self.pipeline, self.entries.c.id > after)
