"""The partial sums of each file of events, kept so that a file is read once and may then be archived."""

from dataclasses import dataclass, fields

import sqlalchemy as sa

from lastgood.store.data.published import publishes
from lastgood.store.database import Store, metadata, upsert

UNDONE = "undone"
TRIMMED = "trimmed"
"""The state of the sums that a file has lost at its start, until `source.trimmed` says whether they count."""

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
    sa.Column("size", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
    sa.Column("state", sa.Text, nullable=False, server_default=""),
    # A reading that was replaced is kept for as long as the publish of this revision can be undone.
    sa.Column("replaced_in", sa.Integer),
)


@dataclass(frozen=True)
class FileSums:
    """One reading of a file of events: its sums, packed in `content`, and where they came from."""

    number: int
    """The reading's id, which grows with each reading of a file."""
    settings: str
    """A digest of the settings under which the file was read."""
    name: str
    origin: str
    """The values that the file's path gave its events."""
    position: int
    """The number of the delivery's first reading, which its revisions and copies share. It orders the deliveries."""
    stamp: str
    """The file's `Delivery.stamp` when it was read. Empty if it must be read again."""
    digest: str
    is_listed: bool
    """False once the file is gone, or has moved on to later events."""
    content: bytes
    size: int
    revision: int
    """The table's revision that it first went into. It and `size` are 0 in readings that Lastgood 0.2 made."""
    state: str = ""
    """UNDONE, TRIMMED, or the `halted` days with spaces between them."""

    @property
    def halted(self) -> list[int]:
        """The periods from which a halted ingest has kept this file's events out, each as its first day's number."""
        return [int(day) for day in self.state.split() if day.lstrip("-").isdigit()]


def load(store: Store, pipeline: str) -> tuple[list[FileSums], int]:
    """The stored sums of each reading of a file that has not been replaced, and the highest number in use."""
    ours = table.c.pipeline == pipeline
    query = sa.select(*(table.c[one.name] for one in fields(FileSums))).where(ours, table.c.replaced_in.is_(None))
    with store.read() as connection:
        highest = connection.scalar(sa.select(sa.func.max(table.c.number)).where(ours)) or 0
        return [FileSums(*row) for row in connection.execute(query.order_by(table.c.number))], highest


def save(store: Store, pipeline: str, before: list[FileSums], after: list[FileSums], revision: int) -> None:
    """Store the files' sums that differ between `before` and `after`, and mark those that are gone as replaced."""
    old, kept, ours = {one.number: one for one in before}, {one.number for one in after}, table.c.pipeline == pipeline
    oldest = sa.select(sa.func.min(publishes.c.revision)).where(publishes.c.pipeline == pipeline).scalar_subquery()
    with store.write() as connection:
        connection.execute(table.delete().where(ours, table.c.replaced_in < sa.func.coalesce(oldest, revision)))
        for number in old.keys() - kept:
            connection.execute(table.update().where(ours, table.c.number == number).values(replaced_in=revision))
        upsert(connection, table, [{"pipeline": pipeline, **vars(one)} for one in after if old.get(one.number) != one])


def redo(connection: sa.Connection, pipeline: str, undone: int, revision: int) -> None:
    """Restore the sums of event files that undoing the revision `undone` took back, as part of `revision`."""
    ours, sums = table.c.pipeline == pipeline, table.c
    for one in connection.execute(sa.select(table).where(ours, sums.revision == undone, sums.state == UNDONE)).all():
        others = sa.and_(ours, sums.settings == one.settings, sums.number != one.number)
        live = others, sums.state != UNDONE, sums.replaced_in.is_(None)
        same_delivery = sums.position == one.position
        # Readings since have left its events out. The file is read again if it has changed.
        again = sums.number > one.number, (sums.digest == one.digest) | (same_delivery & sums.is_listed)
        connection.execute(table.update().where(*live, *again).values(replaced_in=revision))
        # Under another name, its earlier content counts only where the reading does not reach.
        connection.execute(table.update().where(*live, same_delivery).values(name=f"{one.name}, earlier"))
        has_successor = connection.scalar(sa.select(sums.number).where(*live, sums.name == one.name, sums.is_listed))
        state = {"state": "", "is_listed": not has_successor, "revision": revision}
        connection.execute(table.update().where(ours, sums.number == one.number).values(state))


def undo(connection: sa.Connection, pipeline: str, revision: int) -> None:
    """Mark the sums of event files that this revision of the table added as undone, and restore those it replaced."""
    ours, sums = table.c.pipeline == pipeline, table.c
    brought = sa.and_(ours, sums.revision == revision)
    positions = connection.scalars(sa.select(sums.position).where(brought).distinct()).all()
    # Later readings of the same files, and what a window left behind, are made again from the restored ones.
    derived = sa.or_(sums.revision > revision, sa.and_(brought, sums.digest == ""))
    connection.execute(table.delete().where(ours, sums.position.in_(positions), sums.state != UNDONE, derived))
    connection.execute(table.update().where(ours, sums.replaced_in == revision).values(replaced_in=None))
    connection.execute(table.update().where(brought).values(state=UNDONE, is_listed=False, replaced_in=None))
