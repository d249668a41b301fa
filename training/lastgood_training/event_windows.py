"""Features from a log of events: sums, counts, means and extremes over the windows that end at each row's cutoff."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, ratio
from lastgood_core.calendar import Duration
from lastgood_core.settings import TIME
from lastgood_training.dataset import instants, labels
from lastgood_training.joins import on_the_clock

# Sums are rounded to this many significant digits, so that the order in which events were added does not show.
DIGITS = 12
_COMBINED_BY = {"sum": np.add, "count": np.add, "mean": np.add, "min": np.fmin, "max": np.fmax}
_DAY = 86_400 * 10**6


@dataclass(frozen=True)
class EventIndex:
    """Events sorted by key and then by time, so that a window is a range that two binary searches find."""

    events: pd.DataFrame
    """The events, in time order. A row may stand for several events of one key and instant."""
    on: Sequence[str]
    aggregate: Mapping[str, str]
    weights: Mapping[str, str]
    """For each column of means, the column that says how many values each one is of."""

    def windows(self, rows: pd.DataFrame, spans: Sequence[str]) -> Iterator[tuple[str, str | None, Floats]]:
        """Aggregate each row's events over each span, such as 7d, that ends just before the row's time.

        Yields (column, span, values), and last ("days_since", None, values): the days since each row's latest event.
        """
        keys = self._keys_of(rows)
        # Searches in the order of the index stay within the processor's cache.
        order = np.argsort(keys, kind="stable")
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        keys = keys[order] * (len(self.events) + 1)
        places, times = pd.factorize(rows[TIME])
        places = places[order]

        def first_from(moments: pd.DatetimeIndex) -> Ints:
            earlier_events = np.searchsorted(self._times, instants(moments))
            return np.asarray(np.searchsorted(self._sorted, keys + earlier_events[places]))

        stops = first_from(times)
        for span in spans:
            starts = first_from(_earlier(times, span))
            for name in self.aggregate:
                values = self._trees[name].reduce(starts, stops)
                if name in self.weights:
                    values = ratio(values, self._trees[self.weights[name]].reduce(starts, stops))
                yield name, span, _rounded(values)[back]
        found = stops > np.searchsorted(self._sorted, keys)
        latest = self.events[TIME].take(self._sorted[stops[found] - 1] - keys[found])
        days = np.full(len(rows), np.nan)
        days[found] = (instants(times.tz_localize(None))[places[found]] - instants(latest.dt.tz_localize(None))) / _DAY
        yield "days_since", None, np.maximum(days, 0)[back]

    @cached_property
    def _times(self) -> Ints:
        return instants(self.events[TIME])

    @cached_property
    def _encoding(self) -> tuple[Ints, list[tuple[pd.Index, pd.Index]]]:
        """Each event's join key as one integer and, to encode other rows alike, each key column's distinct values with
        the distinct combinations of the key columns up to it."""
        keys = np.zeros(len(self.events), np.int64)
        known: list[tuple[pd.Index, pd.Index]] = []
        for name in self.on:
            codes, values = pd.factorize(self.events[name])
            keys, combinations = pd.factorize(keys * len(values) + codes) if known else (codes, np.arange(len(values)))
            known.append((pd.Index(labels(pd.Series(values))), pd.Index(combinations)))
        return keys, known

    def _keys_of(self, rows: pd.DataFrame) -> Ints:
        """Each row's key as the number that the index gives it, or -1 for a key that has no event."""
        keys = np.zeros(len(rows), np.int64)
        for name, (values, combinations) in zip(self.on, self._encoding[1], strict=True):
            places, distinct = pd.factorize(rows[name], use_na_sentinel=False)
            codes = values.get_indexer(pd.Index(labels(pd.Series(distinct))))[places]
            keys = combinations.get_indexer(pd.Index(np.where(codes < 0, -1, keys * len(values) + codes)))
        return keys

    @cached_property
    def _sorted(self) -> Ints:
        """The sorted index: for each event, one number that combines its key and its place in time."""
        return np.sort(self._encoding[0] * (len(self.events) + 1) + np.arange(len(self.events)))

    @cached_property
    def _trees(self) -> dict[str, "_SegmentTree"]:
        order, trees = self._sorted % (len(self.events) + 1), {}
        for name, how in {**self.aggregate, **dict.fromkeys(self.weights.values(), "sum")}.items():
            values = self.events[name] * self.events[self.weights[name]] if how == "mean" else self.events[name]
            trees[name] = _SegmentTree(values.to_numpy(float)[order], _COMBINED_BY[how])
        return trees


class _SegmentTree:
    """Combines any range of values in logarithmic time. Unlike a running total, no value outside it costs precision."""

    def __init__(self, values: Floats, combine: np.ufunc) -> None:
        self._combine = combine
        self._empty = np.nan if combine.identity is None else 0.0
        self._levels = [np.where(np.isnan(values), self._empty, values)]
        while len(below := self._levels[-1]) > 1:
            self._levels.append(combine(below[:-1:2], below[1::2]))

    def reduce(self, starts: Ints, stops: Ints) -> Floats:
        result, rows = np.full(len(starts), self._empty), np.arange(len(starts))
        for level in self._levels:
            left = np.flatnonzero(starts < stops)
            if not len(left):
                break
            rows, starts, stops = rows[left], starts[left], stops[left]
            first = np.where(starts & 1, level[starts], self._empty)
            last = np.where(stops & 1, level[stops - 1], self._empty)
            result[rows] = self._combine(result[rows], self._combine(first, last))
            starts, stops = (starts + 1) >> 1, stops >> 1
        return result


def _earlier(times: pd.DatetimeIndex, span: str) -> pd.DatetimeIndex:
    """The times moved back by the span. Hours are elapsed time, and longer units follow the local calendar."""
    duration = Duration.parse(span)
    if span.endswith("h"):
        return times - np.timedelta64(duration.hours, "h")
    offset = pd.DateOffset(months=duration.months, hours=duration.hours)
    return on_the_clock(times.tz_localize(None) - offset, str(times.tz))


def _rounded(values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        scale = 10.0 ** (DIGITS - 1 - np.floor(np.log10(np.abs(values))))
        return np.where(np.isfinite(scale) & (scale > 1), np.round(values * scale) / scale, values)
