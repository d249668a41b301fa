"""Keeps a reading of each file of a log, and adds the readings up. The result is staged like one growing file."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.context import PipelineContext
from lastgood.ingest.events import overlaps
from lastgood.ingest.events.grid import missing_days, on_grid
from lastgood.ingest.events.instants import InstantSummer
from lastgood.ingest.events.kept_blocks import KeptBlocks
from lastgood.ingest.events.partial import Summer, refuse_repeated_keys
from lastgood.ingest.events.undone import UndoneEvents
from lastgood.ingest.events.wording import (
    CANNOT_RESTORE,
    KEEP_OR_DROP,
    PARTLY_UNDONE,
    REMEDIES,
    WHOLE_PERIODS,
    days_text,
)
from lastgood.ingest.plan import Entry, Fault
from lastgood.ingest.stage import reshape
from lastgood.ingest.stage.categories import Categories
from lastgood.ingest.stage.survey import Survey
from lastgood.ingest.stage.transform import Transform
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import Join, Source
from lastgood.sources import cells
from lastgood.sources.cells import BLOCK_CELLS, Block, UnreadableError
from lastgood.sources.delivery import Delivery, digests_of, is_delta_table
from lastgood.sources.times import DAY, NEVER, SECOND, AmbiguousError
from lastgood.store import packed
from lastgood.store.data import event_sums
from lastgood.store.data.deliveries import Record, Shape
from lastgood.store.data.event_sums import TRIMMED, UNDONE, FileSums
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME


def summed(pipeline: Pipeline) -> Pipeline:
    """A copy of the pipeline for ingesting its aggregated rows, without the settings for reading the raw events."""
    kept = pipeline.source.model_dump(include={"path", "url", "table", "query", "timezone", "frequency", "spellings"})
    source = Source.model_construct(**kept, time=(TIME,), series_columns=pipeline.source.series_columns)
    source = source.model_copy(update={"join": pipeline.source.join})
    return replace(pipeline, source=source)


def _in_one_spelling(readings: pa.Table, column: str) -> pa.Table:
    """Give the column's values that differ only in letter case or spaces their commonest spelling."""
    names, counts = pc.value_counts(readings[column]).flatten()
    merged, _ = Categories({column: "merge"}).respell(column, names, counts.to_numpy())
    spelled = merged.take(pc.index_in(readings[column], names))
    return readings.set_column(readings.column_names.index(column), column, spelled)


