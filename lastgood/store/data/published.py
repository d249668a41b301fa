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
        """The rows of those days. `only_held` leaves out those that their deliveries have dropped since."""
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
        """Each day's packed rows, in order."""
        days, replaced = published_days.c, replaced_days.c
        query = self._select(days.day, days.content, first=first, last=last).where(days.rows > 0)
        by_day = {row.day: row.content for row in connection.execute(query)}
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
        query = self._select(published_days.c.day, published_days.c.filled).order_by(published_days.c.day.desc())
        with self.store.read() as connection:
            for some in (query.limit(32), query):
                days: list[date] = [row.day for row in connection.execute(some) if target in row.filled]
                if days:
                    return days[0]
        return None

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """The revision at which each day's rows last changed. A table without a time has one day, 1970-01-01."""
        return self._by_day(published_days.c.revision, first, last)

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return self._by_day(published_days.c.rows, first, last)

    def count(self) -> int:
        with self.store.read() as connection:
            return int(connection.scalar(self._select(sa.func.sum(published_days.c.rows))) or 0)

    def _by_day(self, column: sa.Column[int], first: date | None, last: date | None) -> dict[date, int]:
        query = self._select(published_days.c.day, column, first=first, last=last).order_by(published_days.c.day)
        with self.store.read() as connection:
            return {row.day: row[-1] for row in connection.execute(query)}

    def _select(self, *columns: Any, first: date | None = None, last: date | None = None) -> sa.Select[Any]:
        query = sa.select(*columns).where(published_days.c.pipeline == self.pipeline.name)
        if self.pipeline.timed:
            query = query.where(published_days.c.day.between(first or date.min, last or date.max))
        return query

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
            del array
            pa.default_memory_pool().release_unused()
        return pd.DataFrame({spelled: converted[name] for spelled, name in stored.items()}, copy=False)
