"""A SQL table that holds the latest issue for each time and series. Each write is one transaction."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from lastgood import protected_files
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.outputs.base import Output
from lastgood.outputs.feeds import Feed
from lastgood.outputs.sql_table import SqlTable
from lastgood.pipeline.file import expand
from lastgood.sources import driver_errors
from lastgood.store.predictions import output_claims
from lastgood.store.predictions.output_cursors import Cursor
from lastgood_core.settings import TIME, fold

CONNECT_SECONDS = 10
LOCK_SECONDS = 30
UNMARKED = ", without an index"
IN_FILES = ("sqlite", "duckdb")
IDENTIFYING = (TIME, "series", "level", "window", "start", "version")
# A column without a zone is compared in the session's, and holds the digits of UTC.
OPENING = {
    "sqlite": ["BEGIN IMMEDIATE"],
    "postgresql": [f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'", "SET LOCAL TIME ZONE 'UTC'"],
    "duckdb": ["SET TimeZone = 'UTC'"],
    **dict.fromkeys(["mysql", "mariadb"], (f"SET time_zone = '+00:00', lock_wait_timeout = {LOCK_SECONDS}",)),
}


class TableOutput(Output):
    @property
    def address(self) -> str:
        url = self._url()
        return f"{url.get_backend_name()}://{url.host}:{url.port}/{url.database} {self.section.table}"

    def write(self, feed: Feed, after: Cursor) -> None:
        # The index names only the pipeline, so the store must say that it was this home's, and not a clone's.
        claims = output_claims.read(self.ctx.store)
        with self._transaction() as table:
            has_rows = self._holds_our_rows(table, claims, has_written=after.position > 0)
            # A table that was dropped or emptied gets everything again.
            for change in feed.changes(after if has_rows else Cursor()):
                rows = table.as_rows(change.rows if change.periods is None else table.with_days(change.rows))
                if len(rows):
                    self._make_room(table, rows.schema, may_mark=self._place + UNMARKED not in claims or not has_rows)
                if table.exists:
                    table.delete(None if change.periods is None else list(map(self._bounds, change.periods)))
                    table.insert(rows)
            place = self._place + UNMARKED * (not table.is_marked)
            if table.exists and place not in claims:
                output_claims.save(self.ctx.store, place, self.ctx.name, [self._place + UNMARKED])

    @property
    def _place(self) -> str:
        return f"table {self.section.table} of {self._owner(self.ctx.name)} in {Path(self._url().database or '').name}"

    def _owner(self, pipeline: str) -> str:
        """The name that marks a table as this output's: the pipeline's, plus the output's `what` unless "forecasts"."""
        return pipeline if self.section.what == "forecasts" else f"{pipeline} {self.section.what}"

    def _holds_our_rows(self, table: SqlTable, claims: Collection[str], has_written: bool) -> bool:
        """Whether the SQL table has rows that this output wrote.

        Raises if the table is someone else's, unless it is empty and has a column for predictions.
        """
        if not table.exists:
            return False
        has_rows, is_for_predictions = table.has_rows(), table.has("prediction") or table.has("mean")
        was_left_unmarked = self._place + UNMARKED in claims and table.has("version")
        if not table.is_marked and not (is_for_predictions and (was_left_unmarked or not has_rows)):
            raise LastgoodError("That table exists, and this pipeline did not make it for these rows. Name another.")
        if has_rows and not (has_written or was_left_unmarked or self._place in claims):
            raise LastgoodError("Another home's pipeline of this name writes that table. Name another, or empty it.")
        return has_rows

    def _make_room(self, table: SqlTable, fields: pa.Schema, may_mark: bool) -> None:
        """Add the columns and index that the table lacks. Raises only if a column that identifies rows is refused."""
        refusal, source = table.add_columns(fields), self.ctx.pipeline.source
        identifying = {*IDENTIFYING, *map(fold, (*source.key, *source.series_columns))}
        if lacking := [name for name in fields.names if fold(name) in identifying and not table.has(name)]:
            raise LastgoodError(f"Its database refused to add the columns {', '.join(lacking)}: {refusal}.")
        if may_mark:
            table.mark()

    def _bounds(self, period: date) -> tuple[datetime, datetime]:
        zone, end = self.ctx.pipeline.zone, self.ctx.calendar.shift(period, 1)
        return datetime.combine(period, time.min, zone), datetime.combine(end, time.min, zone)

    def _url(self) -> sa.URL:
        try:
            url = sa.make_url(expand(self.section.url))
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("Its `url` is not an address such as postgresql://host/name.") from None
        if url.drivername in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if (kind := url.get_backend_name()) in IN_FILES and url.database in (None, "", ":memory:"):
            raise UsageError(f"Its `url` names no file. Write it as in {kind}:///plans.db.")
        return url

    def _engine(self) -> sa.Engine:
        url = self._url()
        options: dict[str, Any] = {"connect_timeout": CONNECT_SECONDS} if "+psycopg" in url.drivername else {}
        if url.get_backend_name() in IN_FILES and not str(url.database).startswith("md:"):
            file = self.ctx.home.root / Path(str(url.database)).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            protected_files.refuse(file.name, protected_files.use_of(self.ctx.home, file, as_database=True))
            url = url.set(database=str(file))
        if url.get_backend_name() == "sqlite":
            options = {"timeout": LOCK_SECONDS, "isolation_level": None}
        try:
            return sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except (ImportError, sa.exc.NoSuchModuleError):
            raise UsageError(f"The driver for {url.drivername} is not installed.") from None

    @contextmanager
    def _transaction(self) -> Iterator[SqlTable]:
        """Yield the output's table in a transaction, and commit. No error message quotes the login or the host."""
        engine = self._engine()
        try:
            connection = engine.connect()
        except sa.exc.SQLAlchemyError as error:
            reason = driver_errors.reason_of_connecting(error, engine.url)
            raise UnavailableError(f"Its database did not answer, or refused the login: {reason}.") from None
        try:
            with connection:
                for statement in OPENING.get(engine.name, ()):
                    connection.exec_driver_sql(statement)
                yield SqlTable(connection, self.section.table, self._owner(self.ctx.pipeline.qualified_name))
                connection.commit()
        except (sa.exc.DBAPIError, engine.dialect.loaded_dbapi.Error) as error:
            raise LastgoodError(f"Its database refused the write: {driver_errors.reason_of(error)}.") from None
