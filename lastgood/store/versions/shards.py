"""Where shard tasks leave their work for the task that joins it, since workers share no disk."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata, upsert

table = sa.Table(
    "shard_work",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("left_at", Instant, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# Long enough for retries. Work that is gone is simply done again.
KEPT = timedelta(days=2)


def put(store: Store, pipeline: str, key: str, content: bytes, now: datetime) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.left_at < now - KEPT))
        upsert(connection, table, [{"pipeline": pipeline, "key": key, "left_at": now, "content": content}])


def get(store: Store, pipeline: str, key: str) -> bytes | None:
    query = sa.select(table.c.content).where(table.c.pipeline == pipeline, table.c.key == key)
    with store.read() as connection:
        content: bytes | None = connection.scalar(query)
    return content
