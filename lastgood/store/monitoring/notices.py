"""Open notices: problems other than incidents that need a person. A row is deleted when its cause ends."""

from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from lastgood.redaction import without_secrets
from lastgood.store.database import Instant, Store, insert_into, metadata

table = sa.Table(
    "notices",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("told_at", Instant, nullable=False),
    sa.Column("acknowledged_at", Instant),
    sa.Column("acknowledged_by", sa.Text),
    sa.Column("acknowledged_reason", sa.Text),
)


@dataclass(frozen=True)
class Notice:
    kind: str
    key: str
    text: str
    told_at: datetime
    acknowledged_at: datetime | None
    acknowledged_by: str | None
    acknowledged_reason: str | None


_OF_PIPELINE = table.c.pipeline == sa.bindparam("name")
_KEYS = sa.select(table.c.key).where(_OF_PIPELINE, table.c.kind == sa.bindparam("of_kind"))
_KINDS = sa.select(table.c.kind).where(_OF_PIPELINE)


def kinds(store: Store, pipeline: str) -> set[str]:
    with store.read() as connection:
        return set(connection.scalars(_KINDS, {"name": pipeline}))


def keys(store: Store, pipeline: str, kind: str) -> set[str]:
    with store.read() as connection:
        return set(connection.scalars(_KEYS, {"name": pipeline, "of_kind": kind}))


def read(store: Store, pipeline: str) -> list[Notice]:
    query = sa.select(*table.c[1:]).where(_OF_PIPELINE).order_by(table.c.told_at, table.c.kind, table.c.key)
    with store.read() as connection:
        rows = connection.execute(query, {"name": pipeline}).all()
    # An earlier release may have stored a secret.
    return [Notice(kind, key, without_secrets(text), *rest) for kind, key, text, *rest in rows]


def add(connection: sa.Connection, pipeline: str, kind: str, key: str, text: str, at: datetime) -> bool:
    """Store a notice unless it exists, and return whether it was new. Of two processes at once, only one gets True."""
    insert = insert_into(connection, table)
    row = {"pipeline": pipeline, "kind": kind, "key": key, "text": without_secrets(text), "told_at": at}
    return connection.scalar(insert.on_conflict_do_nothing().returning(table.c.key), row) is not None


def remove(connection: sa.Connection, pipeline: str, kind: str, key: str) -> None:
    connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.kind == kind, table.c.key == key))


def acknowledge(connection: sa.Connection, pipeline: str, at: datetime, by: str, reason: str) -> None:
    waiting = sa.and_(table.c.pipeline == pipeline, table.c.acknowledged_at.is_(None))
    taken = {"acknowledged_at": at, "acknowledged_by": by, "acknowledged_reason": without_secrets(reason)}
    connection.execute(table.update().where(waiting).values(taken))
