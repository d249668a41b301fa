"""The published table: where it is read from, and how its rows are chosen and fingerprinted."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from lastgood_core.arrays import Ints, Mask
from lastgood_core.booleans import LETTERS, NO_VALUE, TRUTHS
from lastgood_core.calendar import day_number
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training.grid import days_of


class Dataset(Protocol):
    """Published rows, by day and column. The store implements it, and so does `MemoryDataset`."""

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The rows of those days, by time and then series. Named columns that the table lacks are left out."""

    def last_target_day(self) -> date | None:
        """The newest day that has a target."""

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """For each day whose rows were ever published, a number that grows whenever they change."""

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """How many rows each day has, in order."""


class MemoryDataset:
    """A table with times, held in memory, so that a replay reads it from the store once."""

    def __init__(self, frame: pd.DataFrame, target: str) -> None:
        self.frame = frame
        self._days = frame[TIME].dt.tz_localize(None).to_numpy().astype("datetime64[D]")
        self._target = target
        days, counts = np.unique(self._days, return_counts=True)
        self._counts: dict[date, int] = dict(zip(days.tolist(), counts.tolist(), strict=True))

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        start = np.searchsorted(self._days, np.datetime64(first or date.min))
        stop = np.searchsorted(self._days, np.datetime64(last or date.max), side="right")
        rows = self.frame.iloc[start:stop]
        if columns is not None and list(columns) != rows.columns.tolist():
            rows = rows[[name for name in columns if name in rows]]
        return rows.reset_index(drop=True)

    def last_target_day(self) -> date | None:
        days = self._days[self.frame[self._target].notna()]
        return days[-1].item() if len(days) else None

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return dict.fromkeys(self.counts(first, last), 1)

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        first, last = first or date.min, last or date.max
        return {day: rows for day, rows in self._counts.items() if first <= day <= last}


def require_columns(rows: pd.DataFrame, names: Iterable[str]) -> None:
    missing = [name for name in names if name not in rows.columns]
    if missing:
        present = ", ".join(map(str, rows.columns))
        raise UnusableRowsError(
            f"The model needs columns that the rows lack: {', '.join(missing)}. They have: {present}."
        )


def require_targets(rows: pd.DataFrame, settings: Settings, when: str = "") -> pd.DataFrame:
    if settings.target not in rows or rows[settings.target].isna().all():
        raise UnusableRowsError(f"no row with a `{settings.target}` is published{when}, so nothing to learn from.")
    return rows


def is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def text_codes(column: pd.Series) -> tuple[Ints, list[str]]:
    """Each row's place in the sorted list of distinct values, and that list. An empty cell is the value ""."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    spelled = ["" if empty else str(value) for value, empty in zip(distinct.tolist(), distinct.isna(), strict=True)]
    places = {name: place for place, name in enumerate(sorted(dict.fromkeys(spelled)))}
    return np.array([places[name] for name in spelled], dtype=np.int32)[codes], list(places)


def labels(column: pd.Series) -> pd.Series:
    """Classes or ids as text, with whole numbers spelled without a decimal point. An empty cell is NaN.

    >>> labels(pd.Series([0.0, 1.0, 2.5, None])).tolist()
    ['0', '1', '2.5', nan]
    """
    if is_text(column) or pd.api.types.is_bool_dtype(column):
        text = column.astype("str")
        return text.mask(empty) if (empty := text == "").any() else text
    codes, distinct = pd.factorize(column)
    values = np.asarray(distinct)
    whole = (values == np.round(values)) & (np.abs(values) < 2.0**63)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    spelled = pd.array(integers, dtype="str")
    if not whole.all():
        spelled[~whole] = [str(value) for value in values[~whole].tolist()]
    return pd.Series(spelled.take(codes, allow_fill=True), index=column.index, name=column.name)


def spelled_classes(target: pd.Series, settings: Settings) -> pd.Series:
    """The classes as a model with these settings names them."""
    return labels(target) if _spells_labels(settings) else target.astype(str)


def _spells_labels(settings: Settings) -> bool:
    """Whether these settings name the class 1.0 `1`. If not, it keeps its decimal point, as in `probability_1.0`."""
    return settings.timed or settings.recipe_spec.spells_labels


def row_keys(rows: pd.DataFrame, key: Sequence[str]) -> pd.Series:
    """The values of each row's key, joined by "/"."""
    joined, *others = (labels(rows[name]).fillna("") for name in key)
    for other in others:
        joined = joined + "/" + other
    return joined


