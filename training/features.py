"""The `forecast` recipe's inputs for whole days: a profile of recent like days, and how this day differs from them."""

from dataclasses import dataclass

import numpy as np

from training.grid import Floats, weekday
from training.habits import is_raised
from training.history import History, SeriesDays, mean, median, otherwise, ratio
from training.model import Feature, Habits
from training.stand_ins import day_values


@dataclass(frozen=True)
class Inputs:
    """Every array is pair × slot, or broadcasts to it."""

    profile: Floats  # the target on recent like days
    scale: Floats  # the unit in which departures from the profile are measured
    spread: Floats  # how far those days were from the profile
    columns: dict[str, Floats]

    def matrix(self) -> Floats:
        table = np.empty((len(self.columns), *self.profile.shape))
        for place, column in enumerate(self.columns.values()):
            table[place] = column
        return table.reshape(len(self.columns), -1).T


def build_inputs(history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, blind: bool) -> Inputs:
    recipe = habits.recipe
    today = {one.name: day_values(history, one, pairs, blind) for one in features if one.varies}
    past = history.before(history.target, pairs, recipe.window_days).astype(float)
    kinds = _kinds(history, pairs, features, habits, today)
    distance = np.square(kinds[:, 1:] - kinds[:, :1]).sum(axis=2)
    alike = np.exp(-distance / recipe.kind_width) + 1e-4
    ages = np.arange(recipe.window_days)
    slow = alike * 0.5 ** (ages / recipe.slow_half_life)
    fast = alike * 0.5 ** (ages / recipe.fast_half_life)

    profile = _weighted(past, slow)
    if np.isnan(profile).any():
        profile = otherwise(profile, _usual(history, pairs, habits))
    spread = otherwise(_weighted(np.abs(past - profile[:, None]), slow), 0.0)
    scale = (spread.mean(axis=1, keepdims=True) if habits.signed else np.abs(profile)) + habits.floor
    scale = np.broadcast_to(scale, profile.shape)

    def departure(values: Floats) -> Floats:
        return (values - profile) / scale

    def day_departure(values: Floats) -> Floats:
        return mean(values - profile, axis=1)[:, None] / scale.mean(axis=1, keepdims=True)

    recent = _weighted(past, fast)
    same_weekday = mean(past[:, 6::7], axis=1)
    columns = {
        "slot": np.arange(profile.shape[1], dtype=float),
        "weekday": weekday(pairs.days)[:, None].astype(float),
        "kind": kinds[:, :1, 0],
        "kind yesterday": kinds[:, 1:2, 0],
        "profile": profile,
        "share of day": profile / scale.mean(axis=1, keepdims=True),
        "spread": spread / scale,
        "recent": departure(recent),
        "recent day": day_departure(recent),
        "same weekday": departure(same_weekday),
        "median": departure(
            median(np.where((alike > 0.3 * alike.max(axis=1, keepdims=True))[:, :, None], past, np.nan))
        ),
        "yesterday": departure(past[:, 0]),
        "last week": departure(past[:, 6]),
        "yesterday's day": day_departure(past[:, 0]),
        "last week's days": day_departure(mean(past[:, :7], axis=1)),
        "last value": (past[:, 0, -1:] - profile[:, -1:]) / scale[:, -1:],
    }
    for feature in features:
        if feature.varies:
            before = history.before(history.features[feature.name], pairs, recipe.window_days)
            columns |= _feature_columns(feature, today[feature.name], before, slow)
    return Inputs(profile, scale, spread, columns)


def _feature_columns(feature: Feature, values: Floats, before: Floats, weights: Floats) -> dict[str, Floats]:
    columns = {"": values}
    if feature.within_day:
        columns["before"] = np.column_stack([before[:, 0, -1], values[:, :-1]])
        columns["day"] = mean(values, axis=1)[:, None]
    if not feature.flag:
        columns["departure"] = values - _weighted(before.astype(float), weights)
    return {f"{feature.name}: {name}": column for name, column in columns.items()}


def _kinds(
    history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, today: dict[str, Floats]
) -> Floats:
    """Pair × day × dimension: where the day itself and each day before it lie among the kinds of day."""
    points = np.array(habits.kinds)
    window = habits.recipe.window_days
    kinds: Floats = points[weekday(pairs.days[:, None] - np.arange(window + 1))]
    for shift, flag in zip(points[7:], (one for one in features if one.flag), strict=True):
        before = history.before(history.features[flag.name], pairs, window)
        raised = np.column_stack([is_raised(today[flag.name], flag), is_raised(before, flag)])
        kinds += raised[:, :, None] * shift
    return kinds


def _weighted(past: Floats, weights: Floats) -> Floats:
    present = ~np.isnan(past)
    total = np.einsum("pds,pd->ps", np.where(present, past, 0.0), weights)
    return ratio(total, np.einsum("pds,pd->ps", present.astype(float), weights))


def _usual(history: History, pairs: SeriesDays, habits: Habits) -> Floats:
    """The training data's week at each series' level, for slots with no recent target."""
    week = np.array(habits.week)
    typical = float(np.median(list(habits.levels.values())))
    levels = np.array([habits.levels.get(name, typical) for name in history.series])[pairs.series, None]
    days = week[weekday(pairs.days)]
    usual: Floats = days - week.mean() + levels if habits.signed else days * levels / (week.mean() or 1.0)
    return usual
