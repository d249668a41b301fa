"""Which rows are held out: the last days of a table with times, or rows chosen by a hash of their key."""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from training.errors import UnusableRowsError
from training.grid import Mask, as_date, days_of
from training.rows import is_text
from training.settings import Settings

_FEWEST_DAYS = 21
_FEWEST_ROWS = 30
_ONE_ROW_IN = 5


@dataclass(frozen=True)
class Holdout:
    rows: Mask
    first_day: int | None = None
    note: str | None = None


def choose_holdout(rows: pd.DataFrame, settings: Settings) -> Holdout:
    """`rows` all have a target."""
    return _last_days(rows, settings) if settings.by_day else _by_hash(rows, settings)


def _last_days(rows: pd.DataFrame, settings: Settings) -> Holdout:
    days = days_of(rows, settings)
    distinct = np.unique(days)
    if len(distinct) < _FEWEST_DAYS:
        found = f" ({as_date(distinct[0])} to {as_date(distinct[-1])})" if len(distinct) else ""
        raise UnusableRowsError(
            f"Training needs at least {_FEWEST_DAYS} days with values for {settings.target}, "
            f"and there are {len(distinct)}{found}. Add {_FEWEST_DAYS - len(distinct)} more."
        )
    # At most the newer half, in whole weeks so that the fit before it is one that an earlier retrain served.
    last = int(distinct[-1])
    length = min(settings.holdout_days, (last - int(distinct[len(distinct) // 2]) + 1) // 7 * 7)
    note = f"The history has only {len(distinct)} days, so the holdout is {length} days, not {settings.holdout_days}."
    return Holdout(days > last - length, last - length + 1, note if length < settings.holdout_days else None)


def _by_hash(rows: pd.DataFrame, settings: Settings) -> Holdout:
    """A row stays on its side as the table grows, and when its label is corrected."""
    held = held_by_hash(rows, settings)
    if len(rows) < _FEWEST_ROWS or held.all() or not held.any():
        raise UnusableRowsError(
            f"Training needs at least {_FEWEST_ROWS} different rows with a value for {settings.target}, "
            f"and there are {len(rows.drop_duplicates())}. Add more."
        )
    return Holdout(held)


def held_by_hash(rows: pd.DataFrame, settings: Settings) -> Mask:
    columns = [rows[name] for name in settings.key or sorted(settings.features)]
    cells = [(column.astype(str) if is_text(column) else column.astype(float)).tolist() for column in columns]
    hashes = [zlib.crc32("\0".join(map(str, row)).encode()) for row in zip(*cells, strict=True)]
    held: Mask = np.array(hashes or [1] * len(rows), dtype=np.int64) % _ONE_ROW_IN == 0
    return held
