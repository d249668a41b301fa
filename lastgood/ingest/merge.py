"""The rules for rows that share a key. Tables in, tables out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.layout import Layout
from lastgood.sources.times import SECOND
from lastgood.store.packed import DELIVERY, LINE, OWN_TYPES, REPEAT
from training.grid import Ints, Mask
from training.settings import TIME


def groups(table: pa.Table, columns: Sequence[str], ordered: bool = False) -> Ints:
    """A number for each row, shared by rows that agree in those columns. `ordered` makes it sort as they do."""
    numbers, size = np.zeros(len(table), np.int64), 1
    for name in columns:
        if table[name].type == pa.null():
            continue
        encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        if ordered:
            codes = pc.rank(encoded.dictionary).to_numpy().astype(np.int64)[codes] - 1
        if size * len(encoded.dictionary) > 2**62:
            numbers, size = pd.factorize(numbers, sort=ordered)[0], len(table)
        numbers, size = numbers * len(encoded.dictionary) + codes, size * len(encoded.dictionary)
    return numbers


def occurrences(numbers: Ints) -> Ints:
    """How many earlier rows have each row's number."""
    return np.asarray(pd.Series(numbers).groupby(numbers).cumcount())


def values_of(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name not in OWN_TYPES]


def with_repeated_hour(table: pa.Table, layout: Layout) -> pa.Table:
    """In autumn's repeated hour, a delivery's second row for a wall-clock time is the second occurrence."""
    repeats = table[REPEAT].to_numpy()
    rows = np.flatnonzero(repeats)
    if not len(rows) or not layout.keyed_by_time:
        return table
    later = rows[occurrences(groups(table.take(rows), [DELIVERY, *layout.key])) > 0]
    moments = table[TIME].cast(pa.int64()).to_numpy().copy()
    moments[later] += repeats[later].astype(np.int64) * SECOND
    return table.set_column(table.column_names.index(TIME), TIME, pa.array(moments, table[TIME].type))


def disagreements(table: pa.Table, layout: Layout) -> tuple[Ints, Ints]:
    """Pairs of different rows that one delivery has for one key. An actual and an empty target do not disagree."""
    keys = groups(table, [DELIVERY, *layout.key]) * 2 + _has_target(table, layout)
    if not layout.key or (np.diff(np.sort(keys)) > 0).all():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    rows = np.flatnonzero(pd.Series(keys).duplicated(keep=False))
    keys, contents = keys[rows], groups(table.take(rows), values_of(table))
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    differs = contents != contents[firsts[group]]
    return rows[firsts[group]][differs], rows[differs]


def merge(old: pa.Table, new: pa.Table, layout: Layout, ranks: Ints, keep_first: bool = False) -> pa.Table:
    """One row for each key: an actual before an empty target, then the later delivery, then its newer content.

    `ranks` orders the deliveries, by their numbers. Rows come out by time and series, or else in order of arrival.
    """
    if not layout.key:
        # With nothing to match a corrected row by, a delivery stands for all that it ever held.
        old = old.filter(pc.invert(pc.is_in(old[DELIVERY], new[DELIVERY].unique())))
    table = pa.concat_tables([old, new]).combine_chunks()
    keys = _keys(table, layout)
    if not (np.diff(keys) > 0).all():
        order: Ints = np.argsort(keys, kind="stable")
        if not (np.diff(keys[order]) > 0).all():
            lines = table[LINE].fill_null(0).to_numpy()
            is_new = np.arange(len(table)) >= len(old)
            rank = ranks[table[DELIVERY].to_numpy()]
            order = _winners(keys, _has_target(table, layout), rank, is_new, -lines if keep_first else lines)
        table = table.take(order)
    if layout.time_parts and not layout.keyed_by_time:
        return table.sort_by([(name, "ascending") for name in (TIME, layout.series) if name])
    return table


def differences(old: pa.Table, new: pa.Table) -> int:
    """How many rows are new, changed or gone."""
    if not len(old) or not len(new):
        return len(old) + len(new)
    contents = groups(pa.concat_tables([old, new]), values_of(new))
    before, after = pd.Series(contents[: len(old)]), pd.Series(contents[len(old) :])
    return int(max((~after.isin(before)).sum(), (~before.isin(after)).sum(), abs(len(new) - len(old))))


def _keys(table: pa.Table, layout: Layout) -> Ints:
    if layout.keyed_by_time:
        return groups(table, layout.key, ordered=True)
    keys = pd.factorize(groups(table, layout.key or values_of(table)))[0]
    if not layout.key:
        # Equal rows in one delivery are so many rows; in two deliveries, they are the same rows sent again.
        repeats = occurrences(groups(table, [DELIVERY]) * len(table) + keys)
        keys = pd.factorize(keys * len(table) + repeats)[0]
    return np.asarray(keys)


def _has_target(table: pa.Table, layout: Layout) -> Mask:
    if layout.target not in table.column_names:
        return np.zeros(len(table), bool)
    return np.asarray(table[layout.target].is_valid())


def without_duplicates(table: pa.Table, layout: Layout, keep_first: bool) -> pa.Table:
    """The row that stands for each key within each delivery."""
    keys, lines = groups(table, [DELIVERY, *layout.key]), table[LINE].to_numpy()
    return table.take(np.sort(_winners(keys, _has_target(table, layout), -lines if keep_first else lines)))


def _winners(keys: Ints, *merits: Ints | Mask) -> Ints:
    """For each key in order, the row with the most of the first merit, then of the next."""
    order = np.lexsort((*reversed(merits), keys))
    return order[np.append(np.diff(keys[order]) > 0, True)] if len(order) else order
