"""Rows as dense arrays of series × period × slot.

A slot is a wall-clock time within a day; data that is daily or coarser has one. Going by periods and the wall clock
means that gaps, changes of the clocks and stamps that move shift nothing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, ratio
from lastgood_core.calendar import Calendar
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import series_codes
from lastgood_training.grid import DAY_MINUTES, first_days, period_numbers, slots_of, wall_minutes
from lastgood_training.metadata import Grid

_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class PanelLayout:
    """How times map to the axes of a series × period × slot array. A slot is a time of day."""

    calendar: Calendar
    grid: Grid

    @property
    def slots(self) -> int:
        return self.grid.slots

    @property
    def window(self) -> int:
        """How many periods before its origin a forecast reads. It is a whole number of seasons."""
        return {"day": 42 if self.slots > 1 else 84, "week": 208, "month": 120, "quarter": 48}[self.calendar.period]

    @property
    def leads(self) -> int:
        """How many periods a forecast reaches past the newest target, when none is late."""
        return self.calendar.horizon + self.calendar.gap

    def locate(self, minutes: Ints) -> tuple[Ints, Ints]:
        """The period and slot of each wall-clock time."""
        return period_numbers(minutes // DAY_MINUTES, self.calendar).astype(np.int32), slots_of(minutes, self.grid)

    def day_of_year(self, periods: Ints) -> Floats:
        dates = first_days(periods, self.calendar).astype("datetime64[D]")
        days: Floats = (dates - dates.astype("datetime64[Y]")).astype(np.float32)
        return days

    def year_angle(self, periods: Ints) -> Floats:
        angle: Floats = self.day_of_year(periods) * (2 * np.pi / 365)
        return angle


@dataclass(frozen=True)
class PanelRows:
    """A table's rows, each with its index in a series × period × slot array. A slot is a time of day."""

    frame: pd.DataFrame
    series: Ints
    period: Ints
    slot: Ints

    @staticmethod
    def locate(frame: pd.DataFrame, series: Ints, layout: PanelLayout) -> "PanelRows":
        return PanelRows(frame, series, *layout.locate(wall_minutes(frame[TIME], layout.calendar.timezone)))

    @staticmethod
    def of_series(
        frame: pd.DataFrame, names: list[str], span: range, layout: PanelLayout, settings: Settings
    ) -> "PanelRows":
        """Place the frame's rows of these series and periods in a panel, and drop the others."""
        codes, found = series_codes(frame, settings)
        located = PanelRows.locate(frame, pd.Index(names).get_indexer(found)[codes], layout)
        return located.of(np.arange(len(names)), span)

    def cube(self, values: Floats, shape: tuple[int, ...], dtype: type = np.float32) -> Floats:
        """Lay out the rows' values as series × period × slot. Two in one slot, as when clocks go back, are averaged."""
        return mean_by((self.series, self.period, self.slot), values, shape, dtype)

    def of(self, series: Ints, span: range) -> "PanelRows":
        """Select the rows of these sorted series codes and these periods, and renumber both from 0."""
        keep = np.flatnonzero(np.isin(self.series, series) & (self.period >= span.start) & (self.period < span.stop))
        places = np.searchsorted(series, self.series[keep])
        return PanelRows(self.frame.iloc[keep], places, self.period[keep] - span.start, self.slot[keep])


def mean_by(places: tuple[Ints, ...], values: Floats, shape: tuple[int, ...], dtype: type = np.float32) -> Floats:
    """Average the values into an array of `shape`, by their indices in `places`, which has one array for each axis. A
    cell with no value is NaN. NaN values and those with a negative index are left out."""
    totals, counts = (np.zeros(int(np.prod(shape)), dtype=kind) for kind in (float, np.float32))
    for start in range(0, len(values), _ROWS_AT_ONCE):
        some, *index = (array[start : start + _ROWS_AT_ONCE] for array in (values, *places))
        keep = ~np.isnan(some) & (np.minimum.reduce(index) >= 0)
        cells = np.ravel_multi_index([axis[keep].astype(np.intp) for axis in index], shape)
        np.add.at(totals, cells, some[keep].astype(float))
        np.add.at(counts, cells, np.float32(1))
    return ratio(totals.astype(dtype), counts).reshape(shape)
