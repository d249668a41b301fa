"""The write phase of write-audit-publish: reads new and changed deliveries into staging, block by block."""

import os
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from itertools import count
from typing import Any, BinaryIO

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry, Fault, Plan
from lastgood.ingest.stage import batch, categories, reshape
from lastgood.ingest.stage.reader import DeliveryReader
from lastgood.ingest.stage.survey import Survey
from lastgood.ingest.stage.transform import Transform
from lastgood.pipeline.source import SERIES, Join
from lastgood.progress import Progress, silent
from lastgood.sources.cells import Block, Cells, Column, UnreadableError
from lastgood.sources.delivery import JSON_LINES, PACKED, PARQUET, WORKBOOKS, Delivery, digests_of
from lastgood.sources.formats import open_blocks
from lastgood.sources.names import mentions, spellings
from lastgood.sources.times import AmbiguousError
from lastgood.store.data import staging
from lastgood.store.data.deliveries import Record, Shape
from lastgood.store.packed import UNDONE
from lastgood_core.settings import fold
from lastgood_core.spelling import did_you_mean

AT_REST = timedelta(hours=12)
"""A file that has not changed for this long is no longer being written."""
BATCH_PARTS = 8
"""Into how many a batch is split when it cannot be read together."""


def stage(ctx: PipelineContext, name: str, survey: Survey, afresh: bool, progress: Progress) -> Plan:
    with ctx.store.write() as connection:
        staging.clear_rows(connection, name)
        staging.save_plan(connection, name, ctx.name, None)
    with ctx.store.read() as connection:
        # New settings may have changed a column's kind, so its values are found again.
        stored = replace(survey.shape, categories={}) if survey.changed_settings else survey.shape
        known = categories.published_categories(connection, ctx.pipeline, stored)
    shape = replace(survey.shape, categories=known)
    if afresh:
        is_transformed = "rows" in survey.changed_settings and ctx.pipeline.source.spellings != "merge"
        known = categories.for_a_new_table(known, only_booleans=is_transformed)
        shape = Shape(seen=survey.shape.seen, categories=known)
    plan = Plan(survey.revision, survey.rules, deepcopy(shape), afresh)
    if afresh and "rows" not in survey.changed_settings:
        # Or a bad cell in a small file that is read first would turn a feature into text, and end its own halt.
        features, kinds = Layout.of(ctx.pipeline).features, survey.shape.kinds
        shape.kinds = {column: kind for column, kind in kinds.items() if column in features and kind != "text"}
    _Stager(ctx, survey, plan, staging.RowWriter(ctx.store, name), deepcopy(shape), progress).run()
    return plan


@dataclass(frozen=True)
class _Turn:
    """A delivery that is due to be staged, with its id (`number`) and its new rows' place in the order of arrival."""

    delivery: Delivery
    number: int
    position: int


