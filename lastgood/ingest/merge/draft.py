"""The staged rows, and the table as it would be with them, in prefetched batches of days that fit in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import labels, merging
from lastgood.ingest.merge.key_index import KeyIndex, hashes_of
from lastgood.ingest.merge.merging import Change
from lastgood.ingest.plan import Plan
from lastgood.pipeline.file import Pipeline
from lastgood.sources.prefetch import prefetch
from lastgood.store import packed
from lastgood.store.data.deliveries import load_shape
from lastgood.store.data.published import overruled_days, published_days
from lastgood.store.data.staging import staged_rows
from lastgood.store.packed import DAY, HELD, LINE, REPEAT, STORED, UNDATED
from lastgood_core.calendar import Calendar, as_date, day_number, infer_period

BATCH_CELLS = 2_000_000
BATCH_DAYS = 5_000
BATCH_LABELS = 500_000
Staged = Callable[[], pa.Table]
"""Fetched from the store, and unpacked by whichever thread calls it."""


@dataclass(frozen=True)
class MergedBatch:
    """Some days' published and overruled rows, as they are (`old`) and as they would be after publishing (`new`)."""

    days: list[int]
    old: pa.Table
    new: pa.Table
    old_overruled: pa.Table
    new_overruled: pa.Table


@dataclass(frozen=True)
class Draft:
    """The published table as it would be with the staged rows merged in. It is computed in batches, on reading."""

    connection: sa.Connection
    pipeline: Pipeline
    staging: str
    plan: Plan
    redone: Mapping[int, tuple[bytes, bytes]] = field(default_factory=dict)
    """By day, the packed rows that an undo removed and added, if it is to be reversed."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.pipeline)

    @cached_property
    def calendar(self) -> Calendar:
        """The calendar with the declared period, or else the one inferred from the published and staged days."""
        days = set(self.published_rows).union(*(entry.days for entry in self.plan.entries))
        declared = self.pipeline.source.period if self.layout.keyed_by_time else "day"
        return self.pipeline.calendar_for(*infer_period(map(as_date, days), declared))

    @cached_property
    def schema(self) -> pa.Schema:
        return packed.schema_of(self.plan.kinds, *STORED, DAY, LINE, REPEAT)

    @cached_property
    def published_rows(self) -> dict[int, int]:
        """How many rows each day has now."""
        return self._rows_by_day(published_days)

    @cached_property
    def overruled_rows(self) -> dict[int, int]:
        return self._rows_by_day(overruled_days)

    @cached_property
    def reads_as_before(self) -> bool:
        """Whether the stored rows were read with the same key, time, format and transform as the staged ones."""
        before, now = load_shape(self.connection, self.pipeline.name)[1].settings, self.plan.shape.settings
        return before | {"values": ""} == now | {"values": ""}

    def accepted(self) -> dict[int, set[int]]:
        """The days that are not halted, by the delivery's number."""
        return {entry.record.number: entry.accepted_days for entry in self.plan.entries}

    def all_staged(self, only: set[int] | None = None, with_labels: bool = False) -> Iterator[pa.Table]:
        """Yield the accepted staged rows in batches. Unless `only` limits the days, a key's rows share a batch."""
        accepted = self.accepted()
        days = set().union(*accepted.values())
        dated = (days if only is None else days & only) - {UNDATED}
        batches = self._batches(dated, self._staged_index.groups if only is None else {})
        yield from (done() for done in prefetch(self._staged(batch, accepted) for batch in batches))
        if UNDATED in days and (only is None or with_labels):
            table = self._staged_labels(accepted)
            count = len(table) // BATCH_LABELS + 1
            parts = (hashes_of(table, self.layout.key) >> 32) % count
            yield from (table.filter(parts == part) for part in range(count))

    def merged(self, whole: bool = False) -> Iterator[MergedBatch]:
        """Merge the staged rows with the stored, and yield batches of the days that may change or, if `whole`, all."""
        entries = {e.record.number: e for e in self.plan.entries if not e.refused and self.plan.changed is None}
        accepted = {number: entry.accepted_days for number, entry in entries.items()}
        afresh = self.plan.afresh and self.plan.changed is None
        compared = {number: entry.compared_days for number, entry in entries.items() if not afresh}
        if self.layout.rows_can_move:
            # A row that seems gone may have moved to a halted day.
            compared |= {number: set() for number in compared if entries[number].faults}
        changes = {
            n: Change(entries[n], self.layout, self.calendar.period_days) for n, days in compared.items() if days
        }
        same = not afresh or self.reads_as_before
        keep_first = self.pipeline.source.duplicates == "first"
        halted = [entry.record.number for entry in self.plan.entries if entry.faults]
        merger = merging.Merger(self.layout, entries, changes, keep_first, afresh, same, halted)
        stored = self.published_rows.keys() | self.overruled_rows.keys()
        changing = set().union(*(accepted[number] | compared[number] & stored for number in changes))
        days = changing.union(*accepted.values(), self.redone)
        index = self._index if days and self.layout.rows_can_move else KeyIndex.of([], [])
        came, waited = (labels.Routed.of(t, index, self.layout.key) for t in self._undated_labels(accepted))
        undone = [packed.unpack([content], self._label_schema) for content in self.redone.get(UNDATED, ())]
        relabelled = [labels.Routed.of(table, index, self.layout.key) for table in undone]
        days.update(np.unique(np.concatenate([one.days for one in (came, *relabelled)])).tolist())
        if (waited.days != UNDATED).any():
            days.update([UNDATED, *np.unique(waited.days).tolist()])
        if whole or afresh or (days and not self.layout.time_parts):
            days |= stored
        days, changing = (some.union(*(index.groups.get(day, ()) for day in some)) for some in (days, changing))
        for some in self._batches(
            changing - {UNDATED} if self.layout.time_parts or not changes else days, index.groups
        ):
            merger.note_changes(pa.concat_tables(self._stored(some)), self._staged(some, accepted)())

        def merge_batch(some: list[int], old: pa.Table, overruled: pa.Table, staged: Staged) -> MergedBatch:
            new, early = pa.concat_tables([staged(), came.on(some, self.schema)]), waited.on(some, self.schema)
            if not (len(new) or len(early) or changes or afresh or self.redone or some == [UNDATED]):
                return MergedBatch(some, old, old, overruled, overruled)
            known = early if some == [UNDATED] else pa.concat_tables([old, overruled, early])
            if self.redone:
                dated = [self.redone[day] for day in some if day in self.redone and day != UNDATED]
                sides = [packed.unpack([both[side] for both in dated], self.schema) for side in (0, 1)]
                for side, routed in enumerate(relabelled):
                    sides[side] = pa.concat_tables([sides[side], routed.on(some, self.schema)])
                known = merging.redone(known, sides[0], sides[1], self.layout)
            standing, losers = labels.merged(merger, known, new)
            return MergedBatch(some, old, standing, overruled, losers)

        batches = [*self._batches(days - {UNDATED}, index.groups), *([[UNDATED]] if UNDATED in days else [])]
        calls = (partial(merge_batch, some, *self._stored(some), self._staged(some, accepted)) for some in batches)
        yield from (done() for done in prefetch(calls))

    def published(self, days: Set[int]) -> Iterator[pa.Table]:
        """Yield the published rows of those days, in batches."""
        return (self._stored(some)[0] for some in self._batches(days))

    def keys_beside_overruled(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield pairs of the published and the overruled rows' keys and states, on days that have overruled rows."""
        return (self._stored(some, self._label_schema) for some in self._batches(self.overruled_rows.keys()))

    def side_by_side(self, days: set[int]) -> Iterator[pa.Table]:
        """Yield in batches, unmerged, those days' staged rows and the stored rows still in their deliveries."""
        accepted = self.accepted()
        for some in self._batches(days):
            new = self._staged(some, accepted)()
            old = pa.concat_tables(self._stored(some))
            yield pa.concat_tables([old.filter(old[HELD]).slice(0, 0 if self.plan.afresh else None), new])

    @cached_property
    def _staged_index(self) -> KeyIndex:
        return KeyIndex.of(self._staged_keys() if self.layout.rows_can_move else [], self.layout.key)

    @cached_property
    def _index(self) -> KeyIndex:
        """The index of which days hold each key, over staged and stored rows. Only key columns are unpacked."""
        days = (self.published_rows.keys() | self.overruled_rows.keys()) - {UNDATED}
        stored = (table for some in self._batches(days) for table in self._stored(some, self._key_schema))
        return KeyIndex.of(chain(self._staged_keys(), stored), self.layout.key)

    @cached_property
    def _key_schema(self) -> pa.Schema:
        return pa.schema(field for field in self.schema if field.name in (*self.layout.key, DAY))

    def _staged_keys(self) -> Iterator[pa.Table]:
        accepted = self.accepted()
        for some in self._batches(set().union(*accepted.values()) - {UNDATED}):
            yield packed.unpack(self._staged_contents(some, accepted), self._key_schema)

    @cached_property
    def _label_schema(self) -> pa.Schema:
        wanted = {*self.layout.key, *self.layout.outcome, *packed.OWN_TYPES}
        return pa.schema(field for field in self.schema if field.name in wanted)

    def _staged_labels(self, accepted: dict[int, set[int]]) -> pa.Table:
        return packed.unpack(self._staged_contents([UNDATED], accepted), self._label_schema)

    def _undated_labels(self, accepted: dict[int, set[int]]) -> tuple[pa.Table, pa.Table]:
        """The labels that have no time: the staged ones, and the stored ones that wait for their rows."""
        return self._staged_labels(accepted), self._stored([UNDATED], self._label_schema)[1]

    def _batches(self, days: Set[int], groups: Mapping[int, Set[int]] | None = None) -> Iterator[list[int]]:
        """Split the days into batches that fit in memory. The days of one of the `groups` stay together."""
        rows = Counter(self.published_rows) + Counter(self.overruled_rows)
        for entry in self.plan.entries:
            rows.update(entry.days)
        batch: list[int] = []
        cells = 0
        left = set(days)
        for day in sorted(days):
            together = left.intersection((groups or {}).get(day, [day])) if day in left else set()
            left -= together
            batch += together
            cells += sum(rows[one] for one in together) * len(self.schema)
            if self.layout.time_parts and (cells > BATCH_CELLS or len(batch) >= BATCH_DAYS):
                yield sorted(batch)
                batch, cells = [], 0
        if batch:
            yield sorted(batch)

    def _staged(self, days: list[int], accepted: dict[int, set[int]]) -> Staged:
        """Fetch the days' staged rows, and return a function that unpacks them. Undated labels are left out."""
        contents = [] if days == [UNDATED] else self._staged_contents(days, accepted)
        return lambda: merging.with_repeated_hour(packed.unpack(contents, self.schema).combine_chunks(), self.layout)

    def _staged_contents(self, days: list[int], accepted: dict[int, set[int]]) -> list[bytes]:
        rows = staged_rows.c
        query = sa.select(rows.delivery, rows.day, rows.content).order_by(rows.day, rows.delivery, rows.block)
        within = rows.day.in_(days) if len(days) < BATCH_DAYS else rows.day.between(days[0], days[-1])
        found, wanted = self.connection.execute(query.where(rows.staging == self.staging, within)), set(days)
        return [content for number, day, content in found if day in wanted and day in accepted.get(number, ())]

    def _stored(self, days: list[int], schema: pa.Schema | None = None) -> tuple[pa.Table, pa.Table]:
        """Read those days' stored rows, as two tables: the published ones and the overruled ones."""
        tables = []
        for source, rows in ((published_days, self.published_rows), (overruled_days, self.overruled_rows)):
            present = [day for day in days if day in rows]
            table = packed.unpack(
                contents_of(self.connection, self.pipeline.name, present, source), schema or self.schema
            )
            column = np.repeat(np.array(present, np.int32), [rows[day] for day in present])
            tables.append(table.set_column(table.column_names.index(DAY), DAY, pa.array(column)))
        return tables[0], tables[1]

    def _rows_by_day(self, source: sa.Table) -> dict[int, int]:
        query = sa.select(source.c.day, source.c.rows).where(source.c.pipeline == self.pipeline.name, source.c.rows > 0)
        return {day_number(day): rows for day, rows in self.connection.execute(query)}


def contents_of(
    connection: sa.Connection, pipeline: str, days: list[int], source: sa.Table = published_days
) -> Iterator[bytes]:
    """Yield the serialized rows of each of these days that has any. They come in day order if `days` is sorted."""
    columns = source.c
    for start in range(0, len(days), 500):
        some = [as_date(day) for day in days[start : start + 500]]
        query = sa.select(columns.content).where(columns.pipeline == pipeline, columns.day.in_(some), columns.rows > 0)
        yield from connection.scalars(query.order_by(columns.day)).all()
