"""A stretch of the published table, with each row placed by period, series and slot.

Throughout this package a "day" is a period of the pipeline's calendar. For weekly, monthly and quarterly data it is the
week, month or quarter, given by its first day, and it has one slot.
"""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.calendar import Calendar, day_number
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_available, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, first_days, infer_grid, period_numbers, wall_minutes
from lastgood_training.metadata import Grid

HISTORY_DAYS = 42  # periods
DAILY = Calendar()


@dataclass(frozen=True)
class Window:
    rows: pd.DataFrame
    settings: Settings
    grid: Grid
    span: range
    """Period numbers: `HISTORY_DAYS` of history, then the periods to judge."""
    names: list[str]
    days: Ints
    """For each row, its period's place in `span`."""
    series: Ints
    slots: Ints
    target: Floats

    @classmethod
    def of(cls, rows: pd.DataFrame, settings: Settings, first: date, last: date) -> "Window":
        """Index a table's rows by period, series and time of day, to score the periods from `first` to `last`. The rows
        must lie in those periods or in the 42 before them, which serve as history."""
        calendar = settings.calendar
        span = range(calendar.number(first) - HISTORY_DAYS, calendar.number(last) + 1)
        if rows.empty or (settings.series and settings.series not in rows):
            none = np.empty(0, dtype=np.int64)
            return cls(rows.iloc[:0], settings, Grid(step_minutes=DAY_MINUTES), span, [], none, none, none, np.empty(0))
        grid = infer_grid(rows, settings)
        days, minutes = np.divmod(wall_minutes(rows[TIME], settings.timezone), DAY_MINUTES)
        series, names = series_codes(rows, settings)
        target = numbers(rows[settings.target]) if settings.target in rows else np.full(len(rows), np.nan)
        places = period_numbers(days, calendar) - span.start
        return cls(rows, settings, grid, span, names, places, series, minutes // grid.step_minutes, target)

    @property
    def calendar(self) -> Calendar:
        return self.settings.calendar

    @cached_property
    def features(self) -> dict[str, pd.Series]:
        """The columns of the features that the rows have."""
        return {name: self.rows[name] for name in self.settings.features if name in self.rows}

    @cached_property
    def available(self) -> Mask:
        """For each row, whether something could be sold then, by `model.available`, so that its target shows demand."""
        return is_available(self.rows, self.settings)

    @property
    def first_days(self) -> Ints:
        """The first day of each period that the window covers, history included, in days since 1970."""
        return first_days(np.array(self.span), self.calendar)

    def place(self, day: date) -> int:
        """The index, among the window's periods, of the one that holds this day. The oldest period of history is 0."""
        return self.calendar.number(day) - self.span.start

    def count(self, chosen: Mask) -> Ints:
        """The number of chosen rows, as day × series."""
        cells = self.days[chosen].astype(np.int64) * len(self.names) + self.series[chosen]
        return np.bincount(cells, minlength=len(self.span) * len(self.names)).reshape(len(self.span), len(self.names))


def excluded(settings: Settings, days: Ints, names: list[str]) -> Mask:
    """Period × series: whether a known outage of `model.exclude` touches the period. `days` are first days."""
    mask = np.zeros((len(days), len(names)), dtype=bool)
    for outage in settings.exclude:
        inside = (days >= day_number(settings.calendar.start(outage.first))) & (days <= day_number(outage.last))
        mask |= inside[:, None] & (np.isin(names, outage.series) if outage.series else True)
    return mask
