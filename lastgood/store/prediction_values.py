"""What an issue holds: a row of `prediction_values` for each value, and in `prediction_rows` what the values are about.

The two meet by position. A period's issues mostly cover the same times and series, and then share one set of rows.
"""

from collections.abc import Collection

import pyarrow as pa
import sqlalchemy as sa

from lastgood.store import bulk
from lastgood.store.database import Instant, metadata

rows = sa.Table(
    "prediction_rows",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    # For a total, what it sums by. It is empty for a series. Totals count their positions apart from series.
    sa.Column("level", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("time", Instant),
    # For a table without a time, a hash that identifies the row.
    sa.Column("series", sa.Text, nullable=False),
    sa.Column("with_features", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)
values = sa.Table(
    "prediction_values",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("value", sa.Double),
    sa.Column("text", sa.Text),
    sqlite_with_rowid=False,
)
ROW_COLUMNS = ["time", "series", "with_features", "level"]
ROW_SCHEMA = pa.schema(zip(ROW_COLUMNS, [pa.timestamp("us", "UTC"), pa.string(), pa.bool_(), pa.string()], strict=True))


def insert_rows(connection: sa.Connection, issue: int, table: pa.Table) -> None:
    known = {name: table[name] for name in ROW_COLUMNS if name in table.column_names and table[name].type != pa.null()}
    constants: bulk.Constants = {"issue": issue} if "level" in known else {"issue": issue, "level": ""}
    bulk.insert_numbered(connection, rows.name, constants, pa.table(known))


def insert_values(connection: sa.Connection, issue: int, table: pa.Table) -> None:
    """Melt the outputs, in the order of the table's key."""
    for name in sorted(set(table.column_names) - set(ROW_COLUMNS)):
        is_number = pa.types.is_floating(table[name].type) or pa.types.is_integer(table[name].type)
        column, kind = ("value", pa.float64()) if is_number else ("text", pa.string())
        long = pa.table({column: table[name].cast(kind)})
        bulk.insert_numbered(connection, values.name, {"issue": issue, "name": name}, long)


def read_rows(connection: sa.Connection, issue: int, *, totals: bool) -> pa.Table:
    """In the order of their positions."""
    chosen = "level > '' ORDER BY position" if totals else "level = '' ORDER BY position"
    query = f"SELECT {', '.join(ROW_COLUMNS)} FROM {rows.name} WHERE issue = ? AND {chosen}"
    return bulk.select(connection, query, [issue], ROW_SCHEMA)


def read_values(connection: sa.Connection, issue: int, name: str, *, may_be_text: bool = False) -> pa.ChunkedArray:
    """One output, in the order of its positions."""

    def read(column: str, kind: pa.DataType) -> pa.ChunkedArray:
        query = f"SELECT {column} FROM {values.name} WHERE issue = ? AND name = ? ORDER BY position"
        return bulk.select(connection, query, [issue, name], pa.schema({column: kind}))[0]

    if may_be_text and (texts := read("text", pa.string())).null_count < len(texts):
        return texts
    return read("value", pa.float64())


def delete(connection: sa.Connection, values_of: Collection[int], rows_of: Collection[int]) -> None:
    connection.execute(values.delete().where(values.c.issue.in_(values_of)))
    connection.execute(rows.delete().where(rows.c.issue.in_(rows_of)))
