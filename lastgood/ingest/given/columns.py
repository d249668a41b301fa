"""Converts a caller's columns with ingest's own converter, and what the source's deliveries have settled.

The converter costs about a millisecond a column. A column that is already spelled as the published table spells it
has nothing to convert, and is taken as it is.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.layout import Layout
from lastgood.ingest.stage.categories import FLAGS, published_categories
from lastgood.ingest.stage.rows import Converter, Values, row_times
from lastgood.pipeline.file import Pipeline
from lastgood.sources import limits, numbers
from lastgood.sources.cells import Cells, Column, Flaw, UnreadableError, spell
from lastgood.store.data.deliveries import Shape, load_shape
from lastgood.store.database import Store
from lastgood_core.arrays import Floats, Ints
from lastgood_core.booleans import boolean_spellings
from lastgood_core.settings import TIME, UnusableRowsError

Given = Mapping[str, Sequence[Any]]
"""Each column's values, as JSON or pandas has them, by folded name. None is an empty cell."""
HAS_OFFSET = re.compile(r"[T ]\d\d:\d\d[:.\d]*(Z|[-+]\d\d:?\d\d)$")
_NUMBER_TYPES = {int, float, type(None)}


@dataclass(frozen=True)
class ColumnReader:
    """Converts the columns of rows given in a request or DataFrame, as ingest would for the same source. It never
    changes `shape`, the types and formats that ingest has inferred, so no request affects another."""

    pipeline: Pipeline
    layout: Layout
    shape: Shape
    revision: int
    _known: dict[str, dict[str, str | None]] = field(default_factory=dict)

    @classmethod
    def open(cls, store: Store, pipeline: Pipeline) -> "ColumnReader":
        with store.read() as connection:
            revision, shape = load_shape(connection, pipeline.name)
            shape.categories = published_categories(connection, pipeline, shape)
        return cls(pipeline, Layout.of(pipeline), shape, revision)

    def numbers(self, name: str, values: Sequence[Any]) -> Floats:
        are_flags = self.shape.categories.get(name) == FLAGS
        if set(map(type, values)) - _NUMBER_TYPES <= ({bool} if are_flags else set()):
            with suppress(OverflowError):
                found = np.array(values, dtype=float)
                if codes := self.pipeline.source.missing_in(name):
                    found[np.isin(found, numbers.numbers_among(codes))] = np.nan
                if not numbers.too_large(found).any():
                    return found
        return np.array(self._checked(name, "number", values).to_numpy(zero_copy_only=False))

    def texts(self, name: str, values: Sequence[Any], kind: str) -> list[str | None]:
        """Convert a column of text, dates or timestamps to the text that a model gets for it."""
        cells = list(values) if set(map(type, values)) == {str} else list(map(spell, values))
        if kind == "text" and (known := self._known_spellings(name)):
            with suppress(KeyError):
                return [known[cell] for cell in cells]
        elif all(map(_is_plain_text if kind == "text" else _is_iso_date, set(cells) - {""})) and kind != "timestamp":
            return [cell or None for cell in cells]
        array = self._checked(name, kind, cells)
        if kind == "timestamp":
            return [None if pd.isna(one) else str(one) for one in array.to_pandas().dt.tz_convert(self.pipeline.zone)]
        return list(array.cast(pa.string()).to_pylist())

    def times(self, parts: Given) -> tuple[Ints, Ints]:
        """Parse the time columns. Return each row's microseconds since 1970, and the seconds to that clock time's
        second occurrence, which is 0 outside the hour that repeats when summer time ends."""
        source = self.pipeline.source
        is_plain = source.marks == "start" and not (source.utc_offset or self.shape.unspaced_intervals)
        if len(parts) == 1 and is_plain and (source.time_format or "%Y-%m-%d").startswith("%Y-%m-%d"):
            moments = self._iso_times(*parts.values())
            if moments is not None:
                return moments, np.zeros(len(moments), np.int64)
        flaws: list[Flaw] = []
        try:
            converter = self._converter(parts)
            moments, _, repeats, skipped = row_times(converter, self.pipeline, self.layout, replace(self.shape), flaws)
        except UnreadableError as error:
            raise UnusableRowsError(f"A row {error}") from None
        _refuse(*flaws, skipped)
        return moments, repeats

    def for_published_times(self) -> "ColumnReader":
        """Return a reader of the column `time`, which is a row's start whatever the source's own times mark."""
        source = self.pipeline.source
        time_format = source.time_format if source.time_format and "%Y-%d" not in source.time_format else None
        changes = {"time": (TIME,), "time_marks": "start", "utc_offset": None, "time_format": time_format}
        pipeline = replace(self.pipeline, source=source.model_copy(update=changes))
        shape = replace(self.shape, unspaced_intervals=False)
        return ColumnReader(pipeline, replace(self.layout, time_parts=[TIME]), shape, self.revision)

    def cells(self, given: Given) -> Cells:
        """Turn a caller's columns into text cells, as a file of this source would hold them, with its decimal mark."""
        has_commas = (self.pipeline.source.decimal or self.shape.decimal) == ","

        def cell(value: Any) -> str:
            return spell(value).replace(".", ",") if has_commas and isinstance(value, float) else spell(value)

        columns = {name: Column.of(pa.array(map(cell, values), pa.string())) for name, values in given.items()}
        lines = np.arange(1, max(map(len, given.values()), default=0) + 1)
        return Cells(columns, {name: name for name in given}, lines, delimiter="" if has_commas else None, unit="row")

    def _converter(self, given: Given) -> Converter:
        shape = replace(self.shape, categories=dict(self.shape.categories), date_orders=dict(self.shape.date_orders))
        converter = Converter.of(self.cells(given), self.pipeline, self.layout, shape)
        # A few rows cannot overturn the mark that the source's deliveries have shown.
        return replace(converter, stated_mark=converter.stated_mark or shape.decimal)

    def _converted(self, name: str, kind: str, values: Sequence[Any]) -> Values:
        try:
            return self._converter({name: values}).values(name, kind, inferred=name not in self.layout.kinds)
        except UnreadableError as error:
            raise UnusableRowsError(f"`{name}` {error}") from None

    def _checked(self, name: str, kind: str, values: Sequence[Any]) -> pa.Array:
        converted = self._converted(name, kind, values)
        _refuse(converted.flaw)
        return converted.array

    def _known_spellings(self, name: str) -> dict[str, str | None]:
        """Map the column's known categories, "" and any accepted "true" and "false" to their published values."""
        if name not in self._known:
            cells = list(self.shape.categories.get(name) or ())
            is_declared = name in self.layout.booleans
            cells += [word for word in ("true", "false") if is_declared or word in boolean_spellings(cells)]
            spelled = self._converted(name, "text", cells).array.to_pylist() if cells else []
            self._known[name] = {cell: one for cell, one in zip(cells, spelled, strict=True) if one}
            self._known[name] |= {"": None} if cells else {}
        return self._known[name]

    def _iso_times(self, values: Sequence[Any]) -> Ints | None:
        """Parse the values quickly as microseconds since 1970, or return None unless all are unambiguous ISO 8601."""
        if set(map(type, values)) != {str}:
            return None
        try:
            has_offset = HAS_OFFSET.search(values[0])
            clock = pa.array(values, pa.string()).cast(pa.timestamp("us", "UTC" if has_offset else None))
            last_year = datetime.now(UTC).year + limits.YEARS_AHEAD
            if not str(limits.FIRST_YEAR) < min(values) <= max(values) < str(last_year):
                return None
            if has_offset or self.pipeline.source.timezone == "UTC":
                return np.asarray(clock.view(pa.int64()))
            return np.asarray(pd.DatetimeIndex(clock.to_numpy()).tz_localize(self.pipeline.zone).asi8)
        except ValueError:
            return None


def _is_plain_text(cell: str) -> bool:
    return cell.isascii() and cell.isprintable() and cell == cell.strip()


def _is_iso_date(cell: str) -> bool:
    try:
        return date.fromisoformat(cell).isoformat() == cell
    except ValueError:
        return False


def _refuse(*flaws: Flaw) -> None:
    for flaw in flaws:
        if len(flaw.rows):
            row = int(flaw.rows[0])
            raise UnusableRowsError(f"Row {row + 1}, {flaw.describe(row)}.")
