"""Rows as dense arrays of series × period × slot, and the table that the learners get from them.

A slot is a wall-clock time within a day; data that is daily or coarser has one. Going by periods and the wall clock
means that gaps, changes of the clocks and stamps that move shift nothing.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats, Ints, Mask
from lastgood_training.calendar import Calendar
from lastgood_training.grid import DAY_MINUTES, first_days, period_numbers, slots_of, wall_minutes
from lastgood_training.metadata import Grid, Stored
from lastgood_training.recipes.forecast.arrays import divide, stack
from lastgood_training.settings import TIME

_ROWS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Layout:
    """How times map to periods and slots."""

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


class TargetKind(Stored):
    negative: bool  # in any row
    signed: bool  # negative so often that effects add, and do not multiply
    whole: bool

    @staticmethod
    def of(target: Floats) -> "TargetKind":
        negative = float(np.mean(target < 0))
        return TargetKind(negative=negative > 0, signed=negative > 0.02, whole=bool((target == target.round()).all()))


@dataclass(frozen=True)
class Rows:
    """Published rows with their places in a panel."""

    frame: pd.DataFrame
    series: Ints
    period: Ints
    slot: Ints

    @staticmethod
    def locate(frame: pd.DataFrame, series: Ints, layout: Layout) -> "Rows":
        return Rows(frame, series, *layout.locate(wall_minutes(frame[TIME], layout.calendar.timezone)))

    def of(self, series: Ints, span: range) -> "Rows":
        """The rows of these series, which must be in order, and periods. Both are numbered again from 0."""
        keep = np.flatnonzero(np.isin(self.series, series) & (self.period >= span.start) & (self.period < span.stop))
        places = np.searchsorted(series, self.series[keep])
        return Rows(self.frame.iloc[keep], places, self.period[keep] - span.start, self.slot[keep])


def mean_by(places: tuple[Ints, ...], values: Floats, shape: tuple[int, ...]) -> Floats:
    """The mean of the values at each place, or NaN. Those at a negative place are left out."""
    totals, counts = (np.zeros(int(np.prod(shape)), dtype=kind) for kind in (float, np.float32))
    for start in range(0, len(values), _ROWS_AT_ONCE):
        some, *index = (array[start : start + _ROWS_AT_ONCE] for array in (values, *places))
        keep = ~np.isnan(some) & (np.minimum.reduce(index) >= 0)
        cells = np.ravel_multi_index([axis[keep].astype(np.intp) for axis in index], shape)
        np.add.at(totals, cells, some[keep].astype(float))
        np.add.at(counts, cells, np.float32(1))
    return divide(totals.astype(np.float32), counts).reshape(shape)


@dataclass(frozen=True)
class SeriesSummary:
    """What a model keeps of each series from before the window."""

    usual: Floats  # series × slot: the forecast for a series with no target in the window
    feature_sizes: Floats  # series × feature: the mean absolute value
    daily_means: Floats  # row × day, up to the last day of training; it has no days for coarser data
    daily_rows: Ints  # each series' row of `daily_means`. Those that have none share the last, which is empty.

    def __getitem__(self, series: Ints) -> "SeriesSummary":
        means = self.daily_means[self.daily_rows[series]]
        return SeriesSummary(self.usual[series], self.feature_sizes[series], means, np.arange(len(means)))

    def joined(self, other: "SeriesSummary", most_means: int) -> "SeriesSummary":
        """With further series, before the last row. Past `most_means`, only the largest series keep their means."""
        usual, sizes = (
            np.concatenate([ours[:-1], theirs[:-1], ours[-1:]])
            for ours, theirs in ((self.usual, other.usual), (self.feature_sizes, other.feature_sizes))
        )
        ours, empty = len(self.daily_means), len(self.daily_means) - 1
        rows = np.concatenate([self.daily_rows[:-1], other.daily_rows[:-1] + ours, [empty]])
        with_means = np.flatnonzero(rows != empty)
        largest = np.argsort(-np.abs(usual[with_means]).sum(axis=1), kind="stable")
        kept = np.sort(with_means[largest[: most_means // max(self.daily_means.shape[1], 1)]])
        old, new = rows[kept][rows[kept] < ours], rows[kept][rows[kept] >= ours] - ours
        rows = np.full(len(rows), len(kept))
        rows[kept] = np.arange(len(kept))
        means = np.concatenate([self.daily_means[old], other.daily_means[new], self.daily_means[-1:]])
        return SeriesSummary(usual, sizes, means, rows)


@dataclass(frozen=True)
class Panel:
    layout: Layout
    kind: TargetKind
    first: int  # the number of the first period
    target: Floats
    features: list[Floats]  # encoded and imputed; each is shaped like `target`
    holidays: Floats  # period × column, as `holiday_columns` gives them
    summary: SeriesSummary
    trained_until: int  # the number of the period after the last that `summary` covers

    @property
    def periods(self) -> Ints:
        return self.first + np.arange(self.target.shape[1])


@dataclass(frozen=True)
class Requests:
    """Periods to forecast, each from the targets before its origin. All three are positions in a panel."""

    series: Ints
    origin: Ints
    period: Ints

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, keep: Mask | Ints | slice) -> "Requests":
        return Requests(self.series[keep], self.origin[keep], self.period[keep])

    def distinct(self) -> tuple["Requests", Ints]:
        """The different requests in order, and each of these requests' place among them."""
        keys = self.series.astype(np.int64) << 40 | self.origin.astype(np.int64) << 20 | self.period
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        return self[first], places

    def origins(self) -> tuple[Ints, Ints, Ints]:
        """The different pairs of series and origin, and each request's place among them."""
        pairs, places = Requests(self.series, self.origin, self.origin).distinct()
        return pairs.series, pairs.origin, places


@dataclass(frozen=True)
class Inputs:
    """What the learners are given, with one row for each slot of each request.

    They learn the departure, `(target - base) / scale`. Where the scale is 0, the base is the forecast.
    """

    base: Floats
    scale: Floats
    weight: Floats  # `scale` over the series' usual error, which makes the loss a scaled error, as MASE is
    curvature: Floats  # `scale` over the base where the learners should work on the target's square root, or else 0
    lead: Floats  # periods since the newest target, from 0
    mean: Floats  # a local estimate of the expected value
    zeros: Floats  # the share of recent targets that were 0
    recent_error: Floats
    adjustment: Floats  # how far the base lies from a plain reading of the history
    local: Floats  # row × forecast: the local forecasts' departures. The first is seasonal naive.
    departures: Floats  # row × column: more inputs in the same unit, on which the target may depend linearly
    context: Floats  # row × column: the other inputs
    features: Floats  # row × feature: each one's encoded and imputed value

    def __getitem__(self, keep: Mask | Ints | slice) -> "Inputs":
        return Inputs(*(values[keep] for values in vars(self).values()))

    @staticmethod
    def broadcast(*, base: Floats, **others: Floats | Ints | list[Floats]) -> "Inputs":
        """From arrays, and lists of columns, that broadcast to the shape of `base`."""
        tables = {
            name: stack(values, base.shape) if isinstance(values, list) else stack([values], base.shape)[:, 0]
            for name, values in (others | {"base": base}).items()
        }
        return Inputs(**tables)

    @staticmethod
    def concatenate(parts: list["Inputs"]) -> "Inputs":
        return Inputs(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
