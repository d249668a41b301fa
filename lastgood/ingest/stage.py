"""Reads new and changed deliveries into staging."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from lastgood.errors import UsageError
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry, Fault, Plan, with_kinds
from lastgood.ingest.rows import typed
from lastgood.ingest.survey import Survey
from lastgood.ingest.transform import Transform
from lastgood.pipeline.mistakes import nearest
from lastgood.site import Site
from lastgood.sources import limits
from lastgood.sources.cells import Block, Cells, UnreadableError
from lastgood.sources.formats import open_blocks
from lastgood.sources.listing import Delivery
from lastgood.sources.names import fold, mentions, spellings
from lastgood.sources.times import AmbiguousError
from lastgood.store import packed, staging
from lastgood.store.deliveries import Record, Shape
from training.settings import TIME

Progress = Callable[[int, int], None]
BUFFER_BYTES = 16_000_000


def stage(site: Site, name: str, survey: Survey, afresh: bool, progress: Progress) -> Plan:
    with site.store.write() as connection:
        staging.clear_rows(connection, name)
        staging.save_plan(connection, name, site.name, None)
    shape = Shape(seen=survey.shape.seen) if afresh else survey.shape
    plan = Plan(survey.revision, survey.rules, deepcopy(shape), afresh)
    _Stager(site, name, survey, plan, deepcopy(shape), progress).run()
    return plan


@dataclass
class _Stager:
    site: Site
    staging: str
    survey: Survey
    plan: Plan
    shape: Shape
    """What the deliveries read so far have settled."""
    progress: Progress
    buffer: list[dict[str, Any]] = field(default_factory=list)
    buffered: int = 0
    headers: dict[str, str] = field(default_factory=dict)
    """Every column met in this ingest."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.site.pipeline)

    @cached_property
    def transform(self) -> Transform | None:
        return Transform.load(self.site, self.survey.lookups) if self.site.pipeline.source.transform else None

    def run(self) -> None:
        records, pending = self.survey.records, self.survey.pending
        numbers = count(max((record.number for record in records.values()), default=0) + 1)
        undecided = []
        for done, delivery in enumerate(pending):
            self.progress(done, len(pending))
            before = records.get(delivery.name)
            number = before.number if before else next(numbers)
            if not self._take(delivery, number, last_try=False):
                undecided.append((delivery, number))
        for delivery, number in undecided:
            self._take(delivery, number, last_try=True)
        self._flush()
        self._refuse_unknown_columns()
        seen = list(dict.fromkeys([*self.shape.seen, *self.headers]))
        self.plan.shape = replace(self.shape, kinds=self.plan.shape.kinds, seen=seen, settings=self.survey.settings)

    def _take(self, delivery: Delivery, number: int, last_try: bool) -> bool:
        """False if a spelling is ambiguous and the other deliveries may yet settle it."""
        before, settled = self.survey.records.get(delivery.name), deepcopy(self.shape)
        with delivery.open() as file:
            digest = _digest(file)
            if before and before.digest == digest and not self.survey.is_due_again(before):
                self.plan.restamped += [replace(before, stamp=delivery.stamp)] * (before.stamp != delivery.stamp)
                return True
            is_same = before and before.digest == digest and before.modified
            modified = before.modified if before and is_same else delivery.modified
            record = Record(delivery.name, number, "published", 0, modified, delivery.stamp, digest, self.survey.rules)
            entry = Entry(record, before, by_day=self.survey.listing.growing and self.site.pipeline.timed)
            try:
                wanted = {*spellings(self.site.pipeline), *self.shape.seen}
                with open_blocks(file, delivery.name, self.site.pipeline.source, wanted) as blocks:
                    self._read(entry, [self.transform.block(blocks, entry)] if self.transform else blocks)
            except UnreadableError as error:
                if isinstance(error, AmbiguousError) and not last_try and not self.survey.listing.growing:
                    self._discard(number)
                    self.shape = settled
                    return False
                entry.faults = [Fault(f" {error}", whole=True)]
        if entry.refused:
            self.shape, entry.kinds, entry.days = settled, {}, {}
        self.plan.entries.append(entry)
        return True

    def _read(self, entry: Entry, blocks: list[Block]) -> None:
        """A growing file's known blocks are read only for the days that its other blocks hold, or used to."""
        reusable = entry.before and entry.by_day and self.layout.keyed_by_time and not self.survey.rebuild
        known = entry.before.blocks if entry.before and reusable and not self.survey.changed_settings else {}
        digests = [block.digest for block in blocks]
        known = {digest: span for digest, span in known.items() if digests.count(digest) < 2}
        undecided = []
        for position, block in enumerate(blocks):
            if len(self.survey.listing.deliveries) == 1:
                self.progress(position, len(blocks))
            if block.digest not in known:
                try:
                    self._keep(entry, position, block)
                except AmbiguousError:
                    undecided.append(position)
        for position in undecided:
            self._keep(entry, position, blocks[position])
        touched = set(entry.days).union(*(range(a, z + 1) for digest, (a, z) in known.items() if digest not in digests))
        for position, block in enumerate(blocks):
            if block.digest and (span := known.get(block.digest)):
                if any(span[0] <= day <= span[1] for day in touched):
                    self._keep(entry, position, block, touched)
                entry.record.blocks[block.digest] = span

    def _keep(self, entry: Entry, position: int, block: Block, only: set[int] | None = None) -> None:
        cells = self._complete(block.read(), entry)
        rows = typed(cells, self.site.pipeline, self.layout, self.shape)
        entry.kinds, entry.unit = with_kinds(entry.kinds, rows.kinds), cells.unit
        entry.faults += rows.faults
        entry.warnings = rows.warnings | entry.warnings
        table = rows.table.append_column(packed.DELIVERY, pa.array(np.full(len(rows.table), entry.record.number, "i4")))
        days = []
        for day, part in packed.by_day(table):
            days.append(day)
            if only is None or day in only:
                entry.days[day] = entry.days.get(day, 0) + len(part)
                self._write(entry.record.number, day, position, packed.pack(part))
        if block.digest and days and entry.by_day and not rows.faults:
            entry.record.blocks[block.digest] = [days[0], days[-1]]
        if not self.layout.keyed_by_time and sum(entry.days.values()) * len(rows.kinds) > limits.CELLS_IN_MEMORY:
            raise UnreadableError(f"is over the limit of {limits.CELLS_IN_MEMORY:,} cells for rows not keyed by time.")

    def _complete(self, cells: Cells, entry: Entry) -> Cells:
        """Refuse a block that lacks a column. What is already published may lack a feature that came later."""
        self.headers |= cells.headers
        pipeline, layout = self.site.pipeline, self.layout
        needed = {*layout.time_parts, *filter(None, [layout.series]), *map(fold, pipeline.source.key)}
        if not (entry.before and entry.before.digest == entry.record.digest and entry.before.rows):
            needed |= layout.named
            if not pipeline.model and not self.survey.changed_settings:
                needed |= self.survey.shape.kinds.keys() - {"source_time"}
        if cells.sparse:
            needed.discard(layout.target or "")
        if pipeline.timed and TIME not in layout.time_parts:
            needed.discard(TIME)
        if missing := sorted(needed - cells.columns.keys()):
            if cells.columns or len(cells.lines):
                name = spellings(pipeline).get(missing[0], missing[0])
                raise UnreadableError(
                    f"has no column {name}. Its columns are {', '.join(cells.headers.values())[:300]}."
                )
            return Cells.without_rows(missing)
        return cells

    def _refuse_unknown_columns(self) -> None:
        """A column that no delivery has ever had is the pipeline file's mistake."""
        pipeline = self.site.pipeline
        for key, name in mentions(pipeline) if self.headers else ():
            is_our_time = fold(name) == TIME and pipeline.timed and key != "source.time"
            if fold(name) not in self.headers and fold(name) not in self.shape.seen and not is_our_time:
                where = (
                    f"the result of {pipeline.source.transform}"
                    if self.transform
                    else self.plan.entries[-1].record.name
                )
                raise UsageError(
                    f"{pipeline.file}: `{key}` names the column {name}, which {where} does not have. "
                    f"Did you mean `{nearest(name, self.headers.values())}`?"
                )

    def _write(self, delivery: int, day: int, block: int, content: bytes) -> None:
        self.buffer.append(
            {"staging": self.staging, "day": day, "delivery": delivery, "block": block, "content": content}
        )
        self.buffered += len(content)
        if self.buffered > BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self.buffer:
            with self.site.store.write() as connection:
                connection.execute(staging.staged_rows.insert(), self.buffer)
        self.buffer, self.buffered = [], 0

    def _discard(self, delivery: int) -> None:
        self._flush()
        rows = staging.staged_rows
        with self.site.store.write() as connection:
            connection.execute(rows.delete().where(rows.c.staging == self.staging, rows.c.delivery == delivery))


def _digest(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()
