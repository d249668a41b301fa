"""A small sample of the training rows, which a version stores, and finding those rows again in today's table."""

import zlib
from itertools import chain, combinations, islice

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.settings import Settings
from lastgood_training.dataset import instants, is_text, text_codes
from lastgood_training.encoding import numbers
from lastgood_training.metadata import RowSample
from lastgood_training.problems import problem_of

_SAMPLE_ROWS = 400
_ROWS_AT_ONCE = 1_000_000
_MOST_LOOKUPS = 300_000_000


def sample_rows(rows: pd.DataFrame, settings: Settings) -> RowSample:
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False)
    some, names = rows.iloc[np.sort(chosen)], [*settings.features, settings.target]
    return RowSample(
        ids=_row_ids(some, settings).tolist() if problem_of(settings).id_columns else [],
        columns={name: [None if np.isnan(cell) else cell for cell in cells(some[name]).tolist()] for name in names},
        text_columns=[name for name in names if is_text(some[name])],
    )


def cells(column: pd.Series) -> Floats:
    """A column as numbers: NaN for an empty cell, and a checksum for text that spells no number."""
    if not is_text(column):
        return numbers(column)
    codes, names = text_codes(column)
    spelled = numbers(pd.to_numeric(pd.Series(names, dtype=object), errors="coerce"))
    checksums = [zlib.crc32(name.encode()) if name else np.nan for name in names]
    return np.where(np.isnan(spelled), checksums, spelled)[codes]


def find_by_id(sample: RowSample, rows: pd.DataFrame, settings: Settings) -> Ints:
    """Each sampled training row's position in `rows`, by key or time and series. -1 if it is gone or there twice."""
    chunks = (rows.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return _positions(np.array(sample.ids, dtype=np.int64), np.concatenate([_row_ids(one, settings) for one in chunks]))


def find_by_content(then: pd.DataFrame, rows: pd.DataFrame) -> Ints:
    """Find each row of the earlier sample `then` in `rows` by its values: its position, or -1. If most have no exact
    match, it tries again without one or two of the columns."""
    old = [_cell_hashes(then[name].to_numpy(), name) for name in then.columns]
    new = [_cell_hashes(cells(rows[name]), name) for name in then.columns]
    old_total, new_total = sum(old[1:], old[0]), sum(new[1:], new[0])
    unchanged = _positions(old_total, new_total)
    if pd.Series(old_total).isin(new_total).mean() > 0.5:
        return unchanged
    left_out = chain(combinations(range(len(old)), 1), combinations(range(len(old)), 2))
    for columns in islice(left_out, _MOST_LOOKUPS // len(rows)):
        found = _positions(old_total - sum(old[one] for one in columns), new_total - sum(new[one] for one in columns))
        # Among unrelated rows, at most 37% (1/e) find exactly one match by chance.
        if (found >= 0).mean() > 0.6:
            return found
    return unchanged


def _positions(wanted: Ints, ids: Ints) -> Ints:
    """Where each wanted id is, or -1 if it is missing or is there twice."""
    places = np.flatnonzero(pd.Series(ids).isin(wanted))
    found = pd.Series(places, index=ids[places])
    return np.asarray(found[~found.index.duplicated(keep=False)].reindex(wanted, fill_value=-1))


def _row_ids(rows: pd.DataFrame, settings: Settings) -> Ints:
    names = problem_of(settings).id_columns
    parts = {name: instants(rows[name]) if name in settings.time_columns else cells(rows[name]) for name in names}
    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(parts), index=False)).view(np.int64)


def _cell_hashes(values: Floats, name: str) -> Ints:
    """A hash of each cell with its column's name. A row's hash is their sum, so a column can be subtracted."""
    hashes = pd.util.hash_array(np.nan_to_num(values, nan=np.inf)) + np.uint64(zlib.crc32(name.encode()))
    return np.asarray(pd.util.hash_array(hashes), dtype=np.uint32)
