"""What the rows show of each series' level, and which series have too little of that to be forecast from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.settings import Settings
from lastgood_training.dataset import is_known, series_codes
from lastgood_training.encoding import encode, numbers
from lastgood_training.grid import period_numbers, periods_of
from lastgood_training.metadata import ModelMetadata, PausedSeries
from lastgood_training.panel import mean_by
from lastgood_training.recipes.base import Query


@dataclass(frozen=True)
class Spans:
    """The lengths of time, in periods, by which cold starts are judged."""

    pause: int
    """How long a series' target must be 0 or unseen before its former level is stored."""
    level: int
    """How many periods a series' level is the mean of."""

    @staticmethod
    def of(settings: Settings) -> "Spans":
        return Spans(14, 28) if settings.period == "day" else Spans(3, 6)


_FIRST_FORMAT = 3
# The history from which a series is forecast by itself. Daily data needs each weekday twice for an honest interval.
# Finer data shows a course of its own within days, which peers would hide.
_ENOUGH_DAYS, _ENOUGH_OF_FINE_DATA, _ENOUGH_PERIODS = 14, 3, 2
# A series that has been silent for longer is not expected back.
_LONGEST_PAUSE_DAYS = 366
# A flag marks a closure if, at one of its values, the target is nonzero a hundredth as often as at the other. That
# takes rows enough to expect twenty nonzero targets.
_LEAK_OF_A_CLOSURE, _FEWEST_EXPECTED = 0.01, 20


def profile(rows: pd.DataFrame, settings: Settings) -> dict[str, Any]:
    """Find the feature values that mean closed, and paused series' former levels, as fields of a `ShardProfile`."""
    (codes, names), periods = series_codes(rows, settings), periods_of(rows, settings)
    target, spans = np.abs(numbers(rows[settings.target])), Spans.of(settings)
    active = target > 0
    flags = {} if active.all() else {name: _closing_value(rows[name], codes, active) for name in settings.features}
    closed_when = {name: value for name, value in flags.items() if value is not None}
    shown = ~is_closed(rows, closed_when)
    # Its few periods since a pause say less of a series than its former level, which a retrain must not forget.
    active &= ~_since_a_recent_pause(codes, periods, shown, spans.pause)
    last = np.full(len(names), -(10**6))
    np.maximum.at(last, codes[active], periods[active])
    silence = periods.max() - last
    is_paused = (silence >= spans.pause) & (silence * settings.calendar.period_days <= _LONGEST_PAUSE_DAYS)
    age = last[codes] - periods
    before = is_paused[codes] & (age >= 0) & (age < spans.level) & shown
    by_series = pd.Series(target[before]).groupby(codes[before])
    levels = pd.DataFrame({"level": by_series.mean(), "high": by_series.quantile(0.95, interpolation="higher")})
    paused = {names[code]: PausedSeries(**own) for code, own in levels[levels["level"] > 0].to_dict("index").items()}
    return {"closed_when": closed_when, "paused": paused}


def _since_a_recent_pause(series: Ints, periods: Ints, shown: Mask, pause: int) -> Mask:
    """Mark the rows of the last `pause` periods whose series has just resumed after a pause at least as long."""
    recent = periods > periods.max() - pause
    stopped, resumed = np.full((2, series.max() + 1), [[-(10**6)], [10**6]])
    np.maximum.at(stopped, series[shown & ~recent], periods[shown & ~recent])
    np.minimum.at(resumed, series[shown & recent], periods[shown & recent])
    return np.asarray(recent & (resumed - stopped > pause)[series])


def _closing_value(column: pd.Series, series: Ints, active: Mask) -> str | float | None:
    """The value of a two-valued feature that means closed, or None: the target is almost always 0 at it, in series that
    sell at the other value. `active` marks the rows whose target is not 0."""
    codes, values = pd.factorize(column)
    for code, value in enumerate(values.tolist() if len(values) == 2 else ()):
        closed = codes == code
        others = active[(codes == 1 - code) & np.isin(series, np.unique(series[closed]))]
        expected = closed.sum() * others.sum() / max(len(others), 1)
        if expected >= _FEWEST_EXPECTED and active[closed].sum() <= _LEAK_OF_A_CLOSURE * expected:
            return value if isinstance(value, str) else float(value)
    return None


