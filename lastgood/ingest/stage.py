"""The write phase of write-audit-publish: reads new and changed deliveries into staging, block by block."""

import os
from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from itertools import count
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest import labels, reshape, series
from lastgood.ingest.draft import prefetch
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry, Fault, Plan, with_kinds
from lastgood.ingest.rows import SOURCE_TIME, typed
from lastgood.ingest.survey import Survey
from lastgood.ingest.transform import Transform
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.load import nearest
from lastgood.pipeline.source import SERIES, Join
from lastgood.progress import Progress, silent
from lastgood.sources import limits
from lastgood.sources.cells import Block, Cells, Column, UnreadableError
from lastgood.sources.delivery import JSON_LINES, PACKED, PARQUET, WORKBOOKS, Delivery, digests_of
from lastgood.sources.formats import open_blocks
from lastgood.sources.names import mentions, spellings
from lastgood.sources.times import AmbiguousError
from lastgood.store import packed, staging
from lastgood.store.deliveries import Record, Shape
from lastgood.store.packed import UNDONE
from lastgood.store.staging import RowWriter
from lastgood_training.calendar import day_number
from lastgood_training.settings import TIME, fold

AT_REST = timedelta(hours=12)
"""A file that has not changed for this long is no longer being written."""


@dataclass(frozen=True)
class DeliveryReader:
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
        cells = series.with_own_column_renamed(cells) if self.layout.series_parts else cells
        only_labels = None if self.survey.listing.growing else labels.as_labels(cells, self.layout)
        cells = only_labels or self._complete(cells)
        rows = typed(cells, self.pipeline, self.layout, self.shape, only_labels is not None)
        if only_labels:
            entry.only_adds = True
            self.shape.seen = list(dict.fromkeys([*self.shape.seen, *cells.columns]))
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
        by_time = bool(self.layout.time_parts)
        together = max(entry.days.values(), default=0) if by_time else sum(entry.days.values())
        if together * len(rows.kinds) > limits.CELLS_IN_MEMORY:
            what = "one day" if by_time else "rows without a time"
            raise UnreadableError(f"is over the limit of {limits.CELLS_IN_MEMORY:,} cells for {what}.")

    def _complete(self, cells: Cells) -> Cells:
        """Refuse a block that lacks a column."""
        self.headers.update(cells.headers)
        optional = {self.layout.target} if cells.sparse or self.layout.takes_labels else set()
        missing = sorted(self._needed - optional - cells.columns.keys())
        if missing and cells.columns:
            name = spellings(self.pipeline).get(missing[0], missing[0])
            raise UnreadableError(f"has no column {name}. Its columns are {', '.join(cells.headers.values())[:300]}.")
        return Cells.without_rows(missing) if missing else cells

    @cached_property
    def _needed(self) -> set[str]:
        """What is already published may lack a feature that came later. Without a model, every column counts."""
        source, before = self.pipeline.source, self.entry.before
        needed = {fold(name) for name in (*source.row_key, *(source.series_parts or source.series_columns))}
        if not (before and before.rows and self.entry.is_unchanged):
            needed |= self.layout.named - self.survey.joined
            if not self.pipeline.model and not self.survey.changed_settings:
                needed |= self.survey.shape.kinds.keys() - {SOURCE_TIME}
        needed -= {SERIES} if source.series_parts else set()
        return (needed - {TIME} if source.time else needed).union(self.layout.time_parts)


def stage(ctx: PipelineContext, name: str, survey: Survey, afresh: bool, progress: Progress) -> Plan:
    with ctx.store.write() as connection:
        staging.clear_rows(connection, name)
        staging.save_plan(connection, name, ctx.name, None)
    shape = Shape(seen=survey.shape.seen) if afresh else survey.shape
    plan = Plan(survey.revision, survey.rules, deepcopy(shape), afresh)
    _Stager(ctx, survey, plan, staging.RowWriter(ctx.store, name), deepcopy(shape), progress).run()
    return plan


