"""What the day-ahead estimators are given: a seasonal profile, and lags and features relative to it.

A series' profile is its target at each slot on recent days of the same type.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lastgood.registry.format_1.history import (
    DayFeature,
    DayPanel,
    SeriesDays,
    imputed,
    nan_median_low,
)
from lastgood_core.arrays import Floats, fill_nan, nan_mean, ratio
from lastgood_training.grid import weekday
from lastgood_training.metadata import Grid, Stored

SLOT, WEEKDAY = 0, 1
_CELLS_AT_ONCE = 10_000


class Constants(Stored):
    """The day-ahead recipe's tuning constants. A version stores its own, so new defaults never change it."""

    window_days: int = 35
    slow_half_life: float = 9.0  # days
    fast_half_life: float = 2.5
    odd_day: float = 1.5  # a day this many times as far from the profile as usual counts half
    feedback: tuple[float, ...] = (0.2, 0.1, 0.08, 0.06, 0.05)  # the share fed back of each last day's level error
    chance_count: float = 20.0  # for a day with this small a total, half of that error is put down to chance


class DayAheadState(Stored):
    """What a day-ahead model has learned, apart from its estimators."""

    features: list[DayFeature]
    grid: Grid
    constants: Constants
    signed: bool  # some targets are negative, so ratios mean nothing
    whole: bool  # every target is a whole number
    floor: float  # added to every scale, so that a quiet hour has one
    day_type_embedding: list[list[float]]  # a point for each weekday, then a shift for each flag
    week: list[list[float]]  # the mean target by weekday and slot, for a series with no recent history
    levels: dict[str, float]  # each series' mean target
    shares: dict[str, float] = {}  # each estimator's share of the forecast


def is_raised(values: Floats, feature: DayFeature) -> Floats:
    """1 for each day on which a flag feature, such as a holiday, differs from its usual value at any time, else 0."""
    raised: Floats = (np.abs(values - np.float32(feature.typical)) > 0).any(axis=-1).astype(float)
    return raised


@dataclass(frozen=True)
class Profile:
    """The usual target at each time of day, for pairs of a series and a day, with the recent days behind it."""

    past: Floats  # pair × day × slot: the targets, from the day before backwards
    day_types: Floats  # pair × day × dimension: where the day itself and each day before it lie in the embedding
    similarity: Floats  # pair × day: 1 for a day of the same type, nearly 0 for another
    weights: Floats  # pair × day: each day's part in the profile
    target: Floats  # pair × slot, as are the rest
    spread: Floats  # how far those days were from it
    scale: Floats  # the unit in which departures from it are measured


