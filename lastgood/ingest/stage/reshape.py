"""Brings a block of cells into long form: adds the columns that its file's path holds, and melts a wide layout."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import SERIES, Source
from lastgood.sources import numbers, times
from lastgood.sources.cells import Block, Cells, Column, Flaw, UnreadableError
from lastgood.sources.delivery import READABLE
from lastgood.sources.names import spellings
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import fold

FILENAME, FOLDER = "filename", "folder"
VALUE = "value"
"""Takes a wide layout's values in a pipeline with no model. A join's go to a column of its own name."""
HOUR = r"(?i)^(?:(?:he|hour[ _]?ending|hour|hr|h)[ _]?)?(\d\d?(?::\d\d){0,2}(?: ?[ap]m)?(?: ?- ?\d\d?:\d\d)?) ?h?$"


def path_columns(name: str) -> dict[str, str]:
    """The columns that a file's path can supply.

    >>> path_columns("data/store=San%20Jose/sales.csv.gz")
    {'filename': 'sales', 'folder': 'store=San%20Jose', 'store': 'San Jose'}
    """
    path = PurePosixPath(name)
    while path.suffix.lower() in READABLE:
        path = path.with_suffix("")
    pairs = (part.split("=", 1) for part in path.parts if "=" in part)
    return {FILENAME: path.name, FOLDER: path.parent.name} | {fold(key): unquote(value) for key, value in pairs}


def from_path(pipeline: Pipeline, name: str) -> dict[str, str]:
    """The values that the file path `name` gives to columns that the pipeline uses, such as `filename` or `store=7`."""
    named = {*spellings(pipeline), *map(fold, pipeline.source.key)}
    return {} if pipeline.source.url else {key: value for key, value in path_columns(name).items() if key in named}


def in_long_form(blocks: list[Block], pipeline: Pipeline, name: str) -> list[Block]:
    constants, source = from_path(pipeline, name), pipeline.source
    if not constants and source.layout == "long":
        return blocks

    def read(block: Block) -> Cells:
        cells = with_constants(block.read(), constants)
        if source.layout == "long":
            return cells
        features = pipeline.model.inputs if pipeline.model else ()
        join = pipeline.name.partition(".")[2]
        return melt(cells, source, pipeline.model.target if pipeline.model else join or VALUE, features)

    return [replace(block, read=partial(read, block)) for block in blocks]


def with_constants(cells: Cells, constants: Mapping[str, str]) -> Cells:
    """The cells with a column for each constant, such as one from the path, unless the file has that column."""
    added = {name: value for name, value in constants.items() if cells.columns and name not in cells.columns}
    everywhere = np.zeros(len(cells.lines), np.int64)
    columns = {name: Column(pa.array([value.strip()]), everywhere) for name, value in added.items()}
    return replace(cells, columns=cells.columns | columns, headers=cells.headers | {name: name for name in added})


def melt(cells: Cells, source: Source, target: str, features: tuple[str, ...] = ()) -> Cells:
    """Unpivot a wide table into one row for each value. The headers fill the time or series column that it lacks."""
    if not cells.columns:
        return cells
    axes = {fold(name): name for name in (*source.time, *source.series_columns)}
    lacking = [name for name in axes if name not in cells.columns]
    if len(lacking) > 1 and lacking[-1] == SERIES:  # It was only implied, and the file holds one series.
        cells = with_constants(cells, {lacking.pop(): target})
    if len(lacking) != 1:
        found = f"has no column {' or '.join(axes[name] for name in lacking)}" if lacking else "has all of them"
        raise UnreadableError(
            f"is read with `source.layout: wide`, where the headers fill one of the columns {', '.join(axes.values())}"
            f", but it {found}. Its columns are {', '.join(cells.headers.values())[:300]}."
        )
    [axis], value = lacking, fold(target)
    named = {*axes, *map(fold, (*features, *source.key, *source.types))} - {value}
    others = [name for name in cells.columns if name not in named]
    if axis in map(fold, source.time):
        labels = time_headers({name: cells.headers[name] for name in others}, source, axis == fold(source.time[0]))
    else:
        labels = {name: cells.headers[name] for name in others if not _is_text(cells.columns[name])}
    if not labels:
        raise UnreadableError(
            f"has no column {axes[axis]}, and no headers that could fill it. "
            f"Its columns are {', '.join(cells.headers.values())[:300]}."
        )
    stacked = _stacked([cells.columns[name] for name in labels])
    wanted = ~stacked.blank[stacked.codes].reshape(-1, len(labels))
    # An empty cell is no row, unless its line has features for a time to come, or a flaw that must be reported.
    wanted |= any(fold(name) in cells.columns.keys() - axes.keys() for name in features)
    for flaw in cells.flaws:
        wanted[flaw.rows] = True
    rows, places = np.nonzero(wanted)
    columns = {name: _take(column, rows) for name, column in cells.columns.items() if name in named}
    columns[axis] = _take(Column.of(pa.array(labels.values(), pa.string())), places)
    columns[value] = _take(stacked, np.flatnonzero(wanted))
    headers, values = [cells.headers[name] for name in labels], columns[value]
    not_numbers = Flaw(
        values.rows_where(_words(values, source.missing_in(value))),
        lambda row: f"column {headers[places[row]]}: {values.cell(row)[:40]!r} is not a number",
    )
    return replace(
        cells,
        columns=columns,
        headers={name: cells.headers[name] for name in columns if name in named - {axis}}
        | {axis: axes[axis], value: target},
        lines=cells.lines[rows],
        flaws=[*(_moved(flaw, rows) for flaw in cells.flaws), not_numbers],
        kinds={name: kind for name, kind in cells.kinds.items() if name in named},
    )


def time_headers(headers: Mapping[str, str], source: Source, are_dates: bool) -> dict[str, str]:
    """The headers that are dates, or else times of day, each as a cell would spell it."""
    spelled = pa.array(headers.values(), pa.string())
    if are_dates:
        column = Column.of(spelled)
        time_format = source.time_format if len(source.time) <= 1 else None
        try:
            fits = (times.parse(column, ZoneInfo("UTC"), time_format).days != times.NEVER)[column.codes]
        except times.AmbiguousError:  # They are dates, and the question is asked when they are read as the time.
            fits = column.matching(times.SPELLING)[column.codes]
    else:
        fits = np.asarray(pc.match_substring_regex(spelled, HOUR))
        spelled = pc.replace_substring_regex(spelled, HOUR, r"\1")
    return {name: label for name, label, is_time in zip(headers, spelled.to_pylist(), fits, strict=True) if is_time}


def _is_text(column: Column) -> bool:
    """Whether the column has words and not one number, as a column of weekdays or remarks does."""
    return bool(_words(column, ()).any()) and not numbers.Readings.of(column).readable.any()


def _words(column: Column, missing: Collection[str]) -> Mask:
    """Mark the column's distinct values that are not a number, blank, NA or the like, or a code in `missing`."""
    readings = numbers.Readings.of(column)
    empty = column.blank | column.matching(numbers.NO_VALUE) | numbers.spelled_as(column, readings, missing)
    return np.asarray(~readings.readable & ~empty)


def _stacked(columns: list[Column]) -> Column:
    """The columns' cells as one column, line by line."""
    starts = np.cumsum([0, *(len(column.values) for column in columns[:-1])])
    codes = np.column_stack([column.codes for column in columns]) + starts
    return _take(Column.of(pa.concat_arrays([column.values for column in columns])), codes.ravel())


def _take(column: Column, rows: Ints) -> Column:
    """The column at these rows, without the distinct values that none of them holds."""
    used, codes = np.unique(column.codes[rows], return_inverse=True)
    return Column(column.values.take(used), codes)


def _moved(flaw: Flaw, rows: Ints) -> Flaw:
    return Flaw(np.flatnonzero(np.isin(rows, flaw.rows)), lambda row: flaw.describe(int(rows[row])))
