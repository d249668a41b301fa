"""Turns values into the coordinates and paths of an inline SVG. The page has no script."""

import math
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
from numpy.typing import ArrayLike

from lastgood_training.arrays import Floats
from lastgood_training.calendar import day_number

MOST_DAY_LABELS = 9


@dataclass(frozen=True)
class Plot:
    """A drawing area whose x is days since 1970, fractions included."""

    width: float
    height: float
    first: date
    last: date
    low: float
    high: float
    step: float = 1

    @classmethod
    def fitting(cls, width: float, height: float, first: date, last: date, values: ArrayLike) -> "Plot":
        """With an axis that takes in zero and ends on round numbers."""
        numbers = np.asarray(values, dtype=float)
        finite = np.append(numbers[np.isfinite(numbers)], 0)
        rough = (finite.max() - finite.min()) / 5 or 1
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
        # A dip just under zero is not worth a whole step of the axis.
        low = math.floor(finite.min() / step + 0.1) * step
        return cls(width, height, first, last, low, max(math.ceil(finite.max() / step) * step, low + step), step)

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1

    @property
    def day_width(self) -> float:
        return self.width / self.days

    def x(self, day: date) -> float:
        """Where the day starts."""
        return round((day - self.first).days * self.day_width, 2)

    def y(self, value: float) -> float:
        return round(float(self._ys(np.array(value))), 2)

    def levels(self) -> list[tuple[float, str]]:
        values = self.low + self.step * np.arange(round((self.high - self.low) / self.step) + 1)
        return [(self.y(value), _short(value)) for value in values]

    def day_labels(self) -> list[tuple[float, str]]:
        days = [self.first + timedelta(days=offset) for offset in range(self.days)]
        if self.days > 100:
            return [(self.x(day), f"{day:%b %Y}" if day.month == 1 else f"{day:%b}") for day in days if day.day == 1]
        every = -(-self.days // MOST_DAY_LABELS)
        return [
            (self.x(day), f"{day:%a} {day.day} {day:%b}") for day in days[:: every if every < 4 else -(-every // 7) * 7]
        ]

    def line(self, days: Floats, values: Floats) -> str:
        """Broken where values are missing. A value with no neighbour shows as a dot."""
        return "".join(f"M{self._points(days[run], values[run])}h0" for run in _runs(values))

    def band(self, days: Floats, lower: Floats, upper: Floats) -> str:
        return "".join(
            f"M{self._points(days[run], upper[run])} {self._points(days[run][::-1], lower[run][::-1])}Z"
            for run in _runs(lower + upper)
        )

    def _ys(self, values: Floats) -> Floats:
        ys: Floats = self.height * (1 - np.clip((values - self.low) / (self.high - self.low), 0, 1))
        return ys

    def _points(self, days: Floats, values: Floats) -> str:
        xs = (days - day_number(self.first)) * self.day_width
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, self._ys(values), strict=True))


def _runs(values: Floats) -> list[slice]:
    edges = np.flatnonzero(np.diff(np.isfinite(values), prepend=False, append=False))
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{round(value, 12) + 0:,.5g}"
