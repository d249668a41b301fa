"""A series' profile: its target at each slot on recent days of the same kind."""

from dataclasses import dataclass

import numpy as np

from training.grid import Floats, weekday
from training.habits import is_raised
from training.history import History, SeriesDays, mean, otherwise, ratio
from training.model import Feature, Habits


@dataclass(frozen=True)
class Profile:
    past: Floats  # pair × day × slot: the targets, from the day before backwards
    kinds: Floats  # pair × day × dimension: where the day itself and each day before it lie among the kinds of day
    alike: Floats  # pair × day: 1 for a day of the same kind, nearly 0 for another
    weights: Floats  # pair × day: each day's part in the profile
    target: Floats  # pair × slot, as are the rest
    spread: Floats  # how far those days were from it
    scale: Floats  # the unit in which departures from it are measured


def build_profile(
    history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, today: dict[str, Floats]
) -> Profile:
    recipe = habits.recipe
    past = history.before(history.target, pairs, recipe.window_days).astype(float)
    kinds = _kinds(history, pairs, features, habits, today)
    alike = likeness(kinds)
    weights = faded(alike, recipe.slow_half_life)

    # A storm or an outage says little about the days after it, so days far from the rest count for less.
    oddness = otherwise(mean(np.abs(past - weighted(past, weights)[:, None]), axis=2), 0.0)
    usual_oddness = (oddness * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    weights = weights / (1 + otherwise(ratio(oddness, recipe.odd_day * usual_oddness), 0.0) ** 4)

    target = weighted(past, weights)
    if np.isnan(target).any():
        target = otherwise(target, _as_in_training(history, pairs, habits))
    spread = otherwise(weighted(np.abs(past - target[:, None]), weights), 0.0)
    scale = (spread.mean(axis=1, keepdims=True) if habits.signed else np.abs(target)) + habits.floor
    return Profile(past, kinds, alike, weights, target, spread, np.broadcast_to(scale, target.shape))


def likeness(kinds: Floats) -> Floats:
    """How like the first day each of the others is. Never quite 0, so that unlike days serve when there are no others."""
    alike: Floats = np.exp(-np.square(kinds[:, 1:] - kinds[:, :1]).sum(axis=2)) + 1e-4
    return alike


def faded(weights: Floats, half_life: float) -> Floats:
    return weights * 0.5 ** (np.arange(weights.shape[1]) / half_life)


def weighted(past: Floats, weights: Floats) -> Floats:
    """The weighted mean over days of what is there."""
    present = ~np.isnan(past)
    total = np.einsum("pds,pd->ps", np.where(present, past, np.float64(0)), weights)
    return ratio(total, np.einsum("pds,pd->ps", present.astype(float), weights))


def _kinds(
    history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, today: dict[str, Floats]
) -> Floats:
    points = np.array(habits.kinds)
    window = habits.recipe.window_days
    kinds: Floats = points[weekday(pairs.days[:, None] - np.arange(window + 1))]
    for shift, flag in zip(points[7:], (one for one in features if one.flag), strict=True):
        before = history.before(history.features[flag.name], pairs, window)
        raised = np.column_stack([is_raised(today[flag.name], flag), is_raised(before, flag)])
        kinds += raised[:, :, None] * shift
    return kinds


def _as_in_training(history: History, pairs: SeriesDays, habits: Habits) -> Floats:
    """The training data's last weeks at each series' level, for slots with no recent target."""
    week = np.array(habits.week)
    typical = float(np.median(list(habits.levels.values())))
    levels = np.array([habits.levels.get(name, typical) for name in history.series])[pairs.series, None]
    days = week[weekday(pairs.days)]
    usual: Floats = days - week.mean() + levels if habits.signed else days * levels / (week.mean() or 1.0)
    return usual
