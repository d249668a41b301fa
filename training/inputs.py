"""What the `forecast` recipe's estimators are given. Versions rely on these columns: a change is a new format."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from training.grid import Floats, Mask, weekday
from training.history import History, SeriesDays, mean, median, otherwise
from training.model import Feature, Habits
from training.profiles import Profile, build_profile, faded, likeness, weighted
from training.stand_ins import day_values

SLOT, WEEKDAY = 0, 1
_CELLS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Inputs:
    """One row for each slot of each pair."""

    table: Floats
    profile: Floats
    scale: Floats
    spread: Floats
    level: Floats  # the series' mean over the whole window
    circumstances: int  # this many columns, the first, hold the calendar, the level and the features as they are

    def __getitem__(self, keep: Mask) -> "Inputs":
        by_row = (self.table, self.profile, self.scale, self.spread, self.level)
        table, profile, scale, spread, level = (values[keep] for values in by_row)
        return Inputs(table, profile, scale, spread, level, self.circumstances)


def in_chunks(pairs: SeriesDays, slots: int) -> list[SeriesDays]:
    """Few enough at a time for their windows of past days to stay in the processor's cache."""
    size = max(1, _CELLS_AT_ONCE // slots)
    return [pairs[start : start + size] for start in range(0, len(pairs), size)]


def join(chunks: list[Inputs]) -> Inputs:
    by_row = [(one.table, one.profile, one.scale, one.spread, one.level) for one in chunks]
    table, profile, scale, spread, level = map(np.concatenate, zip(*by_row, strict=True))
    return Inputs(table, profile, scale, spread, level, chunks[0].circumstances)


def build_inputs(history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, blind: bool) -> Inputs:
    features = [feature for feature in features if feature.varies]
    today = {feature.name: day_values(history, feature, pairs, blind) for feature in features}
    profile = build_profile(history, pairs, features, habits, today)
    shape = profile.target.shape
    level = np.abs(otherwise(mean(profile.past, axis=(1, 2)), profile.target.mean(axis=1)))[:, None] + habits.floor

    circumstances = [*_calendar(pairs, profile), level]
    comparisons = [*_curve(profile), *_recent_days(profile, habits), *_yesterday(profile, habits)]
    if len(habits.levels) > 1:
        # Series have curves of their own, which the calendar alone cannot give.
        circumstances.append(profile.target / profile.scale.mean(axis=1, keepdims=True))
    for feature in features:
        before = history.before(history.features[feature.name], pairs, habits.recipe.window_days)
        circumstances += _course(feature, today[feature.name], before[:, 0])
        if not feature.flag:
            comparisons += _changes(today[feature.name], before, profile)

    table = np.empty((len(circumstances) + len(comparisons), *shape), dtype=np.float32)
    for place, column in enumerate(circumstances + comparisons):
        table[place] = column
    by_row = (profile.target, profile.scale, profile.spread, np.broadcast_to(level, shape))
    target, scale, spread, levels = (values.ravel() for values in by_row)
    return Inputs(table.reshape(len(table), -1).T, target, scale, spread, levels, len(circumstances))


def _calendar(pairs: SeriesDays, profile: Profile) -> list[Floats]:
    dates = pairs.days.astype("datetime64[D]")
    day_of_year = (dates - dates.astype("datetime64[Y]")).astype(float)
    slot = np.arange(profile.target.shape[1], dtype=float)
    kind, kind_yesterday = profile.kinds[:, :1, 0], profile.kinds[:, 1:2, 0]
    return [slot, weekday(pairs.days)[:, None].astype(float), day_of_year[:, None], kind, kind_yesterday]


def _curve(profile: Profile) -> list[Floats]:
    target, scale = profile.target, profile.scale
    earlier, later = np.column_stack([target[:, :1], target[:, :-1]]), _next(target)
    share_of_day = target / scale.mean(axis=1, keepdims=True)
    bend, slope = (earlier + later - 2 * target) / scale, (later - earlier) / scale
    return [target, share_of_day, profile.spread / scale, bend, slope]


def _recent_days(profile: Profile, habits: Habits) -> list[Floats]:
    """Other ways to read the past, each as its departure from the profile."""
    past, alike = profile.past, profile.alike
    like_days = np.where((alike > 0.3 * alike.max(axis=1, keepdims=True))[:, :21, None], past[:, :21], np.nan)
    lately = weighted(past, faded(alike, habits.recipe.fast_half_life))
    by_slot = [
        lately,
        weighted(past, faded(alike**3, 0.6)),
        weighted(past, alike),
        mean(past, axis=1),
        median(like_days),
        np.fmax.reduce(like_days, axis=1),
        past[:, 6],
        mean(past[:, 6::7], axis=1),
        median(past[:, 6::7]),
    ]
    by_day = [lately, mean(past[:, :7], axis=1), mean(past[:, 6::7], axis=1)]
    day_scale = profile.scale.mean(axis=1, keepdims=True)
    return [
        *((values - profile.target) / profile.scale for values in by_slot),
        *(mean(values - profile.target, axis=1)[:, None] / day_scale for values in by_day),
    ]


def _yesterday(profile: Profile, habits: Habits) -> list[Floats]:
    """How yesterday went against days of its own kind: by slot, in all, in its evening and at its very end."""
    weights = faded(likeness(profile.kinds[:, 1:]), habits.recipe.slow_half_life)
    usual = weighted(profile.past[:, 1:], weights)
    gap = profile.past[:, 0] - usual
    scale = profile.scale if habits.signed else np.abs(usual) + habits.floor
    slots = gap.shape[1]
    spans = (slots, _few_hours(slots), 1)
    return [gap / scale, *((mean(gap[:, -n:], axis=1) / mean(scale[:, -n:], axis=1))[:, None] for n in spans)]


def _course(feature: Feature, values: Floats, yesterday: Floats) -> list[Floats]:
    """The feature around each slot: rain an hour ago leaves wet roads, and rain on the way keeps people in."""
    if not feature.within_day:
        return [values]
    whole_day = mean(values, axis=1)[:, None]
    if feature.flag:
        return [values, whole_day]
    slots = values.shape[1]
    two_days = np.column_stack([yesterday, values])
    lately = mean(sliding_window_view(two_days, _few_hours(slots), axis=1)[:, -slots:], axis=2)
    return [values, whole_day, two_days[:, slots - 1 : -1], _next(values), lately]


def _changes(values: Floats, before: Floats, profile: Profile) -> list[Floats]:
    """The feature against the days that made the profile, which already holds the effect of their weather."""
    departure = values - weighted(before, profile.weights)
    return [departure, mean(departure, axis=1)[:, None], mean(values - before[:, 0], axis=1)[:, None]]


def _next(values: Floats) -> Floats:
    # The day's last slot repeats itself: the next day's values are not known yet.
    return np.column_stack([values[:, 1:], values[:, -1]])


def _few_hours(slots: int) -> int:
    return max(slots // 6, 1)
