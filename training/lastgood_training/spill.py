"""A table spilled to a temporary file, hash-partitioned by series, so that it can be read back one group at a time."""

import gc
import hashlib
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood_core.arrays import Ints
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import has_target, series_codes
from lastgood_training.grid import days_of


@dataclass(frozen=True)
class _Piece:
    """Where in the file one group's rows of one batch are."""

    offset: int
    size: int
    rows: int
    last_day: int


class Spill:
    """A table in a temporary file, written from batches in time order. The file goes with this object or process."""

    def __init__(self, batches: Iterable[pd.DataFrame], settings: Settings, group_of: Callable[[str], int]) -> None:
        assert settings.series is not None
        # Reference cycles of an earlier stage may hold its large tables, even among the objects frozen after imports.
        gc.unfreeze()
        gc.collect()
        self._series, self._file = settings.series, tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._names, self._groups = pd.Index([], dtype=object), np.empty(0, dtype=np.int32)
        self._pieces: dict[int, list[_Piece]] = {}
        self._hash = hashlib.sha256()
        self.target_days: dict[int, set[int]] = {}
        """By group, the day numbers that have a target."""
        self.targets = 0
        for batch in batches:
            if len(batch):
                self._write(batch, settings, group_of)

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def count(self, group: int, first_day: int) -> int:
        """How many rows a group of series has from the day number `first_day` on. A few earlier rows may be counted."""
        return sum(piece.rows for piece in self._pieces[group] if piece.last_day >= first_day)

    def read(self, groups: Sequence[int], first_day: int) -> pd.DataFrame:
        """Read these groups of series from disk, sorted by time and series. Rows may begin before `first_day`."""
        tables = []
        for group in groups:
            pieces = self._pieces[group]
            # A group that ended earlier still gives its columns.
            for piece in [one for one in pieces if one.last_day >= first_day] or pieces[-1:]:
                self._file.seek(piece.offset)
                tables.append(pa.ipc.open_stream(self._file.read(piece.size)).read_all())
        rows = pa.concat_tables(tables, promote_options="permissive").to_pandas()
        del tables
        pa.default_memory_pool().release_unused()  # Arrow keeps what it frees, and NumPy's arrays cannot use it.
        own = np.flatnonzero(np.isin(self._groups, groups))
        own = own[self._names[own].argsort()]
        places = np.empty(len(self._names), dtype=np.int32)
        places[own] = np.arange(len(own))
        rows[self._series] = pd.Categorical.from_codes(places[rows[self._series]], self._names[own].astype("str"))
        return rows if len(groups) == 1 else rows.sort_values([TIME, self._series], ignore_index=True)

    def _write(self, batch: pd.DataFrame, settings: Settings, group_of: Callable[[str], int]) -> None:
        codes = self._codes(batch, settings, group_of)
        groups, days, filled = self._groups[codes], days_of(batch, settings), has_target(batch, settings)
        order = np.argsort(groups.astype(np.uint16), kind="stable")
        table = pa.Table.from_pandas(batch.assign(**{self._series: codes}), preserve_index=False).take(order)
        sizes, options = np.bincount(groups), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        for group, start in zip(np.flatnonzero(sizes).tolist(), (sizes.cumsum() - sizes)[sizes > 0], strict=True):
            own, sink = order[start : start + sizes[group]], pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table.slice(start, len(own)))
            content = sink.getvalue()
            self._pieces.setdefault(group, []).append(_Piece(self._file.tell(), content.size, len(own), days[own[-1]]))
            self._file.write(content)
            self._hash.update(content)
            self.target_days.setdefault(group, set()).update(pd.unique(days[own[filled[own]]]).tolist())
        self.targets += int(filled.sum())

    def _codes(self, batch: pd.DataFrame, settings: Settings, group_of: Callable[[str], int]) -> Ints:
        """A number for each row's series that holds for all batches."""
        codes, present = series_codes(batch, settings)
        names = pd.Index(present, dtype=object)
        if new := names[self._names.get_indexer(names) < 0].tolist():
            self._names = pd.Index([*self._names, *new], dtype=object)
            self._groups = np.append(self._groups, np.array([group_of(name) for name in new], dtype=np.int32))
            self._hash.update(repr(new).encode())
        return np.asarray(self._names.get_indexer(names).astype(np.int32)[codes])
