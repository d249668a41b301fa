"""The log of a join with `windows`, whose events are published by their own times.

Deliveries are merged by the same rules as any log's, with one cell for each day, which carries that day's events.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from lastgood.ingest.events import plain
from lastgood.ingest.events.kept_blocks import KeptBlocks
from lastgood.ingest.events.partial import Summer
from lastgood.ingest.plan import Entry
from lastgood.ingest.stage.transform import Transform
from lastgood.sources import cells
from lastgood.sources.cells import Block, Cells
from lastgood.sources.times import DAY
from lastgood.store import packed
from lastgood.store.data.deliveries import Shape
from lastgood_core.settings import TIME

# The days that are staged together. A block whose events have not changed is not staged again.
BLOCK_DAYS = 16


@dataclass(frozen=True)
class _EventReader(Summer):
    """Reads a file into one row for each event."""

    def _by_step(self, events: pa.Table) -> pa.Table:
        return events.append_column("step", events["first"]).select(self.schema.names).cast(self.schema)

    def _added_up(self, parts: Iterable[pa.Table]) -> pa.Table:
        return pa.concat_tables([self.schema.empty_table(), *parts])


@dataclass(frozen=True)
class InstantSummer(Summer):
    """A `Summer` for a join with `windows`. It sums over all series by day, and lists the events in `detail`."""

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

    @cached_property
    def totals(self) -> str:
        return f"{self._reader.totals}, flatten(list(detail)) AS detail"

    def as_cells(self, sums: pa.Table) -> pa.Table:
        if self.key or len(sums["step"].unique()) == len(sums):
            return sums
        added = self.query(f"SELECT step, {self.totals} FROM part GROUP BY ALL", part=sums)
        return added.select(self.schema.names).cast(self.schema)

    def of_file(
        self, file: BinaryIO, entry: Entry, shape: Shape, transform: Transform | None, kept: KeptBlocks | None = None
    ) -> pa.Table:
        """Read a file into daily sums whose `detail` lists every event. The cache `kept` is of no use for that."""
        events = self._reader.of_file(file, entry, shape, transform)
        steps = plain.by_minute(self.step_of, events["first"].to_numpy())
        order = np.argsort(steps, kind="stable")
        events = events.set_column(0, "step", pa.array(steps, pa.int64())).take(order).combine_chunks()
        sql = f"SELECT step, {self._reader.totals} FROM part GROUP BY ALL ORDER BY step"
        sums = events if self.key else self.query(sql, part=events)
        starts = np.arange(len(events)) if self.key else np.searchsorted(steps[order], sums["step"].to_numpy())
        rows = events.select(self._detail.names).to_struct_array().combine_chunks()
        detail = pa.LargeListArray.from_arrays(np.append(starts, len(events)), rows)
        return sums.append_column("detail", detail).select(self.schema.names).cast(self.schema)

    def blocks(self, sums: pa.Table) -> list[Block]:
        """Unpack the events in the daily sums into blocks of rows to publish. The sums' `time` is the step."""
        sums = sums.sort_by(TIME)
        spans = sums[TIME].cast(pa.int64()).to_numpy() // (BLOCK_DAYS * DAY)
        starts = [0, *(np.flatnonzero(np.diff(spans)) + 1)]
        blocks = []
        for start, stop in zip(starts, [*starts[1:], len(sums)], strict=True):
            rows = pc.list_flatten(sums["detail"].slice(start, stop - start)).combine_chunks().cast(self._detail)
            events = pa.Table.from_struct_array(rows)
            blocks.append(Block(partial(self._by_instant, events), _digest(events)))
        return blocks

    def _by_instant(self, events: pa.Table) -> Cells:
        """Sum the events into one row for each series and instant, as cells to stage."""
        series, source = self._reader.series, self.source
        sums = self.grouped(events, ["first", *series])
        columns = {TIME: sums["first"].cast(packed.TYPES["timestamp"])}
        columns |= {name: sums[short] for short, name in series.items()}
        columns |= {name: sums["events"] for name, how in source.aggregate.items() if how == "count"}
        for place, name in enumerate(self.measures):
            columns[name] = sums[f"v{place}"]
            if name in source.weights:
                columns[source.weights[name]] = sums[f"n{place}"]
                columns[name] = pc.divide(columns[name], sums[f"n{place}"])
        return cells.from_table(pa.table(columns), np.arange(1, len(sums) + 1), "sum")


def _digest(events: pa.Table) -> str:
    digest = xxhash.xxh3_128()
    for batch in events.to_batches():
        digest.update(batch.serialize())
    return digest.hexdigest()
