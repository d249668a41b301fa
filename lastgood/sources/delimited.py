"""Reads CSV and its relatives in blocks, so memory is bounded and only the new part of a grown file is parsed."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lastgood.sources import cells, limits
from lastgood.sources.cells import Arrays, Block, Cells, Flaw, UnreadableError
from lastgood.sources.summaries import TOTAL
from lastgood.sources.text import Chunk, chunks
from lastgood_core.settings import fold

DELIMITERS = ",;\t|"
HEAD_BYTES = 2 * limits.LINE_BYTES

csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    header: list[str]
    header_line: int
    first_rows: list[list[str]] = field(repr=False)
    """The first rows after the header. They tell a short block whether the file's lines leave out empty last cells."""


def blocks(file: BinaryIO, wanted: Collection[str]) -> list[Block]:
    dialect = _dialect(file.read(HEAD_BYTES), wanted)
    cells.refuse_too_wide(len(dialect.header))
    file.seek(0)
    for _ in range(dialect.header_line):
        file.readline(HEAD_BYTES)
    found = chunks(file, dialect.header_line + 1, salt=repr(dialect))
    # With another delimiter, a point may part thousands.
    is_plain = dialect.delimiter == "," and cells.are_distinct(dialect.header)

    def arrays(chunk: Chunk, types: Mapping[str, pa.DataType]) -> Callable[[], Arrays | None]:
        return partial(_arrays, chunk, dialect, types)

    return [
        Block(partial(_read, one, dialect), one.digest, partial(arrays, one) if is_plain else None) for one in found
    ]


def plain_rows(header: bytes, body: bytes, wanted: Collection[str]) -> Cells | None:
    """Parse CSV quickly, or return None unless the header names every column and each line is one whole row."""
    dialect = _dialect(header + body[:HEAD_BYTES], wanted)
    if dialect.header_line != 1 or not all(map(fold, dialect.header)):
        return None
    return _row_per_line(body, dialect, 2, body.count(b"\n"))


def _dialect(start: bytes, wanted: Collection[str]) -> CsvDialect:
    """Detect the delimiter and the header: the pair under which the header names most of the `wanted` columns."""
    lines = list(islice(io.BytesIO(start), 2 * limits.TITLE_ROWS))
    head, found = [line.decode(errors="replace") for line in lines], b"".join(lines)
    absent = [delimiter for delimiter in DELIMITERS if delimiter.encode() not in found]
    candidates = []
    # Delimiters that the text lacks all give one column, so the first of them stands for the rest.
    for delimiter in (one for one in DELIMITERS if one not in absent[1:]):
        with suppress(csv.Error):
            reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
            rows = [(row, reader.line_num) for row in reader]
            merit, position = cells.header_among([row for row, _ in rows], wanted)
            candidates.append((merit, CsvDialect(delimiter, *rows[position], [row for row, _ in rows[position + 1 :]])))
    if not candidates or any("\0" in name for name in max(candidates, key=lambda pair: pair[0])[1].header):
        raise UnreadableError(f"is not a table of text, or has a line over the limit of {limits.LINE_BYTES:,} bytes.")
    return max(candidates, key=lambda pair: pair[0])[1]


def _read(chunk: Chunk, dialect: CsvDialect) -> Cells:
    content = chunk.content()
    found = _row_per_line(content, dialect, chunk.first_line, chunk.lines)
    return found or _line_by_line(content.decode(errors="replace"), dialect, chunk.first_line)


def _arrays(chunk: Chunk, dialect: CsvDialect, types: Mapping[str, pa.DataType]) -> Arrays | None:
    names = {str(place): name for place, name in enumerate(map(fold, dialect.header)) if name in types}
    content, by_place = chunk.content(), {place: types[name] for place, name in names.items()}
    # Times are left as text unless the first row's have the type that was asked for, which one with an offset has not.
    if _with_arrow(content[: content.find(b"\n") + 1], dialect, 1, by_place) is None:
        by_place |= {place: pa.string() for place, kind in by_place.items() if pa.types.is_timestamp(kind)}
    table = _with_arrow(content, dialect, chunk.lines, by_place)
    if table is None or not names:
        return None
    return Arrays.of(table.rename_columns(names), np.arange(chunk.first_line, chunk.first_line + chunk.lines))


def _row_per_line(content: bytes, dialect: CsvDialect, first_line: int, count: int) -> Cells | None:
    types = dict.fromkeys(map(str, range(len(dialect.header))), pa.dictionary(pa.int32(), pa.string()))
    if (table := _with_arrow(content, dialect, count, types)) is None:
        return None
    lines = np.arange(first_line, first_line + count)
    return cells.from_arrays(dialect.header, table.columns, lines, delimiter=dialect.delimiter)


