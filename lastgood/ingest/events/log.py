"""Adds up the partial sums of all files of a log. The result is staged like one growing file."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.context import PipelineContext
from lastgood.ingest import reshape
from lastgood.ingest.events.partial import MINUTE, Summer, refuse_repeated_keys
from lastgood.ingest.plan import Entry, Fault
from lastgood.ingest.survey import Survey
from lastgood.ingest.transform import Transform
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import Source
from lastgood.sources import cells, limits
from lastgood.sources.cells import BLOCK_CELLS, Block, UnreadableError
from lastgood.sources.delivery import Delivery, digests_of
from lastgood.sources.times import DAY, NEVER, SECOND, AmbiguousError
from lastgood.store import event_sums, packed
from lastgood.store.deliveries import Record, Shape
from lastgood.store.event_sums import FileSums
from lastgood_training.calendar import as_date, day_number
from lastgood_training.settings import TIME

RECENT_PERIODS, FEWEST_PERIODS = 14, 5
FEWEST_SHARED_EVENTS = 3


def summed(pipeline: Pipeline) -> Pipeline:
    """The pipeline as it reads the sums, to which nothing that is said of the events' spelling applies."""
    kept = pipeline.source.model_dump(include={"path", "url", "table", "query", "timezone", "frequency"})
    source = Source.model_construct(**kept, time=(TIME,), series_columns=pipeline.source.series_columns)
    source = source.model_copy(update={"join": pipeline.source.join})
    return replace(pipeline, source=source)


