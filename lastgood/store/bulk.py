"""Inserts and reads many rows through the driver: SQLAlchemy's own work on each row would take ten times as long."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

CELLS_PER_INSERT = 2_000
CELLS_AT_ONCE = 500_000
Constants = Mapping[str, int | str]


def insert(connection: sa.Connection, into: str, rows: pa.Table, *, microseconds: bool = False) -> None:
    """Bulk-insert rows through the database's driver. `into` is the table with its columns, as SQL.

    Set `microseconds` for a table that SQLAlchemy reads, so that times are written in its format.
    """
    write = _insert_in_sqlite if connection.dialect.name == "sqlite" else _copy_to_postgres
    with _driver(connection) as driver:
        for arrays in _pieces(connection, rows, microseconds):
            write(driver, into, arrays)


def insert_numbered(connection: sa.Connection, table: str, constants: Constants, rows: pa.Table) -> None:
    """Insert the rows with their `position`, counted from 0, and with columns that are the same in all of them.

    SQLite spends most of an insert on binding parameters, so only the cells that differ are bound.
    """
    into = f"{table} ({', '.join([*constants, 'position', *rows.column_names])})"
    if connection.dialect.name != "sqlite":
        leading = [*(pa.repeat(value, len(rows)) for value in constants.values()), np.arange(len(rows))]
        names = [*constants, "position", *rows.column_names]
        insert(connection, into, pa.table([*leading, *rows.columns], names), microseconds=True)
        return
    position = 0
    with _driver(connection) as driver:
        for arrays in _pieces(connection, rows, microseconds=True):
            cells, together = _cells(arrays), CELLS_PER_INSERT // 4 // len(arrays)
            for start in range(0, len(cells), together):
                some = cells[start : start + together]
                statement = _numbered_insert(into, len(constants), *some.shape)
                driver.execute(statement, [*constants.values(), position, *some.ravel().tolist()])
                position += len(some)


def select(connection: sa.Connection, query: str, parameters: Sequence[object], schema: pa.Schema) -> pa.Table:
    """Run a query, with a `?` for each parameter, and return its rows as an Arrow table with this schema.

    On SQLite, times must be stored as SQLAlchemy writes them: in UTC, without an offset.
    """
    with _driver(connection) as driver:
        if connection.dialect.name == "sqlite":
            found = driver.execute(query, parameters).fetchall()
        else:
            found = driver.execute(query.replace("?", "%s"), parameters, binary=True).fetchall()
    arrays = [pa.array([row[place] for row in found]) for place in range(len(schema))]
    for place, field in enumerate(schema):
        if pa.types.is_timestamp(field.type) and arrays[place].type == pa.string():
            arrays[place] = arrays[place].cast(pa.timestamp("us"))
    return pa.table([array.cast(field.type) for array, field in zip(arrays, schema, strict=True)], schema=schema)


@contextmanager
def _driver(connection: sa.Connection) -> Iterator[Any]:
    try:
        yield connection.connection.driver_connection
    except connection.dialect.loaded_dbapi.OperationalError as error:
        raise sa.exc.OperationalError(None, None, error) from error


def _pieces(connection: sa.Connection, rows: pa.Table, microseconds: bool) -> Iterator[list[pa.Array]]:
    step = CELLS_AT_ONCE // rows.num_columns
    for start in range(0, len(rows), step):
        yield [_spelled(connection, one.combine_chunks(), microseconds) for one in rows.slice(start, step).columns]


@lru_cache(maxsize=64)
def _numbered_insert(into: str, constants: int, rows: int, columns: int) -> str:
    """The SQL of a multi-row insert, whose parameters are the constants, the first position, and each row's cells."""
    shared = "".join(f"?{number + 1}," for number in range(constants + 1)).rstrip(",")
    each = ",".join(f"({row}{',?' * columns})" for row in range(rows))
    cells = "".join(f",column{number + 2}" for number in range(columns))
    return f"INSERT OR FAIL INTO {into} SELECT {shared} + column1{cells} FROM (VALUES {each})"


def as_text(connection: sa.Connection, moments: pa.Array, microseconds: bool = False) -> pa.Array:
    """Format timestamps as UTC text that sorts in order of time, such as "2024-03-01 05:00:00+00:00".

    With `microseconds` the format is SQLAlchemy's: always six decimals, and on SQLite no offset.
    """
    text = moments.cast(pa.timestamp("us")).cast(pa.string())
    text = text if microseconds else pc.replace_substring(text, ".000000", "")
    offset = "" if microseconds and connection.dialect.name == "sqlite" else "+00:00"
    return pc.binary_join_element_wise(text, offset, "")


def _spelled(connection: sa.Connection, array: pa.Array, microseconds: bool) -> pa.Array:
    if not pa.types.is_timestamp(array.type):
        return array.cast(pa.string()) if pa.types.is_date(array.type) else array
    encoded = array.dictionary_encode(null_encoding="encode")
    return pa.DictionaryArray.from_arrays(encoded.indices, as_text(connection, encoded.dictionary, microseconds))


def _copy_to_postgres(driver: Any, into: str, arrays: list[pa.Array]) -> None:
    content = io.BytesIO()
    table = pa.Table.from_arrays(arrays, [str(position) for position in range(len(arrays))])
    pyarrow.csv.write_csv(table, content, pyarrow.csv.WriteOptions(include_header=False))
    with driver.cursor().copy(f"COPY {into} FROM STDIN (FORMAT csv, ENCODING 'UTF8')") as copy:
        copy.write(content.getbuffer())


def _cells(arrays: list[pa.Array]) -> Any:
    """The arrays as one NumPy array of Python objects, row × column."""
    cells = np.empty((len(arrays[0]), len(arrays)), object)
    for position, array in enumerate(arrays):
        if pa.types.is_floating(array.type) and not array.null_count:
            cells[:, position] = array.to_numpy()
        else:
            encoded = pc.dictionary_encode(array, null_encoding="encode")
            cells[:, position] = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()]
    return cells


def _insert_in_sqlite(driver: Any, into: str, arrays: list[pa.Array]) -> None:
    """Insert the arrays with hundreds of rows to a statement, which is three times as fast as one each."""
    cells = _cells(arrays)
    # An error undoes the whole transaction, so SQLite need keep no journal for undoing one statement.
    start, row = f"INSERT OR FAIL INTO {into} VALUES ", f"({','.join('?' * len(arrays))})"
    together = max(CELLS_PER_INSERT // len(arrays), 1)
    whole = len(cells) // together * together
    if whole:
        statements = cells[:whole].reshape(-1, together * len(arrays)).tolist()
        driver.executemany(start + ",".join([row] * together), statements)
    driver.executemany(start + row, cells[whole:].tolist())
