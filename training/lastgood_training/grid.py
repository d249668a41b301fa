"""Local days and the slots within them, for arrays of times. A day is a count of days since 1970."""

import numpy as np
import pandas as pd

from lastgood_training.arrays import Ints
from lastgood_training.metadata import Grid
from lastgood_training.settings import TIME, Settings

DAY_MINUTES = 1440
_ROWS_TO_INFER_FROM = 200_000


def weekday(days: Ints) -> Ints:
    return (days + 3) % 7


def wall_minutes(times: pd.Series | pd.DatetimeIndex, timezone: str) -> Ints:
    wall = pd.DatetimeIndex(times).tz_convert(timezone).tz_localize(None)
    minutes: Ints = wall.to_numpy().astype("datetime64[m]").view(np.int64)
    return minutes


def days_of(rows: pd.DataFrame, settings: Settings) -> Ints:
    return (wall_minutes(rows[TIME], settings.timezone) // DAY_MINUTES).astype(np.int32)


def slots_of(minutes: Ints, grid: Grid) -> Ints:
    return (minutes % DAY_MINUTES // grid.step_minutes).astype(np.int16)


def infer_grid(rows: pd.DataFrame, settings: Settings) -> Grid:
    """The commonest step between the newest times, unless the settings give one."""
    minutes = np.unique(wall_minutes(rows[TIME].iloc[-_ROWS_TO_INFER_FROM:], settings.timezone))
    step = settings.step_minutes or (_commonest(np.diff(minutes)) if len(minutes) > 1 else DAY_MINUTES)
    # From the last week alone, as a feed that keeps to UTC moves on the wall clock twice a year.
    last_week = minutes[minutes > minutes[-1] - 7 * DAY_MINUTES]
    return Grid(step_minutes=step, offset_minutes=_commonest(last_week % DAY_MINUTES % step))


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
