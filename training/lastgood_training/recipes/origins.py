"""Splits a query by origin, into plain frames that hold only what was known then. The user's code gets these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_known, series_codes
from lastgood_training.grid import days_of, wall_minutes
from lastgood_training.recipes.base import Query
from lastgood_training.recipes.imputation import Imputer

SERIES = "series"


def with_series(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Copy the columns that the settings name, and add `series`: each row's series name, or "" if there is only one.
    Other columns and the index are dropped."""
    codes, names = series_codes(rows, settings)
    columns = [name for name in settings.columns if name in rows]
    return rows[columns].assign(**{SERIES: pd.array(names, dtype="str").take(codes)}).reset_index(drop=True).copy()


def with_asked_rows(rows: pd.DataFrame, query: Query, settings: Settings) -> tuple[pd.DataFrame, Ints]:
    """The rows of the query's series in time order, with an empty row for each asked time that has none, and the
    position among them of each entry of the query. Only the settings' columns are kept, and `series` is added."""
    table, positions = with_series(rows, settings), query.rows.copy()
    if (absent := np.flatnonzero(positions < 0)).size:
        # In autumn's repeated hour, the first entry for a wall-clock time is the earlier instant.
        asked = pd.DataFrame({"minute": query.minutes, "series": query.series, "origin": query.known_before})
        first = ~(asked.assign(lead=query.leads).duplicated().to_numpy()[absent])
        wall = pd.DatetimeIndex(query.minutes[absent].astype("datetime64[m]").astype("datetime64[us]"))
        times = wall.tz_localize(settings.timezone, ambiguous=first, nonexistent="shift_forward")
        codes, distinct = pd.MultiIndex.from_arrays([times, query.series[absent]]).factorize()
        positions[absent] = len(table) + codes
        names = np.array(query.names, dtype=object)[distinct.get_level_values(1)]
        table = pd.concat([table, empty_rows(table, distinct.get_level_values(0), names, settings)], ignore_index=True)
    table = table[table[SERIES].isin(query.names)].sort_values([TIME, SERIES], kind="stable")
    return table.reset_index(drop=True), table.index.get_indexer(positions)


def empty_rows(
    like: pd.DataFrame, times: pd.Index, names: Sequence[str] | np.ndarray, settings: Settings
) -> pd.DataFrame:
    given = {TIME: times.tz_convert(like[TIME].dt.tz), SERIES: pd.array(names, dtype="str")}
    given[settings.series or SERIES] = given[SERIES]
    return like.iloc[:0].reindex(range(len(times))).assign(**given)


@dataclass(frozen=True)
class Origin:
    """The part of a query that is forecast from one origin, and the rows that were known there."""

    known_before: int
    entries: Ints
    """Places in the query."""
    history: Ints
    """Positions of the rows whose targets were known."""


def origins_of(table: pd.DataFrame, query: Query, settings: Settings, lookback_days: int) -> Iterator[Origin]:
    """Yield each of the query's origins, earliest first, with the rows known by then. `table` is in time order."""
    known = np.flatnonzero(is_known(table, settings))
    days = days_of(table, settings)[known]
    for day in np.unique(query.known_before).tolist():
        start, stop = np.searchsorted(days, [day - lookback_days, day])
        yield Origin(day, np.flatnonzero(query.known_before == day), known[start:stop])


def impute_future(
    future: pd.DataFrame, history: pd.DataFrame, imputer: Imputer, settings: Settings, withheld: bool
) -> tuple[pd.DataFrame, Mask]:
    """Impute the missing features of the `future` rows.
    Return those, and a mask of the rows whose period had a value of every required feature.

    `withheld` first empties all but the static features.
    """
    if withheld:
        nowhere = np.zeros(len(future), dtype=bool)
        future = future.assign(
            **{one.name: future[one.name].where(nowhere) for one in imputer.features if not one.static}
        )
    if not (lacking := imputer.lacking(future)):
        return future, np.ones(len(future), dtype=bool)
    (series, names), minutes = series_codes(future, settings), wall_minutes(future[TIME], settings.timezone)
    since = np.full(len(future), days_of(history.tail(1) if len(history) else future, settings).min() + 1)
    query = Query(names, series, minutes, len(history) + np.arange(len(future)), since, np.ones_like(since))
    filled, came = imputer.fill(pd.concat([history, future]), query, settings)
    return future.assign(**{one.name: filled[one.name].array for one in lacking}), came


def places_in(result: pd.DataFrame, given: pd.DataFrame, keys: Sequence[str]) -> Ints:
    """For each row of `given`, its position in `result`, the user's code's possibly reordered output, or -1.

    Rows are found by those of `keys` that both have, or else by their index, or else they are taken to be in order.
    """
    keys = [key for key in keys if key in result and key in given]
    in_order = np.arange(len(result))
    if keys and all(result[key].array.equals(given[key].array) for key in keys):
        return in_order
    if keys and not result[keys].duplicated().any():
        return np.asarray(pd.MultiIndex.from_frame(result[keys]).get_indexer(pd.MultiIndex.from_frame(given[keys])))
    by_index = result.index.is_unique and result.index.isin(given.index).all()
    return np.asarray(result.index.get_indexer(given.index)) if by_index else in_order
