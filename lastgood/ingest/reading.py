"""Stages one delivery, block by block."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from lastgood.ingest.ahead import one_ahead
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry, with_kinds
from lastgood.ingest.rows import SOURCE_TIME, typed
from lastgood.ingest.survey import Survey
from lastgood.pipeline.file import Pipeline
from lastgood.progress import Progress
from lastgood.sources import limits
from lastgood.sources.cells import Block, Cells, UnreadableError
from lastgood.sources.names import spellings
from lastgood.sources.times import AmbiguousError
from lastgood.store import packed
from lastgood.store.deliveries import Shape
from lastgood.store.staging import RowWriter
from lastgood_training.calendar import day_number
from lastgood_training.settings import TIME, fold


@dataclass(frozen=True)
class Reading:
    """What it finds goes into `entry`, `shape` and `headers`."""

    pipeline: Pipeline
    survey: Survey
    entry: Entry
    shape: Shape
    writer: RowWriter
    headers: dict[str, str]

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.pipeline)

    def stage(self, blocks: list[Block], progress: Progress) -> None:
        """A growing file's known blocks are read only for the days that its other blocks hold, or used to."""
        self.shape.key = self.layout.key if self.layout.keyed_by_time else []
        digests = Counter(block.digest for block in blocks)
        known = {digest: span for digest, span in self._known_blocks().items() if digests[digest] < 2}
        self._stage_fresh({at: block for at, block in enumerate(blocks) if block.digest not in known}, progress)
        vanished = (range(first, last + 1) for digest, (first, last) in known.items() if digest not in digests)
        touched = set(self.entry.days).union(*vanished)
        unread: set[int] = set()
        for position, block in enumerate(blocks):
            if block.digest and (span := known.get(block.digest)):
                if any(span[0] <= day <= span[1] for day in touched):
                    self._stage_block(position, block, only=touched)
                self.entry.record.blocks[block.digest] = span
                unread.update(range(span[0], span[1] + 1))
        days = np.array(sorted(unread - touched))
        runs = np.split(days, np.flatnonzero(np.diff(days) > 1) + 1)
        self.entry.skipped = [[int(run[0]), int(run[-1])] for run in runs if len(run)]

    def _known_blocks(self) -> dict[str, list[int]]:
        survey = self.survey
        reads_all = survey.rebuild or survey.changed_settings or self.entry.returned or not self.layout.keyed_by_time
        return self.entry.before.blocks if self.entry.before and self.entry.by_day and not reads_all else {}

    def _stage_fresh(self, blocks: dict[int, Block], progress: Progress) -> None:
        undecided = []
        reads = one_ahead(block.read for block in blocks.values())
        for done, (read, (position, block)) in enumerate(zip(reads, blocks.items(), strict=True)):
            progress(done, len(blocks))
            try:
                self._stage_block(position, Block(read, block.digest))
            except AmbiguousError:
                undecided.append(position)
        # A later block may have settled the spelling.
        for position in undecided:
            self._stage_block(position, blocks[position])

    def _stage_block(self, position: int, block: Block, only: set[int] | None = None) -> None:
        entry, cells = self.entry, self._complete(block.read())
        rows = typed(cells, self.pipeline, self.layout, self.shape)
        entry.kinds, entry.unit = with_kinds(entry.kinds, rows.kinds), cells.unit
        entry.faults += rows.faults
        entry.warnings.update({key: text for key, text in rows.warnings.items() if key not in entry.warnings})
        owner = pa.array(np.full(len(rows.table), entry.record.number, np.int32))
        days = dict(packed.by_day(rows.table.append_column(packed.DELIVERY, owner)))
        if since := self.survey.since and self.layout.keyed_by_time and day_number(self.survey.since):
            # The database compares `:since` in a zone of its own, which may cut either of these days short.
            days = {day: part for day, part in days.items() if day not in (since - 1, since)}
        for day, part in days.items():
            if only is None or day in only:
                entry.days[day] = entry.days.get(day, 0) + len(part)
                self.writer.write(entry.record.number, day, position, packed.pack(part))
        if block.digest and days and entry.by_day and not rows.faults and not since:
            entry.record.blocks[block.digest] = [min(days), max(days)]
        by_time = self.layout.keyed_by_time
        together = max(entry.days.values(), default=0) if by_time else sum(entry.days.values())
        if together * len(rows.kinds) > limits.CELLS_IN_MEMORY:
            what = "one day" if by_time else "rows that are not keyed by time"
            raise UnreadableError(f"is over the limit of {limits.CELLS_IN_MEMORY:,} cells for {what}.")

    def _complete(self, cells: Cells) -> Cells:
        """Refuse a block that lacks a column."""
        self.headers.update(cells.headers)
        optional = {self.layout.target} if cells.sparse else set()
        missing = sorted(self._needed - optional - cells.columns.keys())
        if missing and cells.columns:
            name = spellings(self.pipeline).get(missing[0], missing[0])
            raise UnreadableError(f"has no column {name}. Its columns are {', '.join(cells.headers.values())[:300]}.")
        return Cells.without_rows(missing) if missing else cells

    @cached_property
    def _needed(self) -> set[str]:
        """What is already published may lack a feature that came later. Without a model, every column counts."""
        source, before = self.pipeline.source, self.entry.before
        needed = {fold(name) for name in (*source.key, source.series) if name}
        if not (before and before.rows and self.entry.is_unchanged):
            needed |= self.layout.named
            if not self.pipeline.model and not self.survey.changed_settings:
                needed |= self.survey.shape.kinds.keys() - {SOURCE_TIME}
        return (needed - {TIME} if source.time else needed).union(self.layout.time_parts)
