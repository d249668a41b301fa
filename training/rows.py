"""Choosing and fingerprinting rows of the published table."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from training.errors import UnusableRowsError
from training.grid import Ints, Mask, day_number, days_of
from training.settings import TIME, Settings


def require_columns(rows: pd.DataFrame, names: Iterable[str]) -> None:
    missing = [name for name in names if name not in rows.columns]
    if missing:
        present = ", ".join(map(str, rows.columns))
        raise UnusableRowsError(
            f"The model needs columns that the rows lack: {', '.join(missing)}. They have: {present}."
        )


def is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def text_codes(column: pd.Series) -> tuple[Ints, list[str]]:
    """Each row's place in the sorted list of distinct values, and that list. An empty cell is the value ""."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    spelled = np.array(["" if pd.isna(value) else str(value) for value in distinct], dtype=object)
    names, places = np.unique(spelled, return_inverse=True)
    return places.astype(np.int32)[codes], names.tolist()


def series_codes(rows: pd.DataFrame, settings: Settings) -> tuple[Ints, list[str]]:
    if settings.series is None:
        return np.zeros(len(rows), dtype=np.int32), [""]
    return text_codes(rows[settings.series])


def shard_of(series: str, shards: int) -> int:
    return zlib.crc32(series.encode()) % shards


def row_shards(rows: pd.DataFrame, settings: Settings) -> Ints:
    codes, names = series_codes(rows, settings)
    return np.array([shard_of(name, settings.shards) for name in names], dtype=np.int32)[codes]


def has_target(rows: pd.DataFrame, settings: Settings) -> Mask:
    target = rows[settings.target]
    filled: Mask = (target.notna() & (target != "") if is_text(target) else np.isfinite(target)).to_numpy(dtype=bool)
    return filled


def is_known(rows: pd.DataFrame, settings: Settings) -> Mask:
    """Which rows have a target that may be learned from: not empty, and not in an excluded outage."""
    keep = has_target(rows, settings)
    if not (settings.timed and settings.exclude):
        return keep
    days = days_of(rows, settings)
    codes, names = series_codes(rows, settings)
    for outage in settings.exclude:
        inside = (days >= day_number(outage.first)) & (days <= day_number(outage.last))
        if outage.series:
            inside &= np.isin(names, outage.series)[codes]
        keep = keep & ~inside
    return keep


def select(rows: pd.DataFrame, keep: Mask) -> pd.DataFrame:
    """`rows[keep]`, without a copy when the kept rows lie together, as whole days of a sorted table do."""
    start, count = int(keep.argmax()) if len(keep) else 0, int(keep.sum())
    return rows.iloc[start : start + count] if keep[start : start + count].all() else rows[keep]


def known(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    require_columns(rows, settings.columns)
    return select(rows[settings.columns], is_known(rows, settings))


def digest(rows: pd.DataFrame, settings: Settings) -> str:
    """A fingerprint of the data that training uses, whatever its index, time unit and way of storing text."""
    used = known(rows, settings)
    total = hashlib.sha256()
    for name, column in used.items():
        total.update(f"{name}\0".encode())
        if settings.timed and name == TIME:
            values = pd.DatetimeIndex(column).as_unit("us").asi8
        elif is_text(column):
            values, names = text_codes(column)
            total.update(repr(names).encode())
        else:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        total.update(np.ascontiguousarray(values).data)
    return total.hexdigest()
