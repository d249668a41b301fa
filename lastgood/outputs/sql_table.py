"""An output's table within a transaction: what it has, and how its columns and rows are changed."""

import hashlib
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import UTC, date, datetime
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.outputs import statements
from lastgood.sources import driver_errors
from lastgood.store import bulk
from lastgood_core.settings import TIME

WITH_INDEXES = ("sqlite", "postgresql", "mysql", "mariadb", "mssql")
# Their `executemany` sends many rows in one statement, which saves compiling each with SQLAlchemy.
BATCHING_DRIVERS = ("pymysql", "mysqldb")
DUCKDB_TYPES: dict[str, sa.types.TypeEngine[Any]] = {"DATE": sa.Date(), "VARCHAR": sa.Text()}
# Postgres refuses a DELETE from a published table whose rows have no identity.
LACKS_IDENTITY = sa.text(
    "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
    "JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname) "
    "WHERE relname = :name AND nspname = coalesce(:schema, current_schema()) AND relreplident = 'd' "
    "AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"
)


class SqlTable:
    def __init__(self, connection: sa.Connection, dotted_name: str, pipeline: str) -> None:
        schema, _, name = dotted_name.rpartition(".")
        self.connection, self.dialect = connection, connection.dialect
        self.table = sa.Table(name, sa.MetaData(), schema=schema or None)
        self.marker = f"lastgood_{hashlib.sha256(f'{pipeline} {name}'.encode()).hexdigest()[:16]}"
        """The index that marks the table as this pipeline's, where one can be made."""
        inspector = sa.inspect(connection)
        self.exists = inspector.has_table(name, self.table.schema)
        self.types = self._declared_types(inspector) if self.exists else {}
        self.has_indexes = self.dialect.name in WITH_INDEXES
        self.is_marked = self.exists and self.has_indexes and inspector.has_index(name, self.marker, self.table.schema)
        # SQLite keeps times as text, whatever type a column declares.
        time_type = next((kind for column, kind in self.types.items() if column.lower() == TIME), None)
        self.time_type = sa.Text() if self.dialect.name == "sqlite" else time_type
        for column in self.types:
            self.table.append_column(sa.Column(column, sa.types.NullType()))

    def _declared_types(self, inspector: sa.Inspector) -> dict[str, sa.types.TypeEngine[Any]]:
        if self.dialect.name != "duckdb":
            return {one["name"]: one["type"] for one in inspector.get_columns(self.table.name, self.table.schema)}
        # Its dialect reflects columns through Postgres' catalogs, which DuckDB has only in part.
        found = self.connection.exec_driver_sql(f"DESCRIBE {self._quoted}")
        return {name: DUCKDB_TYPES.get(kind, sa.types.NullType()) for name, kind, *_ in found}

    @property
    def _quoted(self) -> str:
        return self.dialect.identifier_preparer.format_table(self.table)

    def has(self, column: str) -> bool:
        return column.lower() in map(str.lower, self.types)

    def has_rows(self) -> bool:
        any_row = sa.select(sa.literal_column("1", sa.Integer)).select_from(self.table).limit(1)
        return self.exists and self.connection.scalar(any_row) is not None

    def with_days(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add each row's local date as the column `day`, and also as `time` if that is a date in the SQL table.

        A database gives times in UTC or in the reader's zone, where Berlin's midnight falls on the day before.
        """
        days = frame[TIME].dt.date
        if isinstance(self.time_type, sa.Date):
            if frame[TIME].groupby(days).nunique().max() > 1:
                raise LastgoodError("Its column `time` holds dates, and these rows have times. Make it a timestamp.")
            frame = frame.assign(**{TIME: days})
        return frame if "day" in map(str.lower, frame) else frame.assign(day=days)

    def as_rows(self, frame: pd.DataFrame) -> pa.Table:
        """The frame under the table's column names, with times in UTC and text for what has no type in SQL."""
        rows = pa.Table.from_pandas(frame, preserve_index=False)
        rows = rows.cast(pa.schema(field.with_type(_plain_type(field.type)) for field in rows.schema))
        return rows.rename_columns(statements.column_names(rows.column_names, self.types))

    def add_columns(self, fields: pa.Schema) -> str | None:
        """Create the table, or add the columns that it lacks. Returns the database's reason if it refuses those."""
        new = [sa.Column(one.name, statements.sql_type(one.type)) for one in fields if one.name not in self.types]
        for column in new:
            self.table.append_column(column, replace_existing=True)
        if not self.exists:
            self.connection.execute(sa.schema.CreateTable(self.table))
        elif new:
            changes: list[sa.Executable] = list(map(statements.AddColumn, new))
            if "final" in (column.name for column in new) and {"mean", "prediction"} <= self.types.keys():
                # Rows from before the column had no override, and a reader of `final` must find no gaps.
                final = sa.func.coalesce(self.table.c.mean, self.table.c.prediction)
                changes.append(self.table.update().where(sa.true()).values(final=final))
            if refusal := self._attempt(changes):
                return refusal
        self.exists, self.types = True, self.types | {column.name: column.type for column in new}
        return None

    def mark(self) -> None:
        """Create the index that marks the table as this pipeline's and speeds up deletes, if the database allows."""
        by_lower = {name.lower(): self.table.c[name] for name in self.types}
        if self.has_indexes and not self.is_marked:
            index = sa.Index(self.marker, by_lower.get(TIME, by_lower["version"]))
            self.is_marked = not self._attempt([sa.schema.CreateIndex(index)])

    def _attempt(self, changes: Sequence[sa.Executable]) -> str | None:
        """Run the statements, and return the database's reason if it refuses, without ending the transaction."""
        try:
            with self.connection.begin_nested() if self.dialect.name == "postgresql" else nullcontext():
                for statement in changes:
                    self.connection.execute(statement)
        except sa.exc.DBAPIError as error:
            if driver_errors.may_pass(error):
                raise
            return driver_errors.reason_of(error)
        return None

    def delete(self, spans: Sequence[tuple[datetime, datetime]] | None) -> None:
        """Delete the rows from each span's start to before its end, or all rows."""
        names = {"name": self.table.name, "schema": self.table.schema}
        if self.dialect.name == "postgresql" and self.connection.scalar(LACKS_IDENTITY, names):
            self.connection.exec_driver_sql(f"ALTER TABLE {self._quoted} REPLICA IDENTITY FULL", ())
        stored = None if spans is None else [(self._as_stored(start), self._as_stored(end)) for start, end in spans]
        for statement in statements.deletes(self.table, stored):
            self.connection.execute(statement)

    def _as_stored(self, local: datetime) -> date | str:
        if isinstance(self.time_type, sa.Date):
            return local.date()
        return str(local.astimezone(UTC)) if isinstance(self.time_type, sa.String) else local.astimezone(UTC)

    def insert(self, rows: pa.Table) -> None:
        """Bulk-insert the rows, leaving out the columns that the table lacks."""
        rows = rows.select([name for name in rows.column_names if name in self.types]).combine_chunks()
        if not len(rows):
            return
        if self.dialect.driver in ("pysqlite", "psycopg"):
            into = f"{self._quoted} ({', '.join(map(self.dialect.identifier_preparer.quote, rows.column_names))})"
            # The preparer doubles % for a statement with parameters, and COPY has none.
            bulk.insert(self.connection, into.replace("%%", "%") if self.dialect.driver == "psycopg" else into, rows)
        elif self.dialect.name == "duckdb":
            # It scans an Arrow table a hundred times as fast as it binds the same cells as parameters.
            self.connection.execute(sa.text("register(:name, :rows)"), {"name": self.marker, "rows": rows})
            given = sa.select(sa.text("*")).select_from(sa.table(self.marker))
            self.connection.execute(self.table.insert().from_select(rows.column_names, given))
        elif self.dialect.driver in BATCHING_DRIVERS:
            for batch in rows.to_batches(statements.MOST_ROWS):
                self.connection.execute(self.table.insert(), batch.to_pylist())
        else:
            for statement in statements.inserts(self.table, rows, self.dialect):
                self.connection.execute(statement)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC")
    return pa.string() if isinstance(statements.sql_type(kind), sa.Text) else kind
