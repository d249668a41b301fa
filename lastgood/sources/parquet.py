"""Reads Parquet in blocks that follow its row groups, so that only the changed groups of a grown file are decoded."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from lastgood.sources import cells, limits
from lastgood.sources.cells import BLOCK_CELLS, Arrays, Block, Cells, UnreadableError
from lastgood_core.arrays import Ints
from lastgood_core.settings import fold


def blocks(file: BinaryIO) -> list[Block]:
    with _damage_named():
        parquet, groups = _opened(file)
        names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
        step, first_row = BLOCK_CELLS // max(len(names), 1), 1
        found: list[Block] = []
        for numbers in _runs(groups, step):
            rows, digest = sum(groups[number].num_rows for number in numbers), _digest(file, parquet, numbers)
            run = RowGroups(parquet, numbers, names, step, first_row, rows)
            arrays = replace(run).arrays  # With a position of its own.
            starts = range(0, rows, step)
            found += [Block(partial(run.read, at), f"{digest}+{at}", partial(arrays, at)) for at in starts]
            first_row += rows
    empty = parquet.schema_arrow.empty_table().select(names)
    return found or [Block(partial(cells.from_table, empty, np.empty(0, np.int64)))]


def whole_file(file: BinaryIO, columns: Collection[str], step: int) -> "RowGroups":
    """Open a reader over all rows of a Parquet file, `step` at a time, for those of `columns` that the file has."""
    with _damage_named():
        parquet, groups = _opened(file)
        names = [name for name in parquet.schema_arrow.names if name in columns]
        return RowGroups(parquet, list(range(len(groups))), names, step, 1, parquet.metadata.num_rows)


def _opened(file: BinaryIO) -> tuple[pq.ParquetFile, list[pq.RowGroupMetaData]]:
    # In nanoseconds, the year 9999 of an open-ended time would overflow.
    parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
    cells.refuse_too_wide(len(parquet.schema_arrow))
    groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
    _refuse_too_large(parquet, groups, os.fstat(file.fileno()).st_size)
    return parquet, groups


def int96_columns(file: BinaryIO) -> list[str]:
    """The columns in Spark's and Hive's encoding of times, which names no zone and holds instants in UTC."""
    with _damage_named():
        return _int96_columns(pq.ParquetFile(file))


def _int96_columns(parquet: pq.ParquetFile) -> list[str]:
    return [column.path for column in parquet.schema if column.physical_type == "INT96"]


def _in_usual_types(table: pa.Table, parquet: pq.ParquetFile) -> pa.Table:
    """The table with INT96 times in UTC, and without string views, which few of Arrow's functions take."""
    types = {field.name: pa.large_string() for field in table.schema if pa.types.is_string_view(field.type)}
    types |= dict.fromkeys(_int96_columns(parquet), pa.timestamp("us", "UTC"))
    fields = [field.with_type(types.get(field.name, field.type)) for field in table.schema]
    return table.cast(pa.schema(fields)) if types else table


@dataclass
class RowGroups:
    """A sequential reader of neighbouring row groups. It reaches a row only by decoding those before it."""

    parquet: pq.ParquetFile
    groups: list[int]
    names: list[str]
    step: int
    first_row: int
    rows: int
    _unread: Iterator[pa.RecordBatch] = field(init=False)
    _position: int | None = None

    def read(self, start: int) -> Cells:
        with _damage_named():
            return cells.from_table(*self.table(start, self.names))

    def arrays(self, start: int, wanted: Collection[str]) -> Callable[[], Arrays | None]:
        """Read the `wanted` columns of the Parquet block at row `start`, and return a function that gives them as Arrow
        arrays. That gives None if two of the file's columns have the same case-folded name."""
        if not cells.are_distinct(self.names):
            return lambda: None
        return partial(Arrays.of, *self.table(start, [name for name in self.names if fold(name) in wanted]))

    def table(self, start: int, names: list[str]) -> tuple[pa.Table, Ints]:
        """Read the Parquet block at row `start`, and return its table and its rows' numbers in the file, from 1.

        `names` must be the same in each call. It is fastest in order, since going back starts from the first row.
        """
        with _damage_named():
            if self._position is None or start < self._position:
                self._unread, self._position = self.parquet.iter_batches(self.step, self.groups, names), 0
            # Arrow also ends a batch where a column of categories passes into the next row group.
            batches, end = [], min(start + self.step, self.rows)
            while self._position < end and (batch := next(self._unread, None)) is not None:
                batches += [batch] if self._position >= start else []
                self._position += len(batch)
            if self._position != end or sum(map(len, batches)) != end - start:
                raise OSError("its rows are not as many as it says")
            if end == self.rows:
                self._unread, self._position = iter(()), None  # Frees the reader's buffers.
            table = _in_usual_types(pa.Table.from_batches(batches), self.parquet)
            return table, np.arange(start, end) + self.first_row


def _refuse_too_large(parquet: pq.ParquetFile, groups: list[pq.RowGroupMetaData], size: int) -> None:
    unpacked = sum(group.total_byte_size for group in groups)
    most_cells = max(size * limits.PARQUET_CELLS_PER_BYTE, limits.ALWAYS_PARQUET_CELLS)
    rows = sum(max(group.num_rows, 0) for group in groups)
    if unpacked > limits.unpacked_bytes(size) or rows * max(parquet.metadata.num_columns, 1) > most_cells:
        raise UnreadableError("unpacks to more than the limit for its size. Deliver it in smaller files.")
    if sum(len(_bytes_of(group)) for group in groups) > 2 * size:
        raise UnreadableError("cannot be read as Parquet (its row groups do not fit in it). Deliver it again.")


def _runs(groups: list[pq.RowGroupMetaData], step: int) -> Iterator[list[int]]:
    """Yield the indices of consecutive row groups, in runs of at least half of `step` rows, except for the last."""
    run, rows = [], 0
    for number, group in enumerate(groups):
        run.append(number)
        rows += group.num_rows
        if rows >= step // 2 or number == len(groups) - 1:
            yield run
            run, rows = [], 0


def _digest(file: BinaryIO, parquet: pq.ParquetFile, numbers: list[int]) -> str:
    """A hash of these row groups' bytes and of the file's schema."""
    digest = xxhash.xxh3_128(parquet.schema_arrow.remove_metadata().serialize())
    for number in numbers:
        span = _bytes_of(parquet.metadata.row_group(number))
        for start in span[:: 1 << 20]:
            digest.update(os.pread(file.fileno(), min(1 << 20, span.stop - start), start))
    return digest.hexdigest()


def _bytes_of(group: pq.RowGroupMetaData) -> range:
    chunks = [group.column(number) for number in range(group.num_columns)]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    ends = [start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True)]
    return range(min(starts), max(ends)) if chunks and group.num_rows > 0 else range(0)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UnreadableError(f"cannot be read as Parquet ({str(error).strip()}). Deliver it again.") from None
