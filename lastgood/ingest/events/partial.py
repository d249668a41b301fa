"""Sums the events of one file by series and step. Such partial sums can be added to those of other files."""

import math
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import BinaryIO

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
from lastgood.sources.cells import Block, Cells, UnreadableError
from lastgood.sources.delivery import PARQUET, is_delta_table
from lastgood.sources.formats import open_blocks
from lastgood.sources.names import quoted
from lastgood.sources.times import DAY, SECOND, AmbiguousError, local_clock
from lastgood.store.data.deliveries import Shape
from lastgood.store.packed import LINE
from lastgood_core.calendar import Calendar, day_number
from lastgood_core.settings import TIME, fold
from lastgood_training.grid import first_days, period_numbers

MINUTE = 60 * SECOND
SCANNED_FROM_BYTES = 4_000_000
"""DuckDB itself is tried on larger files. It is many times faster, but reads only what programs write."""
BATCH_ROWS = 500_000
PLAIN_ASCII = r"^[!-~]([ -~]*[!-~])?$"
SCANNABLE = {"path", "time", "timezone", "frequency", "series_columns", "aggregate", "delay", "ready_by", "schedule"}
SCANNABLE |= {"strategy", "absent", "windows"}
"""With any other setting, cells may mean something that DuckDB does not know."""
READ_CSV = """read_csv({}, header = true, delim = ',', quote = '"', escape = '"', all_varchar = true, skip = 0)"""
ADDED_UP_BY = {"sum": "sum", "mean": "sum", "min": "min", "max": "max"}


