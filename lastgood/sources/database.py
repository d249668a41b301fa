"""A SQL table or query as a source: one growing delivery, copied to JSON Lines."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa

from lastgood.errors import UnavailableError, UsageError
from lastgood.pipeline.file import Pipeline, expand
from lastgood.sources import driver_errors
from lastgood.sources.delivery import Delivery, Listing


def list_query(root: Path, pipeline: Pipeline, since: date) -> Listing:
    """List the table or query as one delivery. It has no modification time, so it is always fetched."""
    name = f"table {pipeline.source.table}" if pipeline.source.table else "the query"
    return Listing([Delivery(name, time.time_ns(), "", partial(_fetch, root, pipeline, since))], growing=True)


def table_names(root: Path, pipeline: Pipeline) -> list[str]:
    with _connection(root, pipeline) as connection:
        inspector = sa.inspect(connection)
        return sorted([*inspector.get_table_names(), *inspector.get_view_names()])


def takes_since(pipeline: Pipeline) -> bool:
    return "since" in _query(pipeline).compile().params


def _query(pipeline: Pipeline) -> sa.TextClause:
    """`source.query` as SQLAlchemy text, with `:since::date` rewritten so that the parameter is recognised."""
    return sa.text((pipeline.source.query or "").replace(":since::", "(:since)::"))


@contextmanager
def _fetch(root: Path, pipeline: Pipeline, since: date) -> Iterator[BinaryIO]:
    from lastgood.sources.cells import spell

    with tempfile.TemporaryFile() as file:
        with _connection(root, pipeline) as connection:
            result = connection.execution_options(yield_per=10_000).execute(_statement(pipeline, since))
            names = list(result.keys())
            if len(set(names)) < len(names):
                raise UsageError(f"{pipeline.file}: `source.query` returns two columns of one name. Rename one.")
            # A row of nulls carries the names when the result is empty. It is left out like any empty row.
            rows = (row for part in (result, [[None] * len(names)]) for row in part)
            file.writelines(
                json.dumps(dict(zip(names, row, strict=True)), default=spell).encode() + b"\n" for row in rows
            )
        file.seek(0)
        yield file


def _statement(pipeline: Pipeline, since: date) -> Any:
    source = pipeline.source
    if source.query:
        query = _query(pipeline)
        return query.bindparams(since=since) if takes_since(pipeline) else query
    schema, _, table = (source.table or "").rpartition(".")
    return sa.select(sa.text("*")).select_from(sa.table(table, schema=schema or None))


@contextmanager
def _connection(root: Path, pipeline: Pipeline) -> Iterator[sa.Connection]:
    """Yield a connection to `source.url` that never commits. Driver errors become UsageError or UnavailableError."""
    engine = _engine(root, pipeline)
    try:
        connection = engine.connect()
    except sa.exc.SQLAlchemyError as error:
        reason = driver_errors.reason_of_connecting(error, engine.url)
        if driver_errors.is_wrong_address(error):
            raise UsageError(f"{pipeline.file}: `source.url` cannot be opened: {reason}.") from None
        raise UnavailableError(
            f"{pipeline.name}: the database of `source.url` did not answer, or refused the login: {reason}."
        ) from None
    try:
        yield connection
    except sa.exc.StatementError as error:
        reason = driver_errors.reason_of(error)
        if driver_errors.may_pass(error):
            raise UnavailableError(
                f"{pipeline.name}: the database of `source.url` failed in mid-query: {reason}."
            ) from None
        key = "source.table" if pipeline.source.table else "source.query"
        raise UsageError(f"{pipeline.file}: `{key}` cannot be read: {reason}.") from None
    finally:
        connection.close()


def _engine(root: Path, pipeline: Pipeline) -> sa.Engine:
    options: dict[str, Any] = {"poolclass": sa.NullPool}
    try:
        url = sa.make_url(expand(pipeline.source.url or ""))
        if url.get_backend_name() in ("postgres", "postgresql"):
            driver = url.drivername.partition("+")[2] or "psycopg"
            url = url.set(drivername=f"postgresql+{driver}")
            options["execution_options"] = {"postgresql_readonly": True}
            options["connect_args"] = {"connect_timeout": 10} if driver.startswith("psycopg") else {}
        elif url.get_backend_name() == "sqlite":
            file = root / (url.database or "")
            if not file.is_file():
                raise UsageError(f"{pipeline.file}: the SQLite file that `source.url` names does not exist.")
            url = url.set(database=file.as_uri(), query={"mode": "ro", "uri": "true"})
        return sa.create_engine(url, **options)
    except ImportError as error:
        raise UsageError(f"{pipeline.file}: `source.url` needs the driver {error.name}. Install it.") from None
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(f"{pipeline.file}: `source.url` is not an address such as postgresql://host/name.") from None
