"""What the `forecast` recipe learns before its estimators: the target's scale, and which days are alike."""

import numpy as np

from training.grid import Floats, weekday
from training.history import History, SeriesDays, mean, otherwise
from training.model import Feature, Habits, Recipe

_PAIRS_TO_LEARN_FROM = 4000
_KIND_DIMENSIONS = 4
_LEVEL_DAYS = 14


def learn_habits(history: History, features: list[Feature], recipe: Recipe, pairs: SeriesDays) -> Habits:
    recent = history.target[:, -recipe.window_days :]
    overall = otherwise(mean(history.target, axis=(1, 2)), 0.0)
    levels = otherwise(mean(recent, axis=(1, 2)), overall)
    by_day = mean(recent, axis=0)
    usual_day = otherwise(mean(by_day, axis=0), float(levels.mean()))
    weekdays = weekday(history.first_day + np.arange(history.target.shape[1]))[-recipe.window_days :]
    week = [otherwise(mean(by_day[weekdays == day], axis=0), usual_day) for day in range(7)]

    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))[:_PAIRS_TO_LEARN_FROM]]
    targets = history.on(history.target, pairs)
    targets = targets[~np.isnan(targets)]
    whole = bool((targets == np.round(targets)).all())
    floor = max(0.03 * float(np.median(np.abs(targets))), 0.003 * float(np.abs(targets).mean()), 0.5 * whole) or 1.0
    signed = bool(np.nanmin(history.target) < 0)
    return Habits(
        recipe=recipe,
        signed=signed,
        whole=whole,
        floor=floor,
        kinds=_learn_kinds(history, features, pairs, floor, signed).tolist(),
        week=np.array(week).tolist(),
        levels=dict(zip(history.series, levels.tolist(), strict=True)),
    )


def is_raised(values: Floats, feature: Feature) -> Floats:
    """1 for each day on which a flag leaves its usual value."""
    raised: Floats = (np.abs(values - np.float32(feature.usual)) > 0).any(axis=-1).astype(float)
    return raised


def _learn_kinds(history: History, features: list[Feature], pairs: SeriesDays, floor: float, signed: bool) -> Floats:
    """Regress each day's curve on its weekday and flags, so that no calendar of weekends or holidays is built in."""
    past = history.before(history.target, pairs, _LEVEL_DAYS)
    usual = mean(past, axis=1)
    size = mean(np.abs(past - usual[:, None] if signed else past), axis=(1, 2)) + floor
    curves = otherwise((history.on(history.target, pairs) - usual) / size[:, None], 0.0).clip(-3, 3)
    flags = [is_raised(history.on(history.features[one.name], pairs), one) for one in features if one.flag]
    design = np.column_stack([np.eye(7)[weekday(pairs.days)], *flags])
    weighted = design.T * otherwise(size / np.nanmean(size), 0.0) if not np.isnan(size).all() else design.T
    effects = np.linalg.solve(weighted @ design + 0.5 * np.eye(design.shape[1]), weighted @ curves)
    explained = design @ effects
    directions = np.linalg.svd(explained, full_matrices=False)[2][:_KIND_DIMENSIONS].T
    # Distances are in units of the usual gap between two days' expected curves, unless that gap is lost in noise.
    noise = np.square((curves - explained) @ directions).sum(axis=1).mean()
    unit = np.sqrt(0.5 * (np.eye(7)[weekday(pairs.days)] @ effects[:7] @ directions).var(axis=0).sum() + 0.1 * noise)
    kinds: Floats = effects @ directions / (unit or 1.0)
    return kinds
