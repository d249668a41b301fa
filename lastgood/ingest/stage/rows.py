"""Converts a block of cells into typed rows with their times, and reports the cells and rows that are invalid."""

import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple, dataclass, field
from datetime import UTC, date, datetime
from functools import cache, cached_property, partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.errors import UsageError
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Fault, with_kinds
from lastgood.ingest.stage import series
from lastgood.ingest.stage.categories import Categories
from lastgood.pipeline.file import Pipeline
from lastgood.sources import limits, numbers, time_marks, times
from lastgood.sources.cells import Cells, Column, Flaw
from lastgood.sources.times import NEVER, AmbiguousError
from lastgood.store.data.deliveries import OPEN_KINDS, Shape
from lastgood.store.packed import DAY, LABEL, LINE, REPEAT, ROLE, TYPES, UNDATED
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import day_number
from lastgood_core.settings import TIME

TOO_LARGE = "is too large for a model. If it stands for an empty cell, list it in `source.missing`"
CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\x{fffd}]"
FULL_DATE = r"(?i)^\d{4}-\d\d-\d\d$|^(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ][a-z]{3}[- ]|[a-z]{3} \d\d?, )(19|20)\d\d$"
SHOWN = 5
SOURCE_TIME = "source_time"
"""The stored name of a column called `time` that is no part of the rows' time."""


@dataclass(frozen=True)
class Values:
    """One converted column, with the cells that could not be converted."""

    array: pa.Array
    flaw: Flaw
    """The bad cells, which are empty in `array`."""
    no_value: Flaw | None = None
    """Cells such as NA among numbers, which are taken as empty."""


