"""The published rows as the steps read them: packed a day at a time. Analysts get the same rows in `data_NAME`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import SERIES
from lastgood.sources.names import spellings
from lastgood.store.data.deliveries import load_shape
from lastgood.store.database import Instant, Store, metadata
from lastgood_core.settings import TIME, fold

if TYPE_CHECKING:
    import pandas as pd

published_days = sa.Table(
    "published_days",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("filled", sa.JSON, nullable=False),
    # Last, so that SQLite reads the other columns without it. Null once an undo has emptied the day.
    sa.Column("content", sa.LargeBinary),
)

# Rows that lost their key to another or were undone. They stand again when the winner is withdrawn, and they show
# that a delivery which still holds them has nothing new to say.
overruled_days = sa.Table(
    "overruled_days",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("content", sa.LargeBinary),
)

publishes = sa.Table(
    "publishes",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("at", Instant, nullable=False),
    sa.Column("changed", sa.BigInteger, nullable=False),
    sa.Column("before", sa.JSON, nullable=False),
)

replaced_days = sa.Table(
    "replaced_days",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("content", sa.LargeBinary),
    sa.Column("overruled", sa.LargeBinary),
)

_days = published_days.c
_IN_SPAN = _days.pipeline == sa.bindparam("name"), _days.day.between(sa.bindparam("first"), sa.bindparam("last"))
_CONTENTS = sa.select(_days.day, _days.content).where(*_IN_SPAN, _days.rows > 0)
_REVISIONS, _COUNTS, _FILLED = (
    sa.select(_days.day, column).where(*_IN_SPAN).order_by(order)
    for column, order in ((_days.revision, _days.day), (_days.rows, _days.day), (_days.filled, _days.day.desc()))
)
_COUNT = sa.select(sa.func.sum(_days.rows)).where(*_IN_SPAN)
# Memory that Arrow gives back must be faulted in again, which is worth it only for a column as large as this.
RELEASED_FROM_BYTES = 1_000_000


@dataclass(frozen=True)
class Published:
    store: Store
    pipeline: Pipeline
    as_of: datetime | None = None
    """With it, `read` gives the rows as they stood then, as far back as publishes can be undone."""

    def read(
        self,
        first: date | None = None,
        last: date | None = None,
        columns: Sequence[str] | None = None,
        *,
        only_held: bool = False,
    ) -> "pd.DataFrame":
        """The published rows from `first` to `last`, both included. Any of `columns` that the table lacks is left out.

        `only_held` leaves out the rows that are no longer in the file that delivered them.
        """
        from lastgood.store import packed

        with self.store.read() as connection:
            contents = self._contents(connection, first, last)
            kinds = load_shape(connection, self.pipeline.name)[1].kinds or self._expected_kinds()
        if columns is None:
            spelled = spellings(self.pipeline) | {name: name for name in self.pipeline.time_columns}
            parts = self.pipeline.source.series_parts
            spelled |= {SERIES: SERIES} if parts else {}
            named = self.pipeline.settings.columns if self.pipeline.model else ()
            leading = map(fold, [*((TIME, SERIES, *parts) if parts else ()), *named])
            columns = [spelled.get(name, name) for name in dict.fromkeys([*leading, *kinds])]
        # A date that is part of `source.key` is not stored beside `time`, so it is read from there.
        dates = self.pipeline.source.time if self.pipeline.predicts_timed_rows else ()
        origins = {fold(name): TIME for name in dates if TIME in kinds} | {name: name for name in kinds}
        stored = {name: origins[fold(name)] for name in columns if fold(name) in origins}
        wanted = {name: "number" if kinds[name] == "empty" else kinds[name] for name in stored.values()}
        table = packed.unpack(contents, packed.schema_of(wanted, *[packed.HELD] * only_held))
        if only_held:
            table = table.filter(table[packed.HELD]).drop_columns(packed.HELD)
        arrays = dict(zip(table.column_names, table.columns, strict=True))
        del contents, table
        return self._frame(arrays, stored)

    def _contents(self, connection: sa.Connection, first: date | None, last: date | None) -> list[bytes]:
        """The published rows of each of these days as Arrow IPC bytes, oldest first, and as of `self.as_of` if set."""
        replaced = replaced_days.c
        by_day = dict(connection.execute(_CONTENTS, self._span(first, last)).tuples().all())
        if self.as_of:
            ours = publishes.c.pipeline == self.pipeline.name
            since = sa.select(publishes.c.revision).where(ours, publishes.c.at > self.as_of)
            query = sa.select(replaced.day, replaced.content).where(
                replaced.pipeline == self.pipeline.name,
                replaced.revision.in_(since),
                replaced.day.between(first or date.min, last or date.max) if self.pipeline.timed else sa.true(),
            )
            # A day's earliest copy comes last, and so counts.
            by_day |= {row.day: row.content for row in connection.execute(query.order_by(replaced.revision.desc()))}
        return [by_day[day] for day in sorted(by_day) if by_day[day]]

    def last_target_day(self) -> date | None:
        if not self.pipeline.timed:
            return None
        target = fold(self.pipeline.model.target) if self.pipeline.model else TIME
        with self.store.read() as connection:
            for some in (_FILLED.limit(32), _FILLED):
                days: list[date] = [day for day, filled in connection.execute(some, self._span()) if target in filled]
                if days:
                    return days[0]
        return None

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """The revision at which each day's rows last changed. A table without a time has one day, 1970-01-01."""
        return self._by_day(_REVISIONS, first, last)

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return self._by_day(_COUNTS, first, last)

    def count(self) -> int:
        with self.store.read() as connection:
            return int(connection.scalar(_COUNT, self._span()) or 0)

    def _by_day(self, query: sa.Select[Any], first: date | None, last: date | None) -> dict[date, int]:
        with self.store.read() as connection:
            return dict(connection.execute(query, self._span(first, last)).tuples().all())

    def _span(self, first: date | None = None, last: date | None = None) -> dict[str, Any]:
        """The query parameters `name`, `first` and `last` for these days, or for all if the table has no time."""
        first, last = (first, last) if self.pipeline.timed else (None, None)
        return {"name": self.pipeline.name, "first": first or date.min, "last": last or date.max}

    def _expected_kinds(self) -> dict[str, str]:
        """The columns of the empty frame that stands for a table not yet published."""
        kinds = dict.fromkeys(self.pipeline.time_columns, "timestamp")
        source = self.pipeline.source
        kinds |= {fold(name): "text" for name in (source.series, *source.series_parts) if name}
        named = self.pipeline.settings.columns if self.pipeline.model else []
        return kinds | {fold(name): "number" for name in named if fold(name) not in kinds}

    def _frame(self, arrays: dict[str, Any], stored: dict[str, str]) -> "pd.DataFrame":
        """Convert Arrow arrays to a frame, freeing each as it goes so that the rows are never held twice."""
        import pandas as pd
        import pyarrow as pa

        converted = {}
        for name in list(arrays):
            array = arrays.pop(name)
            if name == fold(self.pipeline.source.series or "") and array.type == pa.string():
                column = array.dictionary_encode().to_pandas()
                column = column.cat.reorder_categories(column.cat.categories.sort_values())
            elif pa.types.is_timestamp(array.type):
                column = array.to_pandas().dt.tz_convert(self.pipeline.zone)
            else:
                column = (array.cast(pa.string()) if pa.types.is_date(array.type) else array).to_pandas()
            # Arrow lends a single chunk's memory read-only.
            converted[name] = column.copy() if array.num_chunks == 1 else column
            if array.get_total_buffer_size() >= RELEASED_FROM_BYTES:
                del array
                pa.default_memory_pool().release_unused()
        return pd.DataFrame({spelled: converted[name] for spelled, name in stored.items()}, copy=False)
