"""`model.available`: the times at which nothing can be sold. `dataset.is_available` reads the column."""

import numpy as np
import pandas as pd

from lastgood_core.arrays import Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_available, select, series_codes
from lastgood_training.grid import DAY_MINUTES, days_of, wall_minutes
from lastgood_training.recipes.base import Query

_WEEK_MINUTES = 7 * DAY_MINUTES
# It takes three weeks to tell opening hours from a stock-out, and older hours than eight weeks may have changed.
_FEWEST_WEEKS, OPENING_WEEKS = 3, 8


def as_arrived(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Return the rows with a target of 1 where `model.available` is false, so that checks of the data take those rows
    neither for gaps nor for zeros."""
    if settings.available is None:
        return rows
    return rows.assign(**{settings.target: rows[settings.target].where(is_available(rows, settings), 1)})


def is_unavailable(rows: pd.DataFrame, query: Query, settings: Settings) -> Mask:
    """Mark the values to forecast at which nothing can be sold: their row's `model.available` says so or, where that is
    not given, their series has lately always been closed at that time of the week."""
    if settings.available not in rows:
        return np.zeros(len(query), dtype=bool)
    available = is_available(rows, settings)
    is_given = np.append(rows[settings.available].notna().to_numpy(), False)[query.rows]
    found = ~np.append(available, True)[query.rows]
    if settings.period == "day":
        days = days_of(rows, settings)
        for origin in np.unique(query.known_before[~is_given]):
            entries = np.flatnonzero(~is_given & (query.known_before == origin))
            recent = (days < origin) & (days >= origin - 7 * OPENING_WEEKS)
            found[entries] = _is_closed(select(rows, recent), available[recent], query.take(entries), settings)
    return np.asarray(found)


def _is_closed(history: pd.DataFrame, available: Mask, query: Query, settings: Settings) -> Mask:
    """Whether each entry's series was never available at that time of the week, in weeks when it was at others."""
    codes, names = series_codes(history, settings)
    series = pd.Index(query.names).get_indexer(names)[codes]
    cells = series * _WEEK_MINUTES + wall_minutes(history[TIME], settings.timezone) % _WEEK_MINUTES
    weeks = pd.Series(available).groupby(cells).agg(["sum", "size"])
    open_weeks = weeks["sum"].groupby(weeks.index // _WEEK_MINUTES).transform("max")
    closed = weeks.index[(weeks["sum"] == 0) & (np.minimum(weeks["size"], open_weeks) >= _FEWEST_WEEKS)]
    return np.isin(query.series.astype(np.int64) * _WEEK_MINUTES + query.minutes % _WEEK_MINUTES, closed)
