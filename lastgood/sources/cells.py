"""What every format is read into: named columns of text, each row with its line number."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.errors import LastgoodError
from lastgood.sources import limits
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import fold

BLOCK_CELLS = 1_000_000


class UnreadableError(LastgoodError):
    """A delivery cannot be read at all. The message continues a sentence that starts with the delivery's name."""


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column of trimmed text, so that each distinct spelling is parsed only once."""

    values: pa.Array
    """Text, except in a column of times that were parsed and checked before, which may hold them as UTC timestamps."""
    codes: Ints

    @classmethod
    def of(cls, array: Any) -> "Column":
        if isinstance(array, pa.ChunkedArray):
            array = array.combine_chunks()
        if not _arrow_can_spell(array.type):
            array = pa.array([spell(value) for value in array.to_pylist()], pa.string())
        if not pa.types.is_dictionary(array.type) or array.null_count:
            plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
            array = plain.dictionary_encode(null_encoding="encode")
        distinct = array.dictionary
        if pa.types.is_timestamp(distinct.type) and distinct.type.tz == "UTC":
            # The same text as Arrow's own, which is many times slower for a time with a zone.
            distinct = pc.binary_join_element_wise(
                distinct.cast(pa.timestamp(distinct.type.unit)).cast("string"), "Z", ""
            )
        values = pc.utf8_trim_whitespace(distinct.cast(pa.string()).fill_null(""))
        return cls(values, array.indices.to_numpy())

    def cell(self, row: int) -> str:
        return str(self.values[self.codes[row]].as_py())

    def rows_where(self, chosen: Any) -> Ints:
        """The positions of the rows whose value is flagged in `chosen`, a mask over the column's distinct values."""
        mask = np.asarray(chosen)
        return np.flatnonzero(mask[self.codes]) if mask.any() else np.empty(0, np.int64)

    def matching(self, pattern: str) -> Mask:
        return np.asarray(pc.match_substring_regex(self.values, pattern))

    @cached_property
    def blank(self) -> Mask:
        return np.asarray(pc.equal(self.values, ""))

    @property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.values))


@dataclass(frozen=True)
class Flaw:
    """The rows that have one kind of fault, and a function that describes it for one row."""

    rows: Ints
    describe: Callable[[int], str]


@dataclass(frozen=True)
class Cells:
    """A block of a delivery as named columns of text, with each row's line number."""

    columns: dict[str, Column]
    """The columns, by folded name."""
    headers: dict[str, str]
    """Each column's name as the delivery spells it."""
    lines: Ints
    flaws: list[Flaw] = field(default_factory=list)
    delimiter: str | None = None
    """The delimiter of text. Empty for a workbook, and None for a format where a point is always the decimal mark."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The column types that the format itself declares."""
    unit: str = "line"
    """What `lines` counts. Empty where they only order the rows, and nobody could look one up."""
    data_file: tuple[str, int] | None = None
    """In a Delta table, the file that holds these rows, and how many rows the files before it have."""
    sparse: bool = False
    """Whether the format may leave a column out where it has no value."""
    omitted: dict[str, int] = field(default_factory=dict)
    """For each column that short lines leave out, the first such line."""
    is_only_line: bool = False
    """Whether its file has only one row, so that no other shows if its lines leave out empty cells."""
    summaries: dict[int, str] = field(default_factory=dict)
    """The lines that were left out as not data, and what they hold."""

    @classmethod
    def without_rows(cls, names: Sequence[str]) -> "Cells":
        return from_rows(names, [], [])

    def place(self, row: int) -> str:
        """Where the row is in its file, such as ", line 12", to follow the file's name in a message, or else ""."""
        if self.data_file:
            return f", row {self.lines[row] - self.data_file[1]} of {self.data_file[0]}"
        return place_of(self.unit, self.lines[row])

    def without(self, rows: Ints) -> "Cells":
        kept = np.delete(np.arange(len(self.lines)), rows)

        def moved(flaw: Flaw) -> Flaw:
            return Flaw(np.flatnonzero(np.isin(kept, flaw.rows)), lambda row: flaw.describe(int(kept[row])))

        columns = {name: Column.of(column.values.take(column.codes[kept])) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[kept], flaws=list(map(moved, self.flaws)))


@dataclass(frozen=True)
class Arrays:
    """Some columns of a block of rows as typed Arrow arrays, by case-folded name, with no row dropped or checked."""

    columns: dict[str, pa.Array]
    lines: Ints

    @classmethod
    def of(cls, table: pa.Table, lines: Ints) -> "Arrays":
        # Combining would copy even a single chunk.
        arrays = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns)
        return cls(dict(zip(map(fold, table.column_names), arrays, strict=True)), lines)