@dataclass(frozen=True)
class Summer:
    """A table of sums has `step`, the series (`s0`, ...), `events`, and the `first` and `last` event's time.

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

    def wall_clock(self, moments: np.ndarray) -> np.ndarray:
        return local_clock(moments, self.pipeline.zone)

    def instants(self, clock: np.ndarray) -> np.ndarray:
        """Convert wall-clock times to instants. One that came twice is the first, and a skipped one is the next."""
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
        """Move days to the start of their weeks, months or quarters, or `only` to these starts."""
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
            if self._can_scan(file, name):
                with suppress(duckdb.Error, _UnscannableError):
                    return self._added_up(self._scanned(file, name, blocks[0].read()))
            blocks = reshape.in_long_form(blocks, self.pipeline, name)

            def events(block: Block) -> pa.Table:
                return self._events(block.read(), entry, shape)

            if kept is None:
                return self._added_up(_parsed(blocks, events))
            kept.keep_only(blocks)
            sums = partial(kept.sums, add_up=lambda block: self._added_up([events(block)]), entry=entry)
            return self._added_up(part.drop_columns("step") for part in _parsed(blocks, sums))

    def _added_up(self, parts: Iterable[pa.Table]) -> pa.Table:
        tables, rows = [self.schema.empty_table()], 0
        by = ", ".join(["step", *self.series])
        for part in parts:
            moments, places = np.unique(part["first"].to_numpy() // MINUTE * MINUTE, return_inverse=True)
            table = part.append_column("step", pa.array(self.step_of(moments)[places]))
            table = table if self.key else self.query(f"SELECT {by}, {self.totals} FROM part GROUP BY ALL", part=table)
            tables.append(table.select(self.schema.names).cast(self.schema))
            if (rows := rows + len(table)) * len(self.schema) > limits.CELLS_IN_MEMORY:
                raise UnreadableError(f"makes sums of over {limits.CELLS_IN_MEMORY:,} cells, the limit. Split it.")
            if not self.key and len(tables) > 2 and rows - len(tables[1]) > max(len(tables[1]), BATCH_ROWS):
                tables[1:] = [self.as_cells(pa.concat_tables(tables))]
                rows = len(tables[1])
        return self.as_cells(pa.concat_tables(tables))

    def as_cells(self, sums: pa.Table) -> pa.Table:
        """Merge the sums into one row for each step and series, so that two readings can be compared."""
        by = ["step", *self.series]
        if self.key or len(sums.group_by(by, use_threads=False).aggregate([])) == len(sums):
            return sums
        added = self.query(f"SELECT {', '.join(by)}, {self.totals} FROM part GROUP BY ALL", part=sums)
        return added.select(self.schema.names).cast(self.schema)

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
        table, moments = rows.table, rows.table[TIME].cast(pa.int64())
        columns = {"events": pa.repeat(1, len(table)), "first": moments, "last": moments, "line": table[LINE]}
        columns |= {short: moments if name == TIME else table[name] for short, name in (self.series | self.key).items()}
        for place, name in enumerate(self.measures):
            columns |= {f"v{place}": table[name], f"n{place}": table[name].is_valid().cast(pa.int64())}
        events = pa.table(columns)
        for short in self.series:
            events = events.filter(events[short].is_valid())
        return events

    def _can_scan(self, file: BinaryIO, name: str) -> bool:
        is_plain = (
            self.source.model_dump(exclude={"join", "on"}, exclude_defaults=True).keys() <= SCANNABLE
            and len(self.source.time) == 1
        )
        is_large = os.fstat(file.fileno()).st_size >= SCANNED_FROM_BYTES
        is_plain &= self.source.marks == "start"
        return is_plain and is_large and name.lower().endswith((".csv", *PARQUET))

    def _scanned(self, file: BinaryIO, name: str, head: Cells) -> Iterator[pa.Table]:
        """Yield sums over short spans, from a fast DuckDB scan of the file. It raises at any cell that is not plain."""
        constants, time = reshape.from_path(self.pipeline, name), fold(self.source.time[0])
        is_csv = name.lower().endswith(".csv")
        if not head.columns.keys() >= {time, *self.measures} or not {*head.columns, *constants} >= set(self._needed):
            raise _UnscannableError
        iso, offset = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?", r"(Z|[-+]\d\d(:?\d\d)?)"
        is_zoned = bool(head.columns[time].matching(f"{iso}{offset})$").all())
        if not (is_zoned or head.columns[time].matching(f"{iso})?$").all()) or (is_csv and head.delimiter != ","):
            raise _UnscannableError
        # An hour of UTC lies within one local step, unless the zone is off by part of an hour.
        within = 60 if self.source.timezone == "UTC" or self._is_on_the_hour else 15
        minutes = self.source.step_minutes or 1440
        span = (math.gcd(minutes, within) if is_zoned and self.source.timezone != "UTC" else minutes) * MINUTE
        own = {name: quoted(head.headers[name]) for name in self._needed if name in head.columns}
        when, has_offset = own[time], "false"
        if is_csv or head.kinds.get(time) is None:
            zoned = f"suffix({when}, 'Z') OR contains({when}, '+') OR {when} LIKE '%:%-%' OR {when} LIKE '%:% %'"
            has_offset, when = f"({zoned}) <> {is_zoned}", f"{when}::TIMESTAMPTZ" if is_zoned else f"{when}::TIMESTAMP"
        series = [f"{own[name]}::VARCHAR AS {short}" for short, name in self.series.items() if name in own]
        values = [
            f"{ADDED_UP_BY[how]}({own[name]}::DOUBLE) AS v{place}, count({own[name]}) AS n{place}"
            for place, (name, how) in enumerate(self.measures.items())
        ]
        # The path of the open file, which neither a rename nor a glob's signs in its name can mislead.
        reader = (READ_CSV if is_csv else "read_parquet({})").format(f"'/dev/fd/{file.fileno()}'")
        totals = f"count(*) AS events, min(_at) AS first, max(_at) AS last, count_if({has_offset}) AS odd"
        events = f"SELECT *, epoch_us({when}) AS _at FROM {reader}"
        sql = f"SELECT {', '.join([f'_at // {span}', *series, totals, *values])} FROM ({events}) GROUP BY ALL"
        if self.source.keeps_instants:  # There would be nearly as many groups as events.
            values = [
                f"{own[name]}::DOUBLE AS v{place}, ({own[name]} IS NOT NULL)::INT AS n{place}"
                for place, name in enumerate(self.measures)
            ]
            totals = f"1 AS events, _at AS first, _at AS last, coalesce({has_offset}, false)::INT AS odd"
            sql = f"SELECT {', '.join([*series, totals, *values])} FROM ({events})"
        off = dict.fromkeys(("autoinstall_known_extensions", "autoload_known_extensions"), False)
        with duckdb.connect(config={**off, "memory_limit": "600MB", "temp_directory": ""}) as database:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            for batch in database.sql(sql).to_arrow_reader(BATCH_ROWS):
                yield self._checked(pa.Table.from_batches([batch]), is_zoned, constants)

    @cached_property
    def _is_on_the_hour(self) -> bool:
        days = np.arange(0, day_number(pd.Timestamp.now().date()), 30) * DAY
        return not (self.wall_clock(days) % (60 * MINUTE)).any()

    def _checked(self, table: pa.Table, is_zoned: bool, constants: dict[str, str]) -> pa.Table:
        if table["first"].null_count or table["odd"].cast(pa.int64()).to_numpy().any():
            raise _UnscannableError
        clock = table["first"].to_numpy()
        far = (pd.Timestamp.now() + pd.DateOffset(years=limits.YEARS_AHEAD)).value // 1000
        if clock.min() < 0 or clock.max() > far:
            raise _UnscannableError
        columns = {name: table[name] for name in self.schema.names if name in table.column_names}
        if not is_zoned:
            columns |= {end: pa.array(self.instants(table[end].to_numpy())) for end in ("first", "last")}
            if ((self.wall_clock(columns["first"].to_numpy()) != clock) & (clock % DAY != 0)).any():
                raise _UnscannableError
        for short, name in self.series.items():
            columns.setdefault(short, pa.repeat(constants.get(name, "").strip(), len(table)))
            texts = columns[short].unique()
            others = texts.filter(pc.invert(pc.match_substring_regex(texts, PLAIN_ASCII).fill_null(False)))
            if not all(map(_is_plain, others.to_pylist())):
                raise _UnscannableError
        for place in range(len(self.measures)):
            if not (np.abs(table[f"v{place}"].fill_null(0).to_numpy()) <= limits.LARGEST_NUMBER).all():
                raise _UnscannableError
        return pa.table(columns)


class _UnscannableError(Exception):
    """The file is left to the general reader, which knows every spelling and names the line of a bad cell."""


def _is_plain(text: str | None) -> bool:
    return bool(text and text == text.strip() and text.isprintable() and unicodedata.is_normalized("NFC", text))


def refuse_repeated_keys(summer: Summer, sums: pa.Table, entry: Entry) -> None:
    """Halt the file if two different events share a `source.key`, which is seldom a correction."""
    content = ", ".join(name for name in summer.schema.names if name != "line")
    distinct = f"SELECT {content}, min(line) AS line FROM sums GROUP BY ALL"
    key = ", ".join(summer.key)
    sql = f"SELECT min(line), max(line), {key} FROM ({distinct}) GROUP BY {key} HAVING count(*) > 1"
    for found in summer.query(f"{sql} ORDER BY 1 LIMIT 1", sums=sums).to_pylist():
        first, second, *values = found.values()
        place = repr("/".join(map(str, values))) if is_delta_table(entry.record.name) else f"lines {first} and {second}"
        text = f" has two different rows for one `source.key` ({place})"
        entry.faults.append(Fault(text, whole=True))


def _parsed(blocks: list[Block], parse: Callable[[Block], pa.Table]) -> Iterator[pa.Table]:
    undecided = []
    for block in blocks:
        try:
            yield parse(block)
        except AmbiguousError:
            undecided.append(block)
    # A later block may have settled the spelling.
    yield from map(parse, undecided)