def build_profile(
    history: DayPanel, pairs: SeriesDays, features: list[DayFeature], state: DayAheadState, today: dict[str, Floats]
) -> Profile:
    constants = state.constants
    past = _past(history, pairs, state)
    day_types = _day_types(history, pairs, features, state, today)
    similarity = similarities(day_types)
    weights = decayed(similarity, constants.slow_half_life)

    # A storm or an outage says little about the days after it, so days far from the rest count for less.
    oddness = fill_nan(nan_mean(np.abs(past - weighted_mean(past, weights)[:, None]), axis=2), 0.0)
    usual_oddness = (oddness * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    weights = weights / (1 + fill_nan(ratio(oddness, constants.odd_day * usual_oddness), 0.0) ** 4)

    target = weighted_mean(past, weights)
    if np.isnan(target).any():
        target = fill_nan(target, _as_in_training(history, pairs, state, past)[:, 0])
    spread = fill_nan(weighted_mean(np.abs(past - target[:, None]), weights), 0.0)
    scale = (spread.mean(axis=1, keepdims=True) if state.signed else np.abs(target)) + state.floor
    return Profile(past, day_types, similarity, weights, target, spread, np.broadcast_to(scale, target.shape))


def similarities(day_types: Floats) -> Floats:
    """A Gaussian kernel between the first day and each other. Never 0, so that unlike days serve as a last resort."""
    similarity: Floats = np.exp(-np.square(day_types[:, 1:] - day_types[:, :1]).sum(axis=2)) + 1e-4
    return similarity


def decayed(weights: Floats, half_life: float) -> Floats:
    return weights * 0.5 ** (np.arange(weights.shape[1]) / half_life)


def weighted_mean(past: Floats, weights: Floats) -> Floats:
    """Average `past` (series-day × past day × time of day) over its past days with these weights, ignoring NaN."""
    present = ~np.isnan(past)
    total = np.einsum("pds,pd->ps", np.where(present, past, np.float64(0)), weights)
    return ratio(total, np.einsum("pds,pd->ps", present.astype(float), weights))


def _day_types(
    history: DayPanel, pairs: SeriesDays, features: list[DayFeature], state: DayAheadState, today: dict[str, Floats]
) -> Floats:
    points = np.array(state.day_type_embedding)
    window = state.constants.window_days
    day_types: Floats = points[weekday(pairs.days[:, None] - np.arange(window + 1))]
    for shift, flag in zip(points[7:], (one for one in features if one.flag), strict=True):
        before = history.before(history.features[flag.name], pairs, window)
        raised = np.column_stack([is_raised(today[flag.name], flag), is_raised(before, flag)])
        day_types += raised[:, :, None] * shift
    return day_types


def _past(history: DayPanel, pairs: SeriesDays, state: DayAheadState) -> Floats:
    """The targets of the days before each series-day pair, latest first, as pair × day × time of day.

    For a series under a week old, gaps are filled from the mean week of the training data.
    """
    past = history.before(history.target, pairs, state.constants.window_days).astype(float)
    seen = ~np.isnan(past).all(axis=2)
    young = np.flatnonzero((seen.sum(axis=1) < 7) & ~seen[:, 6])
    if len(young):
        past[young] = fill_nan(past[young], _as_in_training(history, pairs[young], state, past[young])[:, 1:])
    return past


def _as_in_training(history: DayPanel, pairs: SeriesDays, state: DayAheadState, past: Floats) -> Floats:
    """Stand-in targets for the day and those before it: training's mean week, scaled to the series' own level."""
    week = np.array(state.week)
    week = week - week.mean() if state.signed else fill_nan(ratio(week, np.array(week.mean())), 1.0)
    days = week[weekday(pairs.days[:, None] - np.arange(past.shape[1] + 1))]
    seen_week = nan_mean(np.where(np.isnan(past), np.nan, days[:, 1:]), axis=(1, 2))
    seen = nan_mean(past, axis=(1, 2))
    recent = seen - seen_week if state.signed else seen / np.maximum(seen_week, 0.05)
    trained = np.array([state.levels.get(name, np.nan) for name in history.series])[pairs.series]
    # One wet day is a poor guide, so the level in training counts as two days more.
    days_seen = (~np.isnan(past)).mean(axis=2).sum(axis=1)
    level = fill_nan((days_seen * recent + 2 * trained) / (days_seen + 2), fill_nan(recent, trained))
    level = fill_nan(level, float(np.median(list(state.levels.values()))))[:, None, None]
    return days + level if state.signed else days * level


@dataclass(frozen=True)
class DayInputs:
    """The day-ahead estimators' input table, with a row for each series, day and time of day.

    It comes with each row's usual target (`profile`) and the scales that the inputs are relative to.
    """

    table: Floats
    profile: Floats
    scale: Floats
    spread: Floats
    level: Floats  # the series' mean over the whole window
    context_columns: int  # this many columns, the first, hold the calendar, the level and the features as they are


def in_chunks(pairs: SeriesDays, slots: int) -> list[SeriesDays]:
    """Split the pairs into chunks whose windows of past days fit in the processor's cache."""
    size = max(1, _CELLS_AT_ONCE // slots)
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]


def build_inputs(
    history: DayPanel, pairs: SeriesDays, features: list[DayFeature], state: DayAheadState, without_features: bool
) -> DayInputs:
    features = [feature for feature in features if feature.varies]
    today = {feature.name: imputed(history, feature, pairs, without_features) for feature in features}
    profile = build_profile(history, pairs, features, state, today)
    shape = profile.target.shape
    level = np.abs(fill_nan(nan_mean(profile.past, axis=(1, 2)), profile.target.mean(axis=1)))[:, None] + state.floor

    context_columns = [*_calendar(pairs, profile), level]
    comparisons = [*_curve(profile), *_recent_days(profile, state), *_yesterday(profile, state)]
    if len(state.levels) > 1:
        # Series have curves of their own, which the calendar alone cannot give.
        context_columns.append(profile.target / profile.scale.mean(axis=1, keepdims=True))
    for feature in features:
        before = history.before(history.features[feature.name], pairs, state.constants.window_days)
        context_columns += _lags_and_leads(feature, today[feature.name], before[:, 0])
        if not feature.flag:
            comparisons += _changes(today[feature.name], before, profile)

    table = np.empty((len(context_columns) + len(comparisons), *shape), dtype=np.float32)
    for place, column in enumerate(context_columns + comparisons):
        table[place] = column
    by_row = (profile.target, profile.scale, profile.spread, np.broadcast_to(level, shape))
    target, scale, spread, levels = (values.ravel() for values in by_row)
    return DayInputs(table.reshape(len(table), -1).T, target, scale, spread, levels, len(context_columns))


def _calendar(pairs: SeriesDays, profile: Profile) -> list[Floats]:
    dates = pairs.days.astype("datetime64[D]")
    day_of_year = (dates - dates.astype("datetime64[Y]")).astype(float)
    slot = np.arange(profile.target.shape[1], dtype=float)
    kind, kind_yesterday = profile.day_types[:, :1, 0], profile.day_types[:, 1:2, 0]
    return [slot, weekday(pairs.days)[:, None].astype(float), day_of_year[:, None], kind, kind_yesterday]


def _curve(profile: Profile) -> list[Floats]:
    target, scale = profile.target, profile.scale
    earlier, later = np.column_stack([target[:, :1], target[:, :-1]]), _next(target)
    share_of_day = target / scale.mean(axis=1, keepdims=True)
    bend, slope = (earlier + later - 2 * target) / scale, (later - earlier) / scale
    return [target, share_of_day, profile.spread / scale, bend, slope]


def _recent_days(profile: Profile, state: DayAheadState) -> list[Floats]:
    """Input columns that summarise past days in other ways (means, medians, lags), as departures from the profile."""
    past, similarity = profile.past, profile.similarity
    like_days = np.where((similarity > 0.3 * similarity.max(axis=1, keepdims=True))[:, :21, None], past[:, :21], np.nan)
    lately = weighted_mean(past, decayed(similarity, state.constants.fast_half_life))
    by_slot = [
        lately,
        weighted_mean(past, decayed(similarity**3, 0.6)),
        weighted_mean(past, similarity),
        nan_mean(past, axis=1),
        nan_median_low(like_days),
        np.fmax.reduce(like_days, axis=1),
        past[:, 6],
        nan_mean(past[:, 6::7], axis=1),
        nan_median_low(past[:, 6::7]),
    ]
    by_day = [lately, nan_mean(past[:, :7], axis=1), nan_mean(past[:, 6::7], axis=1)]
    day_scale = profile.scale.mean(axis=1, keepdims=True)
    return [
        *((values - profile.target) / profile.scale for values in by_slot),
        *(nan_mean(values - profile.target, axis=1)[:, None] / day_scale for values in by_day),
    ]


def _yesterday(profile: Profile, state: DayAheadState) -> list[Floats]:
    """Input columns for yesterday's departure from days like it: by slot, in all, in its evening and at its end."""
    weights = decayed(similarities(profile.day_types[:, 1:]), state.constants.slow_half_life)
    usual = weighted_mean(profile.past[:, 1:], weights)
    gap = profile.past[:, 0] - usual
    scale = profile.scale if state.signed else np.abs(usual) + state.floor
    slots = gap.shape[1]
    spans = (slots, _few_hours(slots), 1)
    return [gap / scale, *((nan_mean(gap[:, -n:], axis=1) / nan_mean(scale[:, -n:], axis=1))[:, None] for n in spans)]


def _lags_and_leads(feature: DayFeature, values: Floats, yesterday: Floats) -> list[Floats]:
    """Input columns for a feature around each slot: its value, the day's mean, a lag, a lead and a rolling mean."""
    if not feature.within_day:
        return [values]
    whole_day = nan_mean(values, axis=1)[:, None]
    if feature.flag:
        return [values, whole_day]
    slots = values.shape[1]
    two_days = np.column_stack([yesterday, values])
    lately = nan_mean(sliding_window_view(two_days, _few_hours(slots), axis=1)[:, -slots:], axis=2)
    return [values, whole_day, two_days[:, slots - 1 : -1], _next(values), lately]


def _changes(values: Floats, before: Floats, profile: Profile) -> list[Floats]:
    """Input columns for a feature's change from its usual value on similar recent days, and from yesterday."""
    departure = values - weighted_mean(before, profile.weights)
    return [departure, nan_mean(departure, axis=1)[:, None], nan_mean(values - before[:, 0], axis=1)[:, None]]


def _next(values: Floats) -> Floats:
    # The day's last slot repeats itself: the next day's values are not known yet.
    return np.column_stack([values[:, 1:], values[:, -1]])


def _few_hours(slots: int) -> int:
    return max(slots // 6, 1)
