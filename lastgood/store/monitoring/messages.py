"""The transactional outbox's tables. A message waits here until every channel that wants it has taken it."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from lastgood.redaction import without_secrets
from lastgood.store.database import Instant, Store, metadata, upsert

table = sa.Table(
    "messages",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("topic", sa.Text, nullable=False),
    sa.Column("level", sa.Text, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("queued_at", Instant, nullable=False),
    sa.Column("done_at", Instant),
    sa.Index(None, "pipeline", "done_at"),
    sa.Index(None, "pipeline", "topic"),
)

attempts = sa.Table(
    "message_attempts",
    metadata,
    sa.Column("message", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("channel", sa.Text, primary_key=True),
    sa.Column("tried_at", Instant, nullable=False),
    sa.Column("failure", sa.Text),
)

Level = Literal["incident", "closed", "notice", "warning"]


@dataclass(frozen=True)
class Message:
    topic: str
    """What it is about. An incident's opening and closing share one."""
    level: Level
    title: str
    body: str

    def __post_init__(self) -> None:
        # Every message is made here, whether it is queued, read back from the store or sent directly.
        object.__setattr__(self, "title", without_secrets(self.title))
        object.__setattr__(self, "body", without_secrets(self.body))


@dataclass(frozen=True)
class Waiting:
    """A message in the outbox, with how its delivery to each channel has gone."""

    id: int
    message: Message
    tried: dict[str, str | None]
    """By channel: why the last try failed, or None once the channel has it."""

    def reached(self, channel: str) -> bool:
        return channel in self.tried and self.tried[channel] is None


def _undone(pipeline: str) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.pipeline == pipeline, table.c.done_at.is_(None))


def queue(connection: sa.Connection, pipeline: str, message: Message, at: datetime) -> None:
    connection.execute(table.insert(), {"pipeline": pipeline, "queued_at": at, **asdict(message)})


def was_queued(connection: sa.Connection, pipeline: str, topic: str) -> bool:
    query = sa.select(table.c.id).where(table.c.pipeline == pipeline, table.c.topic == topic)
    return connection.execute(query).first() is not None


def withdraw(connection: sa.Connection, pipeline: str, topic: str, at: datetime) -> None:
    connection.execute(table.update().where(_undone(pipeline), table.c.topic == topic).values(done_at=at))


def waiting(store: Store, pipeline: str) -> list[Waiting]:
    """The messages still in the outbox, oldest first, each with the result of its last try on each channel."""
    query = (
        sa.select(table, attempts.c.channel, attempts.c.failure)
        .outerjoin_from(table, attempts, attempts.c.message == table.c.id)
        .where(_undone(pipeline))
        .order_by(table.c.id)
    )
    found: dict[int, Waiting] = {}
    with store.read() as connection:
        for row in connection.execute(query):
            one = found.setdefault(row.id, Waiting(row.id, Message(row.topic, row.level, row.title, row.body), {}))
            if row.channel:
                one.tried[row.channel] = row.failure
    return list(found.values())


def record_attempt(store: Store, message: int, channel: str, failure: str | None, at: datetime) -> None:
    with store.write() as connection:
        upsert(connection, attempts, [{"message": message, "channel": channel, "tried_at": at, "failure": failure}])


def finish(store: Store, message: int, at: datetime) -> None:
    with store.write() as connection:
        connection.execute(table.update().where(table.c.id == message).values(done_at=at))