@dataclass
class EventLog:
    """Aggregates an event log: sums each changed file, and adds up all files' sums. Faults go into the one `entry`."""

    ctx: PipelineContext
    survey: Survey
    entry: Entry
    shape: Shape
    transform: Transform | None
    _numbers: Iterator[int] = field(init=False)
    _files: dict[int, FileSums] = field(default_factory=dict)
    """The readings that count, by number."""
    _undone: UndoneEvents = field(init=False)
    _revisions: dict[str, int] = field(default_factory=dict)
    """The revision in which each content first came, by digest, so that undo does not count a rereading as new."""
    _tables: dict[int, pa.Table] = field(default_factory=dict)
    _by_start: dict[int, list[int]] = field(default_factory=dict)
    """The numbers of readings, by the time of their first event."""
    _bad_days: dict[str, set[int]] = field(default_factory=dict)
    """By file, the first day of each period in which it has a bad event."""
    _corrected_from: list[int] = field(default_factory=list)
    """For each revised file, the time from which an event that it has lost was wrong, and did not merely age out."""

    @cached_property
    def summer(self) -> Summer:
        return (InstantSummer if self.ctx.pipeline.source.keeps_instants else Summer)(self.ctx.pipeline)

    @property
    def _revision(self) -> int:
        return self.survey.revision + 1

    @property
    def _section(self) -> str:
        """Where the pipeline file has this log's settings."""
        is_join = isinstance(self.ctx.pipeline.source, Join)
        return f"source.join.{self.ctx.name.partition('.')[2]}" if is_join else "source"

    @cached_property
    def _undivided(self) -> np.ndarray:
        """The start times of the weeks, months or quarters that Lastgood 0.2 stored as one sum each, not day by day."""
        tables = [] if self.summer.calendar.period == "day" else self._tables.values()
        cells = pa.concat_tables([self.summer.schema.empty_table(), *tables])
        steps = cells["step"].to_numpy()
        return np.unique(steps[self.summer.step_of(cells["last"].to_numpy()) != steps])

    def blocks(self) -> list[Block]:
        """Sum the changed event files, store their sums, and return the whole log's sums as blocks of rows to stage.
        Empty if a fault, such as an unreadable file, halts the whole log."""
        stored, highest = event_sums.load(self.ctx.store, self.ctx.name)
        self._numbers = count(highest + 1)
        own = [one for one in stored if one.settings == self.survey.event_settings]
        others = [one for one in stored if one.settings != self.survey.event_settings]
        self._undone = UndoneEvents(self.summer, self.survey, list(stored))
        self._revisions = {one.digest: one.revision for one in stored if one.state != UNDONE}
        self._read_changes([one for one in own if one.state != UNDONE])
        self._settle_trimmed()
        table = None if self.entry.refused else self._added_up()
        # Saved even under a halt, since a file may be overwritten before the halt ends.
        kept = [*([] if self.survey.rebuild else others), *self._undone.own, *self._files.values()]
        if not (self.survey.rebuild and self.entry.faults):
            event_sums.save(self.ctx.store, self.ctx.name, stored, kept, self._revision)
        if table is None:
            return []
        lost = self._last_lost_step(others)
        table = table.filter(table[TIME].cast(pa.int64()).to_numpy() > lost)
        self.entry.corrected_from = max(min(self._corrected_from), lost + DAY) if self._corrected_from else None
        if isinstance(self.summer, InstantSummer):
            return self.summer.blocks(table)
        step = BLOCK_CELLS // len(table.schema)
        parts = [(table.slice(start, step), start + 1) for start in range(0, max(len(table), 1), step)]
        return [Block(partial(cells.from_table, part, np.arange(len(part)) + at, "sum")) for part, at in parts]

    def _last_lost_step(self, others: list[FileSums]) -> int:
        """The start of the last time step that cannot be summed again, since its file is gone and only sums under
        earlier settings (`others`) remain. NaT as an integer if there is none, or in a rebuild."""
        listed, [path, _] = {delivery.name for delivery in self.survey.events}, self.survey.event_settings.split()
        lost = [one for one in others if one.settings.startswith(path) and not (one.is_listed and one.name in listed)]
        lost = [one for one in lost if one.state != UNDONE]
        steps = packed.unpack([one.content for one in lost], pa.schema({"step": pa.int64()}))["step"].to_numpy()
        return int(steps.max()) if len(steps) and not self.survey.rebuild else NEVER

    def _read_changes(self, stored: list[FileSums]) -> None:
        listed = {one.name: one for one in sorted(self.survey.events, key=lambda one: (one.modified, one.name))}
        current = {one.name: one for one in stored if one.is_listed and one.name in listed}
        contents = {one.digest for one in current.values()}
        for one in stored:
            if one.is_listed and one.name in listed:
                self._keep(one)
            elif one.digest in contents:  # A copy is gone, and its events are not.
                continue
            elif one.is_listed and one.halted and not self.survey.rebuild:
                self._keep_published(one)
            elif not self.survey.rebuild:
                self._keep(replace(one, is_listed=False))
        undecided = []
        for delivery in listed.values():
            try:
                self._read(delivery, current.get(delivery.name), last_try=False)
            except AmbiguousError:
                undecided.append(delivery)
        # The other files may have settled the spelling since.
        for delivery in undecided:
            self._read(delivery, current.get(delivery.name), last_try=True)

    def _keep(self, one: FileSums) -> None:
        self._files[one.number] = one
        table = packed.unpack([one.content], self.summer.schema)
        self._tables[one.number] = table if one.revision else self.summer.as_cells(table)
        self._by_start.setdefault(pc.min(table["first"]).as_py(), []).append(one.number)

    def _keep_published(self, gone: FileSums) -> None:
        """Keep the sums of a halted file that was removed, for those of its periods that were not halted."""
        table = packed.unpack([gone.content], self.summer.schema)
        table = table.filter(~np.isin(self.summer.period_of(table["step"].to_numpy()), gone.halted))
        if len(table):
            self._keep(replace(gone, digest="", is_listed=False, content=packed.pack(table)))
        text = f": {gone.name} was halted and is gone, so its events for {days_text(gone.halted)} do not count."
        self.entry.warnings[gone.name] = text

    def _read(self, delivery: Delivery, before: FileSums | None, last_try: bool) -> None:
        if before and before.stamp and before.stamp == delivery.stamp:
            return
        own = Entry(Record(delivery.name, 0), None, by_day=True)
        origin = str(reshape.from_path(self.ctx.pipeline, delivery.name))
        try:
            with delivery.open() as file:
                start, digest, size = digests_of(file, before.size if before else 0, origin)
                if before and before.stamp and before.digest == digest:
                    self._files[before.number] = replace(before, stamp=delivery.stamp)
                    return
                sums = self._sums(file, own, origin, is_again=before is not None)
                has_grown = before is not None and before.digest in (start, digest)
                original = None if has_grown else self._original(file, origin, digest, sums)
        except (PermissionError, FileNotFoundError, UnreadableError) as error:
            if isinstance(error, AmbiguousError) and not last_try:
                raise
            own.faults = [Fault(f" cannot be opened: {error.strerror}" if isinstance(error, OSError) else f" {error}")]
            self._report(own, whole=True)
            return
        self._report(own)
        if any(fault.whole for fault in own.faults):
            return
        number, stamp = next(self._numbers), "" if own.faults else delivery.stamp
        settings, revision = self.survey.event_settings, self._revisions.get(digest, self._revision)
        read = FileSums(number, settings, delivery.name, origin, number, stamp, digest, True, b"", size, revision)
        self._add(read, sums, before, has_grown, original)

    def _add(
        self, read: FileSums, sums: pa.Table, before: FileSums | None, has_grown: bool, original: FileSums | None
    ) -> None:
        """Record an event file's new `sums` and their description, `read`. They follow the same file's earlier content
        (`before`), copy or extend another file (`original`), or stand alone. Undone events are left out."""
        replaced = sums.slice(0, 0)
        if before and (revised := self._retire(before, sums, has_grown)) is not None:
            replaced, read = revised, replace(read, position=before.position)
        if bad := list(self._bad_days.get(read.name, ())):
            # A period with a bad event stays as it was, or its short sum would count once the file is overwritten.
            is_bad, was_bad = (np.isin(self.summer.period_of(one["step"].to_numpy()), bad) for one in (sums, replaced))
            sums = pa.concat_tables([sums.filter(~is_bad), replaced.filter(was_bad).cast(sums.schema)])
        if before and before.digest == read.digest:
            read = replace(read, number=before.number, state=before.state)
        read, sums = self._without_undone(read, sums, replaced)
        if original and original.digest == read.digest:
            number = read.number if original.is_listed else original.number  # Otherwise it was renamed.
            read = replace(read, number=number, position=original.position, state=original.state)
            sums = self._tables[original.number]
        elif original:
            shorter = [one for one in self._files.values() if one.digest == original.digest]
            self._files |= {one.number: replace(one, position=read.position) for one in shorter}
        self._keep(replace(read, content=self._undone.pack(sums)))

    def _without_undone(self, read: FileSums, sums: pa.Table, replaced: pa.Table) -> tuple[FileSums, pa.Table]:
        """Return an event file's record and its `sums` without the events that `ingest --undo` took back. Report a
        fault for a period where that cannot be done. An undo under earlier settings is recorded under the current."""
        standing, revisions, lost = self._undone.left_out(read, sums, replaced)
        if read.position == read.number:
            read = replace(read, position=self._undone.position_of(read, sums))
        if len(in_part := self._undone.partly_taken_back(sums, standing, replaced)):
            standing = standing.filter(~np.isin(standing["step"].to_numpy(), in_part))
        text, steps = (CANNOT_RESTORE, lost) if len(lost) else (PARTLY_UNDONE, in_part)
        if len(steps):
            faults = [Fault(text.format(as_date(day)), day) for day in set(self.summer.period_of(steps).tolist())]
            self._report(Entry(Record(read.name, 0), None, by_day=True, faults=faults))
            return replace(read, stamp=""), standing
        for revision in revisions:
            undone = replace(read, number=next(self._numbers), is_listed=False, revision=revision, state=UNDONE)
            self._undone.stored.append(replace(undone, content=self._undone.pack(sums)))
        return replace(read, number=next(self._numbers)) if revisions else read, standing

    def _original(self, file: BinaryIO, origin: str, digest: str, sums: pa.Table) -> FileSums | None:
        """Find the record of an earlier event file that this one copies, renames or extends, or None."""
        numbers = self._by_start.get(pc.min(sums["first"]).as_py(), []) if len(sums) else []
        alike = [self._files[number] for number in numbers if number in self._files]
        for one in sorted(alike, key=lambda one: (one.digest != digest, -one.size, one.is_listed)):
            file.seek(0)
            if one.digest == digest or one.digest == digests_of(file, one.size, origin)[0]:
                return one
        return None

    def _retire(self, before: FileSums, sums: pa.Table, has_grown: bool) -> pa.Table | None:
        """Decide which sums of an event file's earlier content still count, now that the file has changed.

        Return the old sums that the new `sums` replace, or None if the content is unrelated and so all the old stay.
        """
        before = self._files[before.number]  # A longer export that was just read may have given it its position.
        old, summer = self._tables[before.number], self.summer
        if has_grown or self.survey.rebuild:
            del self._files[before.number]
            return old
        same_steps = pc.min_max(old["step"]) == pc.min_max(sums["step"])
        is_delta = is_delta_table(before.name) and len(sums)
        is_whole = is_delta or (same_steps and (summer.source.url or not before.stamp))
        left = (overlaps.before_start if is_whole else overlaps.revise)(summer, old, sums)
        if left is None and not overlaps.is_redated(summer, old, sums):
            self._files[before.number] = replace(before, is_listed=False)
            return None
        del self._files[before.number]
        if left is None:
            # Its dates were corrected, unless every day of the log is alike. What a halt kept out was never published.
            self._keep_history(before, old.filter(~np.isin(summer.period_of(old["step"].to_numpy()), before.halted)))
            return old.slice(0, 0)
        if len(old) and len(sums):
            self._corrected_from.append(pc.min(sums["first"]).as_py())
        bad = list(self._bad_days.get(before.name, ()))
        left = left.filter(~np.isin(summer.period_of(left["step"].to_numpy()), bad))
        if not len(left):
            return old
        has_moved = not self._may_have_deleted(before) if is_delta else overlaps.has_only_moved(summer, old, sums)
        if has_moved:
            self._take_out(left)
            return old
        is_history = not (is_delta or summer.source.trimmed) and overlaps.has_rolled(old, left, sums)
        self._keep_history(before, left, state="" if is_history else TRIMMED)
        return overlaps.without_cells(summer, old, left)

    def _keep_history(self, before: FileSums, left: pa.Table, state: str = TRIMMED) -> None:
        """Keep counting the sums, `left`, of events that a file no longer holds, under a record of their own."""
        if len(left):
            history = replace(before, number=next(self._numbers), digest="", is_listed=False, revision=self._revision)
            self._keep(replace(history, content=packed.pack(left), state=state))

    def _may_have_deleted(self, before: FileSums) -> bool:
        """Whether events may have been deleted from the Delta table since the version that `before` was read from."""
        from lastgood.sources import delta

        with self.survey.events[0].open() as snapshot:
            return delta.may_have_deleted(snapshot, before.stamp)

    def _take_out(self, wrong: pa.Table) -> None:
        """Mark the time from these sums' first period on as corrected, so that published rows that are now missing are
        deleted rather than kept as aged-out history."""
        self._corrected_from.append(pc.min(self.summer.by_period(wrong)["step"]).as_py())

    def _settle_trimmed(self) -> None:
        """Keep or drop the events that files have lost at their start, if `source.trimmed` says which."""
        setting = self.summer.source.trimmed
        for one in [one for one in self._files.values() if one.state == TRIMMED]:
            if setting == "keep":
                self._files[one.number] = replace(one, state="")
            elif setting == "drop":
                del self._files[one.number]
                self._take_out(self._tables[one.number])

    def _halt_for_trimmed(self, sums: pa.Table) -> None:
        """Add a fault that asks for `source.trimmed`, if `sums` count events that a file has lost at its start."""
        for one in (one for one in self._files.values() if one.state == TRIMMED):
            if len(steps := np.intersect1d(self._tables[one.number]["step"].to_numpy(), sums["step"].to_numpy())):
                where = "" if one.name == self.entry.record.name or is_delta_table(one.name) else f": {one.name}"
                days = days_text(np.unique(self.summer.period_of(steps)).tolist())
                text = f"{where} has lost its earliest events, which still count in the sums for {days}"
                remedy = KEEP_OR_DROP.format(file=self.ctx.pipeline.file, source=self._section)
                self.entry.faults.append(Fault(text, remedy=remedy))
                return

    def _sums(self, file: BinaryIO, own: Entry, origin: str, is_again: bool) -> pa.Table:
        shape = Shape(date_order=self.shape.date_order, decimal=self.shape.decimal)
        kept = KeptBlocks(self.ctx.home.state / "sums" / self.ctx.name, self.survey.event_settings + origin)
        if self.survey.rebuild:
            kept.keep_only([])
        grows = is_delta_table(own.record.name) or (is_again and len(self.survey.events) == 1)
        # With a key, the sums are as many as the events.
        sums = self.summer.of_file(file, own, shape, self.transform, kept if grows and not self.summer.key else None)
        self.shape.date_order, self.shape.decimal = shape.date_order, shape.decimal
        if self.summer.key and self.ctx.pipeline.source.duplicates == "refuse":
            refuse_repeated_keys(self.summer, sums, own)
        if len(self._undivided):
            return self.summer.as_cells(self.summer.by_period(sums, self._undivided))
        return sums

    def _report(self, own: Entry, whole: bool = False) -> None:
        """Copy one file's faults and warnings to the log's entry. A bad event halts its whole period."""
        where = "" if own.record.name == self.entry.record.name else f": {own.record.name}"
        for fault in own.faults:
            day = fault.day and day_number(self.summer.calendar.start(as_date(fault.day)))
            self.entry.faults.append(Fault(where + fault.text, day, whole or fault.whole))
            self._bad_days.setdefault(own.record.name, set()).update(filter(None, [day]))
        self.entry.warnings = {key: where + text for key, text in own.warnings.items()} | self.entry.warnings

    def _added_up(self) -> pa.Table:
        """Add up all event files' sums into the rows to publish. Undone steps and periods in which files overlap
        unresolved are left out. Such overlaps and missing files are reported as faults."""
        summer = self.summer
        # Of a file's copies and former names, one counts.
        by_content = {one.digest or one.number: one for one in sorted(self._files.values(), key=lambda f: f.is_listed)}
        counted = sorted(by_content.values(), key=lambda one: (one.position, bool(one.digest), one.revision, one.size))
        numbers = pa.array([one.number for one in counted], pa.int64())
        tables = [self._tables[one.number] for one in counted]
        readings = pa.concat_tables([summer.schema.empty_table(), *(table.cast(summer.schema) for table in tables)])
        readings = readings.append_column("number", pa.array(np.repeat(numbers, list(map(len, tables)))))
        for column in summer.series if summer.source.spellings == "merge" else ():
            readings = _in_one_spelling(readings, column)
        # A file does not speak for the steps that were undone, or the periods that it was removed from, so the parts
        # between them count as files.
        emptied = np.setdiff1d(self._undone.steps(), readings["step"].to_numpy())
        parts = np.searchsorted(emptied, readings["step"].to_numpy())
        for one, own, start in zip(counted, tables, np.cumsum([0, *map(len, tables)]), strict=False):
            if one.halted and not one.is_listed:
                parts[start : start + len(own)] += np.searchsorted(one.halted, summer.period_of(own["step"].to_numpy()))
        about = {name: [getattr(one, name) for one in counted] for name in ("position", "name", "origin", "is_listed")}
        # Within a position, a longer export supersedes a shorter. So did each content of a window in Lastgood 0.2.
        about["is_superseded"] = [bool(one.digest) or not one.revision for one in counted]
        files = pa.table({"number": numbers, "rank": np.arange(len(counted)), **about})
        sums, disputes = overlaps.add_up(summer, readings, files)
        now = int(self.ctx.now().timestamp()) * SECOND
        sums = self._without_far_events(sums.filter(pc.less_equal(sums["first"], now)))
        self._halt_for_trimmed(sums)
        modified = {delivery.name: delivery.modified // 1000 for delivery in self.survey.events}
        written = [modified.get(one.name, max(modified.values())) for one in counted]
        files = files.append_column("written", pa.array(written, pa.int64()))
        readings = readings.append_column("part", pa.array(parts))
        if isinstance(summer, InstantSummer):
            table, missing = sums.append_column(TIME, sums["step"]), missing_days(summer, sums, readings, files, now)
        else:
            table, missing = on_grid(summer, sums, readings, files, now)
            table = self._undone.without_zeros(table, list(zip(counted, tables, strict=True)))
        if len(missing) and not summer.source.absent:
            effect = "windows count too few" if summer.source.keeps_instants else "those sums were not published"
            remedy = (
                f"Deliver them or, if nothing happened, set `{self._section}.absent: zero` in {self.ctx.pipeline.file}."
            )
            if taken_back := np.intersect1d(missing, summer.wall_clock(emptied) // DAY).tolist():
                remedy += (
                    f" `ingest --undo` took back the events of {days_text(taken_back)}, and `--redo` restores them."
                )
            self.entry.faults.append(
                Fault(f" lacks a file for {days_text(missing.tolist())}, so {effect}", remedy=remedy)
            )
        steps = table[TIME].cast(pa.int64()).to_numpy()
        return table.filter(~np.isin(summer.period_of(steps), self._halt(disputes)) & ~np.isin(steps, emptied))

    def _halt(self, disputes: list[overlaps.Dispute]) -> np.ndarray:
        """Report event files' unresolved overlaps as one fault, and return the first day of each period affected. Each
        file's record notes its halted periods."""
        periods = self.summer.period_of(np.array([dispute.step for dispute in disputes], np.int64))
        days, later = np.unique(periods), np.array([dispute.later for dispute in disputes])
        for number, one in self._files.items():
            if one.is_listed:
                disputed = periods[later == number].tolist() if one.state or one.revision == self._revision else []
                state = " ".join(map(str, sorted({*disputed, *self._bad_days.get(one.name, ())})))
                revision = self._revision if one.state and not state else one.revision
                self._files[number] = replace(one, state=state, revision=revision)
        if disputes:
            first, second = (self._files[number].name for number in (disputes[0].earlier, disputes[0].later))
            both = f"{second} and {'its earlier content' if first == second else first}"
            text = f": {both} overlap in time, so the sums for {days_text(days.tolist())} were not published"
            pipeline = self.ctx.pipeline
            remedy = REMEDIES["replace" if pipeline.source.url else pipeline.source.strategy]
            remedy += "" if self.summer.key else " Or name the columns that identify an event in `{source}.key`."
            remedy = remedy.format(file=pipeline.file, source=self._section)
            whole = np.intersect1d(periods[later == disputes[0].later], self.summer.period_of(self._undivided))
            if len(whole) and pipeline.source.strategy == "replace":
                calendar = self.summer.calendar
                spans = " and ".join(f"from {day} to {calendar.end(day)}" for day in map(as_date, whole))
                remedy = WHOLE_PERIODS.format(period=calendar.period, later=second, spans=spans)
            self.entry.faults.append(Fault(text, remedy=remedy))
        return days

    def _without_far_events(self, sums: pa.Table) -> pa.Table:
        """Drop and report the events over `max_gap_days` from the rest, so that a mistyped year adds no zeros."""
        gap, steps = self.ctx.pipeline.source.max_gap_days, np.unique(sums["step"].to_numpy())
        main = max(np.split(steps, np.flatnonzero(np.diff(steps) > gap * DAY) + 1), key=len)
        far = np.setdiff1d(steps, main)
        listed = (self._tables[number]["step"].to_numpy() for number, one in self._files.items() if one.is_listed)
        is_delivered = len(far) and any(np.isin(own, far).any() for own in listed)  # Taking them out ends the halt.
        for day in np.unique(self.summer.period_of(far)).tolist() if is_delivered else ():
            text = f" has events on {as_date(day)}, over {gap:,} days from the others"
            self.entry.faults.append(Fault(f"{text}. If the year is right, raise `source.max_gap_days`", day))
        return sums.filter(np.isin(sums["step"].to_numpy(), main))
