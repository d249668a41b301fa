"""The partial sums of each file of events, kept so that a file is read once and may then be archived."""

from dataclasses import dataclass

import sqlalchemy as sa

from lastgood.store.database import Store, metadata, upsert

table = sa.Table(
    "event_sums",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("stamp", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("is_listed", sa.Boolean, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


@dataclass(frozen=True)
class FileSums:
    number: int
    """Grows with each reading of a file."""
    settings: str
    """A digest of the settings under which the file was read."""
    name: str
    origin: str
    """The values that the file's path gave its events."""
    position: int
    """The number of the file's first reading. Of two events with one key, that of the later file counts."""
    stamp: str
    """Empty if the file must be read again."""
    digest: str
    is_listed: bool
    """False once the file is gone, or has moved on to later events."""
    content: bytes


def load(store: Store, pipeline: str) -> list[FileSums]:
    query = sa.select(*(column for column in table.c if column.name != "pipeline")).where(table.c.pipeline == pipeline)
    with store.read() as connection:
        return [FileSums(*row) for row in connection.execute(query.order_by(table.c.number))]


def save(store: Store, pipeline: str, before: list[FileSums], after: list[FileSums]) -> None:
    """Write only what differs."""
    old, kept = {one.number: one for one in before}, {one.number for one in after}
    with store.write() as connection:
        for number in old.keys() - kept:
            connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.number == number))
        upsert(connection, table, [{"pipeline": pipeline, **vars(one)} for one in after if old.get(one.number) != one])
