"""Turns rows of text into adjustments. A file, a table, a command and a request are all read here, alike."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property

import pyarrow as pa

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.given.columns import ColumnReader
from lastgood.ingest.stage.rows import Converter
from lastgood.pipeline.source import SERIES, Source
from lastgood.redaction import without_secrets
from lastgood.sources import limits, times
from lastgood.sources.cells import Cells, Column, UnreadableError
from lastgood.steps.overrides.final import series_values
from lastgood.store.predictions.overrides import Adjustment
from lastgood_core.calendar import DAY
from lastgood_core.settings import ALL, TIME, UnusableRowsError, fold
from lastgood_core.spelling import nearest
from lastgood_training.dataset import series_codes

FIELDS = ("from", "to", "value", "factor", "reason", "by")
# As for the reasons of other actions in the console.
MOST_REASON = 800
HAS_CLOCK = re.compile(r"(?i)\d:\d\d|\dT\d|\d ?[ap]\.?m")


@dataclass(frozen=True)
class When:
    """A date or time parsed from text, in the pipeline's zone. `is_time` is False if it names a whole day."""

    moment: datetime
    is_time: bool


def read_times(
    ctx: PipelineContext, texts: list[str], time_format: str | None = None, order: str | None = None
) -> dict[str, When]:
    """Parse dates and times as a source's are parsed, by text. Those that are not a plausible date are left out.

    Raises UnreadableError if they are ambiguous, as in the order of day and month.
    """
    distinct = Column.of(pa.array(texts, pa.string()))
    parsed = times.parse(distinct, ctx.pipeline.zone, time_format, order)
    found: dict[str, When] = {}
    for text, micros in zip(distinct.values.to_pylist(), parsed.moments, strict=True):
        year = 1970 + micros // (365 * times.DAY)
        if limits.FIRST_YEAR <= year <= ctx.today.year + limits.YEARS_AHEAD:
            moment = _local(ctx, micros)
            start = datetime.combine(moment.date(), time(), moment.tzinfo)  # Not midnight, where clocks skip that.
            found[text] = When(moment, moment.timestamp() != start.timestamp() or bool(HAS_CLOCK.search(text)))
    return found


def _local(ctx: PipelineContext, micros: int) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(micros))).astimezone(ctx.pipeline.zone)


def column_names(ctx: PipelineContext) -> list[str]:
    """The column names that a file or table of overrides may have, normalised as headers are for matching."""
    source = ctx.pipeline.source
    return list(dict.fromkeys([*map(fold, (*source.time, *source.series_columns)), SERIES, TIME, *FIELDS]))


def is_subdaily(ctx: PipelineContext) -> bool:
    """Whether a series has several rows a day."""
    last = ctx.rows.last_target_day()
    if ctx.calendar.period != "day" or ctx.settings.step_minutes or last is None:
        return (ctx.settings.step_minutes or 1440) < 1440
    rows = ctx.rows.read(last - 7 * DAY, last, [TIME, *filter(None, [ctx.settings.series])])
    return bool(rows.assign(**{TIME: rows[TIME].dt.date}).duplicated().any())


