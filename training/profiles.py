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
    past = _past(history, pairs, habits)
    kinds = _kinds(history, pairs, features, habits, today)
    alike = likeness(kinds)
    weights = faded(alike, recipe.slow_half_life)

    # A storm or an outage says little about the days after it, so days far from the rest count for less.
    oddness = otherwise(mean(np.abs(past - weighted(past, weights)[:, None]), axis=2), 0.0)
    usual_oddness = (oddness * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    weights = weights / (1 + otherwise(ratio(oddness, recipe.odd_day * usual_oddness), 0.0) ** 4)

    target = weighted(past, weights)
    if np.isnan(target).any():
        target = otherwise(target, _as_in_training(history, pairs, habits, past)[:, 0])
    spread = otherwise(weighted(np.abs(past - target[:, None]), weights), 0.0)
    scale = (spread.mean(axis=1, keepdims=True) if habits.signed else np.abs(target)) + habits.floor
    return Profile(past, kinds, alike, weights, target, spread, np.broadcast_to(scale, target.shape))


def likeness(kinds: Floats) -> Floats:
    """How like the first day each of the others is. Never 0, so that unlike days serve when there are no others."""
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


def _past(history: History, pairs: SeriesDays, habits: Habits) -> Floats:
    """A series that began on Saturday has no day like Monday yet, so it borrows the days that it lacks."""
    past = history.before(history.target, pairs, habits.recipe.window_days).astype(float)
    seen = ~np.isnan(past).all(axis=2)
    young = np.flatnonzero((seen.sum(axis=1) < 7) & ~seen[:, 6])
    if len(young):
        past[young] = otherwise(past[young], _as_in_training(history, pairs[young], habits, past[young])[:, 1:])
    return past


def _as_in_training(history: History, pairs: SeriesDays, habits: Habits, past: Floats) -> Floats:
    """The day and those before it as the training data's week has them, at the series' own level."""
    week = np.array(habits.week)
    week = week - week.mean() if habits.signed else otherwise(ratio(week, np.array(week.mean())), 1.0)
    days = week[weekday(pairs.days[:, None] - np.arange(past.shape[1] + 1))]
    seen_week = mean(np.where(np.isnan(past), np.nan, days[:, 1:]), axis=(1, 2))
    seen = mean(past, axis=(1, 2))
    recent = seen - seen_week if habits.signed else seen / np.maximum(seen_week, 0.05)
    trained = np.array([habits.levels.get(name, np.nan) for name in history.series])[pairs.series]
    # One wet day is a poor guide, so the level in training counts as two days more.
    days_seen = (~np.isnan(past)).mean(axis=2).sum(axis=1)
    level = otherwise((days_seen * recent + 2 * trained) / (days_seen + 2), otherwise(recent, trained))
    level = otherwise(level, float(np.median(list(habits.levels.values()))))[:, None, None]
    return days + level if habits.signed else days * level
