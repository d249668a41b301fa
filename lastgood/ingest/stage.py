"""Reads new and changed deliveries into staging."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import BinaryIO

import xxhash

from lastgood.errors import UsageError
from lastgood.ingest.plan import Entry, Fault, Plan
from lastgood.ingest.reading import Reading
from lastgood.ingest.survey import Survey
from lastgood.ingest.transform import Transform
from lastgood.pipeline.mistakes import nearest
from lastgood.progress import Progress, silent
from lastgood.site import Site
from lastgood.sources.cells import UnreadableError
from lastgood.sources.formats import open_blocks
from lastgood.sources.listing import Delivery
from lastgood.sources.names import fold, mentions, spellings
from lastgood.sources.times import AmbiguousError
from lastgood.store import staging
from lastgood.store.deliveries import Record, Shape
from training.settings import TIME


def stage(site: Site, name: str, survey: Survey, afresh: bool, progress: Progress) -> Plan:
    with site.store.write() as connection:
        staging.clear_rows(connection, name)
        staging.save_plan(connection, name, site.name, None)
    shape = Shape(seen=survey.shape.seen) if afresh else survey.shape
    plan = Plan(survey.revision, survey.rules, deepcopy(shape), afresh)
    _Stager(site, survey, plan, staging.RowWriter(site.store, name), deepcopy(shape), progress).run()
    return plan


@dataclass
class _Stager:
    site: Site
    survey: Survey
    plan: Plan
    writer: staging.RowWriter
    shape: Shape
    """What the deliveries read so far have settled."""
    progress: Progress
    headers: dict[str, str] = field(default_factory=dict)
    """Every column met in this ingest."""

    @cached_property
    def transform(self) -> Transform | None:
        return Transform.load(self.site, self.survey.lookups) if self.site.pipeline.source.transform else None

    def run(self) -> None:
        records, pending = self.survey.records, self.survey.pending
        numbers = count(max((record.number for record in records.values()), default=0) + 1)
        undecided = []
        for done, delivery in enumerate(pending):
            self.progress(done, len(pending))
            number = records[delivery.name].number if delivery.name in records else next(numbers)
            try:
                self._take(delivery, number, last_try=len(pending) == 1)
            except AmbiguousError:
                self.writer.discard(number)
                undecided.append((delivery, number))
        # The other deliveries may have settled the spelling since.
        for delivery, number in undecided:
            self._take(delivery, number, last_try=True)
        self.writer.flush()
        self._refuse_unknown_columns()
        seen = list(dict.fromkeys([*self.shape.seen, *self.headers]))
        self.plan.shape = replace(self.shape, kinds=self.plan.shape.kinds, seen=seen, settings=self.survey.settings)

    def _take(self, delivery: Delivery, number: int, last_try: bool) -> None:
        before = self.survey.records.get(delivery.name)
        record = Record(delivery.name, number, modified=delivery.modified, stamp=delivery.stamp, rules=self.plan.rules)
        entry = Entry(record, before, by_day=self.survey.listing.growing and self.site.pipeline.timed)
        with ExitStack() as cleanup:
            try:
                file = cleanup.enter_context(delivery.open())
            except (PermissionError, FileNotFoundError) as error:
                entry.faults = [Fault(f" cannot be opened: {error.strerror}", whole=True)]
            else:
                record.digest = _digest(file)
                if before and entry.is_unchanged:
                    if not self.survey.is_due_again(before):
                        if before.stamp != record.stamp:
                            self.plan.restamped.append(replace(before, stamp=record.stamp))
                        return
                    # Touching a file does not make it a later delivery.
                    record.modified = before.modified or record.modified
                self._read(entry, file, last_try)
        self.plan.entries.append(entry)

    def _read(self, entry: Entry, file: BinaryIO, last_try: bool) -> None:
        """A delivery that is refused settles nothing."""
        pipeline, shape = self.site.pipeline, deepcopy(self.shape)
        reading = Reading(pipeline, self.survey, entry, shape, self.writer, self.headers)
        try:
            with open_blocks(file, entry.record.name, pipeline.source, {*spellings(pipeline), *shape.seen}) as blocks:
                progress = self.progress if self.survey.listing.growing else silent
                reading.stage([self.transform.block(blocks, entry)] if self.transform else blocks, progress)
        except UnreadableError as error:
            if isinstance(error, AmbiguousError) and not last_try:
                raise
            entry.faults = [Fault(f" {error}", whole=True)]
        if entry.refused:
            entry.kinds, entry.days = {}, {}
        else:
            self.shape = shape

    def _refuse_unknown_columns(self) -> None:
        """A column that no delivery has ever had is the pipeline file's mistake."""
        if not self.headers:
            return
        pipeline, transform = self.site.pipeline, self.site.pipeline.source.transform
        where = f"the result of {transform}" if transform else self.plan.entries[-1].record.name
        for key, name in mentions(pipeline):
            is_our_time = fold(name) == TIME and pipeline.timed and key != "source.time"
            if fold(name) not in self.headers and fold(name) not in self.shape.seen and not is_our_time:
                raise UsageError(
                    f"{pipeline.file}: `{key}` names the column {name}, which {where} does not have. "
                    f"Did you mean `{nearest(name, self.headers.values())}`?"
                )


def _digest(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while chunk := file.read(1 << 17):
        digest.update(chunk)
    file.seek(0)
    return digest.hexdigest()