class KnownSeries:
    """Looks up the series that an override names among the published ones, to catch misspelt names.

    Old rows are read only if the recent ones have no match.
    """

    def __init__(self, ctx: PipelineContext) -> None:
        self.ctx = ctx
        settings = ctx.settings
        # Each column of `source.series` by its folded name, with the name that selections have for it.
        given = list(map(fold, ctx.pipeline.source.series_columns))
        pairs = zip(given, settings.series_columns or [SERIES] * len(given), strict=True)
        # One that is called `from` or `to`, as for routes, can be named only as a part of `series`.
        self.columns = {column: name for column, name in pairs if column not in FIELDS}
        self._index = cache(self._read)

    def _read(self, *, recent: bool) -> dict[str, dict[str, dict[str, set[str]]]]:
        """Index the published series' names by column, by normalised spelling and by exact value."""
        ctx, last = self.ctx, self.ctx.rows.last_target_day()
        first = ctx.calendar.shift(last, -ctx.calendar.season) if recent and last else None
        rows = ctx.rows.read(first, None, [TIME, str(ctx.settings.series)])
        index: dict[str, dict[str, dict[str, set[str]]]] = {}
        for column, values in series_values(ctx, series_codes(rows, ctx.settings)[1] if len(rows) else []).items():
            index[column] = {}
            for name, value in values.items():
                index[column].setdefault(_loosely(value), {}).setdefault(value, set()).add(name)
        return index

    def values(self, column: str) -> list[str]:
        """The recent values of a column of `source.series`."""
        return sorted(value for ways in self._index(recent=True)[self.columns[column]].values() for value in ways)

    def parts_of(self, name: str) -> dict[str, str]:
        """Split a series' name into its value in each column of `source.series`."""
        values = series_values(self.ctx, [name] if name else [])
        return {column: values[own].get(name, "") for column, own in self.columns.items()}

    def selection(self, row: Mapping[str, str]) -> dict[str, str]:
        """The series that an override's row names, as values by column in their published spelling. Empty means all.

        Raises UsageError if no published series matches.
        """
        wanted = {name: row[column] for column, name in ({SERIES: SERIES} | self.columns).items() if row.get(column)}
        if wanted and not self.ctx.settings.series:
            raise UsageError(f"{self.ctx.name} has a single series, so name none")
        for recent in (True, False) if wanted else ():
            index = self._index(recent=recent)
            found = {column: _among(index[column], value) for column, value in wanted.items()}
            names = set.intersection(*sorted((names for _, names in found.values()), key=len))
            if names:
                is_whole = SERIES in found or len(found) == len(self.ctx.settings.series_columns)
                return {SERIES: min(names)} if is_whole else {column: one[0] for column, one in found.items()}
        if not wanted or wanted == {SERIES: ALL}:
            return {}
        column = next((column for column, (_, names) in found.items() if not names), None)
        if column is None:
            raise UsageError(f"no series has {' and '.join(f'{name} {one[:100]}' for name, one in wanted.items())}")
        value = wanted[column][:100]
        groups = [f"{other}={value}" for other, spellings in index.items() if _among(spellings, value)[1]]
        guess = groups[0] if groups else nearest(value, [one for ways in index[column].values() for one in ways][:2000])
        raise UsageError(f"there is no {column} `{value}`" + (f". Did you mean `{guess}`?" if guess else ""))


def _loosely(value: str) -> str:
    """Normalise a value by dropping what typing or a spreadsheet changes: case, spaces, leading zeros and a last .0."""
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", fold(value))


def _among(spellings: Mapping[str, Mapping[str, set[str]]], value: str) -> tuple[str, set[str]]:
    """Find a value's published spelling and its series: an exact match, or else the only one when normalised."""
    ways = spellings.get(_loosely(value), {})
    return next(iter(ways.items())) if len(ways) == 1 else (value, ways.get(value, set()))


