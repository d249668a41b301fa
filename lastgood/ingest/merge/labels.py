"""Labels that come in files of their own, and fill the target of the row with their key.

A label is stored among the overruled rows. The row that it fills stays there too, as it was delivered, and a copy of it
with the label stands. So either can be corrected or undone without the other.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge import merging, redelivered
from lastgood.ingest.merge.key_index import KeyIndex, hashes_of, without_point_zero
from lastgood.sources import times
from lastgood.sources.cells import Cells
from lastgood.store import packed
from lastgood.store.packed import DAY, DELIVERY, HELD, LABEL, LABELLED, POSITION, ROLE, UNDATED, UNDONE
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME

A_TIME = rf"{times.SPELLING}|^1\d{{9}}(\d{{3}})?$"


def as_labels(cells: Cells, layout: Layout) -> Cells | None:
    """The block cut to its key, label and due date if it is a file of labels, or None if it holds whole rows."""
    others = times_beside_labels(cells, layout)
    if others is None:
        return None
    for column in (cells.columns[name] for name in others):
        if 2 * (column.matching(A_TIME) | column.blank).sum() < len(column.values):
            return None
    own = {*layout.key_as_delivered, *layout.outcome}
    return replace(cells, columns={name: column for name, column in cells.columns.items() if name in own})


def times_beside_labels(cells: Cells, layout: Layout) -> set[str] | None:
    """If the block's header fits a file of labels, return its extra columns that must hold times for it to be one,
    which may be none. Return None if the header rules that out."""
    own = {*layout.key_as_delivered, str(layout.target)}
    others = cells.columns.keys() - own
    if not layout.takes_labels or not own <= cells.columns.keys():
        return None
    features = layout.features - own - set(layout.time_parts)
    if others & features or (not features and cells.columns.keys() >= set(layout.time_parts)):
        return None
    # With the rows' time, a further column may be a feature under a wrong name.
    return others - set(layout.time_parts) if cells.columns.keys() >= set(layout.time_parts) else set()


def has_role(table: pa.Table, role: int) -> Mask:
    return np.asarray(pc.equal(table[ROLE], role).fill_null(False))


@dataclass(frozen=True)
class Routed:
    """Labels without a time, each with the day that holds its key."""

    table: pa.Table
    days: Ints

    @classmethod
    def of(cls, table: pa.Table, index: KeyIndex, key: list[str]) -> "Routed":
        return cls(table, index.days_of(hashes_of(table, key)))

    def on(self, days: list[int], schema: pa.Schema) -> pa.Table:
        wanted = np.isin(self.days, days)
        table = packed.conform(self.table.filter(wanted), schema)
        return _with(table, DAY, pa.array(self.days[wanted], pa.int32()))


def merged(merger: merging.Merger, old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Merge stored and staged rows, and fill in labels from separate files. Return (to publish, overruled)."""
    if not merger.layout.takes_labels and old[ROLE].null_count == len(old) and new[ROLE].null_count == len(new):
        return merger.merge(old, new)
    # A labelled copy cannot win its key, but it keeps the key's place in the order of the rows.
    positions = np.where(has_role(old, LABELLED), UNDONE, old[POSITION].to_numpy())
    old = merging.with_state(old, positions, np.asarray(old[HELD]))
    was_label, is_label = has_role(old, LABEL), has_role(new, LABEL)
    standing, overruled = merger.merge(old.filter(~was_label), new.filter(~is_label))
    labels, earlier = replace(merger, changes={}).merge(old.filter(was_label), new.filter(is_label))
    overruled = overruled.filter(overruled[ROLE].is_null())
    rows, combined = redelivered.as_they_stood(standing, overruled, merger.layout)
    rows, filled = _filled(rows, labels, merger.layout)
    is_copy = combined | filled
    rows = _with(rows, ROLE, pa.array(np.full(len(rows), LABELLED, np.int8), mask=~is_copy))
    rows = _with(rows, HELD, pa.array(np.asarray(rows[HELD]) & ~is_copy))
    rows = rows.sort_by(TIME) if combined.any() and merger.layout.rows_can_move else rows
    return rows, pa.concat_tables([overruled, standing.filter(is_copy), labels, earlier])


def labelled_days(overruled: pa.Table) -> list[tuple[int, int]]:
    """The distinct pairs of a delivery's number and a day, of the labels among these rows that have a day."""
    pairs = overruled.select([DELIVERY, DAY]).filter(has_role(overruled, LABEL)).group_by([DELIVERY, DAY]).aggregate([])
    return [(row[DELIVERY], row[DAY]) for row in pairs.to_pylist() if row[DAY] != UNDATED]


def count_new(before: pa.Table, after: pa.Table) -> int:
    """How many label rows in `after` have values that no label row in `before` has."""
    if after[ROLE].null_count == len(after):
        return 0
    before, after = (table.filter(has_role(table, LABEL)) for table in (before, after))
    values = merging.groups(pa.concat_tables([before, after]), merging.values_of(after))
    return int((~np.isin(values[len(before) :], values[: len(before)])).sum())


def places(rows: pa.Table, others: pa.Table, key: list[str]) -> Ints:
    """For each row, the place of the newest of the others that has its key, or -1."""
    both = pa.concat_tables([rows, others])
    keys = merging.groups(pa.table({name: without_point_zero(both[name]) for name in key}), key)
    newest = merging.winners(keys[len(rows) :], others[POSITION].to_numpy())
    return np.asarray(np.append(newest, -1)[pd.Index(keys[len(rows) :][newest]).get_indexer(keys[: len(rows)])])


def _filled(rows: pa.Table, labels: pa.Table, layout: Layout) -> tuple[pa.Table, Mask]:
    """Fill each row's target from the label with its key, and return the rows and a mask of those that changed."""
    changed = np.zeros(len(rows), bool)
    if not len(labels) or not len(rows):
        return rows, changed
    found = places(rows, labels, layout.key)
    for name in set(layout.outcome) & set(labels.column_names):
        given = labels[name].take(pa.array(found, mask=found < 0))
        if given.null_count < len(given):
            filled = np.asarray(given.is_valid()) & np.asarray(pc.not_equal(given, rows[name]).fill_null(True))
            rows, changed = _with(rows, name, pc.if_else(filled, given, rows[name])), changed | filled
    return rows, changed


def _with(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, column)
