"""The rows as format 1's forecasters read them: series × day × slot, with its own imputation of missing features."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan, nan_mean
from lastgood_core.settings import Settings
from lastgood_training.dataset import is_known
from lastgood_training.encoding import encode, numbers
from lastgood_training.grid import DAY_MINUTES, slots_of
from lastgood_training.metadata import Feature, Grid
from lastgood_training.panel import PanelLayout, PanelRows
from lastgood_training.recipes.base import Query

IMPUTATION_DAYS = 21
Fill = Literal["last_value", "last_days", "same_weekday"]


class DayFeature(Feature):
    fill: Fill = "last_days"


@dataclass(frozen=True)
class SeriesDays:
    """Pairs of a series (its place in `DayPanel.series`) and a day."""

    series: Ints
    days: Ints

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, which: slice | Ints | Mask) -> "SeriesDays":
        return SeriesDays(self.series[which], self.days[which])

    def distinct(self) -> tuple["SeriesDays", Ints]:
        """The distinct pairs of a series and a day, and each original pair's index among them."""
        first = int(self.days.min())
        span = int(self.days.max()) - first + 1
        keys, places = np.unique(self.series.astype(np.int64) * span + (self.days - first), return_inverse=True)
        return SeriesDays(keys // span, keys % span + first), places


@dataclass(frozen=True)
class DayPanel:
    series: list[str]
    first_day: int
    target: Floats
    features: dict[str, Floats]

    def on(self, values: Floats, pairs: SeriesDays) -> Floats:
        """Pick from `values` (series × day × time of day) the row of each pair of a series and a day."""
        return np.array(values[pairs.series, pairs.days - self.first_day], dtype=float)

    def before(self, values: Floats, pairs: SeriesDays, days: int) -> Floats:
        """Pick from `values` the `days` days before each series-day pair, latest first, as pair × day × time of day."""
        earlier = pairs.days[:, None] - self.first_day - np.arange(1, days + 1)
        window: Floats = values[pairs.series[:, None], earlier]
        return window


def for_query(
    rows: pd.DataFrame, settings: Settings, features: list[DayFeature], grid: Grid, query: Query, lookback: int
) -> tuple[DayPanel, SeriesDays, tuple[Ints, Ints]]:
    """Arrange the rows that a forecast query needs as arrays of series × day × slot, a slot being a time of day.

    Also returns the query's distinct series-days, and for each queried time its index among those and its slot.
    """
    days = query.minutes // DAY_MINUTES
    span = range(days.min() - lookback, days.max() + 1)
    located = PanelRows.of_series(rows, query.names, span, PanelLayout(settings.calendar, grid), settings)

    def cube(values: Floats, usable: Mask | slice = slice(None)) -> Floats:
        """Arrange values as series × day × slot. Of two rows in one slot, as in autumn, the later counts."""
        cells = np.full((len(query.names), len(span), grid.slots), np.nan, dtype=np.float32)
        cells[located.series[usable], located.period[usable], located.slot[usable]] = values[usable]
        return cells

    target = cube(numbers(located.frame[settings.target]), is_known(located.frame, settings))
    cubes = {feature.name: cube(encode(located.frame[feature.name], feature)) for feature in features}
    panel = DayPanel(query.names, span.start, target, cubes)
    pairs, places = SeriesDays(query.series, days).distinct()
    return panel, pairs, (places, slots_of(query.minutes, grid))


def imputed(history: DayPanel, feature: DayFeature, pairs: SeriesDays, without_features: bool) -> Floats:
    """A feature's values as series-day × time of day, with gaps (all, if `without_features`) filled from past days.

    An optional numeric feature is not filled, and stays NaN.
    """
    cube = history.features[feature.name]
    values = np.full((len(pairs), cube.shape[2]), np.nan) if without_features else history.on(cube, pairs)
    if feature.optional and feature.categories is None:
        return values
    lacking = np.flatnonzero(np.isnan(values).any(axis=1))
    if len(lacking):
        past = history.before(cube, pairs[lacking], IMPUTATION_DAYS)
        values[lacking] = fill_nan(values[lacking], _impute(past, feature.fill, feature.typical))
    return values


def features_came(history: DayPanel, features: list[DayFeature], pairs: SeriesDays) -> Mask:
    came = np.ones(len(pairs), dtype=bool)
    for feature in features:
        if not feature.optional:
            came &= ~np.isnan(history.on(history.features[feature.name], pairs)).all(axis=1)
    return came


def _impute(past: Floats, fill: Fill, typical: float) -> Floats:
    if fill == "same_weekday":
        guess = nan_median_low(past[:, 6::7])
    elif fill == "last_days":
        guess = nan_median_low(past[:, :7])
    else:
        guess = nan_mean(past[:, :1, -1:], axis=1).repeat(past.shape[2], axis=1)
    if np.isnan(guess).any():
        guess = fill_nan(guess, nan_median_low(past))
    return fill_nan(guess, typical)


def nan_median_low(values: Floats) -> Floats:
    """The lower median along the second axis: always a value that occurred, so it suits category codes too."""
    middle = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, axis=1), middle, axis=1)[:, 0].astype(float)
