"""Bounded samples of each day's rows, on which drift is measured, so that a large day costs no more than a small."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_training.dataset import is_text, text_codes

ROWS_PER_DAY = 1000  # enough to measure any share to about 3 points
# A number with no more distinct values than this is also treated as a code.
MOST_CODES = 32
# Two values of such a number may be one that has moved if they differ by less than this share of the column's scale.
SMALL_STEP = 0.05
MOST_DAYS_TOGETHER = 0.5  # Two fractions that come side by side on a larger share of days are two codes.
# A day with fewer rows is pooled with the days before it, up to a week.
FEWEST_ROWS = 20
MOST_POOLED_DAYS = 7
FEWEST_BASELINE_DAYS = 7  # A shorter baseline lacks some weekday.
MOST_VARIED_DAYS = 0.1  # A daily column may have two values on this share of days, as when it changes during one.


def sampled(count: int, most: int = ROWS_PER_DAY) -> Ints:
    """The positions of a random sample of rows, in order. The same count gives the same sample."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(count).choice(count, most, replace=False))


@dataclass(frozen=True)
class SampledColumn:
    """A column's sampled values as numbers, with NaN for an empty cell."""

    name: str
    values: Floats
    categories: list[str] | None = None
    """A text column's categories. Each of `values` is then a place in this list."""
    trained_on: Collection[str] = ()
    """The categories that the model knows. They are never new."""

    @classmethod
    def of(cls, column: pd.Series, trained_on: Collection[str] = ()) -> "SampledColumn":
        if pd.api.types.is_datetime64_any_dtype(column):
            column = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(days=1)
        if not is_text(column):
            values = column.to_numpy(dtype=float, na_value=np.nan)
            return cls(str(column.name), np.where(np.isfinite(values), values, np.nan))
        codes, names = text_codes(column)
        empty = codes == (0 if names[:1] == [""] else -1)
        return cls(str(column.name), np.where(empty, np.nan, codes), names, trained_on)

    def with_small_steps_merged(self, days: Ints) -> "SampledColumn":
        """For a number with few values, count one that has moved a little, as 3.5 to 3.51, as the same value.

        Close values stay apart if they come side by side, as codes do: whole numbers on any day, others on most days.
        """
        filled = ~np.isnan(self.values)
        distinct, codes = np.unique(self.values[filled], return_inverse=True)
        if self.categories is not None or not 2 < len(distinct) <= 2 * MOST_CODES:
            return self
        places = np.unique(days[filled], return_inverse=True)[1]
        seen = np.zeros((len(distinct), places.max() + 1), dtype=bool)
        seen[codes, places] = True
        # The median size bounds the scale, since a code such as 999 inflates the standard deviation.
        scale = min(self.values[filled].std(), np.median(np.abs(distinct[distinct != 0])))
        merged, first = distinct.copy(), 0
        for code in range(1, len(distinct)):
            pair, together = distinct[[first, code]], (seen[first] & seen[code]).mean()
            if np.ptp(pair) < SMALL_STEP * scale and together <= (MOST_DAYS_TOGETHER if (pair % 1).any() else 0):
                merged[code] = distinct[first]
            else:
                first = code
        values = self.values.copy()
        values[filled] = merged[codes]
        return replace(self, values=values)

    def spell(self, value: float) -> str:
        return f"{value:.6g}" if self.categories is None else repr(self.categories[int(value)][:40])


@dataclass(frozen=True)
class DayAndBaseline:
    """One column's values on the day checked for drift, which comes last, and on the baseline days before it."""

    column: SampledColumn
    all_values: Floats
    all_places: Ints
    """For each value, its day's place among the days that have rows."""

    @classmethod
    def of(cls, column: SampledColumn, days: Ints, day: int, baseline: Mask) -> "DayAndBaseline | None":
        """Split a column into `day` and its baseline days, or return None if either has too little. `days` gives each
        row's day, sorted. A day with few rows is pooled with the days just before it."""
        recent = days[(days <= day) & (days > day - MOST_POOLED_DAYS)]
        if not len(recent) or recent[-1] != day:
            return None
        first = recent[-min(FEWEST_ROWS, len(recent))]
        chosen = (baseline & (days < first)) | ((days >= first) & (days <= day))
        pooled = np.minimum(days[chosen], first)
        places = np.cumsum(np.diff(pooled, prepend=pooled[0]) > 0)
        return cls(column, column.values[chosen], places) if places[-1] >= FEWEST_BASELINE_DAYS else None

    @property
    def last(self) -> int:
        return int(self.all_places[-1])

    @cached_property
    def values(self) -> Floats:
        """The values that are not empty, of the baseline days and then of the day judged."""
        return self.all_values[~np.isnan(self.all_values)]

    @cached_property
    def places(self) -> Ints:
        return self.all_places[~np.isnan(self.all_values)]

    @cached_property
    def rows(self) -> Floats:
        """The number of filled cells on each day."""
        return self.by_day(np.ones(len(self.values)))

    @cached_property
    def today(self) -> Floats:
        return np.asarray(self.values[self.places == self.last])

    @cached_property
    def before(self) -> Floats:
        return self.values[self.places < self.last]

    @cached_property
    def distinct(self) -> tuple[Floats, Ints, Ints]:
        """The baseline's distinct values in order, the place of the day on which each first came, and their counts."""
        values, first, counts = np.unique(self.before, return_index=True, return_counts=True)
        return values, self.places[first], counts

    @property
    def is_code(self) -> bool:
        return self.column.categories is not None or len(self.distinct[0]) <= MOST_CODES

    @cached_property
    def is_daily(self) -> bool:
        """Whether all rows of a day usually share one value, as with a holiday flag or the month."""
        places = self.places[: len(self.before)]
        same_day = np.diff(places) == 0
        varied = np.unique(places[1:][same_day & (np.diff(self.before) != 0)])
        return bool(len(varied) <= MOST_VARIED_DAYS * len(np.unique(places[1:][same_day])))

    def by_day(self, weights: Floats | Mask) -> Floats:
        """Sum `weights`, one for each non-empty value of the column, by day. The day being checked comes last."""
        return np.bincount(self.places, weights, minlength=self.last + 1).astype(float)
