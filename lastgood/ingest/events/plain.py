"""Converts a block of events with Arrow's own parsers, if it is written as programs write: ISO times and bare numbers.

That is many times faster than `stage.rows`, and gives the same rows. A block with any other cell, or with one that
calls for a halt or a warning, is left to `stage.rows`, which knows every spelling and names the line.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.stage.rows import Converter
from lastgood.pipeline.source import Source
from lastgood.sources import intervals, limits, numbers, times
from lastgood.sources.cells import Arrays, Cells, Column
from lastgood.sources.time_marks import MINUTE
from lastgood.sources.times import DAY, NEVER
from lastgood.store.packed import LINE
from lastgood_core.arrays import Ints
from lastgood_core.settings import TIME

PLAIN_SETTINGS = {"path", "time", "timezone", "frequency", "series_columns", "aggregate", "delay", "ready_by", "key"}
PLAIN_SETTINGS |= {"schedule", "strategy", "trimmed", "absent", "windows", "duplicates", "spellings", "encoding"}
PLAIN_SETTINGS |= {"max_gap_days"}
"""With any other setting, cells may mean something that Arrow does not know."""


class NotPlainError(Exception):
    """A block of events does not suit the fast Arrow parser, so the general parser must read it."""


def suits(source: Source) -> bool:
    """Whether the source's settings allow the fast Arrow parser: one time column, and none that reinterpret values."""
    settings = source.model_dump(exclude={"join", "on"}, exclude_defaults=True).keys()
    return settings <= PLAIN_SETTINGS and len(source.time) == 1 and source.marks == "start"


def by_minute(function: Callable[[Ints], Ints], moments: Ints) -> Ints:
    """Apply `function` to the start of each moment's minute: through a lookup table, if that has fewer entries."""
    minutes = moments // MINUTE
    if not len(minutes) or (last := minutes.max()) - (first := minutes.min()) >= len(minutes):
        return function(minutes * MINUTE)
    minutes -= first
    return function(np.arange(first, last + 1) * MINUTE).take(minutes)


@dataclass(frozen=True)
class PlainReader:
    """The fast parser for blocks of events with ISO times and bare numbers. Columns are named in folded case."""

    zone: ZoneInfo
    time: str
    texts: Collection[str]
    measures: Collection[str]
    constants: Mapping[str, str]
    """The columns that the file's path supplies."""

    @property
    def types(self) -> dict[str, pa.DataType]:
        """The Arrow type to parse each needed column of a CSV file as. The parser may still leave times as text."""
        texts = dict.fromkeys(self.texts, pa.dictionary(pa.int32(), pa.string()))
        return dict.fromkeys(self.measures, pa.float64()) | texts | {self.time: pa.timestamp("us")}

    def rows(self, block: Arrays | None) -> pa.Table:
        """Convert a block of events to a table of numbers, dictionary-encoded text, UTC microseconds and line numbers.
        Raise NotPlainError if the block is empty or any value needs the general parser."""
        if block is None or not len(block.lines):
            raise NotPlainError
        everywhere = np.zeros(len(block.lines), np.int32)
        columns = {name: pa.DictionaryArray.from_arrays(everywhere, [one]) for name, one in self.constants.items()}
        columns |= block.columns
        if not columns.keys() >= self.types.keys():
            raise NotPlainError
        try:
            found = {name: _numbers(columns[name]) for name in self.measures}
            found |= {name: self._text(columns[name]) for name in self.texts}
            return pa.table(found | {TIME: self._moments(columns[self.time]), LINE: block.lines})
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise NotPlainError from None

    def _text(self, array: pa.Array) -> pa.Array:
        column = Column.of(array)
        each = np.arange(len(column.values))
        distinct = Cells({"text": Column(column.values, each)}, {"text": "text"}, each)
        values = Converter(distinct, self.zone).values("text", "text").array
        if values.null_count:
            raise NotPlainError
        return pa.DictionaryArray.from_arrays(column.codes, values, safe=False)

    def _moments(self, array: pa.Array) -> Ints:
        if array.null_count:
            raise NotPlainError
        if not (pa.types.is_timestamp(array.type) or pa.types.is_date32(array.type)):
            array = _iso_times(array.cast(pa.string()))
        zone = getattr(array.type, "tz", None)
        clock: Ints = array.cast(pa.timestamp("us", zone)).view(pa.int64()).to_numpy()
        # Some days short of the limit, so that the zone does not matter.
        far = datetime.now(UTC).timestamp() * times.SECOND + (limits.YEARS_AHEAD * 365 - 2) * DAY
        if clock.min() < 0 or clock.max() > far:
            raise NotPlainError
        if zone or self.zone.key == "UTC":
            return clock
        shifts = by_minute(partial(_shifts_to_utc, zone=self.zone), clock)
        if shifts.min() == NEVER:
            raise NotPlainError
        return clock + shifts


def _iso_times(cells: pa.Array) -> pa.Array:
    """Parse times of which all or none have an offset from UTC."""
    try:
        cells[:1].cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        if intervals.may_be_unspaced(cells):
            raise NotPlainError from None
        return cells.cast(pa.timestamp("us", "UTC"))
    return cells.cast(pa.timestamp("us"))


def _shifts_to_utc(minutes: Ints, zone: ZoneInfo) -> Ints:
    """What to add to wall-clock times in these minutes, or NEVER for those that the clocks skipped."""
    within = minutes + 1  # Midnight itself passes for a bare date, even where it was skipped.
    found = times.localize(times.WallClock.of(within), zone)
    return np.where(found.skipped, NEVER, found.moments - within)


def _numbers(array: pa.Array) -> pa.Array:
    if not (pa.types.is_float64(array.type) or pa.types.is_integer(array.type)):
        column = Column.of(array)  # A decimal or a 32-bit float counts as it is spelled.
        array = pc.if_else(column.blank, None, column.values).cast(pa.float64()).take(column.codes)
    array = array.cast(pa.float64())
    values = array.drop_null().to_numpy()
    lowest, highest = values.min(initial=0), values.max(initial=0)
    if not -limits.LARGEST_NUMBER <= lowest <= highest <= limits.LARGEST_NUMBER:  # NaN fails this too.
        raise NotPlainError
    readings = numbers.Readings(values, values)
    if lowest < 0 and readings.has_large_negatives and numbers.sentinels(readings).any():
        raise NotPlainError
    return array
