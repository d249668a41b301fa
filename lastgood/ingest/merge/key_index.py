"""Which days hold each key, for rows whose key does not include their time.

With it an ingest merges only the days that share a key with the new rows. It takes 8 bytes for each row.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.store.packed import DAY, UNDATED
from lastgood_core.arrays import Ints

Hashes = npt.NDArray[np.uint64]
DAY_BITS = 18
DAY_MASK = (1 << DAY_BITS) - 1


def without_point_zero(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The key column with 5041.0, as pandas writes an id among empty cells, spelled 5041, so that labels match."""
    if column.type != pa.string() or not pc.any(pc.ends_with(column, ".0")).as_py():
        return column
    return pc.replace_substring_regex(column, r"^(-?\d+)\.0$", r"\1")


def hashes_of(table: pa.Table, key: list[str]) -> Hashes:
    """A 64-bit hash of each row's key, with the low 18 bits zero to leave room for a day. Keys may collide."""
    if not len(table):
        return np.empty(0, np.uint64)
    import duckdb

    names = [f"k{place}" for place in range(len(key))]
    columns = [without_point_zero(table[name]) if name in table.column_names else pa.nulls(len(table)) for name in key]
    with duckdb.cursor() as cursor:
        hashes = cursor.from_arrow(pa.table(columns, names)).select(f"hash({', '.join(names)})").to_arrow_table()
    return np.asarray(hashes.column(0).to_numpy() >> DAY_BITS << DAY_BITS)


@dataclass(frozen=True)
class KeyIndex:
    entries: Hashes
    """A sorted array of the keys' hashes, each with a day that holds the key in its lower bits."""

    @classmethod
    def of(cls, tables: Iterable[pa.Table], key: list[str]) -> "KeyIndex":
        parts = [hashes_of(table, key) | (table[DAY].to_numpy() - UNDATED).astype(np.uint64) for table in tables]
        entries = np.concatenate([np.empty(0, np.uint64), *parts])
        entries.sort()
        return cls(entries)

    def days_of(self, hashes: Hashes) -> Ints:
        """For each key hash, a day that has a row with that key, or the marker `UNDATED` if none has."""
        if not len(self.entries):
            return np.full(len(hashes), UNDATED, np.int32)
        order, found = np.argsort(hashes), np.empty_like(hashes)
        found[order] = self.entries.take(np.searchsorted(self.entries, hashes[order]), mode="clip")
        return np.where(found ^ hashes <= DAY_MASK, _days(found), UNDATED).astype(np.int32)

    @cached_property
    def groups(self) -> dict[int, frozenset[int]]:
        """For each day that shares a key with another, all the days that are connected to it in that way."""
        apart = self.entries[1:] ^ self.entries[:-1]
        links = np.flatnonzero((apart > 0) & (apart <= DAY_MASK))
        pairs = np.unique(np.column_stack([_days(self.entries[links]), _days(self.entries[links + 1])]), axis=0)
        groups: dict[int, frozenset[int]] = {}
        for one, other in pairs.tolist():
            if other not in groups.get(one, ()):
                joined = groups.get(one, frozenset([one])) | groups.get(other, frozenset([other]))
                groups |= dict.fromkeys(joined, joined)
        return groups


def _days(entries: Hashes) -> Ints:
    return (entries & DAY_MASK).astype(np.int32) + UNDATED
