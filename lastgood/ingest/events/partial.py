"""Sums the events of one file by series and step. Such partial sums can be added to those of other files."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import BinaryIO

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood.ingest.events import plain
from lastgood.ingest.events.kept_blocks import KeptBlocks
from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import checks
from lastgood.ingest.plan import Entry, Fault
from lastgood.ingest.stage import reshape
from lastgood.ingest.stage.rows import typed
from lastgood.ingest.stage.transform import Transform
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import Source
from lastgood.sources import limits
from lastgood.sources.cells import Arrays, Block, Cells, UnreadableError
from lastgood.sources.delivery import PARQUET, is_delta_table
from lastgood.sources.formats import open_blocks
from lastgood.sources.prefetch import THREADS, prefetch
from lastgood.sources.times import DAY, SECOND, AmbiguousError, local_clock
from lastgood.store.data.deliveries import Shape
from lastgood.store.packed import LINE
from lastgood_core.calendar import Calendar
from lastgood_core.settings import TIME, fold
from lastgood_training.grid import first_days, period_numbers

MINUTE = 60 * SECOND
BATCH_ROWS = 500_000
ADDED_UP_BY = {"sum": "sum", "mean": "sum", "min": "min", "max": "max"}


@dataclass(frozen=True)
class Summer:
    """Sums a file's events by step and series.

    A table of sums has `step`, the series (`s0`, ...), `events`, and the `first` and `last` event's time.
    Each measure has its sum or extreme (`v0`, ...) and how many events had a value (`n0`, ...). Times are microseconds.
    With `source.key`, each event is a row of its own, with its key (`k0`, ...) and `line`.
    """

    pipeline: Pipeline

    @property
    def source(self) -> Source:
        return self.pipeline.source

    @cached_property
    def calendar(self) -> Calendar:
        return self.pipeline.calendar_for(self.source.period or "day", 0)

    @cached_property
    def series(self) -> dict[str, str]:
        return {f"s{place}": fold(name) for place, name in enumerate(self.source.series_columns)}

    @cached_property
    def key(self) -> dict[str, str]:
        return {f"k{place}": fold(name) for place, name in enumerate(self.source.key)}

    @cached_property
    def measures(self) -> dict[str, str]:
        """The aggregate function, such as sum, of each column that is read. Counts are left out, as they read none."""
        return {fold(name): how for name, how in self.source.aggregate.items() if how != "count"}

    @cached_property
    def schema(self) -> pa.Schema:
        counts = ["step", "events", "first", "last", *(f"n{place}" for place in range(len(self.measures)))]
        values = {f"v{place}": pa.float64() for place in range(len(self.measures))}
        keys = dict.fromkeys(self.key, pa.string()) | ({"line": pa.int64()} if self.key else {})
        return pa.schema(dict.fromkeys(counts, pa.int64()) | dict.fromkeys(self.series, pa.string()) | values | keys)

    @cached_property
    def totals(self) -> str:
        """The SQL that adds rows of sums together."""
        values = (
            f", {ADDED_UP_BY[how]}(v{place}) AS v{place}, sum(n{place})::BIGINT AS n{place}"
            for place, how in enumerate(self.measures.values())
        )
        return "sum(events)::BIGINT AS events, min(first) AS first, max(last) AS last" + "".join(values)

    @cached_property
    def database(self) -> duckdb.DuckDBPyConnection:
        return checks.connect_duckdb("UTC")

    def query(self, sql: str, **tables: pa.Table) -> pa.Table:
        for name, table in tables.items():
            self.database.register(name, table)
        return self.database.sql(sql).to_arrow_table()

    def added(self, chosen: str, sums: pa.Table) -> pa.Table:
        """Add up by time step and series the partial sums that the SQL `chosen` selects from registered tables. Only a
        subclass reads `sums`, the table whose row numbers are in their `cell` column."""
        return self.query(f"SELECT {', '.join(['step', *self.series])}, {self.totals} FROM ({chosen}) GROUP BY ALL")

    def wall_clock(self, moments: np.ndarray) -> np.ndarray:
        return moments if self.source.timezone == "UTC" else local_clock(moments, self.pipeline.zone)

    def instants(self, clock: np.ndarray) -> np.ndarray:
        """Convert wall-clock times to instants. One that came twice is the first, and a skipped one is the next."""
        if self.source.timezone == "UTC":
            return clock
        wall = pd.DatetimeIndex(clock.astype("datetime64[us]"))
        first = np.ones(len(wall), bool)
        return np.asarray(wall.tz_localize(self.pipeline.zone, ambiguous=first, nonexistent="shift_forward").asi8)

    def period_of(self, moments: np.ndarray) -> np.ndarray:
        """The first day of the period that each moment lies in."""
        return first_days(period_numbers(self.wall_clock(moments) // DAY, self.calendar), self.calendar)

    def step_of(self, moments: np.ndarray) -> np.ndarray:
        """The start of each moment's step. A step is at most a day, so that a month can be corrected by its days."""
        minutes = self.source.step_minutes or 1440
        clock = self.wall_clock(moments)
        into = clock % (minutes * MINUTE)
        # Steps within an hour are told apart in autumn's repeated hour. Longer ones follow the wall clock.
        return np.asarray(moments - into) if 60 % minutes == 0 else self.instants(clock - into)

    def by_period(self, sums: pa.Table, only: np.ndarray | None = None) -> pa.Table:
        """Set each row's `step` to the start of its week, month or quarter, without adding rows up. With `only`, just
        in the periods with those starts. Daily and shorter periods are unchanged."""
        if self.calendar.period == "day":
            return sums
        steps, places = np.unique(sums["step"].to_numpy(), return_inverse=True)
        starts = self.instants(self.period_of(steps).astype(np.int64) * DAY)
        starts = starts if only is None else np.where(np.isin(starts, only), starts, steps)
        return sums.set_column(sums.column_names.index("step"), "step", pa.array(starts[places], pa.int64()))

    def of_file(
        self, file: BinaryIO, entry: Entry, shape: Shape, transform: Transform | None, kept: KeptBlocks | None = None
    ) -> pa.Table:
        """Sum one file's events by step and series. Bad events are left out, and reported in `entry`."""
        name = entry.record.name
        with open_blocks(file, name, self.source, {*self._needed, *map(fold, self.source.aggregate)}) as blocks:
            blocks = [transform.block(blocks, entry)] if transform else blocks
            return self._added_up(self._by_block(reshape.in_long_form(blocks, self.pipeline, name), entry, shape, kept))

    def _by_block(self, blocks: list[Block], entry: Entry, shape: Shape, kept: KeptBlocks | None) -> Iterator[pa.Table]:
        """Yield the sums of each block of an event file: from the cache `kept`, by the fast Arrow parser in threads, or
        else by the general parser, which reports faults in `entry`."""
        name = entry.record.name
        reader, is_text = self._plain_reader(name), not (is_delta_table(name) or name.lower().endswith(tuple(PARQUET)))

        def quickly(block: Block) -> Callable[[], pa.Table | None]:
            if kept and (found := kept.get(block)) is not None:
                return lambda: found
            if reader and block.arrays:
                return partial(self._plain_sums, reader, block.arrays(reader.types))
            return lambda: None

        def summed(block: Block, sums: pa.Table | None = None) -> pa.Table:
            faults, may_keep = len(entry.faults), sums is not None or is_delta_table(name)
            if sums is None:
                sums = self._by_step(self._events(block.read(), entry, shape))
            elif is_text and not shape.decimal and self._has_fractions(sums):
                shape.decimal = "."
            # How the general reader takes a block of text depends on the blocks before it.
            if kept and may_keep and len(entry.faults) == faults:
                kept.put(block, sums)
            return sums

        if kept:
            kept.keep_only(blocks)
        undecided = []
        for result, block in zip(prefetch(map(quickly, blocks), THREADS), blocks, strict=True):
            try:
                yield summed(block, result())
            except AmbiguousError:
                undecided.append(block)
        # A later block may have settled the spelling.
        yield from map(summed, undecided)

    def _has_fractions(self, sums: pa.Table) -> bool:
        return any((sums[f"v{place}"].drop_null().to_numpy() % 1).any() for place in range(len(self.measures)))

    def _plain_reader(self, name: str) -> plain.PlainReader | None:
        time = fold(self.source.time[0])
        texts = {*self.series.values(), *self.key.values()} - ({TIME} & {time})
        if not plain.suits(self.source) or texts & {time, TIME, *self.measures}:
            return None
        constants = reshape.from_path(self.pipeline, name)
        return plain.PlainReader(self.pipeline.zone, time, texts, self.measures, constants)

    def _plain_sums(self, reader: plain.PlainReader, read: Callable[[], Arrays | None]) -> pa.Table | None:
        try:
            return self._by_step(self._shaped(reader.rows(read())))
        except plain.NotPlainError:
            return None

    def _by_step(self, events: pa.Table) -> pa.Table:
        steps = plain.by_minute(self.step_of, events["first"].to_numpy())
        return self.as_cells(events.append_column("step", pa.array(steps, pa.int64())))

    def _added_up(self, parts: Iterable[pa.Table]) -> pa.Table:
        tables, rows = [self.schema.empty_table()], 0
        for part in parts:
            tables.append(part)
            if (rows := rows + len(part)) * len(self.schema) > limits.CELLS_IN_MEMORY:
                raise UnreadableError(f"makes sums of over {limits.CELLS_IN_MEMORY:,} cells, the limit. Split it.")
            if not self.key and len(tables) > 2 and rows - len(tables[1]) > max(len(tables[1]), BATCH_ROWS):
                tables[1:] = [self.as_cells(pa.concat_tables(tables))]
                rows = len(tables[1])
        return self.as_cells(pa.concat_tables(tables))

    def as_cells(self, sums: pa.Table) -> pa.Table:
        """Add up partial sums into one row for each time step and series. With `source.key`, events stay apart."""
        cells = sums if self.key else self.grouped(sums, ["step", *self.series])
        return cells.select(self.schema.names).cast(self.schema)

    def grouped(self, sums: pa.Table, by: list[str]) -> pa.Table:
        """Combine the partial sums that agree in the columns `by`: counts and sums are added, and extremes kept."""
        totals = {"events": "sum", "first": "min", "last": "max"}
        for place, how in enumerate(self.measures.values()):
            totals |= {f"v{place}": ADDED_UP_BY[how], f"n{place}": "sum"}
        totals = {name: how for name, how in totals.items() if name in sums.column_names and name not in by}
        added = sums.group_by(by, use_threads=False).aggregate(list(totals.items()))
        return added.rename_columns({f"{name}_{how}": name for name, how in totals.items()})

    @cached_property
    def _needed(self) -> list[str]:
        names = [*map(fold, self.source.time), *self.series.values(), *self.key.values(), *self.measures]
        return list(dict.fromkeys(names))

    def _events(self, cells: Cells, entry: Entry, shape: Shape) -> pa.Table:
        """Convert a block's cells to rows shaped like sums, one for each event. Faults go into `entry`."""
        missing = [name for name in self._needed if name not in cells.columns]
        if missing and cells.columns and not (cells.sparse and self.measures.keys() >= set(missing)):
            raise UnreadableError(f"has no column {missing[0]}. Its columns are {', '.join(cells.headers.values())}.")
        if not len(cells.lines):
            return self.schema.empty_table().drop_columns("step")
        cells = reshape.with_constants(cells, dict.fromkeys(missing, ""))
        texts = [*self.series.values(), *self.key.values()]
        kinds = dict.fromkeys(texts, "text") | dict.fromkeys(self.measures, "number")
        layout = replace(Layout.of(self.pipeline), series=None, series_parts=[], target=None)
        layout = replace(layout, key=[TIME, *texts], kinds=kinds, named=set(kinds))
        cells = replace(cells, columns={name: cells.columns[name] for name in self._needed})
        rows = typed(cells, self.pipeline, layout, shape)
        entry.faults += rows.faults
        entry.warnings = rows.warnings | entry.warnings
        table = rows.table
        for name in self.series.values():
            table = table.filter(table[name].is_valid())
        return self._shaped(table)

    def _shaped(self, table: pa.Table) -> pa.Table:
        """Give a table of events the columns of a table of partial sums, but for `step`, with one event in each row."""
        moments, ones = table[TIME].cast(pa.int64()), pa.repeat(1, len(table))
        columns = {"events": ones, "first": moments, "last": moments, "line": table[LINE]}
        columns |= {short: moments if name == TIME else table[name] for short, name in (self.series | self.key).items()}
        for place, name in enumerate(self.measures):
            counts = table[name].is_valid().cast(pa.int64()) if table[name].null_count else ones
            columns |= {f"v{place}": table[name], f"n{place}": counts}
        return pa.table(columns)


def refuse_repeated_keys(summer: Summer, sums: pa.Table, entry: Entry) -> None:
    """Halt the file if two different events share a `source.key`, which is seldom a correction."""
    if len(sums.group_by(list(summer.key), use_threads=False).aggregate([])) == len(sums):
        return
    content = ", ".join(name for name in summer.schema.names if name != "line")
    distinct = f"SELECT {content}, min(line) AS line FROM sums GROUP BY ALL"
    key = ", ".join(summer.key)
    sql = f"SELECT min(line), max(line), {key} FROM ({distinct}) GROUP BY {key} HAVING count(*) > 1"
    for found in summer.query(f"{sql} ORDER BY 1 LIMIT 1", sums=sums).to_pylist():
        first, second, *values = found.values()
        place = repr("/".join(map(str, values))) if is_delta_table(entry.record.name) else f"lines {first} and {second}"
        text = f" has two different rows for one `source.key` ({place})"
        entry.faults.append(Fault(text, whole=True))
