"""The table as arrays of series × day × slot, in which a lag is a step back in days whatever rows are missing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from training.encoding import encode, numbers
from training.grid import DAY_MINUTES, Floats, Ints, Mask, slots_of, wall_minutes
from training.model import Feature, Grid
from training.rows import is_known, series_codes
from training.settings import TIME, Settings

_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class SeriesDays:
    """Pairs of a series (its place in `History.series`) and a day."""

    series: Ints
    days: Ints

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, which: slice | Ints | Mask) -> "SeriesDays":
        return SeriesDays(self.series[which], self.days[which])

    def earlier(self, days: int) -> "SeriesDays":
        return SeriesDays(self.series, self.days - days)

    def distinct(self) -> tuple["SeriesDays", Ints]:
        """The different pairs, and where each of these pairs is among them."""
        first = int(self.days.min())
        span = int(self.days.max()) - first + 1
        keys, places = np.unique(self.series.astype(np.int64) * span + (self.days - first), return_inverse=True)
        return SeriesDays(keys // span, keys % span + first), places


@dataclass(frozen=True)
class History:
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


def build_history(
    rows: pd.DataFrame, settings: Settings, features: list[Feature], grid: Grid, days: range, series: list[str]
) -> History:
    """Rows of other days and series are left out. Of two rows in one slot, as in autumn's repeated hour, one counts."""
    shape = (len(series), len(days), grid.slots)
    target = np.full(shape, np.nan, dtype=np.float32)
    cubes = {feature.name: np.full(shape, np.nan, dtype=np.float32) for feature in features}
    places = {name: place for place, name in enumerate(series)}
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows.iloc[start : start + _ROWS_AT_ONCE]
        codes, names = series_codes(some, settings)
        row_series = np.array([places.get(name, -1) for name in names], dtype=np.int64)[codes]
        minutes = wall_minutes(some[TIME], settings.timezone)
        row_days = minutes // DAY_MINUTES - days.start
        inside = (row_series >= 0) & (row_days >= 0) & (row_days < len(days))
        cells = (row_series * len(days) + row_days) * grid.slots + slots_of(minutes, grid)
        usable = inside & is_known(some, settings)
        np.put(target, cells[usable], numbers(some[settings.target])[usable])
        for feature in features:
            np.put(cubes[feature.name], cells[inside], encode(some[feature.name], feature)[inside])
    return History(series, days.start, target, cubes)


def mean(values: Floats, axis: int | tuple[int, ...]) -> Floats:
    """The mean of what is there, and NaN without a warning where nothing is."""
    present = ~np.isnan(values)
    return ratio(np.where(present, values, 0).sum(axis=axis, dtype=float), present.sum(axis=axis))


def median(values: Floats) -> Floats:
    """The lower median over days of what is there: always a value that occurred, so it suits categories too."""
    middle = np.maximum((~np.isnan(values)).sum(axis=1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, axis=1), middle, axis=1)[:, 0].astype(float)


def ratio(above: Floats, below: Floats | Ints) -> Floats:
    return above / np.where(below == 0, np.nan, below)


def otherwise(values: Floats, fallback: Floats | float) -> Floats:
    return np.where(np.isnan(values), fallback, values)