def is_closed(rows: pd.DataFrame, closed_when: Mapping[str, str | float]) -> Mask:
    """Mark the rows in which a feature has the value that means closed (a target of 0), as `closed_when` lists."""
    closed = np.zeros(len(rows), dtype=bool)
    for name, value in closed_when.items():
        closed |= rows[name].isin([value]).to_numpy()
    return closed


@dataclass(frozen=True)
class History:
    """A table's rows by series and period. Series are numbered as in `names`, which begins with the query's."""

    metadata: ModelMetadata
    rows: pd.DataFrame
    names: pd.Index
    series: Ints
    periods: Ints
    closed: Mask
    """For each row, whether a feature says that its target is 0."""
    first: int
    """The number of the first period in `sizes` and `means`."""
    sizes: Floats
    """Series × period from `first` on: the mean absolute target, or NaN where no row shows demand."""
    means: Floats
    """The same with the target's sign."""

    @staticmethod
    def of(metadata: ModelMetadata, rows: pd.DataFrame, asked: list[str], origins: Ints) -> "History":
        """Lay out the rows by series and period. `origins` number the first periods whose targets are unknown."""
        settings = metadata.settings
        (codes, present), periods = series_codes(rows, settings), periods_of(rows, settings)
        names = pd.Index(list(dict.fromkeys([*asked, *present])))
        series, first = names.get_indexer(present)[codes], int(origins.min()) - _window(metadata)
        closed = is_closed(rows, {name: one for part in metadata.parts for name, one in part.closed_when.items()})
        shown = is_known(rows, settings) & ~closed & (periods < origins.max())
        values = np.where(shown, numbers(rows[settings.target]), np.nan)
        cells, shape = (series, periods - first), (len(names), int(origins.max()) - first)
        means = mean_by(cells, values, shape)
        sizes = mean_by(cells, np.abs(values), shape) if (values < 0).any() else means
        return History(metadata, rows, names, series, periods, closed, first, sizes, means)

    @property
    def spans(self) -> Spans:
        return Spans.of(self.metadata.settings)

    def before(self, origin: int, periods: int | None = None) -> Floats:
        """The mean absolute target as series × period, over the model's lookback window before `origin`.
        `periods` keeps only the last so many."""
        stop = origin - self.first
        return self.sizes[:, stop - min(periods or stop, _window(self.metadata)) : stop]

    @cached_property
    def flags(self) -> list[Floats]:
        """For each flag feature, such as a promotion, the share of rows that have it set, as series × period."""
        flags = {one.name: one for part in self.metadata.parts for one in part.features if one.flag}
        places = self.series, np.where(self.periods < self.first + self.sizes.shape[1], self.periods - self.first, -1)
        ahead = (one for one in flags.values() if one.role == "known_ahead" and one.name in self.rows)
        raised = (np.abs(encode(self.rows[one.name], one) - one.typical) > 0 for one in ahead)
        return [np.nan_to_num(mean_by(places, one.astype(float), self.sizes.shape)) for one in raised]

    def signs(self, origin: int) -> Floats:
        """For each series, the sign of its recent level, or 0 if it has none."""
        stop = origin - self.first
        return np.asarray(np.sign(np.nansum(self.means[:, max(stop - self.spans.level, 0) : stop], axis=1)))

    def paused(self, field: str) -> Floats:
        """For each series that training found paused, its earlier mean (`field="level"`) or 95th percentile ("high") of
        the absolute target. NaN for the other series."""
        stored = {name: getattr(one, field) for part in self.metadata.parts for name, one in part.paused.items()}
        return np.array([stored.get(name, np.nan) for name in self.names.tolist()], dtype=float)

    def in_long_closure(self) -> Mask:
        """Mark the rows of closures of three periods or more, whose zeros would drag a series' level down.

        None is marked in daily or finer data, where a series that reopens is forecast from similar series instead.
        """
        places = self.periods - self.first
        closed = np.flatnonzero(self.closed & (places >= 0) & (places < self.sizes.shape[1]))
        if not len(closed) or self.metadata.settings.period == "day":
            return np.zeros(len(self.rows), dtype=bool)
        seen, each = ~np.isnan(self.sizes), np.arange(self.sizes.shape[1])
        last = np.maximum.accumulate(np.where(seen, each, -1), axis=1)
        following = np.minimum.accumulate(np.where(seen, each, len(each))[:, ::-1], axis=1)[:, ::-1]
        is_long = np.zeros(len(self.rows), dtype=bool)
        is_long[closed] = (following - last)[self.series[closed], places[closed]] > self.spans.pause
        # A series that is closed throughout keeps its zeros, since they are all that there is to forecast from.
        return np.asarray(is_long & (last[self.series, -1] >= 0))

    def is_cold(self, origin: int) -> Mask:
        """For each series, whether it has too little recent history at `origin`: it is new, or back from a pause."""
        seen, step = ~np.isnan(self.before(origin)), self.metadata.settings.period
        enough = (
            _ENOUGH_OF_FINE_DATA if self.metadata.grid.slots > 1 else _ENOUGH_DAYS if step == "day" else _ENOUGH_PERIODS
        )
        enough = min(enough, seen.shape[1] // 2)
        is_young = ~seen[:, :-enough].any(axis=1) | ~np.isnan(self.paused("level"))
        return np.asarray((is_young & (seen.sum(axis=1) < enough)) | self._has_just_reopened(origin, seen, enough))

    def _has_just_reopened(self, origin: int, seen: Mask, enough: int) -> Mask:
        """For each daily series, whether it has had fewer than `enough` days of demand since a long closure."""
        pause, places = self.spans.pause, self.periods - origin + seen.shape[1]
        rows = self.zeros & (places >= 0) & (places < seen.shape[1])
        if self.metadata.settings.period != "day" or not rows.any():
            return np.zeros(len(seen), dtype=bool)
        closed = np.zeros_like(seen)
        closed[self.series[rows], places[rows]] = True
        seen_by, closed_by = (np.pad(one.cumsum(axis=1), ((0, 0), (1, 0))) for one in (seen, closed))
        is_pause = (seen_by[:, pause:] == seen_by[:, :-pause]) & (
            closed_by[:, pause:] - closed_by[:, :-pause] > pause / 2
        )
        return np.asarray((is_pause & (seen_by[:, -1:] - seen_by[:, pause:] < enough)).any(axis=1))

    @cached_property
    def zeros(self) -> Mask:
        """Mark the rows that a feature calls closed and that have a target, which a recipe reads as history."""
        return self.closed & is_known(self.rows, self.metadata.settings) if self.closed.any() else self.closed

    def is_silent(self, origin: int) -> Mask:
        """For each series, whether training found it paused and its recent targets are all 0, closures aside."""
        recent = self.before(origin, self.spans.level)
        return np.asarray((recent == 0).any(axis=1) & ~(recent > 0).any(axis=1) & ~np.isnan(self.paused("level")))


def borrows(metadata: ModelMetadata) -> bool:
    """Whether the version forecasts cold starts from peers. One of an earlier format predicts as when it was stored."""
    return metadata.format >= _FIRST_FORMAT and not metadata.settings.recipe_spec.features_only


def without_borrowers(metadata: ModelMetadata, rows: pd.DataFrame, query: Query) -> Query:
    """The query without the entries of series that have next to no history, unless those are half of it or more.
    Such cold starts are forecast from similar series, and have an interval of their own."""
    if metadata.settings.series is None or metadata.settings.recipe_spec.features_only:
        return query
    origins = period_numbers(query.known_before, metadata.settings.calendar)
    history, borrowed = History.of(metadata, rows, query.names, origins), np.zeros(len(query), dtype=bool)
    for origin in np.unique(origins).tolist():
        if not (cold := history.is_cold(origin)).all():
            borrowed[origins == origin] = cold[query.series[origins == origin]]
    return query.take(np.flatnonzero(~borrowed)) if 0 < borrowed.mean() < 0.5 else query


def _window(metadata: ModelMetadata) -> int:
    settings = metadata.settings
    return max(metadata.lookback_days // settings.calendar.period_days, Spans.of(settings).pause)