def _with_arrow(content: bytes, dialect: CsvDialect, count: int, types: dict[str, pa.DataType]) -> pa.Table | None:
    """Parse CSV with Arrow, keeping the columns in `types`, which is keyed by position ("0", "1", ...). Return None if
    a value does not fit its type or the `count` lines are not one row each, since Arrow gives no line numbers."""
    has_quotes = b'"' in content
    if has_quotes and (f'{dialect.delimiter} "'.encode() in content or content.count(b'"') % 2):
        return None
    names = [str(position) for position in range(len(dialect.header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=has_quotes and '"'),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == count else None


def _line_by_line(text: str, dialect: CsvDialect, first_line: int) -> Cells:
    header = dialect.header
    named = max(position for position, name in enumerate(header, 1) if name.strip())
    rows, lines, wrong = [], [], {}
    omitted: dict[str, int] = {}
    records = [
        found for found in _records(text, dialect.delimiter, first_line) if found[2] or "".join(found[1]).strip()
    ]
    cut = _cut_off(
        [row for _, row, _ in records],
        named,
        dialect.first_rows if first_line > dialect.header_line + 1 else [],
        text.endswith("\n"),
    )
    for position, (line, row, problem) in enumerate(records):
        if len(row) == len(header) + 1 and re.search(TOTAL, row[-1]) and not row[0].strip():
            continue  # Google Analytics labels its totals in a cell beyond the header.
        if not problem and len(row) < named and position not in cut:
            omitted = dict.fromkeys(map(fold, header[len(row) : named]), line) | omitted
        elif not problem and len(row) < named:
            problem = f"column {header[len(row)].strip()}: the line is cut off after {len(row)} of {named} cells"
            # What is left of its last cell must not pass for a time: 2024-01-1 would halt the wrong day.
            row[-1] += "..."
        if not problem and any(cell.strip() for cell in row[len(header) :]):
            problem = f"after column {header[named - 1].strip()}: {len(row)} cells under a header of {named}"
        if problem:
            wrong[line] = problem
        rows.append(row[: len(header)])
        lines.append(line)
    found = cells.from_rows(header, rows, lines, delimiter=dialect.delimiter)
    flawed = np.flatnonzero(np.isin(found.lines, list(wrong)))
    flaw = Flaw(flawed, lambda row: wrong[int(found.lines[row])])
    return replace(found, flaws=[flaw], omitted=omitted, is_only_line=sum(map(any, dialect.first_rows)) == 1)


def _cut_off(rows: list[list[str]], width: int, earlier: list[list[str]], ends_in_newline: bool) -> set[int]:
    """The positions of the rows shorter than `width` that were truncated, rather than omitting empty last cells. A
    short row is whole if most other rows, with the `earlier` ones, are empty there too, or if it has its line end and
    others are as short. A row of one cell always counts as truncated."""
    short = [position for position, row in enumerate(rows) if len(row) < width]
    if not short:
        return set()
    every = [row for row in (*earlier, *rows) if len(row) > 1]
    lengths = Counter(map(len, every))
    reaches = Counter(len(row) - next((at for at, cell in enumerate(row[::-1]) if cell.strip()), 0) for row in every)
    cut = set()
    for position in short:
        length = len(rows[position])
        is_ended = ends_in_newline or position < len(rows) - 1
        longer = sum(count for reach, count in reaches.items() if reach > length)
        is_usually_empty = 2 * longer < len(every) - 1 or (len(every) == 1 and is_ended)
        neighbours = (*rows[max(position - 1, 0) : position], *rows[position + 1 : position + 2])
        is_habit = lengths[length] > 2 or length in map(len, neighbours)
        if length < 2 or not (is_usually_empty or (is_habit and is_ended)):
            cut.add(position)
    return cut


def _records(text: str, delimiter: str, first_line: int) -> Iterator[tuple[int, list[str], str | None]]:
    """Yield (line number, cells, problem) for each CSV row. A quote that never closes spoils only its own line."""
    lines = io.StringIO(text, newline="\n").readlines()
    start = 0
    while start < len(lines):
        reader = csv.reader(
            map(lines.__getitem__, range(start, len(lines))), delimiter=delimiter, skipinitialspace=True
        )
        offset = start
        with suppress(csv.Error):
            for row in reader:
                end = offset + reader.line_num
                if (end > start + 1 or end == len(lines)) and not _well_quoted(lines[start:end], delimiter):
                    break
                yield first_line + start, row, None
                start = end
        if start < len(lines):
            row = lines[start].rstrip("\r\n").split(delimiter)
            cell = next((place for place, cell in enumerate(row, 1) if cell.count('"') % 2 or "\r" in cell), 1)
            yield first_line + start, row, f"column {cell}: a quote that is not closed, or a stray control character"
            start += 1


def _well_quoted(lines: list[str], delimiter: str) -> bool:
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
