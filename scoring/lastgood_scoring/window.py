"""A stretch of the published table, with each row placed by day, series and slot."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats, Ints, Mask
from lastgood_training.calendar import day_number
from lastgood_training.dataset import series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, infer_grid, wall_minutes
from lastgood_training.metadata import Grid
from lastgood_training.settings import TIME, Settings

HISTORY_DAYS = 42


@dataclass(frozen=True)
class Window:
    rows: pd.DataFrame
    settings: Settings
    grid: Grid
    span: range
    """Day numbers: `HISTORY_DAYS` of history, then the days to judge."""
    names: list[str]
    days: Ints
    """For each row, its day's place in `span`."""
    series: Ints
    slots: Ints
    target: Floats

    @classmethod
    def of(cls, rows: pd.DataFrame, settings: Settings, first: date, last: date) -> "Window":
        """`rows` are those from `HISTORY_DAYS` before `first` up to `last`."""
        span = range(day_number(first) - HISTORY_DAYS, day_number(last) + 1)
        if rows.empty or (settings.series and settings.series not in rows):
            none = np.empty(0, dtype=np.int64)
            return cls(rows.iloc[:0], settings, Grid(step_minutes=DAY_MINUTES), span, [], none, none, none, np.empty(0))
        grid = infer_grid(rows, settings)
        days, minutes = np.divmod(wall_minutes(rows[TIME], settings.timezone), DAY_MINUTES)
        series, names = series_codes(rows, settings)
        target = numbers(rows[settings.target]) if settings.target in rows else np.full(len(rows), np.nan)
        return cls(rows, settings, grid, span, names, days - span.start, series, minutes // grid.step_minutes, target)

    def place(self, day: date) -> int:
        return day_number(day) - self.span.start

    def count(self, chosen: Mask) -> Ints:
        """The number of chosen rows, as day × series."""
        cells = self.days[chosen].astype(np.int64) * len(self.names) + self.series[chosen]
        return np.bincount(cells, minlength=len(self.span) * len(self.names)).reshape(len(self.span), len(self.names))


def excluded(settings: Settings, days: Ints, names: list[str]) -> Mask:
    """Day × series: the known outages of `model.exclude`."""
    mask = np.zeros((len(days), len(names)), dtype=bool)
    for outage in settings.exclude:
        inside = (days >= day_number(outage.first)) & (days <= day_number(outage.last))
        mask |= inside[:, None] & (np.isin(names, outage.series) if outage.series else True)
    return mask
