"""Features known ahead: their imputation when they are missing, their course within a day, and public holidays."""

import zlib
from typing import Literal, get_args

import holidays
import numpy as np

from lastgood_training.arrays import Floats, Ints, fill_nan
from lastgood_training.grid import first_days, period_numbers
from lastgood_training.metadata import Feature
from lastgood_training.recipes.forecast.arrays import average, forward_fill, lag, median, rolling_mean
from lastgood_training.recipes.forecast.panel import Layout
from lastgood_training.settings import UnusableRowsError

Imputation = Literal["typical", "last", "recent", "seasonal"]
HOLIDAY_COUNT, HOLIDAY_OFFSET, HOLIDAY_NAME, HOLIDAY_YEAR_AGO = range(4)
_PERIODS_AROUND_A_HOLIDAY = {"day": 4, "week": 1, "month": 0, "quarter": 0}


class KnownFeature(Feature):
    static: bool = False  # constant within each series
    imputation: Imputation = "typical"

    @property
    def continuous(self) -> bool:
        return not (self.flag or self.static)


def describe(feature: Feature, cube: Floats, layout: Layout) -> KnownFeature:
    """The feature with what training shows of it, such as the imputation that would have been nearest."""
    known = KnownFeature.model_validate(feature.model_dump())
    if not (feature.optional or _varies(cube, (1, 2))):
        return known.model_copy(update={"static": True, "flag": False})
    some, gap = cube[:20, -400:, :: 1 + layout.slots // 8], (layout.leads + 1) // 2
    errors = {
        method: np.nansum(np.abs(fill_nan(_estimate(some, method, layout, gap), feature.typical) - some))
        for method in get_args(Imputation)
    }
    return known.model_copy(
        update={"within_day": _varies(cube, (2,)), "imputation": min(errors, key=errors.__getitem__)}
    )


def impute(feature: KnownFeature, cube: Floats, layout: Layout) -> Floats:
    """Fill gaps from the same day where most of it has values, and otherwise from earlier periods."""
    if feature.optional:
        return cube if feature.categories is None else fill_nan(cube, float(feature.categories.index("")))
    missing = np.isnan(cube)
    if not missing.any():
        return cube
    if feature.static:
        return fill_nan(cube, fill_nan(np.fmax.reduce(cube, axis=(1, 2), keepdims=True), feature.typical))
    nearest = fill_nan(forward_fill(cube, 2), forward_fill(cube[:, :, ::-1], 2)[:, :, ::-1])
    cube = np.where((missing.mean(axis=2, keepdims=True) <= 0.5) | (not feature.within_day), nearest, cube)
    return fill_nan(cube, fill_nan(_estimate(cube, feature.imputation, layout, 1), feature.typical))


def as_if_missing(feature: KnownFeature, cube: Floats, layout: Layout, gap: int) -> Floats:
    """What `impute` would give in each period if the feature had ended `gap` periods before it."""
    if feature.static:
        return cube
    if feature.optional:
        return impute(feature, np.full_like(cube, np.nan), layout)
    return fill_nan(_estimate(cube, feature.imputation, layout, gap), feature.typical)


def _varies(cube: Floats, axes: tuple[int, ...]) -> bool:
    return bool((np.fmax.reduce(cube, axis=axes) > np.fmin.reduce(cube, axis=axes)).any())


def _estimate(cube: Floats, method: Imputation, layout: Layout, gap: int) -> Floats:
    if method == "last":
        return lag(forward_fill(cube, 1), gap)
    if method == "recent":
        return lag(forward_fill(np.where(np.isnan(cube), np.nan, rolling_mean(cube, 6, 0)), 1), gap)
    if method == "typical":
        return np.full_like(cube, np.nan)
    season = layout.calendar.season
    typical = median(np.stack([lag(cube, season * back) for back in range(3)]), 0)
    typical[np.isnan(cube)] = np.nan
    for phase in range(min(season, cube.shape[1])):
        typical[:, phase::season] = forward_fill(typical[:, phase::season], 1)
    return lag(typical, season * -(-gap // season))


def feature_columns(feature: KnownFeature, values: Floats, previous: Floats) -> list[Floats]:
    """The feature at and around each slot, since rain an hour ago leaves wet roads. Both arrays are period × slot."""
    if not feature.within_day:
        return [values]
    whole_day = average(values, 1)[:, None]
    if feature.flag:
        return [values, whole_day]
    slots = values.shape[1]
    two_days, hour = np.column_stack([previous, values]), max(slots // 24, 1)
    recent, longer = (rolling_mean(two_days, max(slots // part, 1), 0)[:, slots:] for part in (8, 1))
    # The next day's values may not be known yet, so the last slots repeat the day's end.
    following = values[:, np.minimum(np.arange(slots) + hour, slots - 1)]
    return [values, whole_day, recent, longer, two_days[:, slots - hour : -hour], following]


def public_holidays(region: str, years: range) -> holidays.HolidayBase:
    country, _, subdivision = region.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdivision or None, years, language="en_US")
    except NotImplementedError as error:
        raise UnusableRowsError(
            f"`model.holidays` must be a country such as US, or a country and region such as US-CA. {error}."
        ) from error


def holiday_columns(region: str | None, layout: Layout, periods: Ints) -> Floats:
    """Period × column. Without a region there are no columns.

    They are the number of holidays in the period, its offset from the nearest one, a number for that one's name, and
    the periods since the same holiday a year before. Far from any holiday, the last three are NaN.
    """
    if region is None:
        return np.empty((len(periods), 0), dtype=np.float32)
    first, last = first_days(periods[[0, -1]], layout.calendar).astype("datetime64[D]").tolist()
    named = public_holidays(region, range(first.year - 2, last.year + 2))
    dates = sorted(named)
    days = np.array(dates, dtype="datetime64[D]").astype(np.int64)
    when = period_numbers(days, layout.calendar)
    columns = np.full((len(periods), 4), np.nan, dtype=np.float32)
    columns[:, HOLIDAY_COUNT] = np.searchsorted(when, periods, "right") - np.searchsorted(when, periods)
    if dates:
        names = np.array([zlib.crc32(named[date].encode()) % 1000 for date in dates])
        same = (names[:, None] == names) & (np.abs(days[:, None] - days - 365) < 45)
        year_ago = np.where(same.any(axis=1), when - when[same.argmax(axis=1)], np.nan)
        nearest = np.abs(periods[:, None] - when).argmin(axis=1)
        offset = periods - when[nearest]
        near = np.abs(offset) <= _PERIODS_AROUND_A_HOLIDAY[layout.calendar.period]
        columns[near, HOLIDAY_OFFSET:] = np.column_stack([offset, names[nearest], year_ago[nearest]])[near]
    return columns
