"""Inserts many rows through the driver: SQLAlchemy's own work on each row would take ten times as long."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa

CELLS_PER_INSERT = 2_000
CELLS_AT_ONCE = 500_000


def insert(connection: sa.Connection, into: str, rows: pa.Table, *, microseconds: bool = False) -> None:
    """`into` is the table with its columns, as SQL. Set `microseconds` for a table that SQLAlchemy reads and writes."""
    driver: Any = connection.connection.driver_connection
    write = _insert_in_sqlite if connection.dialect.name == "sqlite" else _copy_to_postgres
    step = CELLS_AT_ONCE // rows.num_columns
    try:
        for start in range(0, len(rows), step):
            arrays = [column.combine_chunks() for column in rows.slice(start, step).columns]
            write(driver, into, [_spelled(connection, array, microseconds) for array in arrays])
    except connection.dialect.loaded_dbapi.OperationalError as error:
        raise sa.exc.OperationalError(None, None, error) from error


def as_text(connection: sa.Connection, moments: pa.Array, microseconds: bool = False) -> pa.Array:
    """In UTC, with the offset. With `microseconds`, as SQLAlchemy spells times, which on SQLite is without one.

    `+00:00` sorts before a fraction of a second, as `Z` would not, so the text's order is the order in time.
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


def _insert_in_sqlite(driver: Any, into: str, arrays: list[pa.Array]) -> None:
    """Hundreds of rows to a statement, which is three times as fast as one each."""
    cells = np.empty((len(arrays[0]), len(arrays)), object)
    for position, array in enumerate(arrays):
        encoded = pc.dictionary_encode(array, null_encoding="encode")
        cells[:, position] = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()]
    # An error undoes the whole transaction, so SQLite need keep no journal for undoing one statement.
    start, row = f"INSERT OR FAIL INTO {into} VALUES ", f"({','.join('?' * len(arrays))})"
    together = max(CELLS_PER_INSERT // len(arrays), 1)
    whole = len(cells) // together * together
    if whole:
        statements = cells[:whole].reshape(-1, together * len(arrays)).tolist()
        driver.executemany(start + ",".join([row] * together), statements)
    driver.executemany(start + row, cells[whole:].tolist())
