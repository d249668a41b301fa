"""Converts many small CSV files as one table, which saves the hundred or so Arrow calls that each would cost.

A batch must give each file exactly the rows that it would get by itself. How a cell is read can depend on the rest of
its file: the decimal mark, the order of day and month, a row of totals. So a batch is accepted only if every cell is
spelled in a plain way that needs no such evidence, and nothing is faulty or doubtful. Other files are read one by one.
"""

import codecs
from collections.abc import Collection, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from lastgood.errors import LastgoodError
from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import labels
from lastgood.ingest.stage.reader import DeliveryReader
from lastgood.ingest.stage.rows import Rows
from lastgood.pipeline.source import Source
from lastgood.sources import delimited, numbers
from lastgood.sources.cells import Cells, Column
from lastgood.sources.delivery import DELIMITED
from lastgood.store.data.deliveries import Shape
from lastgood.store.packed import LINE
from lastgood_core.arrays import Ints

FILE_BYTES = 250_000
BATCH_BYTES = 4_000_000
Form = tuple[bytes, tuple[str, ...]]
"""A file's header, and the columns that its path supplies. Files that agree in these make one table."""

_CLOCK = r"\d\d?(?::\d\d){0,2}(?: [AP]M)?"
# Without seconds, an offset such as -05:00 could be the end of an interval.
_TIME_OF_DAY = rf"(?:[ T](?:{_CLOCK}Z?|\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::?\d\d)?)?))?"
YEAR_FIRST = rf"^\d{{4}}[-/]\d\d?[-/]\d\d?{_TIME_OF_DAY}$"
YEAR_LAST = rf"^\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{{4}}){_TIME_OF_DAY}$"
TIME_PARTS = (YEAR_FIRST, r"^\d{1,4}$", r"^\d{5,14}$", r"^\d\d?(?::\d\d){1,2}(?: [AP]M)?$")


@dataclass(frozen=True)
class SmallFile:
    """A small CSV file in memory, to be converted in a batch with others."""

    header: bytes
    body: bytes
    """The lines after the header, ending in a newline."""
    constants: dict[str, str]
    """The columns that its path supplies."""

    @classmethod
    def read(cls, file: BinaryIO, name: str, size: int, constants: dict[str, str]) -> "SmallFile | None":
        """Read a small, delimited UTF-8 file with a header and rows, for a batch. None for any other file."""
        if size > FILE_BYTES or PurePosixPath(name.lower()).suffix not in DELIMITED:
            return None
        content = file.read(size)
        file.seek(0)
        header, _, body = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n").partition(b"\n")
        is_utf8 = content.isascii() or "\ufffd" not in content.decode(errors="replace")
        return cls(header + b"\n", body + b"\n", constants) if body and is_utf8 and body.count(b'"') % 2 == 0 else None

    @property
    def form(self) -> Form:
        return self.header, tuple(self.constants)


def suits(source: Source) -> bool:
    """Whether the source's small files may be parsed together: each line is one row, with its own start time."""
    is_reshaped = source.transform or source.aggregate or source.layout != "long"
    return bool(source.time) and source.marks == "start" and not (is_reshaped or source.url or source.encoding)


def converted(files: list[SmallFile], reader: DeliveryReader, wanted: Collection[str]) -> list[Rows] | None:
    """Each file's rows, or None if these files cannot be read together."""
    found: dict[Form, Iterator[Rows]] = {}
    for form in dict.fromkeys(file.form for file in files):
        if not (rows := _as_one_table([file for file in files if file.form == form], reader, wanted)):
            return None
        found[form] = iter(rows)
    return [next(found[file.form]) for file in files]


def _as_one_table(files: list[SmallFile], reader: DeliveryReader, wanted: Collection[str]) -> list[Rows] | None:
    counts = np.array([file.body.count(b"\n") for file in files])
    owners, settled = np.repeat(np.arange(len(files)), counts), deepcopy(reader.shape)
    try:
        cells = delimited.plain_rows(files[0].header, b"".join(file.body for file in files), wanted)
        if cells is None or len(cells.lines) != len(owners):
            return None
        cells = _with_constants(cells, files, owners)
        if not _is_plain(cells, reader.pipeline.source, reader.layout, settled):
            return None
        rows = reader.convert(cells)
    except LastgoodError:
        return None
    if rows.faults or rows.warnings or replace(reader.shape, categories=settled.categories) != settled:
        return None
    starts = np.cumsum(counts) - counts
    table = rows.table.set_column(rows.table.column_names.index(LINE), LINE, [cells.lines - starts[owners]])
    return [replace(rows, table=table.slice(start, count)) for start, count in zip(starts, counts, strict=True)]


def _with_constants(cells: Cells, files: list[SmallFile], owners: Ints) -> Cells:
    names = [name for name in files[0].constants if name not in cells.columns]
    added = {name: Column.of(pa.array([file.constants[name] for file in files]).take(owners)) for name in names}
    return replace(cells, columns=cells.columns | added, headers=cells.headers | {name: name for name in names})


def _is_plain(cells: Cells, source: Source, layout: Layout, shape: Shape) -> bool:
    """Whether every cell parses the same whichever rows are read with it, so that small files can be read as one."""
    if labels.times_beside_labels(cells, layout):
        return False  # Only its own cells show whether such a file holds labels.
    time_parts = (*TIME_PARTS, YEAR_LAST) if shape.date_order or source.time_format else TIME_PARTS
    mark = source.decimal or ("." if cells.delimiter == "," else shape.decimal)
    for name, column in cells.columns.items():
        if name in layout.time_parts:
            is_plain = any(column.matching(pattern).all() for pattern in time_parts)
        elif layout.kinds.get(name, shape.kinds.get(name)) in ("date", "timestamp"):
            is_plain = bool((column.matching(YEAR_FIRST) | column.blank).all())
        else:
            is_plain = _has_plain_numbers(numbers.Readings.of(column), mark, is_used=name in layout.named)
        if not is_plain:
            return False
    return True


def _has_plain_numbers(readings: numbers.Readings, mark: str | None, is_used: bool) -> bool:
    """Whether no cell needs the other decimal mark, is too large, or might be a code for "no value"."""
    possible = readings.point if mark == "." else np.append(readings.point, readings.comma)
    if is_used and readings.has_large_negatives and np.isin(possible, numbers.SENTINELS).any():
        return False
    if numbers.too_large(possible).any():
        return False
    if mark is None:
        return np.array_equal(readings.point, readings.comma, equal_nan=True)
    return not (np.isnan(readings.point if mark == "." else readings.comma) & readings.readable).any()
