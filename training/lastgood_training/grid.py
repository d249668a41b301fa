"""Local days and the slots within them, for arrays of times. A day is a count of days since 1970."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints
from lastgood_core.calendar import Calendar, as_date, day_number
from lastgood_core.settings import TIME, Settings
from lastgood_training.metadata import Grid

DAY_MINUTES = 1440
_ROWS_TO_INFER_FROM = 200_000


def weekday(days: Ints) -> Ints:
    return (days + 3) % 7


def period_numbers(days: Ints, calendar: Calendar) -> Ints:
    """Convert days since 1970 to consecutive numbers of the calendar's periods, such as weeks or months."""
    return days if calendar.period == "day" else _mapped(days, lambda day: calendar.number(as_date(day)))


def first_days(periods: Ints, calendar: Calendar) -> Ints:
    """Convert the calendar's period numbers to each period's first day, in days since 1970."""
    return periods if calendar.period == "day" else _mapped(periods, lambda one: day_number(calendar.first_day(one)))


def first_dates(periods: Ints, calendar: Calendar) -> Any:
    """Convert the calendar's period numbers to each period's first day, as an array of `date` objects."""
    distinct, places = np.unique(periods, return_inverse=True)
    return first_days(distinct, calendar).astype("datetime64[D]").astype(object)[places]


def periods_of(rows: pd.DataFrame, settings: Settings) -> Ints:
    return period_numbers(days_of(rows, settings), settings.calendar)


def _mapped(values: Ints, function: Callable[[int], int]) -> Ints:
    codes, distinct = pd.factorize(np.ravel(values))
    return np.asarray(np.array([function(int(one)) for one in distinct], dtype=np.int64)[codes]).reshape(
        np.shape(values)
    )


def wall_minutes(times: pd.Series | pd.DatetimeIndex, timezone: str) -> Ints:
    """Minutes since 1970 on the wall clock. Each run of equal times, as many series have, is converted once."""
    index = pd.DatetimeIndex(times)
    instants, is_new = index.asi8, np.ones(len(index), dtype=bool)
    is_new[1:] = instants[1:] != instants[:-1]
    distinct = index.array if is_new.all() else index.array[is_new]
    wall: Ints = distinct.tz_convert(timezone).tz_localize(None).to_numpy().astype("datetime64[m]").view(np.int64)
    return wall if len(wall) == len(index) else np.repeat(wall, np.diff(np.flatnonzero(is_new), append=len(index)))


def days_of(rows: pd.DataFrame, settings: Settings) -> Ints:
    return (wall_minutes(rows[TIME], settings.timezone) // DAY_MINUTES).astype(np.int32)


def slots_of(minutes: Ints, grid: Grid) -> Ints:
    return (minutes % DAY_MINUTES // grid.step_minutes).astype(np.int16)


def infer_grid(rows: pd.DataFrame, settings: Settings) -> Grid:
    """Infer the data's time step and offset from the newest rows. A step in the settings takes precedence."""
    minutes = np.unique(wall_minutes(rows[TIME].iloc[-_ROWS_TO_INFER_FROM:], settings.timezone))
    if settings.period != "day":
        return grid_of_periods(minutes, settings.calendar)
    step = settings.step_minutes or (_commonest(np.diff(minutes)) if len(minutes) > 1 else DAY_MINUTES)
    # From the last week alone, as a feed that keeps to UTC moves on the wall clock twice a year.
    last_week = minutes[minutes > minutes[-1] - 7 * DAY_MINUTES]
    return Grid(step_minutes=step, offset_minutes=_commonest(last_week % DAY_MINUTES % step))


def grid_of_periods(minutes: Ints, calendar: Calendar) -> Grid:
    """Infer the time grid of weekly or coarser data from its sorted wall-clock times, in minutes since 1970: how far
    into its period a row is stamped, or that it is stamped at the end."""
    days = minutes[-12:] // DAY_MINUTES
    periods = period_numbers(days, calendar)
    days_left = first_days(periods + 1, calendar) - 1 - days
    on_a_fixed_day = len({as_date(day).day for day in days}) == 1 and days_left.any()
    at_the_end = calendar.period != "week" and (days_left < 7).all() and not on_a_fixed_day
    return Grid(
        step_minutes=calendar.period_days * DAY_MINUTES,
        offset_minutes=int(minutes[-1] % DAY_MINUTES),
        offset_days=-1
        if at_the_end
        else min(_commonest(days - first_days(periods, calendar)), calendar.period_days - 4),
    )


def grid_times(grid: Grid, timezone: str, first: int, last: int) -> pd.DatetimeIndex:
    """Every instant of the grid on these days: spring's missing hour is left out and autumn's is there twice."""
    within_day = np.arange(grid.offset_minutes, DAY_MINUTES, grid.step_minutes)
    minutes = (np.arange(first, last + 1)[:, None] * DAY_MINUTES + within_day).ravel()
    wall = pd.DatetimeIndex(minutes.astype("datetime64[m]").astype("datetime64[us]"))
    summer = np.ones(len(wall), dtype=bool)
    if grid.step_minutes > 60:
        return wall.tz_localize(timezone, ambiguous=summer, nonexistent="shift_forward")
    early = wall.tz_localize(timezone, ambiguous=summer, nonexistent="NaT").dropna()
    late = wall.tz_localize(timezone, ambiguous=~summer, nonexistent="NaT").dropna()
    return early.append(late[late != early]).sort_values()


def _commonest(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
