"""Splits a query by origin, into plain frames that hold only what was known then. The user's code gets these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_training.arrays import Ints, Mask
from lastgood_training.dataset import is_known, series_codes
from lastgood_training.encoding import learn_feature
from lastgood_training.grid import DAY_MINUTES, days_of
from lastgood_training.metadata import Feature
from lastgood_training.recipes.base import Query
from lastgood_training.settings import TIME, Settings

SERIES = "series"
_IMPUTATION_DAYS = 28


class FutureFeature(Feature):
    static: bool = False  # constant within each series, so that repeating it is no guess


def learn_future_features(rows: pd.DataFrame, settings: Settings) -> list[FutureFeature]:
    by_series = rows.groupby(series_codes(rows, settings)[0])
    return [
        FutureFeature(**learn_feature(rows[name]).model_dump(), static=bool(by_series[name].nunique().max() <= 1))
        for name in settings.features
    ]


def with_series(rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """A copy with the column `series`, whatever the source calls it. For a single series it is an empty text."""
    codes, names = series_codes(rows, settings)
    columns = [name for name in settings.columns if name in rows]
    return rows[columns].assign(**{SERIES: pd.array(names, dtype="str").take(codes)}).reset_index(drop=True).copy()


def with_asked_rows(rows: pd.DataFrame, query: Query, settings: Settings) -> tuple[pd.DataFrame, Ints]:
    """The query's series in time order, with an empty row for each asked time that has none, and each entry's row."""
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
    known_before: int
    entries: Ints
    """Places in the query."""
    history: Ints
    """Positions of the rows whose targets were known."""


def origins_of(table: pd.DataFrame, query: Query, settings: Settings, lookback_days: int) -> Iterator[Origin]:
    """From the earliest on. `table` is in time order."""
    known = np.flatnonzero(is_known(table, settings))
    days = days_of(table, settings)[known]
    for day in np.unique(query.known_before).tolist():
        start, stop = np.searchsorted(days, [day - lookback_days, day])
        yield Origin(day, np.flatnonzero(query.known_before == day), known[start:stop])


def impute_future(
    future: pd.DataFrame, history: pd.DataFrame, features: list[FutureFeature], settings: Settings, withheld: bool
) -> tuple[pd.DataFrame, Mask]:
    """Fill the features that have not come, and say which rows lie on a day for which all had.

    A gap gets the series' last value at that time of day, or else its last value, or else the typical one.
    `withheld` first empties all but the static features.
    """
    if withheld:
        nowhere = np.zeros(len(future), dtype=bool)
        future = future.assign(**{one.name: future[one.name].where(nowhere) for one in features if not one.static})
    lacking = [one for one in features if (one.static or not one.optional) and future[one.name].isna().any()]
    if not lacking:
        return future, np.ones(len(future), dtype=bool)
    names = [one.name for one in lacking]
    recent = history[history[TIME] > history[TIME].max() - pd.Timedelta(days=_IMPUTATION_DAYS)]
    both = pd.concat([recent, future], ignore_index=True)
    series, wall = pd.factorize(both[SERIES])[0], both[TIME].dt.tz_localize(None).to_numpy()
    days, minutes = np.divmod(wall.astype("datetime64[m]").astype(np.int64), DAY_MINUTES)
    filled = both[names].groupby([series, minutes]).ffill().groupby(series).ffill().iloc[len(recent) :]
    filled = filled.fillna({one.name: _typical(one) for one in lacking if not one.optional})
    present = both[[one.name for one in lacking if not one.static]].notna()
    came = present.groupby([series, days]).transform("any").all(axis=1).to_numpy()[len(recent) :]
    return future.assign(**{name: filled[name].array for name in names}), came


def _typical(feature: Feature) -> float | str:
    return feature.categories[int(feature.typical)] if feature.categories else feature.typical
