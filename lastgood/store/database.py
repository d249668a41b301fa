"""Opens and migrates the store, and provides transactions and locks. Each table is declared beside its queries."""

import hashlib
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock
from sqlalchemy import DateTime, Dialect, MetaData, TypeDecorator

from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import SCHEMA_OPTION

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)
REVISION = "21"
# What the migrations build in SQLite. A new store is made from it in a tenth of the time, and without Alembic.
NEW_SQLITE = Path(__file__).with_name("new_sqlite.sql")
# SQLite has one writer, and a first ingest of millions of rows may be it for minutes.
BUSY_SECONDS = 900
# Left to itself, SQLite's log stays as large as the largest transaction was, which doubles the store.
KEPT_LOG_BYTES = 16_000_000
# A lock's transaction waits or is idle for as long as a fit takes, so Postgres's timeouts are lifted for it alone. A
# session's lock would need no transaction, but does not work through a pooler such as PgBouncer.
LIFT_TIMEOUTS = (
    "SELECT set_config(name, '0', true) FROM pg_settings WHERE name IN "
    "('idle_in_transaction_session_timeout', 'transaction_timeout', 'statement_timeout', 'lock_timeout')"
)


class Instant(TypeDecorator[datetime]):
    """A SQLAlchemy column type for a time, stored in UTC and read back with that zone, also from SQLite."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


@dataclass(frozen=True)
class Store:
    engine: sa.Engine

    @classmethod
    def open(cls, url: str) -> "Store":
        """Open the store at a SQLAlchemy URL, and migrate it if need be. `sqlite://` alone gives one in memory."""
        store = cls(_engine(url))
        # Only when its last connection is closed does SQLite fold its log into the file.
        weakref.finalize(store, store.engine.dispose)
        if store._revision() != REVISION:
            with store.lock("migration"):
                store._migrate()
        return store

    @property
    def is_sqlite(self) -> bool:
        return self.engine.dialect.name == "sqlite"

    @property
    def schema(self) -> str | None:
        """The Postgres schema in which an environment other than production keeps its tables, or else None."""
        return self.engine.get_execution_options().get(SCHEMA_OPTION)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._reachable(), self.engine.connect() as connection:
            if self.schema:  # The transaction chooses the schema, also for those who go straight to the driver.
                connection.begin()
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Open a write transaction, which commits whole or not at all. Do not open a second one inside it."""
        with self._reachable(), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql(f"PRAGMA journal_size_limit={KEPT_LOG_BYTES}")
                # Taking the write lock up front makes a second writer wait; taken later, it fails at once.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Hold a named lock across all processes that use this store. It is not re-entrant, and a crash frees it."""
        # Advisory locks belong to the whole database.
        name = f"{self.schema}.{name}" if self.schema else name
        digest = hashlib.sha256(name.encode()).digest()[:8]
        if self.is_sqlite:
            file = self.engine.url.database
            with FileLock(Path(f"{file}.locks") / digest.hex()) if file else nullcontext():
                yield
        else:
            with self.write() as connection:
                connection.exec_driver_sql(LIFT_TIMEOUTS)
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(int.from_bytes(digest, signed=True))))
                yield

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.OperationalError as error:
            where = self.engine.url.set(query={}).render_as_string(hide_password=True)
            raise UnavailableError(f"The store at {where} failed: {str(error.orig).splitlines()[0]}") from error

    def _revision(self) -> str | None:
        with self.read() as connection:
            if not sa.inspect(connection).has_table("lastgood_revision"):
                return None
            return connection.scalar(sa.text("SELECT version_num FROM lastgood_revision"))  # type: ignore[no-any-return]

    def _migrate(self) -> None:
        revision = self._revision()
        if int(revision or 0) > int(REVISION):
            raise LastgoodError("The store was written by a newer Lastgood. Upgrade this installation to open it.")
        if self.is_sqlite:
            with self.read() as connection:
                # Larger pages make a first ingest a tenth faster. A store that has tables keeps the size it has.
                connection.exec_driver_sql("PRAGMA page_size=16384")
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        if self.schema:
            self._make_schema(self.schema)
        with self.write() as connection:
            if self.is_sqlite and revision is None:
                for statement in NEW_SQLITE.read_text().splitlines():
                    connection.exec_driver_sql(statement)
            else:
                run_migrations(connection)

    def _make_schema(self, name: str) -> None:
        try:
            with self.write() as connection:
                if not sa.inspect(connection).has_schema(name):
                    connection.execute(sa.schema.CreateSchema(name))
        except sa.exc.ProgrammingError:
            raise LastgoodError(
                f"This environment keeps its tables in the schema {name}, which the store's account may not create. "
                "Have it made, with that account as its owner."
            ) from None


def run_migrations(connection: sa.Connection) -> None:
    """Migrate the store to the newest schema with Alembic, within the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "lastgood.store:migrations")
    command.upgrade(config, "head")


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        schema = url.query.get(SCHEMA_OPTION)
        url = url.set(drivername="postgresql+psycopg").difference_update_query([SCHEMA_OPTION])
        engine = sa.create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 10})
        if schema:
            # For each transaction, since a pooler such as PgBouncer passes a session's settings on to other clients.
            choose = f"SET LOCAL search_path TO {engine.dialect.identifier_preparer.quote_identifier(str(schema))}"
            sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(choose))
            engine.update_execution_options(**{SCHEMA_OPTION: schema})
        return engine
    if url.get_backend_name() != "sqlite":
        raise UsageError("LASTGOOD_DATABASE_URL must be a postgresql:// or sqlite:/// address.")
    return sa.create_engine(url, connect_args={"timeout": BUSY_SECONDS, "isolation_level": None})


def insert_into(connection: sa.Connection, table: sa.Table) -> Any:
    """SQLite's or Postgres's own INSERT statement for the table, which supports ON CONFLICT."""
    return import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows, each replacing the columns that it names in a row with the same primary key."""
    if rows:
        insert = insert_into(connection, table)
        changes = {name: insert.excluded[name] for name in rows[0]}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)
