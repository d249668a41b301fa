"""What became of each delivery, and how the published table was read from them."""

from dataclasses import asdict, dataclass, field

import sqlalchemy as sa

from lastgood.store.database import upsert
from lastgood.store.schema import metadata

OPEN_KINDS = ("empty", "unsettled")
"""Of a column that has had no value, or only such as None and NA: those are kept as text until numbers come."""

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("modified", sa.BigInteger, nullable=False),
    sa.Column("stamp", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("rules", sa.Text, nullable=False),
    sa.Column("halts", sa.JSON, nullable=False),
    sa.Column("blocks", sa.JSON, nullable=False),
)

published_tables = sa.Table(
    "published_tables",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("shape", sa.JSON, nullable=False),
)


@dataclass
class Record:
    name: str
    number: int
    """Published rows name their delivery by it."""
    status: str = "published"
    """Or "warned", "halted" (in whole or in part) or "undone"."""
    rows: int = 0
    modified: int = 0
    """Of the content that was last published, in nanoseconds since 1970. The later delivery wins a row."""
    stamp: str = ""
    digest: str = ""
    rules: str = ""
    """A digest of the checks and lookups that judged it. With others, a halt is tried again."""
    halts: dict[str, str] = field(default_factory=dict)
    """Each standing halt's message, by the key under which people are told."""
    blocks: dict[str, list[int]] = field(default_factory=dict)
    """In a growing file, the first and last day of each block that is published in full, by digest."""


@dataclass
class Shape:
    kinds: dict[str, str] = field(default_factory=dict)
    """Each column's kind, by folded name: number, text, date, timestamp, or an open one."""
    key: list[str] = field(default_factory=list)
    """The columns that identify a row, if the time is the first of them."""
    seen: list[str] = field(default_factory=list)
    """The columns that deliveries have had."""
    date_order: str | None = None
    decimal: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """Digests of the settings under which the rows were read."""


def load_records(connection: sa.Connection, pipeline: str) -> dict[str, Record]:
    columns = [column for column in deliveries.c if column.name != "pipeline"]
    found = connection.execute(sa.select(*columns).where(deliveries.c.pipeline == pipeline))
    return {row.name: Record(*row) for row in found}


def load_halts(connection: sa.Connection, pipeline: str) -> dict[str, dict[str, str]]:
    """By the name of each delivery that has any."""
    halted = deliveries.c.pipeline == pipeline, deliveries.c.status == "halted"
    return {row.name: row.halts for row in connection.execute(sa.select(deliveries).where(*halted))}


def load_order(connection: sa.Connection, pipeline: str) -> dict[int, tuple[int, str]]:
    """By each delivery's number, its modification time and name: what decides which of two is later."""
    query = sa.select(deliveries.c.number, deliveries.c.modified, deliveries.c.name)
    found = connection.execute(query.where(deliveries.c.pipeline == pipeline))
    return {number: (modified, name) for number, modified, name in found}


def save_records(connection: sa.Connection, pipeline: str, records: list[Record]) -> None:
    upsert(connection, deliveries, [{"pipeline": pipeline, **asdict(record)} for record in records])


def load_shape(connection: sa.Connection, pipeline: str) -> tuple[int, Shape]:
    """The table's revision, which grows with every ingest that reads something and every undo, and its shape."""
    row = connection.execute(sa.select(published_tables).where(published_tables.c.pipeline == pipeline)).first()
    return (row.revision, Shape(**row.shape)) if row else (0, Shape())


def save_shape(connection: sa.Connection, pipeline: str, revision: int, shape: Shape) -> None:
    upsert(connection, published_tables, [{"pipeline": pipeline, "revision": revision, "shape": asdict(shape)}])
