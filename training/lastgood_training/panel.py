"""The table as arrays of series × day × slot, and imputation of the features that are missing at forecast time.

In a panel a lag is a step back in days, whatever rows are missing.
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats, Ints, Mask, fill_nan, nan_mean, nan_median_low
from lastgood_training.dataset import is_known, select, series_codes
from lastgood_training.encoding import encode, numbers
from lastgood_training.grid import DAY_MINUTES, days_of, slots_of, wall_minutes
from lastgood_training.metadata import Feature, Grid, Imputation
from lastgood_training.recipes.base import Query
from lastgood_training.settings import TIME, Settings

IMPUTATION_DAYS = 21
_PAIRS_TO_LEARN_FROM = 400
_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class SeriesDays:
    """Pairs of a series (its place in `Panel.series`) and a day."""

    series: Ints
    days: Ints

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, which: slice | Ints | Mask) -> "SeriesDays":
        return SeriesDays(self.series[which], self.days[which])

    def distinct(self) -> tuple["SeriesDays", Ints]:
        """The different pairs, and where each of these pairs is among them."""
        first = int(self.days.min())
        span = int(self.days.max()) - first + 1
        keys, places = np.unique(self.series.astype(np.int64) * span + (self.days - first), return_inverse=True)
        return SeriesDays(keys // span, keys % span + first), places


@dataclass(frozen=True)
class Panel:
    series: list[str]
    first_day: int
    target: Floats
    features: dict[str, Floats]

    def on(self, values: Floats, pairs: SeriesDays) -> Floats:
        """Pair × slot, on the day itself."""
        return np.array(values[pairs.series, pairs.days - self.first_day], dtype=float)

    def before(self, values: Floats, pairs: SeriesDays, days: int) -> Floats:
        """Pair × day × slot, from the day before backwards. Forecasts read targets only through this."""
        earlier = pairs.days[:, None] - self.first_day - np.arange(1, days + 1)
        window: Floats = values[pairs.series[:, None], earlier]
        return window

    def pairs_with_targets(self) -> SeriesDays:
        series, days = np.nonzero(~np.isnan(self.target).all(axis=2))
        return SeriesDays(series, days + self.first_day)


def build_panel(
    rows: pd.DataFrame, settings: Settings, features: list[Feature], grid: Grid, days: range, series: list[str]
) -> Panel:
    """Rows of other days and series are left out. Of two rows in one slot, as in autumn's repeated hour, one counts."""
    shape = (len(series), len(days), grid.slots)
    target = np.full(shape, np.nan, dtype=np.float32)
    cubes = {feature.name: np.full(shape, np.nan, dtype=np.float32) for feature in features}
    places = {name: place for place, name in enumerate(series)}
    row_days = days_of(rows, settings)
    rows = select(rows, (row_days >= days.start) & (row_days < days.stop))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows.iloc[start : start + _ROWS_AT_ONCE]
        codes, names = series_codes(some, settings)
        row_series = np.array([places.get(name, -1) for name in names], dtype=np.int64)[codes]
        minutes = wall_minutes(some[TIME], settings.timezone)
        row_days = minutes // DAY_MINUTES - days.start
        inside = row_series >= 0
        cells = (row_series * len(days) + row_days) * grid.slots + slots_of(minutes, grid)
        usable = inside & is_known(some, settings)
        np.put(target, cells[usable], numbers(some[settings.target])[usable])
        for feature in features:
            np.put(cubes[feature.name], cells[inside], encode(some[feature.name], feature)[inside])
    return Panel(series, days.start, target, cubes)


def for_training(rows: pd.DataFrame, settings: Settings, features: list[Feature], grid: Grid, lookback: int) -> Panel:
    """All the rows, behind enough empty days that the first has a full window."""
    days = days_of(rows, settings)
    span = range(days.min() - lookback, days.max() + 1)
    return build_panel(rows, settings, features, grid, span, series_codes(rows, settings)[1])


def for_query(
    rows: pd.DataFrame, settings: Settings, features: list[Feature], grid: Grid, query: Query, lookback: int
) -> tuple[Panel, SeriesDays, tuple[Ints, Ints]]:
    """The panel that a query needs, its distinct series-days, and each entry's place among those and its slot."""
    days = query.minutes // DAY_MINUTES
    panel = build_panel(rows, settings, features, grid, range(days.min() - lookback, days.max() + 1), query.names)
    pairs, places = SeriesDays(query.series, days).distinct()
    return panel, pairs, (places, slots_of(query.minutes, grid))


def learn_imputation(history: Panel, features: list[Feature]) -> list[Feature]:
    """The features, each with the way of imputing it that would have been nearest in training."""
    pairs = history.pairs_with_targets()
    return [_learn_imputation(history, feature, pairs) for feature in features]


def _learn_imputation(history: Panel, feature: Feature, pairs: SeriesDays) -> Feature:
    pairs = pairs[:: 1 + len(pairs) // _PAIRS_TO_LEARN_FROM]
    values = history.features[feature.name]
    actual, past = history.on(values, pairs), history.before(values, pairs, IMPUTATION_DAYS)
    within_day = bool((np.fmax.reduce(actual, axis=1) > np.fmin.reduce(actual, axis=1)).any())
    # Midnight's weather held all day is near on average, but a day like no other.
    fills = [fill for fill in get_args(Imputation) if not (within_day and fill == "last_value")]
    errors = {fill: np.nansum(np.abs(_impute(past, fill, feature.typical) - actual)) for fill in fills}
    return feature.model_copy(update={"fill": min(errors, key=errors.__getitem__), "within_day": within_day})


def imputed(history: Panel, feature: Feature, pairs: SeriesDays, without_features: bool) -> Floats:
    """Pair × slot: the feature on the day, imputed where it is empty, or everywhere if `without_features`."""
    cube = history.features[feature.name]
    values = np.full((len(pairs), cube.shape[2]), np.nan) if without_features else history.on(cube, pairs)
    if feature.optional and feature.categories is None:
        return values
    lacking = np.flatnonzero(np.isnan(values).any(axis=1))
    if len(lacking):
        past = history.before(cube, pairs[lacking], IMPUTATION_DAYS)
        values[lacking] = fill_nan(values[lacking], _impute(past, feature.fill, feature.typical))
    return values


def features_came(history: Panel, features: list[Feature], pairs: SeriesDays) -> Mask:
    came = np.ones(len(pairs), dtype=bool)
    for feature in features:
        if not feature.optional:
            came &= ~np.isnan(history.on(history.features[feature.name], pairs)).all(axis=1)
    return came


def _impute(past: Floats, fill: Imputation, typical: float) -> Floats:
    if fill == "same_weekday":
        guess = nan_median_low(past[:, 6::7])
    elif fill == "last_days":
        guess = nan_median_low(past[:, :7])
    else:
        guess = nan_mean(past[:, :1, -1:], axis=1).repeat(past.shape[2], axis=1)
    if np.isnan(guess).any():
        guess = fill_nan(guess, nan_median_low(past))
    return fill_nan(guess, typical)
