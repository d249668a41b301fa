"""Rows that people add to a table and that are not data: units under the header, totals, and notes at the end."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from lastgood.pipeline.source import Source
from lastgood.sources import intervals, numbers, periods, times
from lastgood.sources.cells import Block, Cells, Column
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import fold

TOTAL = (
    r"(?i)^(?:(?:grand|sub|overall|daily|weekly|monthly|annual)[- ]?)?"
    r"(?:totals?|totaa?le?|totalt|sum|summe|summa|suma|somme|gesamt\w*|insgesamt|average|mean|итого|合計|合计)"
    r"(?:[ :(].{0,30})?$|^.{1,20} total$"
)
A_TIME = f"{times.SPELLING}|{periods.SPELLING}|{intervals.SPELLING}|{times.COMPACT}"
A_NOTE = r"(?i)^(?:[#*©(]|(?:sources?|notes?|footnotes?|quelle|copyright|generated|downloaded|exported|end of)\b)"
MOST_UNIT_ROWS = 3
MOST_NOTES = 50


def left_out(blocks: list[Block], source: Source) -> list[Block]:
    """The blocks without the rows that are not data: units under the header, totals, and notes at the end."""
    time = [] if source.transform else list(map(fold, source.time))
    return [
        replace(block, read=partial(_read, block, time, position == 0, position == len(blocks) - 1))
        for position, block in enumerate(blocks)
    ]


def _read(block: Block, time: Collection[str], is_first: bool, is_last: bool) -> Cells:
    cells = block.read()
    if len(cells.lines) < 2 or len(cells.columns) < 2:
        return cells
    clock = [cells.columns[name] for name in time if name in cells.columns] or _first_column_of_times(cells)
    found = {
        "units": _units(cells, clock) if is_first else [],
        "a note": _notes(cells, clock) if is_last and clock else [],
        "totals": _labelled_totals(cells, clock) if clock else [],
    }
    if is_first and is_last and not found["totals"]:
        found["totals"] = _sums(cells, clock, [*found["units"], *found["a note"]])
    kinds = {row: kind for kind, rows in found.items() for row in rows}
    if not kinds:
        return cells
    summaries = {int(cells.lines[row]): kinds[row] for row in sorted(kinds)}
    return replace(cells.without(np.array(list(kinds))), summaries=summaries)


def _first_column_of_times(cells: Cells) -> list[Column]:
    for column in cells.columns.values():
        some = Column(column.values[:200], column.codes[:0])
        if 2 * some.matching(A_TIME).sum() >= (~some.blank).sum() > 0:
            return [column]
    return []


def _row(cells: Cells, row: int) -> list[str]:
    return [column.cell(row) for column in cells.columns.values()]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[^\w]*\d[\d\W]*(?:[eE][-+]?\d+)?", cell))


def _units(cells: Cells, clock: list[Column]) -> list[int]:
    """The positions of rows of units under the header: with no time and no number, and above numbers."""
    rows = range(min(MOST_UNIT_ROWS + 1, len(cells.lines)))
    first = next((row for row in rows if any(map(_is_number, _row(cells, row)))), 0)
    for row in range(first):
        pairs = zip(_row(cells, row), _row(cells, first), strict=True)
        units = [cell for cell, below in pairs if _is_number(below) and cell]
        if clock:
            is_units = not any(re.search(r"\d\d", re.sub(r"(?i)(UTC|GMT).*", "", part.cell(row))) for part in clock)
        else:
            units = [cell for cell in units if not numbers.is_no_value(cell)]
            is_units = len(units) > 1 or any(cell[0] in "[(" for cell in units)
        if not (units and is_units):
            return []
    return list(range(first))


def _notes(cells: Cells, clock: list[Column]) -> list[int]:
    """The positions of footnotes: the last rows, from one that starts like a note on, with only a first cell."""
    last, start = len(cells.lines) - 1, None
    for row in range(last, max(last - MOST_NOTES, 0), -1):
        text, *others = _row(cells, row)
        if any(others) or times.looks_like_one(text):
            break
        start = row if re.match(A_NOTE, text) else start
    return [] if start is None else list(range(start, last + 1))


def _labelled_totals(cells: Cells, clock: list[Column]) -> list[int]:
    """The positions of the rows of totals: those with a word such as "Total" in a time column (`clock`), or with a
    blank time, such a word elsewhere and no other text. A row with a time is data, even in a series called "Total"."""
    rows = {int(row) for part in clock for row in part.rows_where(part.matching(TOTAL))}
    timeless = clock[0].rows_where(clock[0].blank)
    if 0 < 2 * len(timeless) <= len(cells.lines):
        labelled, other = np.zeros(len(timeless), bool), np.zeros(len(timeless), bool)
        for column in cells.columns.values():
            is_label = column.matching(TOTAL)
            labelled |= is_label[column.codes[timeless]]
            other |= (column.matching(r"\pL") & ~is_label)[column.codes[timeless]]
        rows.update(timeless[labelled & ~other].tolist())
    return sorted(rows)


def _sums(cells: Cells, clock: list[Column], besides: list[int]) -> list[int]:
    """Return, in a list, the position of the first or last row if it sums the others in some column and has a blank
    time (`clock`). Without time columns, its first cell must be blank or like "Total". Ignores the rows `besides`."""
    rows = np.delete(np.arange(len(cells.lines)), besides)
    label = clock[0] if clock else next(iter(cells.columns.values()))
    for row in (int(rows[-1]), int(rows[0])) if len(rows) > 3 else ():
        if not label.cell(row) or (not clock and re.search(TOTAL, label.cell(row))):
            others = rows[rows != row]
            if any(_is_sum(column, row, others) for column in cells.columns.values()):
                return [row]
    return []


def _is_sum(column: Column, row: int, others: Ints) -> bool:
    values = numbers.Readings.of(column).likeliest[column.codes]
    is_term: Mask = np.nan_to_num(values[others]) != 0
    return bool(is_term.sum() > 2 and np.isclose(values[row], np.nansum(values[others]), rtol=1e-4))