@dataclass(frozen=True)
class Block:
    """A part of a delivery that fits in memory: a function that reads it, and a digest to skip it if unchanged."""

    read: Callable[[], Cells]
    digest: str | None = None
    arrays: Callable[[Mapping[str, pa.DataType]], Callable[[], Arrays | None]] | None = None
    """A faster way to these columns, which text is parsed into these types for. It is called in the blocks' order, and
    returns the rest of the work, which any thread may do. That gives None if the block needs `read`."""


def are_distinct(header: Sequence[str]) -> bool:
    """Whether no two columns have the same folded name."""
    names = [name for name in map(fold, header) if name]
    return len(set(names)) == len(names)


def place_of(unit: str, line: int | None) -> str:
    return f", {unit} {line}" if unit and line else ""


def spell(value: Any) -> str:
    """A workbook's, database's or JSON value as a text file would hold it."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=str)
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        return value.date().isoformat()
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


def header_among(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[tuple[int, int], int]:
    """Find the header among a table's first rows: the row with most of the `wanted` column names, or else the first
    that is mostly filled. Return ((names matched, width), position). The pair ranks rival delimiters or sheets."""
    filled = [sum(1 for cell in row if cell.strip()) for row in rows]
    widths = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count)
    if not widths:
        raise UnreadableError("is empty: it has not even a header.")
    width = max(widths, key=lambda width: (widths[width], width))
    usual = min(width, int(np.median([count for count in filled if count]) + 0.5))
    named = [len({fold(cell) for cell in row}.intersection(wanted)) for row in rows[: limits.TITLE_ROWS + 1]]
    if max(named):
        best = max(range(len(named)), key=lambda position: (named[position], filled[position]))
    else:
        best = next(position for position, count in enumerate(filled) if count >= usual * 0.75)
    return (max(named), min(width, len(rows[best]))), best


def from_arrays(header: Sequence[str], arrays: Sequence[Any], lines: Ints, **details: Any) -> Cells:
    """Build cells from a header and columns, without empty rows, repeated headers and empty, unnamed columns."""
    refuse_too_wide(len(header))
    columns: dict[str, Column] = {}
    headers: dict[str, str] = {}
    for position, (spelled, array) in enumerate(zip(header, arrays, strict=True), 1):
        column, name = Column.of(array), fold(spelled) or f"column_{position}"
        if name in columns:
            if np.array_equal(column.codes, columns[name].codes) and column.values.equals(columns[name].values):
                continue
            raise UnreadableError(f"has two different columns named {spelled.strip()!r}. Rename one.")
        if fold(spelled) or not column.blank.all():
            columns[name], headers[name] = column, spelled.strip() or name
    kept = ~_filler(columns, headers, len(lines))
    if not kept.all():
        columns = {name: Column.of(column.values.take(column.codes[kept])) for name, column in columns.items()}
    return Cells(columns, headers, lines[kept], **details)


def from_rows(header: Sequence[str], rows: Sequence[Sequence[str]], lines: Sequence[int], **details: Any) -> Cells:
    columns = list(zip_longest(*rows, fillvalue=""))[: len(header)]
    columns += [("",) * len(rows)] * (len(header) - len(columns))
    arrays = [pa.array(column, pa.string()) for column in columns]
    return from_arrays(header, arrays, np.array(lines, np.int64), **details)


def from_table(table: pa.Table, lines: Ints, unit: str = "row") -> Cells:
    kinds = {fold(field.name): "date" for field in table.schema if pa.types.is_date(field.type)}
    kinds |= {fold(field.name): "timestamp" for field in table.schema if pa.types.is_timestamp(field.type)}
    arrays = [_nan_as_null(column) for column in table.columns]
    return from_arrays(table.column_names, arrays, lines, kinds=kinds, unit=unit)


def refuse_too_wide(columns: int) -> None:
    if columns > limits.COLUMNS:
        raise UnreadableError(f"has {columns:,} columns, over the limit of {limits.COLUMNS:,}. Deliver fewer.")


def _arrow_can_spell(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _arrow_can_spell(kind.value_type)
    others = (pa.string(), pa.large_string(), pa.bool_(), pa.float32(), pa.float64(), pa.date32())
    return kind in others or pa.types.is_integer(kind) or pa.types.is_timestamp(kind)


def _nan_as_null(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column


def _filler(columns: dict[str, Column], headers: dict[str, str], rows: int) -> Mask:
    empty, repeated = np.ones(rows, bool), np.ones(rows, bool)
    for name, column in columns.items():
        empty &= column.blank[column.codes]
        repeated &= np.asarray(pc.equal(column.values, headers[name]))[column.codes]
        if not empty.any() and not repeated.any():
            break
    return empty | repeated
