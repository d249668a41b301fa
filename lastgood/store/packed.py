"""Rows packed as an Arrow IPC stream, a day at a time, which is read a hundred times faster than SQL rows are."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

# Capitals keep these apart from users' columns, whose names are folded to lower case.
DELIVERY = "Delivery"
LINE = "Line"
DAY = "Day"
"""Days since 1970 in the pipeline's zone. A table without a time is kept as day 0."""
REPEAT = "Repeat"
POSITION = "Position"
"""When the row was new or changed in its delivery, counted in deliveries read. The later row wins a key."""
UNDONE = -1
"""The position of a row that was taken back."""
HELD = "Held"
"""Whether its delivery held the row when it was last read."""
ROLE = "Role"
"""Empty for a row as it was delivered."""
LABEL = 1
"""The role of a row from a file of labels. It never stands itself."""
LABELLED = 2
"""The role of a row's copy whose target is from a file of labels."""
STORED = (DELIVERY, POSITION, HELD, ROLE)
UNDATED = -100_000
"""The day, in 1696, under which labels without a time are staged, and wait for their rows."""

TYPES = {
    "number": pa.float64(),
    "text": pa.string(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "empty": pa.null(),
    "unsettled": pa.string(),
}
OWN_TYPES = {DELIVERY: pa.int32(), LINE: pa.int64(), DAY: pa.int32(), REPEAT: pa.int32()}
OWN_TYPES |= {POSITION: pa.int32(), HELD: pa.bool_(), ROLE: pa.int8()}
COMPRESSED_FROM_ROWS = 200
READ_BY_COLUMN_FROM_BYTES = 50_000


def schema_of(kinds: dict[str, str], *own: str) -> pa.Schema:
    return pa.schema({name: TYPES[kind] for name, kind in kinds.items()} | {name: OWN_TYPES[name] for name in own})


def pack(table: pa.Table) -> bytes:
    compression = "zstd" if len(table) >= COMPRESSED_FROM_ROWS else None
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue().to_pybytes())


def unpack(contents: Iterable[bytes], schema: pa.Schema) -> pa.Table:
    """Read Arrow IPC streams into one table with this schema. A column that a stream lacks is null in its rows."""
    runs: list[list[pa.Table]] = []
    wanted = set(schema.names)
    for content in contents:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if len(content) >= READ_BY_COLUMN_FROM_BYTES:
            names = pa.ipc.open_stream(content).schema.names
            options.included_fields = [place for place, name in enumerate(names) if name in wanted]
        table = pa.ipc.open_stream(content, options=options).read_all()
        table = table.select([name for name in table.schema.names if name in wanted])
        if not runs or runs[-1][0].schema != table.schema:
            runs.append([])
        runs[-1].append(table)
    return pa.concat_tables([conform(pa.concat_tables(run), schema) for run in runs] or [schema.empty_table()])


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if table.schema == schema:
        return table
    present = set(table.column_names)
    if present.issuperset(schema.names) and (selected := table.select(schema.names)).schema == schema:
        return selected
    columns = [
        _cast(table[field.name], field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def by_day(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Yield each day's number and its rows, which keep their order."""
    days = table[DAY].to_numpy()
    if (np.diff(days) < 0).any():
        order = np.argsort(days, kind="stable")
        table, days = table.take(order), days[order]
    starts = np.flatnonzero(np.diff(days, prepend=days[:1] - 1))
    for start, end in zip(starts, [*starts[1:], len(days)], strict=False):
        yield int(days[start]), table.slice(start, end - start)


def _cast(column: pa.ChunkedArray, wanted: pa.DataType) -> pa.ChunkedArray:
    """Cast a column to a type. A value that does not fit, as after the column changed its kind, becomes null."""
    if column.type == wanted or pa.types.is_nested(wanted):  # DuckDB gives lists back as another type of list.
        return column.cast(wanted)
    encoded = column.combine_chunks().dictionary_encode()
    values = [None] * len(encoded.dictionary)
    for position, value in enumerate(encoded.dictionary):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values[position] = value.cast(wanted).as_py()
    return pa.chunked_array([pa.array(values, wanted, from_pandas=True).take(encoded.indices)])
