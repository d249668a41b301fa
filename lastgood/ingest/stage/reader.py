"""Stages the blocks of one delivery: converts their cells, and packs their rows a day at a time."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import labels
from lastgood.ingest.plan import Entry, with_kinds
from lastgood.ingest.stage import series
from lastgood.ingest.stage.rows import SOURCE_TIME, Rows, typed
from lastgood.ingest.stage.survey import Survey
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import SERIES
from lastgood.progress import Progress
from lastgood.sources import limits
from lastgood.sources.cells import Block, Cells, UnreadableError
from lastgood.sources.names import spellings
from lastgood.sources.prefetch import prefetch
from lastgood.sources.times import AmbiguousError
from lastgood.store import packed
from lastgood.store.data.deliveries import Shape
from lastgood.store.data.staging import RowWriter
from lastgood_core.calendar import day_number
from lastgood_core.settings import TIME, fold


@dataclass(frozen=True)
class DeliveryReader:
    """Converts and stages one delivery's blocks. It records what it finds in `entry`, `shape` and `headers`."""

    pipeline: Pipeline
    layout: Layout
    survey: Survey
    entry: Entry
    shape: Shape
    writer: RowWriter
    headers: dict[str, str]

    def stage(self, blocks: list[Block], progress: Progress) -> None:
        """Stage the new blocks. A growing file's known blocks are read only for days that changed in other blocks."""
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

    def convert(self, cells: Cells) -> Rows:
        cells = series.with_own_column_renamed(cells) if self.layout.series_parts else cells
        only_labels = None if self.survey.listing.growing else labels.as_labels(cells, self.layout)
        cells = only_labels or self._complete(cells)
        rows = typed(cells, self.pipeline, self.layout, self.shape, only_labels is not None)
        if only_labels:
            self.shape.seen = list(dict.fromkeys([*self.shape.seen, *cells.columns]))
        return rows

    def write(self, rows: Rows, position: int = 0, only: set[int] | None = None) -> list[int]:
        """Stage the rows as the block at `position`, on all days or `only` these, and note their faults and types in
        the delivery's entry. Return the rows' days, including those that `only` left out."""
        entry = self.entry
        entry.only_adds |= rows.are_labels
        entry.kinds, entry.unit = with_kinds(entry.kinds, rows.kinds), rows.unit
        entry.faults += rows.faults
        entry.warnings.update({key: text for key, text in rows.warnings.items() if key not in entry.warnings})
        owner = pa.array(np.full(len(rows.table), entry.record.number, np.int32))
        days = dict(packed.by_day(rows.table.append_column(packed.DELIVERY, owner)))
        if self._since:
            # The database compares `:since` in a zone of its own, which may cut either of these days short.
            days = {day: part for day, part in days.items() if day not in (self._since - 1, self._since)}
        for day, part in days.items():
            if only is None or day in only:
                entry.days[day] = entry.days.get(day, 0) + len(part)
                self.writer.write(entry.record.number, day, position, packed.pack(part))
        return list(days)

    @property
    def _since(self) -> int | None:
        return day_number(self.survey.since) if self.survey.since and self.layout.keyed_by_time else None

    def _known_blocks(self) -> dict[str, list[int]]:
        survey = self.survey
        reads_all = survey.rebuild or survey.changed_settings or self.entry.returned or not self.layout.keyed_by_time
        return self.entry.before.blocks if self.entry.before and self.entry.by_day and not reads_all else {}

    def _stage_fresh(self, blocks: dict[int, Block], progress: Progress) -> None:
        undecided = []
        reads = prefetch(block.read for block in blocks.values())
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
        entry, cells = self.entry, block.read()
        rows = self.convert(cells)
        entry.bad_rows += len(cells.lines) - len(rows.table) if rows.faults else 0
        days = self.write(rows, position, only)
        if block.digest and days and entry.by_day and not rows.faults and not self._since:
            entry.record.blocks[block.digest] = [min(days), max(days)]
        by_time = bool(self.layout.time_parts)
        together = max(entry.days.values(), default=0) if by_time else sum(entry.days.values())
        if together * len(rows.kinds) > limits.CELLS_IN_MEMORY:
            what = "one day" if by_time else "rows without a time"
            raise UnreadableError(f"is over the limit of {limits.CELLS_IN_MEMORY:,} cells for {what}.")

    def _complete(self, cells: Cells) -> Cells:
        """Return the block and record its headers, or raise UnreadableError if it lacks a required column."""
        self.headers.update(cells.headers)
        # JSON records may leave out an empty target. Beside a new column, it has more likely been renamed.
        known = self.survey.shape.kinds.keys()
        is_renamed = self.layout.target in known and cells.columns.keys() - known - self._needed - {TIME, SERIES}
        optional = {self.layout.target} if (cells.sparse and not is_renamed) or self.layout.takes_labels else set()
        missing = sorted(self._needed - optional - cells.columns.keys())
        if missing and cells.columns:
            name = spellings(self.pipeline).get(missing[0], missing[0])
            text = f"has no column {name}. Its columns are {', '.join(cells.headers.values())[:300]}."
            if others := labels.times_beside_labels(cells, self.layout):
                text += f" If it is a file of labels, take out {', '.join(sorted(others))[:300]}."
            raise UnreadableError(text)
        return Cells.without_rows(missing) if missing else cells

    @cached_property
    def _needed(self) -> set[str]:
        """The columns that this delivery must have. One that was published already may lack a later feature."""
        source, before = self.pipeline.source, self.entry.before
        needed = {fold(name) for name in (*source.row_key, *(source.series_parts or source.series_columns))}
        if not (before and before.rows and self.entry.is_unchanged):
            needed |= self.layout.named - self.survey.joined
            if not self.pipeline.model and not self.survey.changed_settings:
                known, used = self.survey.shape.kinds.keys() - {SOURCE_TIME}, self.pipeline.used_columns
                needed |= known if used is None else known & used
        needed -= {SERIES} if source.series_parts else set()
        return (needed - {TIME} if source.time else needed).union(self.layout.time_parts)
