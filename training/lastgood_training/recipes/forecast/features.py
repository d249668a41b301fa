"""Features known ahead: their course within a day, and public holidays."""

import zlib

import holidays
import numpy as np

from lastgood_core.arrays import Floats, Ints, nan_mean, rolling_mean
from lastgood_core.settings import UnusableRowsError
from lastgood_training.grid import first_days, period_numbers
from lastgood_training.metadata import Feature
from lastgood_training.panel import PanelLayout
from lastgood_training.recipes.forecast.panel import NamedColumns
from lastgood_training.recipes.imputation import varies, with_imputation

HOLIDAY_COUNT, HOLIDAY_OFFSET, HOLIDAY_NAME, HOLIDAY_YEAR_AGO = range(4)
_PERIODS_AROUND_A_HOLIDAY = {"day": 4, "week": 1, "month": 0, "quarter": 0}


def describe(feature: Feature, cube: Floats, layout: PanelLayout) -> Feature:
    """The feature marked as static if it never varies within a series, or else with its best imputation method."""
    if feature.optional or varies(cube, (1, 2)):
        return with_imputation(feature, cube, layout)
    return feature.model_copy(update={"role": "static", "flag": False})


def feature_columns(feature: Feature, values: Floats, previous: Floats) -> NamedColumns:
    """A feature's inputs: its value and, if it changes within a day, its means and neighbouring hours. `values` and the
    `previous` period's are period × slot."""
    columns = {"value": values}
    if feature.within_day:
        columns["day_mean"] = nan_mean(values, 1)[:, None]
    if feature.within_day and not feature.flag:
        slots = values.shape[1]
        two_days, hour = np.column_stack([previous, values]), max(slots // 24, 1)
        for hours in (3, 24):
            columns[f"mean_{hours}h"] = rolling_mean(two_days, max(slots * hours // 24, 1), 0)[:, slots:]
        columns["hour_before"] = two_days[:, slots - hour : -hour]
        # The next day's values may not be known yet, so the last slots repeat the day's end.
        columns["hour_after"] = values[:, np.minimum(np.arange(slots) + hour, slots - 1)]
    return {(feature.name, what): column for what, column in columns.items()}


def holiday_inputs(columns: Floats) -> NamedColumns:
    """Name the first three columns of a holiday array as model inputs: the count, the offset and the name's code."""
    return dict(zip(("holiday_count", "holiday_offset", "holiday_name"), columns.T, strict=False))


def public_holidays(region: str, years: range) -> holidays.HolidayBase:
    country, _, subdivision = region.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdivision or None, years, language="en_US")
    except NotImplementedError as error:
        raise UnusableRowsError(
            f"`model.holidays` must be a country such as US, or a country and region such as US-CA. {error}."
        ) from error


def holiday_columns(region: str | None, layout: PanelLayout, periods: Ints) -> Floats:
    """The holiday inputs of the periods, as period × column. Without a region there are no columns.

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
