"""Imputes the features that have not come when a forecast is made, for every recipe.

A feature gets its typical value, its last one, its recent mean or its seasonal median: whichever was nearest in
training. The functions work on a panel's arrays, and `Imputer` applies them to rows.
"""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan, forward_fill, lag, nan_median, rolling_mean
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import series_codes, text_codes
from lastgood_training.encoding import decode, encode, learn_features, numbers
from lastgood_training.grid import DAY_MINUTES, infer_grid, period_numbers, periods_of, wall_minutes
from lastgood_training.metadata import Feature, Grid, Imputation, Stored
from lastgood_training.panel import PanelLayout, PanelRows
from lastgood_training.recipes.base import Query

SEASONS = 3  # The seasonal median is taken over this many.
# Enough to rank four methods.
_SERIES_TO_LEARN_FROM = 20
_PERIODS_TO_LEARN_FROM = 400


class Imputer(Stored):
    grid: Grid
    features: list[Feature]

    @staticmethod
    def learn(rows: pd.DataFrame, settings: Settings) -> "Imputer":
        layout = PanelLayout(settings.calendar, infer_grid(rows, settings))
        located = PanelRows.locate(rows, series_codes(rows, settings)[0], layout)
        span = range(located.period.min(), located.period.max() + 1)[-_PERIODS_TO_LEARN_FROM:]
        series = np.unique(located.series[located.period >= span.start])[:_SERIES_TO_LEARN_FROM]
        some, shape = located.of(series, span), (len(series), len(span), layout.slots)
        features = []
        for feature in learn_features(rows, settings):
            # Categories in alphabetical order have no meaningful mean.
            methods = [one for one in get_args(Imputation) if not (feature.categories and one == "recent")]
            cube = some.cube(encode(some.frame[feature.name], feature), shape)
            features.append(with_imputation(feature, cube, layout, methods))
        return Imputer(grid=layout.grid, features=features)

    def lacking(self, given: pd.DataFrame) -> list[Feature]:
        """The features that have empty cells to impute in these rows. An optional one counts only if static."""
        return [one for one in self.features if (one.static or not one.optional) and given[one.name].hasnans]

    def fill(self, rows: pd.DataFrame, query: Query, settings: Settings) -> tuple[pd.DataFrame, Mask]:
        """Return the features of the query's entries with gaps imputed, and a mask of those whose features had come."""
        given = rows[[one.name for one in self.features]].reset_index(drop=True)
        given = given.reindex(np.full(len(query), -1) if query.without_features else query.rows).reset_index(drop=True)
        came = np.ones(len(query), dtype=bool)
        if not (lacking := self.lacking(given)):
            return given, came
        layout = PanelLayout(settings.calendar, self.grid)
        period, slot = layout.locate(query.minutes)
        origin = min(period_numbers(query.known_before, layout.calendar).min(), period.min())
        span = range(origin - SEASONS * layout.calendar.season, period.max() + 1)
        located, period = PanelRows.of_series(rows, query.names, span, layout, settings), period - span.start
        filled: dict[str, Any] = {}
        for feature in lacking:
            values, feature = _encoded(located.frame[feature.name], feature)
            cube = located.cube(values, (len(query.names), len(span), layout.slots), float)
            came &= has_come(feature, cube, query.series, period)
            cube = impute(feature, cube, layout)
            cube = as_if_missing(feature, cube, layout) if query.without_features else cube
            own, feature = _encoded(given[feature.name], feature)
            filled |= decode([fill_nan(own, cube[query.series, period, slot])], [feature])
        return pd.DataFrame({name: filled[name] if name in filled else given[name] for name in given}), came


def _encoded(column: pd.Series, feature: Feature) -> tuple[Floats, Feature]:
    """The column as numbers, NaN where it is empty, and the feature with a code of its own for each text in it."""
    if feature.categories is None:
        return numbers(column), feature
    codes, names = text_codes(column)
    places = {name: place for place, name in enumerate(dict.fromkeys([*feature.categories, *names]))}
    values = np.array([places[name] if name else np.nan for name in names], dtype=float)[codes]
    return values, feature.model_copy(update={"categories": list(places)})