@dataclass(frozen=True)
class OverrideRows:
    """Reads a block of cells as overrides. Methods raise UnreadableError for the block, and UsageError for a row."""

    ctx: PipelineContext
    cells: Cells
    known: KnownSeries
    source: Source | None = None
    """The settings for reading a file or table. None for what a person gives directly."""

    def __iter__(self) -> Iterator[int]:
        self._require_columns()
        return iter(range(len(self.cells.lines)))

    def adjustment(self, row: int) -> Adjustment:
        for flaw in self.cells.flaws:
            if row in flaw.rows:
                raise UsageError(flaw.describe(row))
        first, last = self.span(row)
        series = self.known.selection(self._row(row))
        filled = [name for name in self._others if self._text(name, row) and name in self._reader.shape.kinds]
        if filled and SERIES not in series and self.known.columns:
            raise UsageError(f"`{filled[0]}` cannot choose series, only {', '.join(self.known.columns)} can")
        calendar, value_and_factor = self.ctx.calendar, self._value_and_factor(row)
        days = calendar.start(first.moment.date()), calendar.end(last.moment.date())
        if not (self._is_subdaily and (first.is_time or last.is_time)):
            return Adjustment(series, *days, None, None, *value_and_factor)
        end = last.moment if last.is_time else datetime.combine(days[1], time(23, 59), calendar.zone)
        return Adjustment(series, *days, first.moment.astimezone(UTC), end.astimezone(UTC), *value_and_factor)

    def reason(self, row: int) -> str:
        return _within_limit(self._cleaned(self._text("reason", row)))

    def author(self, row: int) -> str:
        return self._cleaned(self._text("by", row))[:MOST_REASON]

    @cached_property
    def _cleaned(self) -> Callable[[str], str]:
        """A cached function that puts a text on one line and masks its secrets, as that is slow for every row."""
        return cache(_one_line)

    def span(self, row: int) -> tuple[When, When]:
        first = self._first(row)
        last = self._when("to", row) if self._text("to", row) else first
        ends_before = last.moment.timestamp() < first.moment.timestamp()
        if ends_before and (last.is_time or last.moment.date() < first.moment.date()):
            raise UsageError("`to` is before `from`")
        if self.source and self._is_subdaily and first.moment.time() == last.moment.time() == time():
            self._refuse_unclear_midnight(first)
        return first, last

    def _refuse_unclear_midnight(self, first: When) -> None:
        """Raise UsageError if an override at midnight could mean either the whole day or only its first time step."""
        loses_midnight = self.cells.delimiter == "" or bool(self.source and self.source.url)
        is_unclear = not self._days_with_times if first.is_time else first.moment.date() in self._days_with_times
        if is_unclear and (first.is_time or loses_midnight) and len(self._own_times) < 2:
            raise UsageError(
                f"{first.moment.date()} at midnight may mean the day or its first time. Write a date alone, as text, "
                "for the day, or add a `to` of 00:01 on that day for the time"
            )

    @cached_property
    def _days_with_times(self) -> set[date]:
        found = (one for column in self._times.values() for one in column if one)
        return {one.moment.date() for one in found if one.moment.time() != time()}

    def _require_columns(self) -> None:
        names, series = self.cells.columns.keys(), self.known.columns.keys()
        if self.cells.sparse and not names:
            return
        if not ("from" in names or TIME in names or self._own_times) or not names & {"value", "factor"}:
            own = ", ".join(self.ctx.pipeline.source.time)
            raise UnreadableError(f"needs the columns `{own}` (or `from` and `to`), `value` or `factor`, and `reason`.")
        # A column that is left out has a meaning, so one that is misnamed must not pass for that.
        lacking = [*(() if SERIES in names else series - names), *({"to"} - names if "from" in names else ())]
        if lacking and self._others:
            raise UnreadableError(
                f"has no column `{min(lacking)}`, and has `{self.cells.headers[self._others[0]]}`, which overrides do "
                f"not. Rename or remove that, or add an empty `{min(lacking)}`."
            )

    @cached_property
    def _others(self) -> list[str]:
        return sorted(self.cells.columns.keys() - set(column_names(self.ctx)))

    def _text(self, name: str, row: int) -> str:
        return self.cells.columns[name].cell(row) if name in self.cells.columns else ""

    def _row(self, row: int) -> dict[str, str]:
        return {name: self._text(name, row) for name in (SERIES, *self.known.columns)}

    @cached_property
    def _reader(self) -> ColumnReader:
        return ColumnReader.open(self.ctx.store, self.ctx.pipeline)

    @cached_property
    def _is_subdaily(self) -> bool:
        return is_subdaily(self.ctx)

    @cached_property
    def _own_times(self) -> list[str]:
        """The columns of `source.time` that these override rows have, by normalised name."""
        return [name for name in map(fold, self.ctx.pipeline.source.time) if name in self.cells.columns]

    def _first(self, row: int) -> When:
        source = self.ctx.pipeline.source
        own = {name: [text] for name in self._own_times if (text := self._text(name, row))}
        if self._text("from", row) or not own:
            return self._when(TIME if self._text(TIME, row) and not self._text("from", row) else "from", row)
        if len(own) == 1:
            first = self._when(next(iter(own)), row)
            is_day = len(source.time) > 1 or (self._is_subdaily and not first.is_time)
            if is_day or (source.marks == "start" and not source.utc_offset):
                return first
        if len(own) < len(source.time):
            raise UsageError(f"it needs all of {', '.join(source.time)}, or `from`")
        try:
            return When(_local(self.ctx, self._reader.times(own)[0][0]), is_time=True)
        except UnusableRowsError as error:
            raise UsageError(str(error).removeprefix("Row 1, ")) from None

    def _when(self, name: str, row: int) -> When:
        if not (text := self._text(name, row)):
            raise UsageError("it needs a date")
        if found := self._times[name][int(self.cells.columns[name].codes[row])]:
            return found
        raise UsageError(
            f"{text[:60]!r} is not a date or a time, such as 2026-05-01 or 2026-05-01 08:00, "
            f"in the years up to {self.ctx.today.year + limits.YEARS_AHEAD}"
        )

    @cached_property
    def _times(self) -> dict[str, list[When | None]]:
        """Parse each time column's distinct cells. All are parsed together, since one may settle the date order."""
        columns = {name: one for name, one in self.cells.columns.items() if name in ("from", "to", TIME)}
        columns |= {name: self.cells.columns[name] for name in self._own_times[:1]}
        time_format, order = self.source.time_format if self.source else None, None
        if self._own_times and not time_format:
            time_format, order = self.ctx.pipeline.source.time_format, self._reader.shape.date_order
        texts = [text for column in columns.values() for text in column.values.to_pylist()]
        found = read_times(self.ctx, texts, time_format, order)
        return {name: list(map(found.get, column.values.to_pylist())) for name, column in columns.items()}

    @cached_property
    def _numbers(self) -> dict[str, tuple[list[float | None], dict[int, str]]]:
        """For `value` and `factor`, each row's number, and what is wrong with the rows that have none."""
        converter = Converter(self.cells, self.ctx.pipeline.zone, self.source.decimal if self.source else None)
        found = {name: converter.values(name, "number") for name in ("value", "factor") if name in self.cells.columns}
        return {
            name: (one.array.to_pylist(), {int(row): one.flaw.describe(int(row)) for row in one.flaw.rows})
            for name, one in found.items()
        }

    def _value_and_factor(self, row: int) -> tuple[float | None, float | None]:
        for _, wrong in self._numbers.values():
            if row in wrong:
                raise UsageError(wrong[row])
        value, factor = (self._numbers[name][0][row] if name in self._numbers else None for name in ("value", "factor"))
        if (value is None) == (factor is None):
            raise UsageError("it needs either a `value` or a `factor`")
        if factor is not None and (factor < 0 or "%" in self._text("factor", row)):
            raise UsageError("a factor multiplies the forecast: write 1.2 for 20% more, and 0.8 for 20% less")
        if value is not None and value < 0 and not self._has_negative_targets:
            raise UsageError(f"a value replaces the forecast, and `{self.ctx.settings.target}` has never been under 0")
        return value, factor

    @cached_property
    def _has_negative_targets(self) -> bool:
        target = self.ctx.settings.target
        return bool((self.ctx.rows.read(columns=[TIME, target])[target] < 0).any())


def checked_reason(text: str) -> str:
    return _within_limit(_one_line(text))


def _within_limit(reason: str) -> str:
    if not 0 < len(reason) <= MOST_REASON:
        raise UsageError(f"it needs a `reason`, of up to {MOST_REASON} characters")
    return reason


def _one_line(text: str) -> str:
    return without_secrets(" ".join(text.replace("\0", " ").split()))