@dataclass(frozen=True)
class _Waiting:
    """A new file that waits to be read in a batch."""

    turn: _Turn
    entry: Entry
    file: batch.SmallFile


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
    waiting: dict[str, _Waiting] = field(default_factory=dict)
    """Small files to read as a batch, by digest. They are read before any later delivery, to keep the order."""
    waiting_bytes: int = 0
    forms: set[batch.Form] = field(default_factory=set)
    """The headers and path columns of the small files met so far."""
    undecided: list[_Turn] = field(default_factory=list)
    """The deliveries with an ambiguous spelling, which a later delivery may settle."""

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.ctx.pipeline)

    @cached_property
    def spelled(self) -> dict[str, str]:
        return spellings(self.ctx.pipeline)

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
        # Known deliveries come first, so that a new one is seen to be a copy of what they hold now.
        for done, delivery in enumerate(sorted(pending, key=lambda delivery: delivery.name not in records)):
            self.progress(done, len(pending))
            number = records[delivery.name].number if delivery.name in records else next(numbers)
            turn = _Turn(delivery, number, positions[delivery.name])
            self._take(turn, last_try=len(pending) == 1, may_wait=len(pending) > 1)
        self._read_waiting()
        # The other deliveries may have settled the spelling since.
        for turn in self.undecided:
            self._take(turn, last_try=True)
        self.writer.flush()
        self._refuse_unknown_columns()
        seen = list(dict.fromkeys([*self.shape.seen, *self.headers]))
        self.plan.shape = replace(self.shape, kinds=self.plan.shape.kinds, seen=seen, settings=self.survey.settings)
        self.plan.shape.path, self.plan.shape.position = self.survey.path, last + len(pending)

    @cached_property
    def _gone(self) -> dict[str, Record]:
        """The records of earlier deliveries that the source no longer lists, by content digest, to detect renames."""
        listed = {delivery.name for delivery in self.survey.listing.deliveries}
        gone = [record for name, record in self.survey.records.items() if name not in listed]
        return {record.digest: record for record in gone if record.position}

    def _take(self, turn: _Turn, last_try: bool = False, may_wait: bool = False) -> None:
        delivery, number = turn.delivery, turn.number
        survey, before = self.survey, self.survey.records.get(delivery.name)
        found: dict[str, Any] = {"name": delivery.name, "stamp": delivery.stamp, "path": survey.path}
        with ExitStack() as cleanup:
            try:
                file = cleanup.enter_context(delivery.open())
            except (PermissionError, FileNotFoundError) as error:
                record = replace(before or Record("", number), **found, digest="", size=0, rules=self.plan.rules)
                faults = [Fault(f" cannot be opened: {error.strerror}", whole=True)]
                self._read_waiting()
                self.plan.entries.append(Entry(record, before, by_day=False, faults=faults))
                return
            # Equal files that their paths give to different series are not copies.
            constants = reshape.from_path(self.ctx.pipeline, delivery.name)
            start, digest, size = digests_of(file, before.size if before else 0, str(survey.since or constants or ""))
            if digest in self.waiting:
                self._read_waiting()
            if not (before and before.position):
                before = self._gone.get(digest, before)
            if before and before.digest == digest and not survey.is_due_again(before):
                if (touched := replace(before, **found)) != before:
                    self.plan.restamped.append(touched)
            else:
                found |= {"modified": delivery.modified, "digest": digest, "size": size, "rules": self.plan.rules}
                record = replace(before or Record("", number), **found, blocks={})
                by_day = survey.listing.growing and self.ctx.pipeline.timed
                entry = Entry(record, before, by_day, position=turn.position)
                self._place(entry, file, appended=before is not None and before.digest == start)
                if may_wait and self._waits(turn, entry, file, constants):
                    return
                self._read_waiting()
                try:
                    if not entry.faults:
                        self._read(entry, file, last_try)
                except AmbiguousError:
                    self.undecided.append(turn)
                    return
                self._add(entry)
        if before and before.name != delivery.name:
            self.plan.renamed.append(self._gone.pop(digest).name)

    def _add(self, entry: Entry) -> None:
        if not entry.refused and entry.days:
            self.originals.setdefault(entry.record.digest, (entry.record, entry.position))
        self.plan.entries.append(entry)

    def _waits(self, turn: _Turn, entry: Entry, file: BinaryIO, constants: dict[str, str]) -> bool:
        """Queue a small new file to be read in a batch, and return whether it was queued. The first file with a given
        header is not, since it must be read alone to infer the columns' types."""
        if entry.before or entry.faults or not batch.suits(self.ctx.pipeline.source):
            return False
        if not (small := batch.SmallFile.read(file, entry.record.name, entry.record.size, constants)):
            return False
        if small.form not in self.forms or self.shape.kinds.keys() <= self.layout.features:
            self.forms.add(small.form)
            return False
        if self.waiting_bytes > batch.BATCH_BYTES:
            self._read_waiting()
        self.waiting[entry.record.digest] = _Waiting(turn, entry, small)
        self.waiting_bytes += entry.record.size
        return True

    def _read_waiting(self) -> None:
        waiting, self.waiting, self.waiting_bytes = list(self.waiting.values()), {}, 0
        if waiting:
            self._read_batch(waiting)

    def _read_batch(self, waiting: list[_Waiting]) -> None:
        """Stage the waiting files as one table or, if that fails, in smaller batches, down to single files."""
        reader = replace(self._reader(waiting[0].entry, deepcopy(self.shape)), headers={})
        if found := batch.converted([one.file for one in waiting], reader, {*self.spelled, *self.shape.seen}):
            self.headers |= reader.headers
            self.shape.categories = reader.shape.categories
            for one, rows in zip(waiting, found, strict=True):
                self._reader(one.entry, self.shape).write(rows)
                self._add(one.entry)
        elif len(waiting) <= BATCH_PARTS:
            for one in waiting:
                self._take(one.turn)
        else:
            size = max(-(-len(waiting) // BATCH_PARTS), BATCH_PARTS)
            for start in range(0, len(waiting), size):
                self._read_batch(waiting[start : start + size])

    def _reader(self, entry: Entry, shape: Shape) -> DeliveryReader:
        return DeliveryReader(self.ctx.pipeline, self.layout, self.survey, entry, shape, self.writer, self.headers)

    def _place(self, entry: Entry, file: BinaryIO, appended: bool) -> None:
        """Set in `entry` whether the delivery was appended to, is only read again, copies another or was undone, and so
        where its rows stand in the order of arrival. A copy whose rows would count twice gets a fault."""
        survey, record, before = self.survey, entry.record, entry.before
        record.ending = self._ending(entry, file, appended)
        was_whole = before is not None and before.status != "halted" and before.ending != "waiting"
        entry.only_adds = bool(survey.since) or record.ending == "waiting"
        # Earlier issues stay when a file moves on to later ones: training needs them.
        source = self.ctx.pipeline.source
        entry.only_adds |= isinstance(source, Join) and source.issued is not None
        if before and before.position:
            entry.returned = survey.has_returned(before)
            # Rows that were held back for their changed features differ by more than the settings.
            is_reread = entry.is_unchanged and not any("source.changed_features" in h for h in before.halts.values())
            if before.is_migrated and before.status == "undone" and entry.is_unchanged:
                entry.position = UNDONE
            elif before.is_migrated or (is_reread and survey.changed_settings and not entry.returned):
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
        """How the delivery's last line ends: "newline", "open" without one, or "waiting" if it may still be being
        written. Empty unless the delivery is an uncompressed CSV-like file that is not aggregated."""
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
        """Stage one delivery's rows, or give `entry` a fault if it is unreadable. Unless `last_try`, values that read
        two ways raise AmbiguousError. Types and formats inferred from a refused delivery are not kept."""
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
        with open_blocks(file, name, pipeline.source, {*self.spelled, *shape.seen}) as blocks:
            if entry.record.ending == "waiting":
                blocks[-1] = Block(partial(_without_last_row, blocks[-1], entry))
            blocks = [self.transform.block(blocks, entry, shape.transform_inputs)] if self.transform else blocks
            progress = self.progress if self.survey.listing.growing else silent
            self._reader(entry, shape).stage(reshape.in_long_form(blocks, pipeline, name), progress)

    def _stage_sums(self, entry: Entry, shape: Shape) -> None:
        from lastgood.ingest.events.log import EventLog, summed

        pipeline = self.ctx.pipeline
        blocks = EventLog(self.ctx, self.survey, entry, shape, self.transform).blocks()
        sums = summed(pipeline)
        replace(self._reader(entry, shape), pipeline=sums, layout=Layout.of(sums)).stage(blocks, self.progress)
        if blocks:
            self.headers |= {fold(name): name for name in (*pipeline.source.time, *pipeline.source.types)}

    def _refuse_unknown_columns(self) -> None:
        """Raise UsageError if the pipeline file names a column that no delivery has ever had."""
        if not self.headers:
            return
        pipeline, transform = self.ctx.pipeline, self.ctx.pipeline.source.transform
        where = f"the result of {transform}" if transform else self.plan.entries[-1].record.name
        problems = []
        for key, name in mentions(pipeline):
            is_ours = fold(name) in pipeline.time_columns and key != "source.time"
            is_ours |= fold(name) in self.survey.joined
            is_ours |= fold(name) == SERIES and bool(pipeline.source.series_parts)
            if fold(name) not in self.headers and fold(name) not in self.shape.seen and not is_ours:
                problem = f"{pipeline.file}: `{key}` names the column {name}, which {where} does not have."
                guess = did_you_mean(name, self.headers.values())
                if not self.layout.takes_labels or fold(name) != self.layout.target:
                    problems.append(f"{problem}{guess}")
                elif key == "model.target":
                    self.plan.warnings.append(f"{problem} Are its labels still to come?{guess}")
        if problems:
            raise UsageError("\n".join(problems))


def _without_last_row(block: Block, entry: Entry) -> Cells:
    """Read the block without its last row, which may be cut off, and add a warning to `entry`. A last row that is
    already malformed is kept, so that it is reported as a fault."""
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
