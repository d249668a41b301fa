"""The staged rows, and the table as it would be with them, in batches of days that fit in memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.ingest import merge
from lastgood.ingest.ahead import one_ahead
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Plan
from lastgood.pipeline.file import Pipeline
from lastgood.store import packed
from lastgood.store.deliveries import load_order
from lastgood.store.packed import DAY, DELIVERY, LINE, REPEAT
from lastgood.store.published import published_days
from lastgood.store.staging import staged_rows
from training.grid import Ints, as_date, day_number

BATCH_CELLS = 2_000_000
BATCH_DAYS = 5_000
Staged = Callable[[], pa.Table]
"""Fetched from the store, and unpacked by whichever thread calls it."""


@dataclass(frozen=True)
class Draft:
    connection: sa.Connection
    pipeline: Pipeline
    staging: str
    plan: Plan

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.pipeline)

    @cached_property
    def schema(self) -> pa.Schema:
        return packed.schema_of(self.plan.kinds, DELIVERY, DAY, LINE, REPEAT)

    @cached_property
    def published_rows(self) -> dict[int, int]:
        """How many rows each day has now."""
        days = published_days.c
        query = sa.select(days.day, days.rows).where(days.pipeline == self.pipeline.name, days.rows > 0)
        return {day_number(day): rows for day, rows in self.connection.execute(query)}

    def accepted(self) -> dict[int, set[int]]:
        """The days that are not halted, by the delivery's number."""
        return {entry.record.number: entry.accepted_days for entry in self.plan.entries}

    def all_staged(self, only: set[int] | None = None) -> Iterator[pa.Table]:
        accepted = self.accepted()
        days = set().union(*accepted.values())
        batches = self._batches(days if only is None else days & only)
        return (done() for done in one_ahead(self._staged(batch, accepted) for batch in batches))

    def merged(self, whole: bool = False) -> Iterator[tuple[list[int], pa.Table, pa.Table]]:
        """Batches of the days that may change, or of all: the days, their rows now, and their rows after publishing."""
        accepted = self.accepted() if self.plan.changed is None else {}
        days = set().union(*accepted.values())
        afresh = self.plan.afresh and self.plan.changed is None
        if whole or afresh or (days and not self.layout.keyed_by_time):
            days |= self.published_rows.keys()
        keep_first, ranks = self.pipeline.source.duplicates == "first", self._ranks

        def merging(batch: list[int], old: pa.Table, staged: Staged) -> tuple[list[int], pa.Table, pa.Table]:
            kept, new = old.slice(0, 0) if afresh else old, staged()
            return batch, old, merge.merge(kept, new, self.layout, ranks, keep_first) if len(new) else kept

        calls = (
            partial(merging, some, self._published(some), self._staged(some, accepted)) for some in self._batches(days)
        )
        yield from (done() for done in one_ahead(calls))

    def _batches(self, days: Iterable[int]) -> Iterator[list[int]]:
        rows = Counter(self.published_rows)
        for entry in self.plan.entries:
            rows.update(entry.days)
        batch: list[int] = []
        cells = 0
        for day in sorted(days):
            batch.append(day)
            cells += rows[day] * len(self.schema)
            if self.layout.keyed_by_time and (cells > BATCH_CELLS or len(batch) == BATCH_DAYS):
                yield batch
                batch, cells = [], 0
        if batch:
            yield batch

    def _staged(self, days: list[int], accepted: dict[int, set[int]]) -> Staged:
        rows = staged_rows.c
        query = sa.select(rows.delivery, rows.day, rows.content).order_by(rows.day, rows.delivery, rows.block)
        found = self.connection.execute(query.where(rows.staging == self.staging, rows.day.between(days[0], days[-1])))
        wanted = set(days)
        contents = [content for number, day, content in found if day in wanted and day in accepted.get(number, ())]
        return lambda: merge.with_repeated_hour(packed.unpack(contents, self.schema).combine_chunks(), self.layout)

    def _published(self, days: list[int]) -> pa.Table:
        present = [day for day in days if day in self.published_rows]
        table = packed.unpack(contents_of(self.connection, self.pipeline.name, present), self.schema)
        column = np.repeat(np.array(present, np.int32), [self.published_rows[day] for day in present])
        return table.set_column(table.column_names.index(DAY), DAY, pa.array(column))

    @cached_property
    def _ranks(self) -> Ints:
        order = load_order(self.connection, self.pipeline.name)
        new = [entry.record for entry in self.plan.entries if not entry.refused]
        order |= {record.number: (record.modified, record.name) for record in new}
        ranks = np.zeros(max(order, default=0) + 1, np.int64)
        ranks[sorted(order, key=order.__getitem__)] = np.arange(len(order))
        return ranks


def contents_of(connection: sa.Connection, pipeline: str, days: list[int]) -> Iterator[bytes]:
    """The packed rows of published days, given in order."""
    columns = published_days.c
    for start in range(0, len(days), 500):
        some = [as_date(day) for day in days[start : start + 500]]
        query = sa.select(columns.content).where(columns.pipeline == pipeline, columns.day.in_(some))
        yield from connection.scalars(query.order_by(columns.day)).all()
