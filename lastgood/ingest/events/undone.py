"""Keeps the events that `ingest --undo` took back out of later readings of their file, under any settings.

Readings under other settings may have other columns, so each reading is stored with what its columns mean.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.events import overlaps
from lastgood.ingest.events.partial import ADDED_UP_BY, Summer
from lastgood.ingest.stage.survey import Survey
from lastgood.sources.times import DAY
from lastgood.store import packed
from lastgood.store.data.event_sums import UNDONE, FileSums


@dataclass
class UndoneEvents:
    summer: Summer
    survey: Survey
    stored: list[FileSums]
    """The log's readings under all settings. It gains the undone ones that are carried over to the current settings."""

    @cached_property
    def meanings(self) -> dict[str, str]:
        """Describe each column of a table of event sums, such as "sum of units" for `v0`, so that tables made under
        different settings can be compared."""
        summer = self.summer
        found = {name: name for name in summer.schema.names} | {"step": self.survey.settings["key"]}
        found |= {short: f"{short[0]} {name}" for short, name in (summer.series | summer.key).items()}
        for place, (name, how) in enumerate(summer.measures.items()):
            found |= {f"v{place}": f"{ADDED_UP_BY[how]} of {name}", f"n{place}": f"values of {name}"}
        return found | ({"detail": repr(found)} if "detail" in found else {})

    def pack(self, sums: pa.Table) -> bytes:
        return packed.pack(sums.replace_schema_metadata(self.meanings))

    @property
    def own(self) -> list[FileSums]:
        """The event files' sums that an undo took back, of those made under the current settings."""
        return [one for one in self.stored if one.state == UNDONE and self._is_own(one)]

    def steps(self) -> np.ndarray:
        """The start times of the steps with events that an undo took back. They may repeat."""
        newest = {(one.revision, one.name): one for one in sorted(self.stored, key=self._is_own) if one.state == UNDONE}
        tables = (self._comparable(one, one) for one in newest.values())
        steps = [table["step"].to_numpy() for table in tables if "step" in table.column_names]
        return np.concatenate([np.empty(0, np.int64), *steps])

    def without_zeros(self, table: pa.Table, readings: list[tuple[FileSums, pa.Table]]) -> pa.Table:
        """Drop the zeros of a `table` of sums that stand for undone events, in steps that only later files deliver."""
        summer, cell = self.summer, ["step", *self.summer.series]
        for one in self.own if summer.series else ():
            undone = packed.unpack([one.content], summer.schema).select(cell)
            older = [sums for its, sums in readings if its.revision < one.revision or its.position == one.position]
            steps = pa.chunked_array([part for sums in older for part in sums["step"].chunks], pa.int64())
            undone = undone.filter(pc.invert(pc.is_in(undone["step"], steps)))
            if len(undone):
                rows = pa.table([table[0].cast(pa.int64()), *table.columns[1 : len(cell)]], cell)
                known = pa.concat_tables([undone.slice(0, 0), *(sums.select(cell) for _, sums in readings)])
                by = ", ".join(cell)
                sql = f"SELECT place FROM grid SEMI JOIN (FROM undone ANTI JOIN known USING ({by})) USING ({by})"
                grid = rows.append_column("place", [np.arange(len(rows))])
                zeros = summer.query(sql, grid=grid, undone=undone, known=known)["place"].to_numpy()
                table = table.filter(~np.isin(np.arange(len(table)), zeros))
        return table

    def left_out(self, read: FileSums, sums: pa.Table, replaced: pa.Table) -> tuple[pa.Table, list[int], np.ndarray]:
        """Take the events that an undo took back out of a file's new `sums`, and put its earlier sums in their place.

        Return those sums, the revisions of the undos that were recorded only under other settings, and the times of the
        earlier sums that cannot be put back, because they lack a column.
        """
        of_file = [one for one in self.stored if read.name == one.name or read.digest == one.digest]
        undone = [one for one in of_file if one.state == UNDONE]
        live = [one for one in of_file if one.state != UNDONE and one.digest]
        newest = {one.revision: one for one in sorted(undone, key=self._is_own)}
        foreign = [revision for revision, one in newest.items() if not self._is_own(one)]
        lost = np.empty(0, np.int64)
        if undone and not foreign and (not live or any(map(self._is_own, live))):
            own = packed.unpack([one.content for one in undone if self._is_own(one)], self.summer.schema)
            return overlaps.without_undone(self.summer, sums, own, replaced), [], lost
        for one in newest.values():
            earlier = [other for other in live if other.is_listed or other.position == one.position]
            last = max(earlier, key=lambda other: (other.settings == one.settings, other.number), default=None)
            sums, times = self._without(sums, one, last, is_unchanged=one.digest == read.digest)
            lost = np.append(lost, times)
        return sums, foreign, lost

    def position_of(self, read: FileSums, sums: pa.Table) -> int:
        """A file's place in the order of arrival: that of its undone content if `sums` correct it, or else `read`'s."""
        for one in (one for one in reversed(self.own) if one.name == read.name):
            undone = packed.unpack([one.content], self.summer.schema)
            if overlaps.revise(self.summer, undone, sums) is not None:
                return one.position
        return read.position

    def partly_taken_back(self, sums: pa.Table, standing: pa.Table, replaced: pa.Table) -> np.ndarray:
        """The time steps in which an undo takes back only some of a file's `sums`, leaving `standing`, and for which
        the file has no earlier sums (`replaced`) to fall back on."""
        if standing is sums:
            return np.empty(0, np.int64)
        steps = overlaps.without_cells(self.summer, sums, standing)["step"].to_numpy()
        return np.setdiff1d(np.intersect1d(steps, standing["step"].to_numpy()), replaced["step"].to_numpy())

    def _is_own(self, reading: FileSums) -> bool:
        return reading.settings == self.survey.event_settings

    def _comparable(self, reading: FileSums, undone: FileSums) -> pa.Table:
        """Unpack a file's stored sums, in those columns that the current settings have too, by their current names."""
        if self._is_own(reading):
            return packed.unpack([reading.content], self.summer.schema)
        described = undone if reading.settings == undone.settings else reading  # Lastgood 0.2 stored no meanings.
        meanings = pa.ipc.open_stream(described.content).schema.metadata or {}
        then = {meaning.decode(): name.decode() for name, meaning in meanings.items()}
        then |= {name: name for name in ("events", "first", "last")}
        table = pa.ipc.open_stream(reading.content).read_all()
        return pa.table({name: table[then[meaning]] for name, meaning in self.meanings.items() if meaning in then})

    def _without(
        self, sums: pa.Table, undone: FileSums, last: FileSums | None, is_unchanged: bool
    ) -> tuple[pa.Table, np.ndarray]:
        """Apply an undo made under other settings: drop the `sums` that still equal what `undone` brought, and restore
        those of `last`, the file's content before it. Also return the times of those that lack a column for that."""
        summer, names = self.summer, self.summer.schema.names
        if is_unchanged and not last:
            return sums.slice(0, 0), np.empty(0, np.int64)
        tables = {"later": sums, "undone": self._comparable(undone, undone)}
        tables["earlier"] = self._comparable(last, undone) if last else sums.slice(0, 0)
        shared = set(tables["undone"].column_names) & set(tables["earlier"].column_names)
        cell = overlaps.identity(summer) if shared == set(names) else ["day", *(shared & summer.series.keys())]
        by = ", ".join(cell)
        values = [
            f", printf('%.12g', {ADDED_UP_BY[how]}(v{place}))"
            for place, how in enumerate(summer.measures.values())
            if f"v{place}" in shared
        ]
        content = f"concat_ws(' ', sum(events), min(first), max(last){''.join(values)}) AS content"
        totals = {name: f"(SELECT {by}, {content} FROM {name} GROUP BY ALL)" for name in tables}
        taken = f"FROM {totals['undone']} ANTI JOIN {totals['earlier']} USING ({by}, content)"
        taken += "" if is_unchanged else f" SEMI JOIN {totals['later']} USING ({by}, content)"
        for name, table in tables.items():
            tables[name] = table.append_column("day", pa.array(summer.wall_clock(table["first"].to_numpy()) // DAY))
        kept = summer.query(f"FROM later ANTI JOIN ({taken}) USING ({by})", **tables).select(names).cast(summer.schema)
        restored = summer.query(f"FROM earlier SEMI JOIN ({taken}) USING ({by})")
        if not set(restored.column_names) >= set(names):
            return kept, restored["first"].to_numpy()
        return pa.concat_tables([kept, restored.select(names).cast(summer.schema)]), np.empty(0, np.int64)