def with_imputation(
    feature: Feature, cube: Floats, layout: PanelLayout, methods: Sequence[Imputation] = get_args(Imputation)
) -> Feature:
    """The feature with the imputation method that errs least on the cube, and whether it changes within a day."""
    some = cube[:_SERIES_TO_LEARN_FROM, -_PERIODS_TO_LEARN_FROM:, :: 1 + layout.slots // 8]
    errors = {
        method: np.nansum(np.abs(fill_nan(_estimate(some, method, layout, _usual_gap(layout)), feature.typical) - some))
        for method in methods
    }
    return feature.model_copy(
        update={"within_day": varies(cube, (2,)), "imputation": min(errors, key=errors.__getitem__)}
    )


def irregular_features(rows: pd.DataFrame, settings: Settings) -> list[str]:
    """The features that neither repeat with the season, as the hour and weekday do, nor last for a calendar month."""
    codes = series_codes(rows, settings)[0]
    chosen = codes < _SERIES_TO_LEARN_FROM
    given, times = rows.loc[chosen, list(settings.features)], rows.loc[chosen, TIME]
    minutes = wall_minutes(times, settings.timezone)
    phase = periods_of(times.to_frame(), settings) % settings.calendar.season
    calendars = [[phase, minutes % DAY_MINUTES]]
    if settings.period == "day":
        calendars.append([minutes.astype("datetime64[m]").astype("datetime64[M]").astype(np.int64)])
    varies_within = [given.groupby([codes[chosen], *keys]).nunique().max() > 1 for keys in calendars]
    return [name for name in given if all(one[name] for one in varies_within)]


def has_come(feature: Feature, cube: Floats, series: Ints, periods: Ints) -> Mask:
    """For each pair of series and period, whether the feature has any value there, or is optional or static.
    `cube` holds its values as series × period × time of day."""
    return np.asarray(~np.isnan(cube[series, periods]).all(axis=1) | feature.optional | feature.static)


def _usual_gap(layout: PanelLayout) -> int:
    """The periods from a feature's last value to the middle of the horizon."""
    return (layout.leads + 1) // 2


def impute(feature: Feature, cube: Floats, layout: PanelLayout) -> Floats:
    """Fill a feature's gaps in `cube` (series × period × time of day) from the same day, or else earlier periods.
    A static feature takes its series' value. An optional one stays empty: NaN, or the code of the empty category."""
    if feature.optional and not feature.static:
        return cube if feature.categories is None else fill_nan(cube, float(feature.categories.index("")))
    missing = np.isnan(cube)
    if not missing.any():
        return cube
    if feature.static:
        own = np.fmax.reduce(cube, axis=(1, 2), keepdims=True)
        return fill_nan(cube, own if feature.optional else fill_nan(own, feature.typical))
    nearest = fill_nan(forward_fill(cube, 2), forward_fill(cube[:, :, ::-1], 2)[:, :, ::-1])
    cube = np.where((missing.mean(axis=2, keepdims=True) <= 0.5) | (not feature.within_day), nearest, cube)
    return fill_nan(cube, fill_nan(_estimate(cube, feature.imputation, layout, 1), feature.typical))


def as_if_missing(feature: Feature, cube: Floats, layout: PanelLayout) -> Floats:
    """What `impute` would give in each period if the feature had ended half a horizon before it."""
    if feature.static:
        return cube
    if feature.optional:
        return impute(feature, np.full_like(cube, np.nan), layout)
    return fill_nan(_estimate(cube, feature.imputation, layout, _usual_gap(layout)), feature.typical)


def varies(cube: Floats, axes: tuple[int, ...]) -> bool:
    return bool((np.fmax.reduce(cube, axis=axes) > np.fmin.reduce(cube, axis=axes)).any())


def _estimate(cube: Floats, method: Imputation, layout: PanelLayout, gap: int) -> Floats:
    if method == "last":
        return lag(forward_fill(cube, 1), gap)
    if method == "recent":
        return lag(forward_fill(np.where(np.isnan(cube), np.nan, rolling_mean(cube, 6, 0)), 1), gap)
    if method == "typical":
        return np.full_like(cube, np.nan)
    season = layout.calendar.season
    typical = nan_median(np.stack([lag(cube, season * back) for back in range(SEASONS)]), 0)
    typical[np.isnan(cube)] = np.nan
    for phase in range(min(season, cube.shape[1])):
        typical[:, phase::season] = forward_fill(typical[:, phase::season], 1)
    return lag(typical, season * -(-gap // season))
