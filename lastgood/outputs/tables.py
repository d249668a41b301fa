"""A SQL table that holds the latest issue for each time and series. Each write is one transaction."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from lastgood import protected_files
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.outputs.base import Output
from lastgood.outputs.feeds import Feed
from lastgood.outputs.files import refuse_input
from lastgood.pipeline.file import expand
from lastgood.sources import driver_errors
from lastgood.store import bulk
from lastgood.store.predictions import output_claims
from lastgood.store.predictions.output_cursors import Cursor
from lastgood_core.settings import TIME

CONNECT_SECONDS = 10
LOCK_SECONDS = 30
ROWS_PER_INSERT = 10_000
_SQL_TYPES: tuple[tuple[Any, sa.types.TypeEngine[Any]], ...] = (
    (pa.types.is_timestamp, sa.DateTime(timezone=True)),
    (pa.types.is_date, sa.Date()),
    (pa.types.is_boolean, sa.Boolean()),
    (pa.types.is_integer, sa.BigInteger()),
    (pa.types.is_floating, sa.Double()),
)


class TableOutput(Output):
    @property
    def address(self) -> str:
        url = self._url()
        return f"{url.get_backend_name()}://{url.host}:{url.port}/{url.database} {self.section.table}"

    def write(self, feed: Feed, after: Cursor) -> None:
        schema, _, name = self.section.table.rpartition(".")
        with self._transaction() as connection:
            table = _Table(connection, schema or None, name, self.ctx.pipeline.qualified_name)
            # The mark names only the pipeline, so the store must say that it was this home's, and not a clone's.
            place = f"table {self.section.table} of {self.ctx.name} in {Path(self._url().database or '').name}"
            is_claimed = place in output_claims.read(self.ctx.store)
            has_rows = table.holds_our_rows(has_written=is_claimed or after.position > 0)
            if not is_claimed:
                output_claims.save(self.ctx.store, place, self.ctx.name)
            # A table that was dropped or emptied gets everything again.
            for change in feed.changes(after if has_rows else Cursor()):
                rows = _as_arrow(change.rows if change.periods is None else table.with_days(change.rows))
                if len(rows):
                    table.make_room_for(rows.schema)
                if table.columns:
                    table.delete(None if change.periods is None else list(map(self._bounds, change.periods)))
                table.insert(rows)

    def _bounds(self, period: date) -> tuple[datetime, ...]:
        days = period, self.ctx.calendar.shift(period, 1)
        return tuple(datetime.combine(day, time.min, self.ctx.pipeline.zone) for day in days)

    def _url(self) -> sa.URL:
        try:
            url = sa.make_url(expand(self.section.url))
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("Its `url` is not an address such as postgresql://host/name.") from None
        if url.drivername in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
            raise UsageError("Its `url` names no file. Write it as in sqlite:///plans.db.")
        return url

    def _engine(self) -> sa.Engine:
        url = self._url()
        options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS} if "+psycopg" in url.drivername else {}
        if url.get_backend_name() == "sqlite":
            file = self.ctx.home.root / Path(str(url.database)).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            refuse_input(file.name, protected_files.use_of(self.ctx.home, file, as_database=True))
            url, options = url.set(database=str(file)), {"timeout": LOCK_SECONDS, "isolation_level": None}
        try:
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except (ImportError, sa.exc.NoSuchModuleError):
            raise UsageError(f"The driver for {url.drivername} is not installed.") from None

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        """No message quotes the login or the host."""
        engine = self._engine()
        try:
            connection = engine.connect()
        except sa.exc.SQLAlchemyError as error:
            reason = driver_errors.reason_of_connecting(error, engine.url)
            raise UnavailableError(f"Its database did not answer, or refused the login: {reason}.") from None
        try:
            with connection, connection.begin():
                if engine.name == "sqlite":
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                elif engine.name == "postgresql":
                    connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'")
                    # A `timestamp` column is compared in the session's zone, and holds the digits of UTC.
                    connection.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'")
                yield connection
        except (sa.exc.DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
            raise LastgoodError(f"Its database refused the write: {driver_errors.reason_of(error)}.") from None


class _Table:
    """The destination, within a transaction. An index named for the pipeline marks a table as ours to change."""

    def __init__(self, connection: sa.Connection, schema: str | None, name: str, pipeline: str) -> None:
        self.connection, self.schema, self.name = connection, schema, name
        self.marker = f"lastgood_{hashlib.sha256(f'{pipeline} {name}'.encode()).hexdigest()[:16]}"
        inspector = sa.inspect(connection)
        exists = inspector.has_table(name, schema)
        types = {one["name"].lower(): one["type"] for one in inspector.get_columns(name, schema)} if exists else {}
        self.columns = set(types)
        # SQLite keeps times as text, whatever type a column declares.
        self.time_type = sa.Text() if connection.dialect.name == "sqlite" else types.get(TIME)
        self.is_marked = exists and inspector.has_index(name, self.marker, schema)

    def holds_our_rows(self, has_written: bool) -> bool:
        """Raises if it is someone else's. An empty one that was made for predictions is taken over."""
        if not self.columns:
            return False
        any_row = sa.select(sa.literal(1)).select_from(self._clause()).limit(1)
        has_rows = self.connection.scalar(any_row) is not None
        if not self.is_marked and (has_rows or "prediction" not in self.columns):
            raise LastgoodError("A table of that name exists, and this pipeline did not make it. Name another.")
        if has_rows and not has_written:
            raise LastgoodError("Another home's pipeline of this name writes that table. Name another, or empty it.")
        return has_rows

    def with_days(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add each row's local date, as `day` and in place of the time where the table keeps that as a date.

        A database gives times in UTC or in the reader's zone, where Berlin's midnight falls on the day before.
        """
        days = frame[TIME].dt.date
        if isinstance(self.time_type, sa.Date):
            if frame[TIME].groupby(days).nunique().max() > 1:
                raise LastgoodError("Its column `time` holds dates, and these rows have times. Make it a timestamp.")
            frame = frame.assign(**{TIME: days})
        return frame if "day" in map(str.lower, frame) else frame.assign(day=days)

    def make_room_for(self, fields: pa.Schema) -> None:
        """Create the table, or add the columns that it lacks. Nothing is ever dropped."""
        first_spellings: dict[str, str] = {}
        for name in fields.names:
            if (first := first_spellings.setdefault(name.lower(), name)) != name:
                raise UsageError(
                    f"A database cannot tell the columns {first} and {name} apart. If those classes are one, set "
                    "`source.spellings: merge` and retrain. Otherwise rename one in the source or in a transform."
                )
        change = Operations(MigrationContext.configure(self.connection))
        new = [sa.Column(one.name, _sql_type(one.type)) for one in fields if one.name.lower() not in self.columns]
        if self.columns:
            for column in new:
                change.add_column(self.name, column, schema=self.schema)
            if "final" in (column.name for column in new) and "mean" in self.columns:
                # Rows from before the column had no override, and a reader of `final` must find no gaps.
                table = self._clause("final", "mean")
                self.connection.execute(table.update().values(final=table.c.mean))
        else:
            change.create_table(self.name, *new, schema=self.schema)
        if not self.is_marked:
            indexed = TIME if TIME in fields.names else "version"
            change.create_index(self.marker, self.name, [indexed], schema=self.schema)
        self.columns, self.is_marked = self.columns | {name.lower() for name in fields.names}, True

    def delete(self, spans: list[tuple[datetime, ...]] | None) -> None:
        """The rows from each span's start to before its end, or all rows."""
        table = self._clause(TIME)
        if spans is None:
            self.connection.execute(table.delete())
            return
        within = table.c[TIME] >= sa.bindparam("start"), table.c[TIME] < sa.bindparam("end")
        bounds = [{"start": self._as_stored(start), "end": self._as_stored(end)} for start, end in spans]
        self.connection.execute(table.delete().where(*within), bounds)

    def _as_stored(self, local: datetime) -> date | str:
        if isinstance(self.time_type, sa.Date):
            return local.date()
        return str(local.astimezone(UTC)) if isinstance(self.time_type, sa.String) else local.astimezone(UTC)

    def insert(self, rows: pa.Table) -> None:
        dialect = self.connection.dialect
        if dialect.driver in ("pysqlite", "psycopg"):
            quote = dialect.identifier_preparer.quote
            target = ".".join(map(quote, filter(None, [self.schema, self.name])))
            # The preparer doubles % for a statement with parameters, and COPY has none.
            into = f"{target} ({', '.join(map(quote, rows.column_names))})"
            bulk.insert(self.connection, into.replace("%%", "%") if dialect.driver == "psycopg" else into, rows)
            return
        for batch in rows.to_batches(ROWS_PER_INSERT):
            self.connection.execute(self._clause(*rows.column_names).insert(), batch.to_pylist())

    def _clause(self, *columns: str) -> sa.TableClause:
        return sa.table(self.name, *map(sa.column, columns), schema=self.schema)


def _as_arrow(frame: pd.DataFrame) -> pa.Table:
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    return rows.cast(pa.schema(field.with_type(_plain_type(field.type)) for field in rows.schema))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Times in UTC, and text for whatever is not a time, a date, a number or a truth value."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC")
    return pa.string() if isinstance(_sql_type(kind), sa.Text) else kind


def _sql_type(kind: pa.DataType) -> sa.types.TypeEngine[Any]:
    return next((sql for matches, sql in _SQL_TYPES if matches(kind)), sa.Text())
