"""The SQL that fills an output table, in a form that SQLAlchemy can compile for any database."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateColumn, ExecutableDDLElement
from sqlalchemy.sql.compiler import DDLCompiler

from lastgood_core.settings import TIME

LONGEST_NAME = 63
"""In bytes. Postgres silently cuts a longer name."""
MOST_PARAMETERS = 10_000
"""In one statement: BigQuery's limit. A dialect may have a lower one."""
MOST_ROWS = 1_000
"""In one INSERT: SQL Server's limit."""
_SQL_TYPES: tuple[tuple[Any, sa.types.TypeEngine[Any]], ...] = (
    # On BigQuery, DATETIME has no zone. Elsewhere TIMESTAMP may be a row's version, or end in 2038.
    (pa.types.is_timestamp, sa.DateTime(timezone=True).with_variant(sa.TIMESTAMP(), "bigquery")),
    (pa.types.is_date, sa.Date()),
    (pa.types.is_boolean, sa.Boolean()),
    (pa.types.is_integer, sa.BigInteger()),
    (pa.types.is_floating, sa.Double().with_variant(sa.Float(), "bigquery")),
)
# SQL Server's TEXT holds no Unicode, and cannot be compared. MySQL's takes the database's character set, often Latin-1.
_TEXT = sa.Text().with_variant(sa.Unicode(), "mssql").with_variant(sa.Text(collation="utf8mb4_bin"), "mysql", "mariadb")


def sql_type(kind: pa.DataType) -> sa.types.TypeEngine[Any]:
    return next((sql for matches, sql in _SQL_TYPES if matches(kind)), _TEXT)


def column_names(fields: Sequence[str], existing: Collection[str]) -> list[str]:
    """Each field's column: the table's own spelling, or a new name that a database can tell from all others.

    A name that is too long, or differs from an earlier one only in letter case, ends in a digest of itself.
    """
    by_lower = {name.lower(): name for name in existing}
    taken, names = {name.lower() for name in fields if name in existing}, []
    for field in fields:
        start = field.encode()[: LONGEST_NAME - 9].decode(errors="ignore")
        digested = f"{start}_{hashlib.sha256(field.encode()).hexdigest()[:8]}"
        is_plain = len(field.encode()) <= LONGEST_NAME and not {field.lower()} & taken
        name = field if (field in existing or is_plain) and digested.lower() not in by_lower else digested
        names.append(name if name in existing else by_lower.get(name.lower(), name))
        taken.add(name.lower())
    return names


class AddColumn(ExecutableDDLElement):
    """An ALTER TABLE statement that adds a column. SQLAlchemy has none, and Alembic's needs a plugin per database."""

    def __init__(self, column: sa.Column[Any]) -> None:
        self.column = column


@compiles(AddColumn)
def _add_column(statement: AddColumn, compiler: DDLCompiler, **options: Any) -> str:
    table, keyword = compiler.preparer.format_table(statement.column.table), "ADD COLUMN"
    if compiler.dialect.name in ("mssql", "oracle"):
        keyword = "ADD"
    return f"ALTER TABLE {table} {keyword} {compiler.process(CreateColumn(statement.column), **options)}"


def deletes(table: sa.Table, spans: Sequence[tuple[Any, Any]] | None) -> Iterator[sa.Delete]:
    """Yield DELETEs for the rows from each span's start to before its end, or all rows. Touching spans share one."""
    if spans is None:
        yield table.delete().where(sa.true())  # BigQuery refuses a DELETE without a WHERE.
        return
    [time] = [column for column in table.c if column.name.lower() == TIME]
    starts, ends = {start for start, _ in spans}, {end for _, end in spans}
    for start, end in zip(sorted(starts - ends), sorted(ends - starts), strict=True):
        yield table.delete().where(time >= start, time < end)


def inserts(table: sa.Table, rows: pa.Table, dialect: sa.Dialect) -> Iterator[sa.Insert]:
    """Yield multi-row INSERTs for the rows, since some drivers make a round trip, or a job, of each statement."""
    parameters = min(MOST_PARAMETERS, dialect.insertmanyvalues_max_parameters)
    for batch in rows.to_batches(min(MOST_ROWS, parameters // rows.num_columns)):
        yield table.insert().values(batch.to_pylist())