def instants(times: pd.Series | pd.DatetimeIndex) -> Ints:
    """Microseconds since 1970."""
    return np.asarray(pd.DatetimeIndex(times).as_unit("us").asi8)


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


def is_available(rows: pd.DataFrame, settings: Settings) -> Mask:
    """Mark the rows where a sale was possible: the `model.available` column is true, above 0, empty or absent."""
    if settings.available is None or settings.available not in rows:
        return np.ones(len(rows), dtype=bool)
    column = rows[settings.available]
    if not is_text(column):
        return ~np.asarray(column.to_numpy(dtype=float, na_value=np.nan) <= 0)
    codes, names = text_codes(column)
    truths = TRUTHS | LETTERS[0] | LETTERS[1] | dict.fromkeys(NO_VALUE, True)
    if any(names[code].lower() not in truths for code in np.unique(codes)):
        raise UnusableRowsError(
            f"`model.available` must name a column of numbers, or of true and false, and `{column.name}` holds other "
            "text. Make such a column of it in `source.transform`."
        )
    return np.array([truths.get(name.lower(), True) for name in names], dtype=bool)[codes]


def is_known(rows: pd.DataFrame, settings: Settings) -> Mask:
    """Which rows have a target that may be learned from: not empty, available, and not in an excluded outage."""
    keep = has_target(rows, settings)
    if settings.available:
        keep = keep & is_available(rows, settings)
    if not settings.exclude:
        return keep
    days = days_of(rows, settings)
    codes, names = series_codes(rows, settings)
    for outage in settings.exclude:
        inside = (days >= day_number(outage.first)) & (days <= day_number(outage.last))
        if outage.series:
            inside &= np.isin(names, outage.series)[codes]
        keep = keep & ~inside
    return keep


def withhold(rows: pd.DataFrame, settings: Settings, unknown: Mask) -> pd.DataFrame:
    """The rows with the target and the past features emptied where `unknown` is true."""
    return rows.assign(**{name: rows[name].mask(unknown) for name in (settings.target, *settings.past_features)})


def select(rows: pd.DataFrame, keep: Mask) -> pd.DataFrame:
    """`rows[keep]`, without a copy when the kept rows lie together, as whole days of a sorted table do."""
    start, count = int(keep.argmax()) if len(keep) else 0, int(keep.sum())
    return rows.iloc[start : start + count] if keep[start : start + count].all() else rows[keep]


def known(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Select the rows whose target may be learned from (filled, available, not excluded), and only the columns that the
    settings use. Numeric classes may become text."""
    require_columns(rows, settings.columns)
    has_others = rows.columns.tolist() != settings.columns
    used = select(rows[settings.columns] if has_others else rows, is_known(rows, settings))
    if settings.task == "classification" and _spells_labels(settings) and not is_text(used[settings.target]):
        return used.assign(**{settings.target: labels(used[settings.target])})
    return used


def digest(rows: pd.DataFrame, settings: Settings) -> str:
    """A fingerprint of the data that training uses, whatever its index, time unit and way of storing text."""
    used = known(rows, settings)
    total = hashlib.sha256()
    for name, column in used.items():
        total.update(f"{name}\0".encode())
        if name in settings.time_columns:
            values = instants(used[TIME])
        elif is_text(column):
            values, names = text_codes(column)
            total.update(repr(names).encode())
        else:
            values = column.to_numpy(dtype=float, na_value=np.nan)
        total.update(np.ascontiguousarray(values).data)
    return total.hexdigest()
