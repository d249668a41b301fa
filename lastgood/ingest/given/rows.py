"""Turns a caller's rows, in the source's columns or in the published ones, into the columns that a version reads."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.ingest.given.columns import HAS_OFFSET, ColumnReader, Given
from lastgood.ingest.stage.categories import ISO_DATE
from lastgood.ingest.stage.rows import SOURCE_TIME
from lastgood.ingest.stage.series import SEPARATOR
from lastgood.ingest.stage.survey import find_lookups
from lastgood.ingest.stage.transform import LINE, Transform
from lastgood.sources.cells import UnreadableError, spell
from lastgood.sources.times import SECOND
from lastgood.store.data.deliveries import OPEN_KINDS, load_shape
from lastgood.store.data.joined_table import JoinedTable
from lastgood_core.arrays import Ints, fill_nan
from lastgood_core.settings import TIME, UnusableRowsError, fold
from lastgood_training.metadata import ModelMetadata

Columns = dict[str, Any]
"""By published name: an array of floats, a list of text, or for `time` an array of microseconds since 1970."""
LOOKUP_SECONDS = 60
"""How long a transform and its lookups are kept before their files are read again."""
MOST_NAMED = 20
"""The unseen values that are named for one column, so that an answer stays small."""
log = logging.getLogger(__name__)


@dataclass(eq=False)
class RowReader:
    """Converts rows given in a request or DataFrame to the columns that one model version takes."""

    ctx: PipelineContext
    metadata: ModelMetadata
    main: ColumnReader
    joins: list[ColumnReader]
    logs: list[JoinedTable]
    """The joins with `windows` that the version has features from."""

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._transform: tuple[Transform, float] | None = None

    @classmethod
    def open(cls, ctx: PipelineContext, metadata: ModelMetadata) -> "RowReader":
        joins = [ColumnReader.open(ctx.store, ctx.pipeline.joined(name)) for name in ctx.pipeline.source.join]
        features = set(map(fold, metadata.settings.features))
        tables = ctx.joined.tables if ctx.joined else []
        logs = [table for table in tables if table.source.windows and features.intersection(table.columns())]
        for table in logs:
            table.warm_up()
        return cls(ctx, metadata, ColumnReader.open(ctx.store, ctx.pipeline), joins, logs)

    def is_current(self) -> bool:
        """Whether the source and its joins are still at the revisions that they had when this reader was opened."""
        with self.ctx.store.read() as connection:
            return all(load_shape(connection, one.pipeline.name)[0] == one.revision for one in (self.main, *self.joins))

    @property
    def has_transform(self) -> bool:
        """Whether `source.transform` applies to a caller's rows. Not with `source.aggregate`, as those are sums."""
        return bool(self.ctx.pipeline.source.transform) and not self.ctx.pipeline.source.aggregate

    @cached_property
    def column_names(self) -> set[str]:
        """The folded names of all columns that the deliveries or the published table have."""
        return self._published.union(self.main.shape.seen, self.main.shape.transform_inputs, self.from_events)

    @cached_property
    def from_events(self) -> set[str]:
        """The case-folded names of the columns that are computed over time windows of a joined event log."""
        return {name for table in self.logs for name in table.columns()}

    def with_windows(self, given: Given, columns: Columns) -> Columns:
        """The `columns` with the features over windows of events filled in, where the given rows lack them."""
        features, columns = {fold(name): name for name in self.metadata.settings.features}, dict(columns)
        for table in self.logs if TIME in columns else ():
            assert self.ctx.joined is not None
            names, on = [name for name in table.columns() if name in features], list(map(fold, table.source.on))
            keys = {name: self._column(name, given) for name in on if name in given}
            if len(keys) == len(on):
                rows = as_frame(keys | {TIME: columns[TIME]}, self.ctx.pipeline.zone)
                for name, values in self.ctx.joined.matched(rows, table, names).items():
                    columns[features[name]] = fill_nan(columns.get(features[name], np.nan), values.to_numpy())
            elif lacking := [name for name in names if name not in given]:
                raise UnusableRowsError(f"The rows need {', '.join(on)}, from whose events `{lacking[0]}` is found.")
        return columns

    def read(self, given: Given, names: Iterable[str], default_time: datetime | None = None) -> Columns:
        """Convert those of the named columns that a caller's rows have. A row without a time gets `default_time`."""
        settings, names = self.metadata.settings, list(names)
        columns: Columns = {}
        for name in names:
            if name == settings.series and (parts := self._series_parts(given)):
                values = [self.main.texts(part, given[part], "text") for part in parts]
                columns[name] = [SEPARATOR.join(part or "" for part in row) for row in zip(*values, strict=True)]
            elif fold(name) in given and name not in settings.time_columns:
                columns[name] = self._column(name, given)
        if settings.timed and TIME in names and (found := self._times(given, default_time)):
            moments, repeats = found
            if repeats.any() and self.main.layout.keyed_by_time:
                identity = {name: columns[name] for name in (settings.series, *settings.key) if name in columns}
                moments = moments + repeats * SECOND * pd.DataFrame(identity | {TIME: moments}).duplicated().to_numpy()
            columns[TIME] = moments
        return columns

    def read_frame(self, frame: pd.DataFrame, transformed: bool | None = None) -> tuple[pd.DataFrame, Columns]:
        """Convert a caller's frame to the model's columns, typed as in the published table, keeping its index. Also
        return, by feature, the commonest categories that the model does not know, which are logged as a warning."""
        given = {fold(str(name)): one.astype(object).where(one.notna(), None).tolist() for name, one in frame.items()}
        rows = self.after_transform(given, transformed)
        columns = self.with_windows(rows, self.read(rows, self.metadata.settings.columns))
        unseen = named(self.unseen(columns))
        if unseen:
            log.warning("%s: the model does not know the categories %s.", self.ctx.name, unseen)
        return as_frame(columns, self.ctx.pipeline.zone).reindex(range(len(frame))).set_axis(frame.index), unseen

    def unseen(self, columns: Columns) -> dict[str, Counter[str]]:
        """Count the rows with each category that the version does not know, by feature."""
        found = {}
        for name, known in self._categories.items():
            if new := {value for value in set(columns.get(name, ())) - known if value and not ISO_DATE.match(value)}:
                found[name] = Counter(value for value in columns[name] if value in new)
        return found

    def after_transform(self, given: Given, transformed: bool | None) -> Given:
        """Apply `source.transform` to a caller's rows, unless they are `transformed` already. If that is None, infer it
        from their columns, and raise UnusableRowsError where they do not show it."""
        if not self.has_transform or transformed:
            return given
        if transformed is not None:
            return self._transformed(given)
        settings, inputs = self.metadata.settings, self.main.shape.transform_inputs
        own = {fold(name) for name in settings.features if self._owner(fold(name)) is self.main}
        own -= self.from_events
        lacking = own - given.keys()
        if (own & given.keys()) - inputs.keys() and (inputs or not lacking):
            return given
        try:
            result = self._transformed(given)
        except UnusableRowsError:
            # Published rows may well be unfit for the transform. They have no column that only the source has.
            if lacking and given.keys() - self._published - set(self.main.layout.time_parts):
                raise
            return given
        if lacking & result.keys() or self._agree(given, result):
            return result
        raise UnusableRowsError(
            f"{self.ctx.pipeline.source.transform} would change these rows, and their columns do not show whether it "
            "has already. Set `transformed` to true for published values, or to false for the source's own."
        )

    @cached_property
    def _published(self) -> set[str]:
        return {name for source in (self.main, *self.joins) for name in source.shape.kinds}

    @cached_property
    def _categories(self) -> dict[str, set[str]]:
        return self.metadata.closed_categories

    @cached_property
    def _dates_in_text(self) -> set[str]:
        """The features that the model learned as dates, or as categories that are all ISO dates, as older ones did."""
        features = [one for part in self.metadata.parts for one in part.features if one.categories is not None]
        categories = {one.name: list(filter(None, one.categories or ())) for one in features}
        spelled = {name for name, values in categories.items() if values and all(map(ISO_DATE.match, values))}
        return spelled | {one.name for one in features if one.kind == "date"}

    @cached_property
    def _published_times(self) -> ColumnReader:
        return self.main.for_published_times()

    def _owner(self, name: str) -> ColumnReader:
        return next((source for source in (self.main, *self.joins) if name in source.shape.kinds), self.main)

    def _column(self, name: str, given: Given) -> Any:
        """Convert a caller's column to numbers or text, whichever the model was trained with."""
        settings, folded = self.metadata.settings, fold(name)
        source = self._owner(folded)
        kind = source.shape.kinds.get(folded, "text")
        if name in settings.features:
            is_number = name not in self.metadata.text_features
        else:
            is_number = settings.task == "regression" if name == settings.target else kind == "number"
        if is_number:
            return source.numbers(folded, given[folded])
        if kind == "text" and name in self._dates_in_text:
            dates = zip(given[folded], source.texts(folded, given[folded], "date"), strict=True)
            return [value if isinstance(value, str) and ISO_DATE.match(value) else day for value, day in dates]
        return source.texts(folded, given[folded], kind if kind in ("date", "timestamp") else "text")

    def _series_parts(self, given: Given) -> list[str]:
        parts = [fold(name) for name in self.metadata.settings.series_columns]
        for names in (parts, [fold(name) for name in self.ctx.pipeline.source.series_columns]):
            if len(names) > 1 and all(name in given for name in names):
                return names
        return ["series"] if "series" in given and fold(str(self.metadata.settings.series)) not in given else []

    def _times(self, given: Given, default: datetime | None) -> tuple[Ints, Ints] | None:
        source, parts = self._time_columns(given)
        if not parts and not default:
            return None
        if parts and (not default or all(None not in values for values in parts.values())):
            return source.times(parts)
        assert default is not None
        size = len(next(iter(given.values()), [None]))
        moments, repeats = np.full(size, pd.Timestamp(default).value // 1000), np.zeros(size, np.int64)
        timed = [row for row in range(size) if any(values[row] is not None for values in parts.values())]
        if timed:
            # The other rows borrow a time, so that a mistake is named with its own row's number.
            rows = np.full(size, timed[0])
            rows[timed] = timed
            moments[timed] = source.times({name: [one[row] for row in rows] for name, one in parts.items()})[0][timed]
        return moments, repeats

    def _time_columns(self, given: Given) -> tuple[ColumnReader, Given]:
        """Choose the given columns that hold the time, the source's own or the published `time`, and their reader."""
        parts = self.main.layout.time_parts
        is_own = all(name in given for name in parts)
        if is_own and TIME in given:
            if parts == [TIME]:
                is_own = self.main.shape.unspaced_intervals or not HAS_OFFSET.search(spell(next(iter(given[TIME]), "")))
            elif TIME not in parts:
                is_own = SOURCE_TIME in self.main.shape.kinds and SOURCE_TIME not in given
        if is_own and parts:
            return self.main, {name: given[name] for name in parts}
        if TIME not in given and any(name in given and name not in self.main.layout.features for name in parts):
            raise UnusableRowsError(f"The rows need `time`, or all of {', '.join(parts)}.")
        return self._published_times, {TIME: given[TIME]} if TIME in given else {}

    def _transformed(self, given: Given) -> Given:
        file, inputs = self.ctx.pipeline.source.transform, self.main.shape.transform_inputs
        size = len(next(iter(given.values()), ()))
        optional = {self.main.layout.target, *self.main.layout.key} - {TIME, *self.main.layout.time_parts}
        cells = self.main.cells({name: [None] * size for name in inputs if name in optional} | dict(given))
        cells = replace(cells, kinds={name: kind for name, kind in inputs.items() if kind not in OPEN_KINDS})
        try:
            with self._lock:
                if not self._transform or time.monotonic() > self._transform[1]:
                    loaded = Transform.load(self.ctx, find_lookups(self.ctx))
                    self._transform = loaded, time.monotonic() + LOOKUP_SECONDS
                result = self._transform[0].of_cells(cells)
        except UnreadableError as error:
            raise UnusableRowsError(f"A row {error}") from None
        if LINE in result.column_names:
            result = result.sort_by(LINE)
        is_in_order = size == 1 or (LINE in result.column_names and result[LINE].to_pylist() == cells.lines.tolist())
        if len(result) != size or not is_in_order:
            raise UnusableRowsError(f"{file} must return each row once, with its `{LINE}`, for it to be answered.")
        joined = {name: given[name] for name in given if self._owner(name) is not self.main or name in self.from_events}
        return joined | {fold(name): values for name, values in result.to_pydict().items()}

    def _agree(self, given: Given, result: Given) -> bool:
        """Whether the rows read the same before and after the transform, or can only be read after it."""
        settings = self.metadata.settings
        after = self.read(result, [name for name in settings.columns if name != settings.target])
        try:
            before = self.read(given, after)
        except UnusableRowsError:
            return True
        return bool(pd.DataFrame(before).equals(pd.DataFrame({name: after[name] for name in before})))


def as_frame(columns: Columns, zone: ZoneInfo) -> pd.DataFrame:
    """Give the columns the types that they have in the published table."""

    def typed(values: Any) -> Any:
        if isinstance(values, list):
            return pd.array(values, dtype="str")
        if values.dtype == np.int64:
            return pd.DatetimeIndex(values.astype("datetime64[us]"), tz=UTC).tz_convert(zone)
        return values

    return pd.DataFrame({name: typed(values) for name, values in columns.items()}, copy=False)


def named(unseen: Mapping[str, Counter[str]]) -> dict[str, list[str]]:
    """Return the commonest unseen values of each feature."""
    return {name: [value for value, _ in counts.most_common(MOST_NAMED)] for name, counts in unseen.items()}