@dataclass
class EventLog:
    """What is wrong with any file goes into `entry`, which stands for the whole log."""

    ctx: PipelineContext
    survey: Survey
    entry: Entry
    shape: Shape
    transform: Transform | None
    _numbers: Iterator[int] = field(init=False)

    @cached_property
    def summer(self) -> Summer:
        return Summer(self.ctx.pipeline)

    def blocks(self) -> list[Block]:
        """No blocks if a file cannot be read, since any sum might then be short."""
        stored = event_sums.load(self.ctx.store, self.ctx.name)
        self._numbers = count(max((one.number for one in stored), default=0) + 1)
        files = self._read_changes([one for one in stored if one.settings == self.survey.event_settings])
        others = [one for one in stored if one.settings != self.survey.event_settings]
        if self.entry.refused:
            return []
        sums = self._combined(files)
        if self.entry.refused:
            return []
        table = self._on_grid(sums)
        table = table.filter(table[TIME].cast(pa.int64()).to_numpy() > self._last_lost_step(others))
        event_sums.save(self.ctx.store, self.ctx.name, stored, files if self.survey.rebuild else [*others, *files])
        step = BLOCK_CELLS // len(table.schema)
        parts = [(table.slice(start, step), start + 1) for start in range(0, max(len(table), 1), step)]
        return [Block(partial(cells.from_table, part, np.arange(len(part)) + at, "sum")) for part, at in parts]

    def _last_lost_step(self, others: list[FileSums]) -> int:
        """Events that are gone cannot be summed under new settings, so their steps stay as they were published."""
        listed, [path, _] = {delivery.name for delivery in self.survey.events}, self.survey.event_settings.split()
        lost = [one for one in others if one.settings.startswith(path) and not (one.is_listed and one.name in listed)]
        steps = packed.unpack([one.content for one in lost], pa.schema({"step": pa.int64()}))["step"].to_numpy()
        return int(steps.max()) if len(steps) and not self.survey.rebuild else NEVER

    def _read_changes(self, stored: list[FileSums]) -> list[FileSums]:
        listed = {delivery.name: delivery for delivery in self.survey.events}
        current = {one.name: one for one in stored if one.is_listed and one.name in listed}
        # The events of a file that is gone still count, unless it had a fault: removing such a file ends its halt.
        gone = [
            one for one in stored if not (one.is_listed and one.name in listed) and (one.stamp or not one.is_listed)
        ]
        files = [] if self.survey.rebuild else [replace(one, is_listed=False) for one in gone]
        undecided = []
        for delivery in listed.values():
            try:
                files += self._read(delivery, current.get(delivery.name), last_try=False)
            except AmbiguousError:
                undecided.append(delivery)
        # The other files may have settled the spelling since.
        return files + [one for again in undecided for one in self._read(again, current.get(again.name), last_try=True)]

    def _read(self, delivery: Delivery, before: FileSums | None, last_try: bool) -> list[FileSums]:
        """The file's sums, and those of the events that it has dropped as a rolling window does."""
        if before and before.stamp and before.stamp == delivery.stamp:
            return [before]
        own, origin = (
            Entry(Record(delivery.name, 0), None, by_day=True),
            reshape.from_path(self.ctx.pipeline, delivery.name),
        )
        try:
            with delivery.open() as file:
                digest = digests_of(file, 0, str(origin))[1]
                if before and before.stamp and before.digest == digest:
                    return [replace(before, stamp=delivery.stamp)]
                sums = self._sums(file, own)
        except (PermissionError, FileNotFoundError, UnreadableError) as error:
            if isinstance(error, AmbiguousError) and not last_try:
                raise
            own.faults = [Fault(f" cannot be opened: {error.strerror}" if isinstance(error, OSError) else f" {error}")]
            self._report(own, whole=True)
            return []
        self._report(own)
        number, stamp = next(self._numbers), "" if own.faults else delivery.stamp
        position, settings = before.position if before else number, self.survey.event_settings
        read = FileSums(number, settings, delivery.name, str(origin), position, stamp, digest, True, packed.pack(sums))
        return [*(self._rolled_out(before, sums) if before and not self.survey.rebuild else []), read]

    def _sums(self, file: BinaryIO, own: Entry) -> pa.Table:
        shape = Shape(date_order=self.shape.date_order, decimal=self.shape.decimal)
        sums = self.summer.of_file(file, own, shape, self.transform)
        self.shape.date_order, self.shape.decimal = shape.date_order, shape.decimal
        if self.summer.key and self.ctx.pipeline.source.duplicates == "refuse":
            refuse_repeated_keys(self.summer, sums, own)
        return sums

    def _report(self, own: Entry, whole: bool = False) -> None:
        """A bad event halts its whole period."""
        where = "" if own.record.name == self.entry.record.name else f": {own.record.name}"
        for fault in own.faults:
            day = fault.day and day_number(self.summer.calendar.start(as_date(fault.day)))
            self.entry.faults.append(Fault(where + fault.text, day, whole or fault.whole))
        self.entry.warnings = {key: where + text for key, text in own.warnings.items()} | self.entry.warnings

    def _rolled_out(self, before: FileSums, sums: pa.Table) -> list[FileSums]:
        """A file that now starts later and ends later has moved on. Any other change is a correction."""
        old = packed.unpack([before.content], self.summer.schema)
        if len(sums) and len(old):
            if any(
                pc.less_equal(f(sums[end]), f(old[end])).as_py() for f, end in ((pc.min, "first"), (pc.max, "last"))
            ):
                return []
            old = old.filter(pc.less_equal(old["step"], pc.min(sums["step"])))
        return [replace(before, is_listed=False, digest="", content=packed.pack(old))] if len(old) else []

    def _combined(self, files: list[FileSums]) -> pa.Table:
        """The sums of all files, in which no event counts twice."""
        summer = self.summer
        # Of a file's copies and former names, one counts.
        by_content = {one.digest or one.number: one for one in sorted(files, key=lambda one: one.is_listed)}
        counted = {one.number: one for one in by_content.values()}
        tables = [packed.unpack([one.content], summer.schema) for one in counted.values()]
        owners = np.repeat(np.array(list(counted), np.int64), list(map(len, tables)))
        sums = pa.concat_tables([summer.schema.empty_table(), *tables]).append_column("number", pa.array(owners))
        about = pa.schema({"number": pa.int64(), "position": pa.int64(), "is_listed": pa.bool_()})
        about = about.append(pa.field("name", pa.string())).append(pa.field("origin", pa.string()))
        known = pa.Table.from_pylist(list(map(vars, counted.values())), about)
        if summer.key:
            line = "line" if self.ctx.pipeline.source.duplicates == "first" else "line DESC"
            order = f"PARTITION BY origin, {', '.join(summer.key)} ORDER BY position DESC, number DESC, {line}"
            standing = f"FROM sums JOIN files USING (number) QUALIFY row_number() OVER ({order}) = 1"
        else:
            summer.database.register("repeated", self._repeated(sums, known))
            standing = "FROM sums ANTI JOIN repeated USING (number, step)"
        by = ", ".join(["step", *summer.series])
        return summer.query(f"SELECT {by}, {summer.totals} FROM ({standing}) GROUP BY ALL", sums=sums, files=known)

    def _repeated(self, sums: pa.Table, files: pa.Table) -> pa.Table:
        """The steps of each file whose events another file has too. Events without a key are known by their times."""
        spans = f"SELECT number, step, {self.summer.totals} FROM sums GROUP BY ALL"
        pairs = (
            f"WITH spans AS (FROM ({spans}) JOIN files USING (number)) SELECT {{}} FROM spans AS a JOIN spans AS b "
            "ON a.step = b.step AND a.origin = b.origin AND a.number < b.number WHERE {}"
        )
        twice = (
            "a.is_listed AND b.is_listed AND a.first = b.first AND a.last = b.last AND a.events = b.events "
            f"AND a.first < a.last AND a.events >= {FEWEST_SHARED_EVENTS} ORDER BY a.step LIMIT 1"
        )
        found = self.summer.query(pairs.format("a.name AS a, b.name AS b", twice), sums=sums, files=files)
        for pair in found.to_pylist():
            text = (
                f": {pair['b']} seems to repeat events of {pair['a']}, which would count twice. Remove one, or name "
                "the columns that identify an event in `source.key`"
            )
            self.entry.faults.append(Fault(text, whole=True))
        # A later file over the same times replaces one that is gone, unless it has only a few late events. Where a
        # rolling window starts within a step, the earlier sum is the whole one.
        replaced = (
            "NOT a.is_listed AND a.first <= b.last AND b.first <= a.last "
            "AND (a.name = b.name OR 2 * b.events >= a.events)"
        )
        loser = "if(a.first < b.first AND a.events > b.events, b.number, a.number) AS number, a.step"
        return self.summer.query(pairs.format(loser, replaced))

    def _on_grid(self, sums: pa.Table) -> pa.Table:
        """One row for each closed step since a series' first event. A step without events has a sum and count of 0."""
        summer, source = self.summer, self.ctx.pipeline.source
        now = int(self.ctx.now().timestamp()) * SECOND
        sums = self._without_far_events(sums.filter(pc.less_equal(sums["first"], now)))
        steps = self._closed_steps(sums, now) if len(sums) else np.empty(0, np.int64)
        starts = f"SELECT {', '.join([*summer.series, 'min(step) AS start'])} FROM sums GROUP BY ALL"
        firsts = summer.query(starts, sums=sums)
        rows = int((len(steps) - np.searchsorted(steps, firsts["start"].drop_null().to_numpy())).sum())
        if rows * (1 + len(summer.series) + len(source.aggregate)) > limits.CELLS_IN_MEMORY:
            raise UnreadableError(
                f"would make {rows:,} rows, over the limit of {limits.CELLS_IN_MEMORY:,} cells. Set a longer "
                "`source.frequency`, or fewer `source.series` columns."
            )
        values, places = [], count()
        for how in source.aggregate.values():
            place = 0 if how == "count" else next(places)
            spelled = {"count": "coalesce(events, 0)", "sum": f"if(events IS NULL, 0, v{place})"}
            value = spelled.get(how, f"v{place} / nullif(n{place}, 0)" if how == "mean" else f"v{place}")
            # Rounded, so that the order in which events were added never makes a published sum look changed.
            values.append(f"if({value} % 1 = 0, {value}, printf('%.12g', {value}::DOUBLE)::DOUBLE)")
        by = ", ".join(["step", *summer.series])
        grid = f"(FROM steps JOIN firsts ON step >= start) LEFT JOIN sums USING ({by})"
        sql = f"SELECT {by}, {', '.join(values)} FROM {grid} ORDER BY {by}"
        table = summer.query(sql, steps=pa.table({"step": steps}), firsts=firsts)
        table = table.set_column(0, TIME, table["step"].cast(packed.TYPES["timestamp"]))
        return table.rename_columns([TIME, *source.series_columns, *source.aggregate])

    def _without_far_events(self, sums: pa.Table) -> pa.Table:
        """A mistyped year must not fill decades with zeros."""
        gap, steps = self.ctx.pipeline.source.max_gap_days, np.unique(sums["step"].to_numpy())
        main = max(np.split(steps, np.flatnonzero(np.diff(steps) > gap * DAY) + 1), key=len)
        for day in np.unique(self.summer.period_of(np.setdiff1d(steps, main))).tolist():
            text = f" has events on {as_date(day)}, over {gap:,} days from the others"
            self.entry.faults.append(Fault(f"{text}. If the year is right, raise `source.max_gap_days`", day))
        return sums.filter(np.isin(sums["step"].to_numpy(), main))

    def _closed_steps(self, sums: pa.Table, now: int) -> np.ndarray:
        """Up to the newest event and no further: a log that has stopped coming says nothing of the time since."""
        summer, calendar = self.summer, self.summer.calendar
        seen, lasts = np.unique(sums["step"].to_numpy()), sums["last"].to_numpy()
        periods = summer.period_of(seen)
        starts = np.array([day_number(day) for day in calendar.periods(as_date(periods[0]), as_date(periods[-1]))])
        within_day = np.arange(0, DAY, (self.ctx.pipeline.source.step_minutes or 1440) * MINUTE)
        steps = np.union1d(summer.instants((starts[:, None] * DAY + within_day).ravel()), seen)
        [end] = summer.instants(np.array([day_number(calendar.shift(as_date(periods[-1]), 1)) * DAY]))
        written = max(delivery.modified for delivery in self.survey.events) // 1000
        latest = pd.Series(lasts).groupby(periods[np.searchsorted(seen, sums["step"].to_numpy())]).max()
        *usual, newest = (summer.wall_clock(latest.to_numpy()) - latest.index.to_numpy() * DAY)[-RECENT_PERIODS:]
        if end > written:  # Last written within its newest period, it is whole if it runs as late into it as usual.
            is_whole = bool(usual) and 0 < min(usual) <= newest
        else:  # A copy made since may still be of an export that stops far short.
            margin = max(np.ptp(usual or [0]), calendar.period_days * DAY // 10)
            is_whole = len(usual) < FEWEST_PERIODS or newest >= min(usual) - margin
        if end <= now and is_whole:
            return steps
        return np.asarray(steps[steps < seen[-1]])
