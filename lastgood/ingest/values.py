"""Gives each column of a block its kind and its values, and names the cells that are not of that kind."""

from dataclasses import dataclass, field
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.sources import numbers, times
from lastgood.sources.cells import Cells, Column, Flaw
from lastgood.sources.times import NEVER, AmbiguousError
from lastgood.store.packed import TYPES
from lastgood_training.arrays import Mask

CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\x{fffd}]"


@dataclass(frozen=True)
class Values:
    array: pa.Array
    flaw: Flaw
    """Its cells are empty in `array`."""
    no_value: Flaw | None = None
    """Cells such as NA among numbers, which are taken as empty."""


@dataclass
class Converter:
    cells: Cells
    zone: ZoneInfo
    stated_mark: str | None = None
    earlier_mark: str | None = None
    _readings: dict[str, numbers.Readings] = field(default_factory=dict)

    def kind(self, name: str) -> str:
        return self.cells.kinds.get(name) or numbers.kind_of(self.cells.columns[name], self.readings(name))

    def readings(self, name: str) -> numbers.Readings:
        if name not in self._readings:
            self._readings[name] = numbers.Readings.of(self.cells.columns[name])
        return self._readings[name]

    def values(self, name: str, kind: str, inferred: bool = False) -> Values:
        """Where numbers were only `inferred`, a code such as 00123 is a bad cell, since it would lose digits."""
        if kind == "empty":
            return Values(pa.nulls(len(self.cells.lines)), self.flaw(name, np.zeros(0, bool), ""))
        if kind == "number":
            return self._numbers(name, inferred)
        return self._times(name, kind) if kind in ("date", "timestamp") else self._text(name)

    def flaw(self, name: str, wrong: Mask, problem: str) -> Flaw:
        return flaw_in(self.cells.columns[name], self.cells.headers[name], wrong, problem)

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark that the block's cells show, where any do."""
        if self.cells.delimiter is None:
            return None
        return numbers.mark_of(
            sum(self.readings(name).lean for name in self.cells.columns if self.kind(name) == "number")
        )

    def _numbers(self, name: str, inferred: bool) -> Values:
        column, readings = self.cells.columns[name], self.readings(name)
        mark = self._mark_for(name) if readings.two_ways.any() else "."
        unread = ~readings.readable & ~column.blank
        no_value = column.matching(numbers.NO_VALUE) if unread.any() else unread.copy()
        if inferred:
            unread |= column.matching(numbers.CODE)
        return Values(
            pa.array(readings.numbers(mark), mask=unread | column.blank).take(column.codes),
            self.flaw(name, unread & ~no_value, "is not a number"),
            self.flaw(name, no_value, "is taken as empty"),
        )

    def _mark_for(self, name: str) -> str:
        column, readings, delimiter = self.cells.columns[name], self.readings(name), self.cells.delimiter
        example = int(column.rows_where(readings.two_ways)[0])
        has_point = "." in column.cell(example)
        if delimiter is None and has_point:
            return "."
        # A comma between cells goes with a point in numbers. Other files may well have a point between thousands.
        usual = "." if delimiter == "," else None
        mark = self.stated_mark or numbers.mark_of(readings.lean) or self.mark or usual or self.earlier_mark
        if not mark and has_point and (delimiter != ";" and not (readings.point % 1 == 0).any()):
            return "."
        if not mark:
            raise AmbiguousError(
                f"has the number {column.cell(example)} in column {self.cells.headers[name]} "
                f"({self.cells.unit} {self.cells.lines[example]}), where the mark may part thousands or decimals. "
                'Set `source.decimal` to "." or ",".'
            )
        return mark

    def _text(self, name: str) -> Values:
        column = self.cells.columns[name]
        wrong = column.matching(CONTROL)
        values = pc.replace_substring(pc.replace_substring(column.values, "\r\n", "\n"), "\xa0", " ")
        values = pc.utf8_normalize(values, "NFC")
        values = pc.if_else(column.blank | wrong, None, values)
        return Values(values.take(column.codes), self.flaw(name, wrong, "is not text"))

    def _times(self, name: str, kind: str) -> Values:
        column = self.cells.columns[name]
        parsed = times.parse(column, self.zone)
        unread = parsed.days == NEVER
        counts = np.where(unread, 0, parsed.days).astype(np.int32) if kind == "date" else parsed.moments
        values = pa.array(counts, mask=unread).cast(TYPES[kind])
        return Values(values.take(column.codes), self.flaw(name, unread & ~column.blank, f"is not a {kind}"))


def flaw_in(column: Column, header: str, wrong: Mask, problem: str) -> Flaw:
    """`wrong` marks distinct values."""
    return Flaw(column.rows_where(wrong), lambda row: _describe(header, column.cell(row), problem))


def _describe(header: str, cell: str, problem: str) -> str:
    shown = repr(cell if len(cell) <= 40 else cell[:40] + "...")
    if "\ufffd" in cell:
        problem = "holds bytes that are not text. Save the file as UTF-8, or set `source.encoding`"
    elif pc.match_substring_regex(cell, CONTROL).as_py():
        problem = "holds a control character"
    return f"column {header}: {shown} {problem}" if cell else f"column {header}: the cell is empty"
