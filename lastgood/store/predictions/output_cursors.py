"""How far each output has got through the prediction log, the ledger's rollbacks and the overrides."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from lastgood.pipeline.file import Pipeline
from lastgood.store.database import Instant, Store, metadata, upsert
from lastgood.store.predictions import overrides
from lastgood.store.predictions.prediction_log import IS_OWN, Issue, issues, log, of_pipeline, select
from lastgood.store.versions import ledger

table = sa.Table(
    "output_cursors",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("output", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("written_at", Instant, nullable=False),
    sa.Column("move", sa.Integer, nullable=False, server_default="0"),
    sa.Column("override", sa.Integer, nullable=False, server_default="0"),
)


@dataclass(frozen=True)
class Cursor:
    """How far one output has been written."""

    position: int = 0
    """Every issue up to this id has been written."""
    move: int = 0
    """The ledger's id up to which the withdrawals of rollbacks have been written."""
    written_at: datetime | None = None
    override: int = 0
    """The id of the last override or withdrawal that has been written."""


def key_of(pipeline: Pipeline, address: str) -> str:
    """The key under which an output's progress is stored: a digest of its address and the kind of problem."""
    return hashlib.sha256(f"{pipeline.settings.problem} {address}".encode()).hexdigest()[:24]


def read(store: Store, pipeline: str, output: str) -> Cursor:
    query = sa.select(table.c.position, table.c.move, table.c.written_at, table.c.override)
    with store.read() as connection:
        found = connection.execute(query.where(table.c.pipeline == pipeline, table.c.output == output)).first()
    return Cursor(*found) if found else Cursor()


def save(store: Store, pipeline: str, output: str, cursor: Cursor) -> None:
    with store.write() as connection:
        upsert(connection, table, [{"pipeline": pipeline, "output": output, **vars(cursor)}])


def restart(connection: sa.Connection, pipeline: str) -> None:
    """Reset the cursors of the pipeline's outputs, so that everything is written to them again."""
    connection.execute(table.update().where(table.c.pipeline == pipeline).values(position=0))


def end(store: Store, pipeline: Pipeline, after: Cursor) -> Cursor:
    """The cursor that an output will have once it has been given all that is stored now. `after` is its present one.

    It waits for inserts that are under way, so no prediction with a lower id can appear later.
    """
    newest = sa.select(sa.func.max(log.c.id)).where(of_pipeline(pipeline), IS_OWN, log.c.id > after.position)
    moves = ledger.table.c
    rollback = sa.select(sa.func.max(moves.id)).where(moves.pipeline == pipeline.name, moves.rolls_back, ~moves.pending)
    with store.read() as connection:
        if not store.is_sqlite and connection.scalar(newest):
            # Postgres hands out ids before the commit, so wait for the inserts that are under way.
            connection.exec_driver_sql(f"LOCK TABLE {issues.name} IN SHARE MODE")
        position, move = connection.scalar(newest) or after.position, connection.scalar(rollback) or 0
    return Cursor(position, move, after.written_at, overrides.newest_id(store, pipeline.name))


def changed(store: Store, pipeline: Pipeline, after: Cursor) -> list[Issue]:
    """The entries of the prediction log that were made, withdrawn or overridden since an output's cursor `after`."""
    is_changed, now = log.c.id > after.position, end(store, pipeline, after)
    if now.move > after.move:
        is_changed |= log.c.withdrawn_by > after.move
    if now.override > after.override:
        is_changed |= _is_overridden(pipeline, after.override)
    return select(store, of_pipeline(pipeline), IS_OWN, is_changed)


def _is_overridden(pipeline: Pipeline, after: int) -> sa.ColumnElement[bool]:
    """A SQL condition for the logged forecasts that an override with an id above `after` changes.

    The override must cover the period and precede its end. A forecast that is no longer current counts only if the
    override also preceded the end of that forecast's first period.
    """
    own, first = overrides.table.c, issues.alias().c
    was_current = log.c.latest | sa.exists().where(
        first.pipeline == pipeline.name, first.day == log.c.origin, first.open_until > own.made_at
    ).correlate(log, overrides.table)
    was_open = log.c.open_until.is_(None) | (log.c.open_until > own.made_at)
    covers = log.c.day.between(own.first_day, own.last_day)
    is_new = (own.pipeline == pipeline.name) & (own.id > after)
    earliest = sa.select(sa.func.min(own.first_day)).where(is_new).scalar_subquery()
    return (log.c.day >= earliest) & sa.exists().where(is_new, covers, was_open, was_current)
