"""Faults in a forecast's features: a frozen value, a changed unit, empty cells or new categories."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from lastgood_core.arrays import Floats, Mask, figure, nan_mean, nan_quantile
from lastgood_core.calendar import Calendar
from lastgood_scoring.column_checks import ColumnFault, first_fault, frozen_value, new_categories, repeats_beyond_chance
from lastgood_scoring.findings import Cause, Finding, joint_message
from lastgood_scoring.samples import DayAndBaseline, SampledColumn, sampled
from lastgood_scoring.window import HISTORY_DAYS, Window
from lastgood_scoring.wording import during, period_name
from lastgood_training.dataset import is_text

MIN_BASELINE = 14  # sound periods, so that daily data shows each weekday twice
# Features are mostly shared, as weather is, so a sample of this many series is enough.
MAX_SERIES = 25
SAMPLED_ROWS = 100  # a day, which is enough to measure the share of empty or new cells
MIN_ROWS_TO_BE_FLAT = 6  # Fewer rows of a day are often equal by chance.
# A feature that is flat on this share of days is daily, and only a run of equal days shows that it is frozen.
DAILY_FEATURE_SHARE = 0.5
# One flat day is a fault if even calm days change at this share of their steps, and hardly a day was flat before.
MIN_CALM_MOVES = 0.2
CALM_QUANTILE = 0.1
MOST_FLAT_DAYS = 1
# A bound that over this share of days reach, as rain does 0, is a usual value.
USUAL_BOUND_SHARE = 0.1
# But a feature that leaves its floor every day, and changes at this share of steps, should not stay there.
MIN_MOVES_OFF_A_FLOOR = 0.4
# A feature that is 0 throughout over this share of days comes in bursts, whose size says nothing of its unit.
BURSTY_SHARE = 0.1
# A feature that takes one step on this share of days, as calendars and prices do, has no usual move to judge by.
EQUAL_STEPS_SHARE = 0.5
# The threshold for a jump, in multiples of the 90th percentile of the feature's three-day changes.
JUMP_THRESHOLD = 3.5
LARGE_MOVE_QUANTILE = 0.9
PERIODS_BEFORE_A_JUMP = 5  # It is measured from their median, which follows the season and ignores one odd day.
TIMES_USUAL_HIGH = 2  # A day that overlaps the usual range has left it only if it peaks this much higher.
# A feature is in another unit at this factor under its smallest size, or twice it over its largest: spikes go upwards.
TIMES_OUT_OF_SCALE = 5.0


@dataclass(frozen=True)
class Daily:
    """One feature's statistics for each day. Each is the median over series."""

    rows: Floats
    low: Floats
    mean: Floats
    high: Floats
    moves: Floats
    """The share of a day's steps at which the value changed."""

    def __getitem__(self, days: slice | Mask) -> "Daily":
        return Daily(self.rows[days], self.low[days], self.mean[days], self.high[days], self.moves[days])