@dataclass
class _Stager:
    ctx: PipelineContext
    survey: Survey
    plan: Plan
    writer: staging.RowWriter
    shape: Shape
    """What the deliveries read so far have settled."""
    progress: Progress
    headers: dict[str, str] = field(default_factory=dict)
    """Every column met in this ingest."""
    originals: dict[str, tuple[Record, int]] = field(default_factory=dict)
    """By each content's digest, the delivery that brought it and a position for its rows."""

    @cached_property
    def transform(self) -> Transform | None:
        return Transform.load(self.ctx, self.survey.lookups) if self.ctx.pipeline.source.transform else None

    def run(self) -> None:
        records, pending = self.survey.records, self.survey.pending
        numbers = count(max((record.number for record in records.values()), default=0) + 1)
        last = max([self.survey.shape.position, *(record.position for record in records.values())])
        for record in sorted(records.values(), key=lambda record: -record.number):
            self.originals |= dict.fromkeys(record.digests, (record, record.position))
        returned = [d for d in pending if d.name in records and self.survey.has_returned(records[d.name])]
        in_order = [*sorted(returned, key=lambda delivery: records[delivery.name].position), *pending]
        positions = dict(zip(dict.fromkeys(delivery.name for delivery in in_order), count(last + 1)))
        undecided = []
        # Known deliveries come first, so that a new one is seen to be a copy of what they hold now.
        for done, delivery in enumerate(sorted(pending, key=lambda delivery: delivery.name not in records)):
            self.progress(done, len(pending))
            number = records[delivery.name].number if delivery.name in records else next(numbers)
            take = partial(self._take, delivery, number, positions[delivery.name])
            try:
                take(last_try=len(pending) == 1)
            except AmbiguousError:
                undecided.append(take)
        # The other deliveries may have settled the spelling since.
        for take in undecided:
            take(last_try=True)
        self.writer.flush()
        self._refuse_unknown_columns()
        seen = list(dict.fromkeys([*self.shape.seen, *self.headers]))
        self.plan.shape = replace(self.shape, kinds=self.plan.shape.kinds, seen=seen, settings=self.survey.settings)
        self.plan.shape.path, self.plan.shape.position = self.survey.path, last + len(pending)

    @cached_property
    def _gone(self) -> dict[str, Record]:
        """The deliveries that are no longer listed, by digest. A new name with such a content is a rename."""
        listed = {delivery.name for delivery in self.survey.listing.deliveries}
        gone = [record for name, record in self.survey.records.items() if name not in listed]
        return {record.digest: record for record in gone if record.position}

    def _take(self, delivery: Delivery, number: int, position: int, last_try: bool) -> None:
        survey, before = self.survey, self.survey.records.get(delivery.name)
        found: dict[str, Any] = {"name": delivery.name, "stamp": delivery.stamp, "path": survey.path}
        with ExitStack() as cleanup:
            try:
                file = cleanup.enter_context(delivery.open())
            except (PermissionError, FileNotFoundError) as error:
                record = replace(before or Record("", number), **found, digest="", size=0, rules=self.plan.rules)
                faults = [Fault(f" cannot be opened: {error.strerror}", whole=True)]
                self.plan.entries.append(Entry(record, before, by_day=False, faults=faults))
                return
            # Equal files that their paths give to different series are not copies.
            salt = str(survey.since or reshape.from_path(self.ctx.pipeline, delivery.name) or "")
            start, digest, size = digests_of(file, before.size if before else 0, salt)
            if not (before and before.position):
                before = self._gone.get(digest, before)
            if before and before.digest == digest and not survey.is_due_again(before):
                if (touched := replace(before, **found)) != before:
                    self.plan.restamped.append(touched)
            else:
                found |= {"modified": delivery.modified, "digest": digest, "size": size, "rules": self.plan.rules}
                record = replace(before or Record("", number), **found, blocks={})
                entry = Entry(record, before, survey.listing.growing and self.ctx.pipeline.timed, position=position)
                self._place(entry, file, appended=before is not None and before.digest == start)
                if not entry.faults:
                    self._read(entry, file, last_try)
                if not entry.refused and entry.days:
                    self.originals.setdefault(digest, (record, entry.position))
                self.plan.entries.append(entry)
        if before and before.name != delivery.name:
            self.plan.renamed.append(self._gone.pop(digest).name)

    def _place(self, entry: Entry, file: BinaryIO, appended: bool) -> None:
        """Settle how the delivery's rows relate to those that the store has."""
        survey, record, before = self.survey, entry.record, entry.before
        record.ending = self._ending(entry, file, appended)
        was_whole = before is not None and before.status != "halted" and before.ending != "waiting"
        entry.only_adds = bool(survey.since) or record.ending == "waiting"
        # Earlier issues stay when a file moves on to later ones: training needs them.
        source = self.ctx.pipeline.source
        entry.only_adds |= isinstance(source, Join) and source.issued is not None
        if before and before.position:
            entry.returned = survey.has_returned(before)
            if before.is_migrated and before.status == "undone" and entry.is_unchanged:
                entry.position = UNDONE
            elif before.is_migrated or (entry.is_unchanged and survey.changed_settings and not entry.returned):
                entry.reread, entry.position = True, before.position
            else:
                entry.only_adds |= appended and was_whole and not entry.is_unchanged
        elif record.digest in self.originals and (survey.shape.path in ("", survey.path) or not survey.listing.growing):
            original, position = self.originals[record.digest]
            if self.ctx.pipeline.timed or self.ctx.pipeline.source.key:
                entry.original, entry.position = original.number, position
            elif self._holds_now(original) == record.digest:
                text = f" is a copy of {original.name}, and its rows would count twice. Remove it, or set `source.key`"
                entry.faults, record.rules = [Fault(text, whole=True)], ""

    def _holds_now(self, record: Record) -> str:
        read = (entry.record for entry in self.plan.entries if entry.record.number == record.number)
        return next(read, record).digest

    def _ending(self, entry: Entry, file: BinaryIO, appended: bool) -> str:
        """A last line without its newline is whole, unless this file's lines have had one or were found cut off."""
        record, before = entry.record, entry.before
        source = self.ctx.pipeline.source
        if source.url or source.aggregate or record.name.lower().endswith((*PACKED, *PARQUET, *WORKBOOKS, *JSON_LINES)):
            return ""
        # UTF-16 and UTF-32 pad a newline with zeros.
        if os.pread(file.fileno(), 8, max(record.size - 8, 0)).rstrip(b"\0 \t").endswith((b"\n", b"\r")):
            return "newline"
        if not before:
            return "open"
        if entry.is_unchanged:
            rested = self.ctx.now().timestamp() - record.modified / 1e9 > AT_REST.total_seconds()
            return "waiting" if before.ending == "waiting" and not rested else "open"
        continued = appended and os.pread(file.fileno(), 4, before.size).lstrip(b"\0")[:1] not in b"\r\n"
        return "waiting" if before.ending == "newline" or continued else "open"

    def _read(self, entry: Entry, file: BinaryIO, last_try: bool) -> None:
        """A delivery that is refused settles nothing."""
        shape = deepcopy(self.shape)
        try:
            if self.ctx.pipeline.source.aggregate:
                self._stage_sums(entry, shape)
            else:
                self._stage_file(entry, shape, file)
        except UnreadableError as error:
            if isinstance(error, AmbiguousError) and not last_try:
                self.writer.discard(entry.record.number)
                raise
            entry.faults = [Fault(f" {error}", whole=True)]
        if entry.refused:
            entry.kinds, entry.days = {}, {}
        else:
            self.shape = shape

    def _stage_file(self, entry: Entry, shape: Shape, file: BinaryIO) -> None:
        pipeline, name = self.ctx.pipeline, entry.record.name
        reading = DeliveryReader(pipeline, self.survey, entry, shape, self.writer, self.headers)
        with open_blocks(file, name, pipeline.source, {*spellings(pipeline), *shape.seen}) as blocks:
            if entry.record.ending == "waiting":
                blocks[-1] = Block(partial(_without_last_row, blocks[-1], entry))
            blocks = [self.transform.block(blocks, entry)] if self.transform else blocks
            progress = self.progress if self.survey.listing.growing else silent
            reading.stage(reshape.in_long_form(blocks, pipeline, name), progress)

    def _stage_sums(self, entry: Entry, shape: Shape) -> None:
        from lastgood.ingest.events.log import EventLog, summed

        pipeline = self.ctx.pipeline
        blocks = EventLog(self.ctx, self.survey, entry, shape, self.transform).blocks()
        reading = DeliveryReader(summed(pipeline), self.survey, entry, shape, self.writer, self.headers)
        reading.stage(blocks, self.progress)
        if blocks:
            self.headers |= {fold(name): name for name in (*pipeline.source.time, *pipeline.source.types)}

    def _refuse_unknown_columns(self) -> None:
        """A column that no delivery has ever had is the pipeline file's mistake."""
        if not self.headers:
            return
        pipeline, transform = self.ctx.pipeline, self.ctx.pipeline.source.transform
        layout = Layout.of(pipeline)
        where = f"the result of {transform}" if transform else self.plan.entries[-1].record.name
        for key, name in mentions(pipeline):
            is_ours = fold(name) == TIME and pipeline.timed and key != "source.time"
            is_ours |= fold(name) in self.survey.joined
            is_ours |= fold(name) == SERIES and bool(pipeline.source.series_parts)
            if fold(name) not in self.headers and fold(name) not in self.shape.seen and not is_ours:
                problem = f"{pipeline.file}: `{key}` names the column {name}, which {where} does not have."
                guess = f"`{nearest(name, self.headers.values())}`?"
                if not layout.takes_labels or fold(name) != layout.target:
                    raise UsageError(f"{problem} Did you mean {guess}")
                if key == "model.target":
                    self.plan.warnings.append(f"{problem} Are its labels still to come, or did you mean {guess}")


def _without_last_row(block: Block, entry: Entry) -> Cells:
    """A row with a flaw of its own stays, and halts."""
    cells = block.read()
    last = len(cells.lines) - 1
    if last < 0 or any(last in flaw.rows for flaw in cells.flaws):
        return cells
    entry.warnings["cut"] = (
        f", line {cells.lines[last]} has no line end and may be cut off. It is published once it has one, "
        f"or when the file has not changed for {AT_REST.seconds // 3600} hours."
    )
    columns = {name: Column.of(column.values.take(column.codes[:last])) for name, column in cells.columns.items()}
    return replace(cells, columns=columns, lines=cells.lines[:last])