@dataclass
class Converter:
    """Converts one block's columns of text to numbers, text or times."""

    cells: Cells
    zone: ZoneInfo
    stated_mark: str | None = None
    earlier_mark: str | None = None
    missing_in: Callable[[str], Collection[str]] = lambda _: ()
    """Each column's codes for an empty number."""
    categories: Categories = field(default_factory=Categories)
    date_orders: dict[str, str] = field(default_factory=dict)
    """Each date column's order of day and month, as in `Shape`. It gains those that the cells settle."""
    _readings: dict[str, numbers.Readings] = field(default_factory=dict)

    @classmethod
    def of(cls, cells: Cells, pipeline: Pipeline, layout: Layout, shape: Shape) -> "Converter":
        """A converter with the pipeline's settings, and with what earlier deliveries have settled in `shape`."""
        source, categories = pipeline.source, Categories(layout.spelling_rules(cells.columns), shape.categories)
        return cls(
            cells, pipeline.zone, source.decimal, shape.decimal, source.missing_in, categories, shape.date_orders
        )

    def kind(self, name: str) -> str:
        return self.cells.kinds.get(name) or numbers.kind_of(
            self.cells.columns[name], self.readings(name), self.missing_in(name)
        )

    def readings(self, name: str) -> numbers.Readings:
        if name not in self._readings:
            self._readings[name] = numbers.Readings.of(self.cells.columns[name])
        return self._readings[name]

    def values(self, name: str, kind: str, inferred: bool = False) -> Values:
        """Convert a column to that type, noting bad cells. If it was `inferred`, a number like 00123 is bad too."""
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

    def sentinels(self, name: str) -> Flaw:
        """Cells such as -9999 that look like a code for "no value", and that `source.missing` does not name."""
        column, readings = self.cells.columns[name], self.readings(name)
        found = np.zeros(len(column.values), bool)
        if readings.has_large_negatives:
            found = numbers.sentinels(readings) & ~numbers.spelled_as(column, readings, self.missing_in(name))
        return self.flaw(name, found, "is taken as a number")

    def _numbers(self, name: str, inferred: bool) -> Values:
        column, readings = self.cells.columns[name], self.readings(name)
        may_be_flags = self.categories.applies_to(name)
        if may_be_flags and not (readings.readable | column.blank).all():
            column = self.categories.with_digits(name, column)
            readings = numbers.Readings.of(column)
        mark = self._mark_for(name) if readings.two_ways.any() else "."
        empty = column.blank | numbers.spelled_as(column, readings, self.missing_in(name))
        too_large = numbers.too_large(readings.numbers(mark))
        unread = (~readings.readable | too_large) & ~empty
        no_value = column.matching(numbers.NO_VALUE) & unread if unread.any() else unread.copy()
        if inferred:
            unread |= column.matching(numbers.CODE) & ~empty
        if may_be_flags:
            self.categories.note_numbers(name, readings.numbers(mark)[~unread & ~empty])
        return Values(
            pa.array(readings.numbers(mark), mask=unread | empty).take(column.codes),
            self.flaw(name, unread & ~no_value, TOO_LARGE if too_large[unread].all() else "is not a number"),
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
            place = self.cells.place(example).removeprefix(", ")
            raise AmbiguousError(
                f"has the number {column.cell(example)} in column {self.cells.headers[name]}"
                f"{f' ({place})' if place else ''}, where the mark may part thousands or decimals. "
                'Set `source.decimal` to "." or ",".'
            )
        return mark

    def _text(self, name: str) -> Values:
        column = self.cells.columns[name]
        wrong = column.matching(CONTROL)
        values = pc.replace_substring(pc.replace_substring(column.values, "\r\n", "\n"), "\xa0", " ")
        if pc.any(pc.invert(pc.string_is_ascii(values))).as_py():
            # Not PyArrow's utf8_normalize, whose NFC decomposes before release 26.
            values = pa.array([text and unicodedata.normalize("NFC", text) for text in values.to_pylist()], values.type)
        values = pc.if_else(column.blank | wrong, None, values)
        problems: dict[int, str] = {}
        if self.categories.applies_to(name):
            values, problems = self.categories.respell(name, values, column.counts)
            wrong = wrong | np.isin(np.arange(len(wrong)), list(problems))

        def describe(row: int) -> str:
            return _describe(self.cells.headers[name], column.cell(row), problems.get(column.codes[row], "is not text"))

        return Values(values.take(column.codes), Flaw(column.rows_where(wrong), describe))

    def _times(self, name: str, kind: str) -> Values:
        column = self.cells.columns[name]
        try:
            parsed = times.parse(column, self.zone, order=self.date_orders.get(name))
        except AmbiguousError as error:
            # `source.time_format` is for the rows' own time, and would not help another column of dates.
            question = str(error).partition("Set `source.time_format`")[0]
            raise AmbiguousError(f"{question}Write {self.cells.headers[name]} with the year first.") from None
        if parsed.order:
            self.date_orders[name] = parsed.order
        unread = parsed.days == NEVER
        counts = np.where(unread, 0, parsed.days).astype(np.int32) if kind == "date" else parsed.moments
        values = pa.array(counts, mask=unread).cast(TYPES[kind])
        return Values(values.take(column.codes), self.flaw(name, unread & ~column.blank, f"is not a {kind}"))


def flaw_in(column: Column, header: str, wrong: Mask, problem: str) -> Flaw:
    """Record a bad cell for each row whose value is flagged in `wrong`, a mask over the column's distinct values."""
    return Flaw(column.rows_where(wrong), lambda row: _describe(header, column.cell(row), problem))


def _describe(header: str, cell: str, problem: str) -> str:
    shown = repr(cell if len(cell) <= 40 else cell[:40] + "...")
    if "\ufffd" in cell:
        problem = "holds bytes that are not text. Save the file as UTF-8, or set `source.encoding`"
    elif pc.match_substring_regex(cell, CONTROL).as_py():
        problem = "holds a control character"
    elif problem == "is not a number" and numbers.is_no_value(cell):
        problem += ". If it stands for an empty cell, list it in `source.missing`"
    return f"column {header}: {shown} {problem}" if cell else f"column {header}: the cell is empty"


@dataclass
class Rows:
    """One block's typed rows, with the faults and warnings from converting them."""

    table: pa.Table
    """The rows, without those whose day is unknown."""
    kinds: dict[str, str]
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """Warnings by subject, as in `Entry`."""
    unit: str = "line"
    are_labels: bool = False


def typed(cells: Cells, pipeline: Pipeline, layout: Layout, shape: Shape, are_labels: bool = False) -> Rows:
    """Convert a block's cells to typed rows, with faults and warnings. `shape` gains the kinds and spellings found."""
    converter = Converter.of(cells, pipeline, layout, shape)
    flaws, arrays, kinds, warnings = [*cells.flaws, *_features_cut_off(cells, layout)], {}, {}, {}
    days: Ints = np.zeros(len(cells.lines), np.int64)
    repeats, placeholders = days, np.zeros(len(days), bool)
    if are_labels and layout.rows_can_move:
        days = np.full(len(days), UNDATED)
        arrays[TIME], kinds[TIME] = pa.nulls(len(days), TYPES["timestamp"]), "timestamp"
    elif layout.time_parts:
        moments, days, repeats, skipped = row_times(converter, pipeline, layout, shape, flaws)
        placeholders[skipped.rows] = True
        if len(skipped.rows):
            warnings["skipped"] = _first(cells, skipped, ". Such rows are left out if they are empty or zero")
        arrays[TIME], kinds[TIME] = pa.array(moments, TYPES["timestamp"]), "timestamp"
    for name, stored, kind in _columns(converter, layout, shape):
        if stored == layout.target and layout.kinds.get(stored) == "number" and shape.kinds.get(stored) != kind:
            _refuse_text_target(converter, name, pipeline)
        values = converter.values(name, kind, inferred=name not in layout.kinds)
        arrays[stored], kinds[stored] = values.array, kind
        if name in layout.named or not pipeline.model:
            flaws.append(_with_remedy(values.flaw, name not in layout.kinds and kind == "number"))
        elif len(values.flaw.rows):
            warnings[name] = _first(cells, values.flaw, ". Such cells are left empty in this unused column")
        warnings = _doubts(converter, name, values, name in layout.named) | warnings
        if name in layout.key or name in (layout.series, *layout.series_parts):
            flaws.append(converter.flaw(name, cells.columns[name].blank, ""))
    if layout.series and layout.series_parts and arrays.keys() >= set(layout.series_parts):
        arrays[layout.series], clash = series.join({name: arrays[name] for name in layout.series_parts}, shape.joined)
        kinds[layout.series] = "text"
        flaws.append(clash)
    if layout.takes_labels and layout.target and layout.target not in kinds:
        kinds[layout.target] = layout.kinds.get(layout.target, "empty")
    if are_labels:
        arrays[ROLE] = pa.array(np.full(len(days), LABEL, np.int8))
    shape.kinds = with_kinds(shape.kinds, kinds)
    shape.decimal = shape.decimal or converter.mark
    dated = (days != NEVER) & ~placeholders
    own = {LINE: cells.lines, DAY: np.where(dated, days, 0).astype(np.int32), REPEAT: repeats.astype(np.int32)}
    table = pa.table(arrays | own)
    table = table if dated.all() else table.filter(dated)
    return Rows(table, kinds, faults_of(cells, flaws, days), warnings, cells.unit, are_labels)


def _features_cut_off(cells: Cells, layout: Layout) -> list[Flaw]:
    """A flaw if the file's only line ends before a feature. It may leave out its target and unused columns."""
    lost = [header for name, header in cells.headers.items() if name in cells.omitted and name in layout.features]
    if not lost or not cells.is_only_line:
        return []
    text = f"column {lost[0]}: the line ends before it. If its last cells are empty, add their separators"
    return [Flaw(np.arange(len(cells.lines)), lambda _: text)]


def _doubts(converter: Converter, name: str, values: Values, is_used: bool) -> dict[str, str]:
    """Warnings, by subject, about cells of a column that were read one way and may be meant another."""
    cells, column, found = converter.cells, converter.cells.columns[name], {}
    if values.no_value and is_used:
        if len(values.no_value.rows):
            found["no value"] = _first(cells, values.no_value, ", like any such cell among numbers")
        if len((codes := converter.sentinels(name)).rows):
            found["code"] = _first(cells, codes, ". If it means no value, list it in `source.missing`")
    if name in cells.omitted and (is_used or column.blank[column.codes].mean() < 0.5):
        line, header = cells.omitted[name], cells.headers[name]
        found["short"] = f", line {line} ends before column {header}. Such cells are taken as empty."
    return found


def faults_of(cells: Cells, flaws: list[Flaw], days: Ints) -> list[Fault]:
    """Turn bad rows into faults to report: each flaw's first few, and its first on each day, each row once."""
    faults: dict[int, Fault] = {}
    for flaw in flaws:
        if len(flaw.rows):
            spoiled = _days_of(flaw.rows, days)
            for position in worth_showing(spoiled):
                row, day = int(flaw.rows[position]), int(spoiled[position])
                text = f"{cells.place(row)}, {flaw.describe(row)}"
                faults.setdefault(row, Fault(text, None if day == NEVER else day))
    return [faults[row] for row in sorted(faults)]


def worth_showing(days: Ints) -> list[int]:
    return sorted({*range(min(SHOWN + 1, len(days))), *np.unique(days, return_index=True)[1].tolist()})


def _days_of(rows: Ints, days: Ints) -> Ints:
    """The day of each of these rows. One without a time takes the day of its neighbours, if they agree."""
    above, below = days[np.maximum(rows - 1, 0)], days[np.minimum(rows + 1, len(days) - 1)]
    return np.where((days[rows] == NEVER) & (above == below), above, days[rows])


def _columns(converter: Converter, layout: Layout, shape: Shape) -> Iterator[tuple[str, str, str]]:
    """The columns to keep: each one's name in the delivery and in the table, and its kind."""
    for name in converter.cells.columns:
        if name == TIME and name in layout.time_parts:
            continue
        stored = SOURCE_TIME if name == TIME and layout.time_parts else name
        kind = layout.kinds.get(stored) or shape.kinds.get(stored, "empty")
        if kind in OPEN_KINDS:
            kind = converter.categories.kind_of_booleans(name, converter.cells.columns[name]) or converter.kind(name)
            if kind == "text" and name in layout.features and _are_dates(converter.cells.columns[name]):
                kind = "date"
        # The spelling of a date says nothing that `time` does not, but an hour may be wanted as a feature.
        is_spare = name not in layout.named and (kind != "number" or _is_long(converter, name))
        if name not in layout.time_parts or not is_spare:
            yield name, stored, kind


def _are_dates(column: Column) -> bool:
    """Whether every filled cell is a day with its year in full, which no code or version number is."""
    return bool((column.matching(FULL_DATE) | column.blank).all())


def _refuse_text_target(converter: Converter, name: str, pipeline: Pipeline) -> None:
    if converter.kind(name) == "text" and not converter.readings(name).readable.any():
        raise UsageError(
            f"{pipeline.file}: `model.target` names {converter.cells.headers[name]}, which holds text. Name a column "
            "of numbers, or set `model.task: classification`."
        )


def _is_long(converter: Converter, name: str) -> bool:
    """Whether the column has a run of five digits, as a date spelled as a number, such as 20240131, does."""
    return bool(converter.cells.columns[name].matching(r"\d{5}").any())


def row_times(
    converter: Converter, pipeline: Pipeline, layout: Layout, shape: Shape, flaws: list[Flaw]
) -> tuple[Ints, Ints, Ints, Flaw]:
    """Parse the rows' times, adding bad cells to `flaws`. Return the moments, the days, the seconds to a repeated
    hour's second occurrence, and the placeholder rows for times that the clocks skipped."""
    source, cells = pipeline.source, converter.cells
    is_idle = cache(partial(_is_idle, converter, layout, bool(source.aggregate)))
    spelling = time_marks.Spelling(shape.date_order, shape.unspaced_intervals, shape.step_minutes)
    try:
        found = time_marks.read({name: cells.columns[name] for name in layout.time_parts}, source, spelling, is_idle)
    except UsageError as error:
        raise UsageError(f"{pipeline.file}: {error}") from None
    column, parsed = found.column, found.times
    shape.date_order, shape.unspaced_intervals, shape.step_minutes = astuple(found.spelling)
    last_year = datetime.now(UTC).year + limits.YEARS_AHEAD
    unread = parsed.days == NEVER
    far = (parsed.days < day_number(date(limits.FIRST_YEAR, 1, 1))) | (
        parsed.days > day_number(date(last_year, 12, 31))
    )
    wanted = f"a time like {source.time_format}" if source.time_format else "a time. If it is, set `source.time_format`"
    header = " and ".join(cells.headers[name] for name in layout.time_parts)
    for wrong, problem in (
        (unread, f"is not {wanted}"),
        (far & ~unread, f"is outside the limit of the years {limits.FIRST_YEAR} to {last_year}. Is the year mistyped?"),
    ):
        flaws.append(flaw_in(column, header, wrong, problem))
    why = "that day has fewer periods" if source.marks == "period" else "the clocks skipped it"
    skipped = flaw_in(column, header, parsed.skipped, f"never came in {source.timezone}: {why}")
    idle = is_idle()[skipped.rows] if len(skipped.rows) else np.zeros(0, bool)
    flaws.append(Flaw(skipped.rows[~idle], lambda row: f"{skipped.describe(row)}. Is `source.timezone` right?"))
    days = np.where(far, NEVER, parsed.days)
    placeholders = Flaw(skipped.rows[idle], skipped.describe)
    return parsed.moments[column.codes], days[column.codes], parsed.repeats[column.codes], placeholders


def _is_idle(converter: Converter, layout: Layout, are_events: bool) -> Mask:
    """Mark the rows whose target is empty or 0 or, without a target, whose numbers all are. None is marked unless the
    rows are a time series, rather than events or cases to label."""
    cells = converter.cells
    keys = {*layout.key_as_delivered, *layout.time_parts}
    measures = [name for name in cells.columns if name not in keys and converter.kind(name) != "text"]
    measures = [layout.target] if layout.target else measures
    idle = np.full(
        len(cells.lines), bool(measures) and layout.keyed_by_time and not (layout.takes_labels or are_events)
    )
    for name in cells.columns.keys() & measures:
        values = converter.values(name, "number")
        idle &= np.asarray(pc.equal(values.array, 0).fill_null(True))
        idle[values.flaw.rows] = False
    return idle


def _with_remedy(flaw: Flaw, inferred: bool) -> Flaw:
    remedy = " (if the column holds text, say so in `source.types`)" if inferred else ""
    return Flaw(flaw.rows, lambda row: flaw.describe(row) + remedy)


def _first(cells: Cells, flaw: Flaw, outcome: str) -> str:
    row = int(flaw.rows[0])
    return f"{cells.place(row)}, {flaw.describe(row)}{outcome}."
