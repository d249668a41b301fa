"""Tells holidays from faults: by the calendar of `model.holidays`, or by a working day's likeness to a weekend."""

import holidays
import numpy as np
import pandas as pd

from lastgood_training.arrays import Ints, Mask
from lastgood_training.calendar import as_date, day_number
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, wall_minutes, weekday
from lastgood_training.settings import TIME, Settings

_DAYS_AROUND = 3
_WEEKS_FOR_PROFILES = 8
_FEWEST_HOURS = 6
_SATURDAY = 5
_LEAST_WEIGHT = 0.25
_TIMES_USUAL_MISFIT = 2.5
_PLAUSIBLE_LEVEL = (0.15, 1.5)


def near_a_holiday(days: Ints, settings: Settings) -> Mask:
    """Which days are within three days of a public holiday, as long weekends and the end of the year are."""
    if not settings.holidays or not len(days):
        return np.zeros(len(days), dtype=bool)
    country, _, region = settings.holidays.upper().partition("-")
    years = range(as_date(days.min()).year - 1, as_date(days.max()).year + 2)
    dates = np.array([day_number(day) for day in holidays.country_holidays(country, region or None, years)])
    return np.asarray((np.abs(days[:, None] - dates) <= _DAYS_AROUND).any(axis=1))


def looks_like_a_weekend(days: Ints, rows: pd.DataFrame, settings: Settings) -> Mask:
    """Which days from Monday to Friday took a weekend's course, wholly or in part, at a plausible level.

    Each day's hourly shares of its total are fitted as a mixture of the working day's profile and the weekend's, both
    from earlier weeks. Scaled, shifted or stuck data fits no mixture that has much of the weekend in it.
    """
    curves = _hourly_curves(rows, settings, days.min() - 7 * _WEEKS_FOR_PROFILES)
    totals = curves.sum(axis=1)
    shares = curves[totals > 0].div(totals[totals > 0], axis=0)
    earlier = shares[shares.index < days.min()]
    is_weekend = weekday(earlier.index.to_numpy()) >= _SATURDAY
    if curves.shape[1] < _FEWEST_HOURS or min(is_weekend.sum(), (~is_weekend).sum()) < 2:
        return np.zeros(len(days), dtype=bool)
    working = earlier[~is_weekend].median()
    towards_weekend = earlier[is_weekend].median() - working
    weight = ((shares - working) @ towards_weekend / (towards_weekend @ towards_weekend or np.nan)).clip(0, 1)
    misfit = (shares - working - np.outer(weight, towards_weekend)).abs().sum(axis=1)
    usual_misfit, level = misfit[earlier.index].median(), totals / totals[earlier.index[-14:]].median()
    distinct = towards_weekend.abs().sum() > _TIMES_USUAL_MISFIT * usual_misfit
    fits = (weight >= _LEAST_WEIGHT) & (misfit <= _TIMES_USUAL_MISFIT * usual_misfit)
    alike = fits.reindex(days, fill_value=False) & level.reindex(days).between(*_PLAUSIBLE_LEVEL)
    return np.asarray(alike & (weekday(days) < _SATURDAY) & distinct)


def _hourly_curves(rows: pd.DataFrame, settings: Settings, first_day: int) -> pd.DataFrame:
    """Day × hour: the mean absolute target of all series."""
    minutes = wall_minutes(rows[TIME], settings.timezone)
    recent = minutes >= int(first_day) * DAY_MINUTES
    days, within_day = np.divmod(minutes[recent], DAY_MINUTES)
    sizes = pd.Series(np.abs(numbers(rows[settings.target])[recent]))
    return sizes.groupby([days, within_day // 60]).mean().unstack(fill_value=0.0)
