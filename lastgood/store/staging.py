"""Rows on their way in. They wait in the store, where every worker can reach them and no reader looks."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from lastgood.store.database import upsert
from lastgood.store.schema import Instant, metadata

ABANDONED_AFTER = timedelta(days=2)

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


def save_plan(connection: sa.Connection, staging: str, pipeline: str, plan: str | None) -> None:
    upsert(connection, stagings, [{"staging": staging, "pipeline": pipeline, "at": datetime.now(UTC), "plan": plan}])


def load_plan(connection: sa.Connection, staging: str) -> str | None:
    return connection.scalar(sa.select(stagings.c.plan).where(stagings.c.staging == staging))


def clear_rows(connection: sa.Connection, staging: str) -> None:
    connection.execute(staged_rows.delete().where(staged_rows.c.staging == staging))


def drop(connection: sa.Connection, staging: str) -> None:
    """Also drops whatever killed runs left long ago."""
    old = connection.scalars(sa.select(stagings.c.staging).where(stagings.c.at < datetime.now(UTC) - ABANDONED_AFTER))
    for name in [staging, *old]:
        clear_rows(connection, name)
        connection.execute(stagings.delete().where(stagings.c.staging == name))
