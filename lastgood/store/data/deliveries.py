"""What became of each delivery, and how the published table was read from them."""

from dataclasses import asdict, dataclass, field

import sqlalchemy as sa

from lastgood.store.database import metadata, upsert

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
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("path", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("ending", sa.Text, nullable=False),
    sa.Column("span", sa.JSON),
    sa.Column("digests", sa.JSON, nullable=False),
    sa.Column("halted", sa.BigInteger, nullable=False, server_default="0"),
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
    """The store's record of one delivery: what it last held, and what became of it."""

    name: str
    number: int
    """The id by which published rows name their delivery."""
    status: str = "published"
    """One of "published", "warned", "halted" (in whole or in part) and "undone"."""
    rows: int = 0
    modified: int = 0
    """When the delivery was last modified, in nanoseconds since 1970."""
    stamp: str = ""
    digest: str = ""
    rules: str = ""
    """A digest of the checks and lookups that judged it. With others, a halt is tried again."""
    halts: dict[str, str] = field(default_factory=dict)
    """Each standing halt's message, by the key under which people are told."""
    blocks: dict[str, list[int]] = field(default_factory=dict)
    """In a growing file, the first and last day of each block that is published in full, by digest."""
    position: int = 0
    """The place of its first published rows in the order of arrival; 0 until it has any."""
    path: str = ""
    """The `source.path` under which it was last listed."""
    size: int = 0
    ending: str = ""
    """How delimited text ends: "newline", "open" without one, or "waiting" while a cut-off last row is held back."""
    span: list[int] | None = None
    """The first and last day of the rows that it holds."""
    digests: list[str] = field(default_factory=list)
    """The digests of the contents that it has published, by which a copy is recognised."""
    halted: int = 0
    """How many rows its halts hold back, as far as it could be read."""

    @property
    def is_migrated(self) -> bool:
        """Whether this delivery was published under the store's first schema, and has not been read again since."""
        return self.span is None and self.position > 0


@dataclass
class Shape:
    """What deliveries have settled about a table: its columns' types, its key and how its values are spelled."""

    kinds: dict[str, str] = field(default_factory=dict)
    """Each column's kind, by folded name: number, text, date, timestamp, or an open one."""
    key: list[str] = field(default_factory=list)
    """The columns that identify a row, if the time is the first of them."""
    seen: list[str] = field(default_factory=list)
    """The columns that deliveries have had."""
    date_order: str | None = None
    unspaced_intervals: bool = False
    """Whether 04:00-05:00 is an interval, and not a time with its offset."""
    step_minutes: int | None = None
    """The length of a time step, as inferred from times that name an interval's end."""
    decimal: str | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """Digests of the settings under which the rows were read."""
    path: str = ""
    position: int = 0
    """The last place in the order of arrival that was given to a delivery's rows."""
    joined: dict[str, list[str]] = field(default_factory=dict)
    """For each series whose values hold a "/" themselves, the values that its name was joined from."""
    date_orders: dict[str, str] = field(default_factory=dict)
    """The order of day and month in each other column of dates, as `date_order` is the time's."""
    categories: dict[str, list[str] | None] = field(default_factory=dict)
    """The values of the target and of each feature, as they were first published. None where they are no categories."""
    transform_inputs: dict[str, str] = field(default_factory=dict)
    """The kind of each column that `source.transform` has been given."""


_RECORDS = sa.select(*deliveries.c[1:]).where(deliveries.c.pipeline == sa.bindparam("of"))
_SHAPE = sa.select(published_tables).where(published_tables.c.pipeline == sa.bindparam("of"))


def load_records(connection: sa.Connection, pipeline: str) -> dict[str, Record]:
    return {row.name: Record(*row) for row in connection.execute(_RECORDS, {"of": pipeline})}


def load_halts(connection: sa.Connection, pipeline: str) -> dict[str, dict[str, str]]:
    """The messages of the standing halts, by the name of each halted delivery and then by notice key."""
    halted = deliveries.c.pipeline == pipeline, deliveries.c.status == "halted"
    return {row.name: row.halts for row in connection.execute(sa.select(deliveries).where(*halted))}


def delete_records(connection: sa.Connection, pipeline: str, names: list[str]) -> None:
    for name in names:
        connection.execute(deliveries.delete().where(deliveries.c.pipeline == pipeline, deliveries.c.name == name))


def save_records(connection: sa.Connection, pipeline: str, records: list[Record]) -> None:
    upsert(connection, deliveries, [{"pipeline": pipeline, **vars(record)} for record in records])


def load_shape(connection: sa.Connection, pipeline: str) -> tuple[int, Shape]:
    """The published table's revision and shape. The revision grows with each undo and ingest that reads something."""
    row = connection.execute(_SHAPE, {"of": pipeline}).first()
    return (row.revision, Shape(**row.shape)) if row else (0, Shape())


def save_shape(connection: sa.Connection, pipeline: str, revision: int, shape: Shape) -> None:
    upsert(connection, published_tables, [{"pipeline": pipeline, "revision": revision, "shape": asdict(shape)}])