def daily_features(window: Window) -> dict[str, Daily]:
    """Daily statistics of each numeric feature."""
    names = [name for name, column in window.features.items() if not is_text(column)]
    if not (names and window.names):
        return {}
    every = -(-len(window.names) // MAX_SERIES)
    rows = np.flatnonzero(window.series % every == 0)
    cube = np.full((len(names), len(window.span), -(-len(window.names) // every), window.grid.slots), np.nan)
    values = np.array([window.features[name].to_numpy(dtype=float, na_value=np.nan)[rows] for name in names])
    cells = (window.days[rows], window.series[rows] // every, window.slots[rows])
    cube[(slice(None), *cells)] = np.where(np.isfinite(values), values, np.nan)
    count = (~np.isnan(cube)).sum(axis=3)
    figures = [
        np.where(count, count, np.nan),
        np.fmin.reduce(cube, axis=3),
        nan_mean(cube, axis=3),
        np.fmax.reduce(cube, axis=3),
        nan_mean(np.abs(np.sign(np.diff(cube, axis=3))), axis=3),
    ]
    pooled = nan_quantile(np.array(figures), 0.5, axis=3)
    return {name: Daily(*pooled[:, place]) for place, name in enumerate(names)}


def feature_findings(
    window: Window,
    days: Sequence[date],
    earlier: Sequence[Finding],
    trained_on: Mapping[str, Collection[str]] | None = None,
) -> list[Finding]:
    """Find frozen, rescaled, empty or new feature values on these days. Faulty days stay out of the baseline.

    `trained_on` gives the categories that the model knows, by feature.
    """
    found: dict[tuple[date, Cause], dict[str, str]] = defaultdict(dict)
    calendar = window.calendar
    faults = [one for one in earlier if one.watch == "features" and calendar.number(one.day) in window.span]
    for name, daily in daily_features(window).items():
        healthy = ~np.isnan(daily.mean)
        for finding in faults:
            if name in finding.subjects:
                healthy[window.place(finding.day)] = False
        for day in map(calendar.start, days):
            place = window.place(day)
            recent = slice(place - HISTORY_DAYS, place)
            if np.isnan(daily.mean[place]) or healthy[recent].sum() < MIN_BASELINE:
                continue
            usual, so_far = daily[recent][healthy[recent]], daily[recent.start : place + 1]
            if fault := _frozen(usual, so_far, day, calendar) or _drifted(usual, so_far, day, calendar):
                found[day, fault[0]][name] = f"The feature `{name}` {fault[1]}"
                healthy[place] = False
    for day, cause, name, sentence in _cell_faults(window, days, faults, trained_on or {}):
        found[day, cause][name] = sentence
    return [
        Finding(day, cause, tuple(sentences), True, joint_message(sentences))
        for (day, cause), sentences in found.items()
    ]


def _cell_faults(
    window: Window, days: Sequence[date], faults: Sequence[Finding], trained_on: Mapping[str, Collection[str]]
) -> Iterator[tuple[date, Cause, str, str]]:
    """Yield (day, cause, feature, sentence) for empty cells in any feature, and for new or frozen text.

    Only rows with a target are judged for empty cells, since a feature may not be known ahead.
    """
    order = np.argsort(window.days, kind="stable")
    by_day = np.split(order, np.flatnonzero(np.diff(window.days[order])) + 1)
    rows = np.concatenate([some[sampled(len(some), SAMPLED_ROWS)] for some in by_day])
    places, ahead = window.days[rows], np.isnan(window.target[rows])
    is_whole = np.array_equal(rows, np.arange(len(window.days)))
    for name, whole in window.features.items():
        cells = whole if is_whole else whole.iloc[rows]
        column = SampledColumn.of(cells, trained_on.get(name, ()))
        empty = np.isnan(column.values)
        if column.categories is None and not (empty & ~ahead).any():
            continue
        column, judged = replace(column, values=column.values[~(ahead & empty)]), places[~(ahead & empty)]
        faulty = [window.place(one.day) for one in faults if name in one.subjects]
        checks = () if column.categories is None else (frozen_value, new_categories)
        for day in map(window.calendar.start, days):
            place = window.place(day)
            seen = DayAndBaseline.of(column, judged, place, (judged >= place - HISTORY_DAYS) & ~np.isin(judged, faulty))
            if seen and (fault := first_fault(seen, checks)):
                faulty.append(place)
                when = during(day, window.calendar).capitalize()
                yield day, fault[0], name, f"{when}, the feature `{name}` {fault[1]}"


def _frozen(usual: Daily, so_far: Daily, day: date, calendar: Calendar) -> ColumnFault | None:
    value = so_far.high[-1]
    if so_far.low[-1] != value or _is_usual_bound(usual, value):
        return None
    flat = usual.low == usual.high
    if flat.mean() < DAILY_FEATURE_SHARE:
        varies = (
            nan_quantile(usual.moves, CALM_QUANTILE) >= MIN_CALM_MOVES
            and (flat & (usual.rows >= MIN_ROWS_TO_BE_FLAT)).sum() <= MOST_FLAT_DAYS
        )
        if not (varies and so_far.rows[-1] >= max(MIN_ROWS_TO_BE_FLAT, nan_quantile(usual.rows, 0.5) / 2)):
            return None
        spread = figure(float(nan_quantile(usual.high - usual.low, 0.5)))
        return "feature_frozen", f"is {figure(value)} all through {day}. On a usual day it moves by {spread}."
    same = (so_far.low == value) & (so_far.high == value)
    days = len(same) if same.all() else int(same[::-1].argmin())
    others = usual.mean[usual.high != value]
    if len(others) > len(usual.mean) / 2 and repeats_beyond_chance(others, days):
        often = "daily" if calendar.period == "day" else f"{calendar.period}ly"
        run = f"{days} {calendar.period}s, up to {period_name(day, calendar)}"
        return "feature_frozen", f"has been {figure(value)} for {run}. It usually changes {often}."
    return None


def _is_usual_bound(usual: Daily, value: float) -> bool:
    """Whether the value is a bound at which the feature often sits, as rain does at zero."""
    at_floor = value <= usual.low.min() and (usual.low == value).mean() > USUAL_BOUND_SHARE
    at_ceiling = value >= usual.high.max() and (usual.high == value).mean() > USUAL_BOUND_SHARE
    every_day = (
        (usual.low == value).all()
        and (usual.high > value).all()
        and nan_quantile(usual.moves, CALM_QUANTILE) > MIN_MOVES_OFF_A_FLOOR
    )
    return bool((at_floor or at_ceiling) and not every_day)


def _drifted(usual: Daily, so_far: Daily, day: date, calendar: Calendar) -> ColumnFault | None:
    low, middle, high = so_far.low[-1], so_far.mean[-1], so_far.high[-1]
    least, most = usual.low.min(), usual.high.max()
    if least <= low <= high <= most or ((usual.low == 0) & (usual.high == 0)).mean() > BURSTY_SHARE:
        return None
    size, sizes = max(abs(low), abs(high)), np.maximum(np.abs(usual.low), np.abs(usual.high))
    # A calendar feature such as the day of the year also drops sharply, but to a whole number.
    shrunk = least > 0 and size < sizes.min() / TIMES_OUT_OF_SCALE and size % 1 != 0
    far = shrunk or size > 2 * TIMES_OUT_OF_SCALE * sizes.max()
    steps = np.diff(usual.mean)
    if np.isclose(steps, nan_quantile(steps, 0.5)).mean() < EQUAL_STEPS_SHARE:
        large_move = nan_quantile(np.abs(usual.mean[3:] - usual.mean[:-3]), LARGE_MOVE_QUANTILE)
        jump = abs(middle - nan_quantile(usual.mean[-PERIODS_BEFORE_A_JUMP:], 0.5))
        outside = low > most or high < least or (middle > most and size > TIMES_USUAL_HIGH * most)
        far = far or (outside and jump > JUMP_THRESHOLD * large_move)
    if not far:
        return None
    values, before = f"runs from {figure(low)} to {figure(high)}", "weeks"
    if calendar.period != "day":
        values, before = f"is {figure(middle)}", f"{calendar.period}s"
    return "feature_drift", (
        f"{values} {during(day, calendar)}. In the {before} before it stayed between "
        f"{figure(least)} and {figure(most)}. Check whether its unit has changed."
    )
