"""The log of a join with `windows`, whose events are published by their own times.

Deliveries are merged by the same rules as any log's, with one cell for each day, which carries that day's events.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from lastgood.ingest.events import plain
from lastgood.ingest.events.kept_blocks import KeptBlocks
from lastgood.ingest.events.partial import Summer
from lastgood.ingest.plan import Entry
from lastgood.ingest.stage.transform import Transform
from lastgood.sources.cells import Block, Cells, Column
from lastgood.sources.times import DAY
from lastgood.store import packed
from lastgood.store.data.deliveries import Shape
from lastgood_core.arrays import Ints
from lastgood_core.settings import TIME, fold

# The days that are staged together. A block whose events have not changed is not staged again.
BLOCK_DAYS = 16
Rows = TypeVar("Rows", pa.Table, pa.ChunkedArray)


@dataclass(frozen=True)
class _EventReader(Summer):
    """Reads a file into one row for each event."""

    def _by_step(self, events: pa.Table) -> pa.Table:
        return events.append_column("step", events["first"]).select(self.schema.names).cast(self.schema)

    def _added_up(self, parts: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *parts])


@dataclass(frozen=True)
class InstantSummer(Summer):
    """Sums the events of a join with `windows` by day, over all series, and keeps each day's events in `detail`."""

    @cached_property
    def series(self) -> dict[str, str]:
        return {}

    @cached_property
    def _reader(self) -> _EventReader:
        return _EventReader(self.pipeline)

    @cached_property
    def _detail(self) -> pa.StructType:
        return pa.struct(one for one in self._reader.schema if one.name not in ("step", "last", "line", *self.key))

    @cached_property
    def schema(self) -> pa.Schema:
        return super().schema.append(pa.field("detail", pa.large_list(self._detail)))

    def added(self, chosen: str, sums: pa.Table) -> pa.Table:
        # The events stay out of DuckDB, where they would take five times the memory.
        sql = f"SELECT step, {self.totals}, list(cell) AS cells FROM ({chosen}) GROUP BY ALL ORDER BY step"
        added = self.query(sql)
        cells = added["cells"].combine_chunks()
        parts = _in_order(sums["detail"], cells.flatten().to_numpy()).combine_chunks()
        detail = pa.LargeListArray.from_arrays(parts.offsets.take(cells.offsets), parts.values)
        return added.drop_columns("cells").append_column("detail", detail)

    def as_cells(self, sums: pa.Table) -> pa.Table:
        if self.key or len(sums["step"].unique()) == len(sums):
            return sums
        self.database.register("part", sums.drop_columns("detail").append_column("cell", [np.arange(len(sums))]))
        return self.added("FROM part", sums).select(self.schema.names).cast(self.schema)

    def of_file(
        self, file: BinaryIO, entry: Entry, shape: Shape, transform: Transform | None, kept: KeptBlocks | None = None
    ) -> pa.Table:
        """Read a file into daily sums whose `detail` lists every event. The cache `kept` is of no use for that."""
        events = self._reader.of_file(file, entry, shape, transform)
        steps = plain.by_minute(self.step_of, events["first"].to_numpy())
        order = np.argsort(steps, kind="stable")
        events = events.set_column(0, "step", pa.array(steps, pa.int64()))
        events = _in_order(events, order).combine_chunks()
        sums = events if self.key else self.grouped(events, ["step"]).sort_by("step")
        starts = np.arange(len(events)) if self.key else np.searchsorted(steps[order], sums["step"].to_numpy())
        rows = events.select(self._detail.names).to_struct_array().combine_chunks()
        detail = pa.LargeListArray.from_arrays(np.append(starts, len(events)), rows)
        return sums.append_column("detail", detail).select(self.schema.names).cast(self.schema)

    def blocks(self, sums: pa.Table) -> list[Block]:
        """Unpack the events in the daily sums into blocks of rows to publish. The sums' `time` is the step."""
        sums = _in_order(sums, pc.sort_indices(sums[TIME]).to_numpy())
        spans = sums[TIME].cast(pa.int64()).to_numpy() // (BLOCK_DAYS * DAY)
        starts = [0, *(np.flatnonzero(np.diff(spans)) + 1)]
        blocks = []
        for start, stop in zip(starts, [*starts[1:], len(sums)], strict=True):
            detail = sums["detail"].slice(start, stop - start)
            blocks.append(Block(partial(self._by_instant, detail), _digest(self._listed(detail))))
        return blocks

    def _listed(self, detail: pa.ChunkedArray) -> pa.Table:
        """Flatten the days' lists of events into a table with one row for each event."""
        return pa.Table.from_struct_array(pc.list_flatten(detail).combine_chunks().cast(self._detail))

    def _by_instant(self, detail: pa.ChunkedArray) -> Cells:
        """Sum the days' events into one row for each series and instant, as cells to stage."""
        series, source = self._reader.series, self.source
        sums = self.grouped(self._listed(detail), ["first", *series])
        columns = {name: sums[short] for short, name in series.items()}
        columns |= {name: sums["events"] for name, how in source.aggregate.items() if how == "count"}
        for place, name in enumerate(self.measures):
            columns[name] = sums[f"v{place}"]
            if name in source.weights:
                columns[source.weights[name]] = sums[f"n{place}"]
                columns[name] = pc.divide(columns[name], sums[f"n{place}"])
        rows = np.arange(len(sums))
        found = {TIME: Column(sums["first"].combine_chunks().cast(packed.TYPES["timestamp"]), rows)}
        found |= {fold(name): Column.of(values) for name, values in columns.items()}
        headers = {fold(name): name for name in (TIME, *columns)}
        return Cells(found, headers, rows + 1, kinds={TIME: "timestamp"}, unit="sum")


def _in_order(rows: Rows, order: Ints) -> Rows:
    """Take the rows at these positions. Logs are mostly in order already, and are then not copied."""
    return rows if np.array_equal(order, np.arange(len(rows))) else rows.take(order)


def _digest(events: pa.Table) -> str:
    digest = xxhash.xxh3_128()
    for batch in events.to_batches():
        digest.update(batch.serialize())
    return digest.hexdigest()
