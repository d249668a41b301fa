"""What the next undo would take back, and what each undo took back, kept so that it can be redone."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from lastgood.store.data.published import publishes
from lastgood.store.database import metadata

undos = sa.Table(
    "undos",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False),  # Shared by the tables that one undo changed.
    sa.Column("before", sa.JSON, nullable=False),
)

# The packed rows that an undo removed from a day, and those that it added. A row whose state it changed is in both.
undone_days = sa.Table(
    "undone_days",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("removed", sa.LargeBinary, nullable=False),
    sa.Column("added", sa.LargeBinary, nullable=False),
)


def next_ingest(connection: sa.Connection, tables: Collection[str]) -> int:
    """The number for the next ingest into these tables. Its publishes share it, so that one undo takes back all."""
    befores = connection.scalars(sa.select(publishes.c.before).where(publishes.c.pipeline.in_(tables)))
    return int(max((before.get("ingest", 0) for before in befores), default=0)) + 1


def last_publishes(connection: sa.Connection, tables: Collection[str]) -> list[sa.Row[Any]]:
    """The publishes of the last ingest that changed any of these tables, newest first."""
    query = sa.select(publishes).where(publishes.c.pipeline.in_(tables))
    # Publishes of earlier releases have no ingest's number, and are taken back one by one.
    kept = sorted(connection.execute(query), key=lambda row: (row.before.get("ingest", 0), row.at, row.revision))
    ingest = kept[-1].before.get("ingest") if kept else None
    # A redo of a log's sums may publish to one table twice.
    newest = [row for row in kept if row.before.get("ingest") == ingest] if ingest else kept[-1:]
    return sorted(newest, key=lambda row: -row.revision)


def precedes_halt(publish: sa.Row[Any]) -> bool:
    """Whether the last ingest came after this publish, halted and published nothing, and no undo has said so yet."""
    return bool(publish.before.get("precedes_halt"))


def set_precedes_halt(connection: sa.Connection, rows: Collection[sa.Row[Any]], value: bool) -> None:
    for row in rows:
        same = publishes.c.pipeline == row.pipeline, publishes.c.revision == row.revision
        connection.execute(publishes.update().where(*same).values(before=row.before | {"precedes_halt": value}))


def forget(connection: sa.Connection, tables: Collection[str], which: sa.ColumnElement[bool]) -> None:
    """Delete the records of these tables' undos that match `which`, so that they cannot be redone."""
    for row in connection.execute(sa.select(undos).where(undos.c.pipeline.in_(tables), which)).all():
        for table in (undos, undone_days):
            connection.execute(table.delete().where(table.c.pipeline == row.pipeline, table.c.revision == row.revision))
