"""The `forecast` recipe: blend the members' forecasts, then correct the level by the last days' errors."""

from typing import Any

import numpy as np

from training.grid import Floats
from training.habits import learn_habits
from training.history import History, SeriesDays, otherwise, ratio
from training.inputs import build_inputs, in_chunks, join
from training.members import fit_members, member_forecasts
from training.model import Feature, Habits, Recipe

_SHARES = {"trees": 0.47, "network": 0.35, "level": 0.18}
_ROWS_TO_BE_TRUSTED = {"trees": 0, "network": 100, "level": 100}
_ROWS_BEFORE_SAMPLING = 150_000
_MOST_ROWS = 600_000
_MOST_VALUES = 50_000_000


def fit_ensemble(
    history: History, features: list[Feature], recipe: Recipe, params: dict[str, Any]
) -> tuple[Habits, dict[str, Any]]:
    pairs = history.pairs_with_targets()
    habits = learn_habits(history, features, recipe, pairs)
    slots = history.target.shape[2]
    pairs = _sample(pairs, slots, len(features))
    inputs = join([build_inputs(history, chunk, features, habits, blind=False) for chunk in in_chunks(pairs, slots)])
    target = history.on(history.target, pairs).ravel()
    inputs, target = inputs[~np.isnan(target)], target[~np.isnan(target)]
    members = fit_members(inputs, target, habits, params)
    shares = {name: share for name, share in _SHARES.items() if name in members}
    # With few rows the shares add up to less than 1, and the profile has the rest.
    trust = {name: len(target) / (len(target) + _ROWS_TO_BE_TRUSTED[name]) for name in shares}
    shares = {name: share * trust[name] / sum(shares.values()) for name, share in shares.items()}
    return habits.model_copy(update={"shares": shares}), members


def forecast_days(
    history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, members: dict[str, Any], blind: bool
) -> tuple[Floats, list[Floats]]:
    """Pair × slot: the forecast, and the signs that it is a hard one."""
    feedback = np.array(habits.recipe.feedback)
    ages = np.arange(len(feedback) + 1)
    around, places = SeriesDays(pairs.series.repeat(len(ages)), (pairs.days[:, None] - ages).ravel()).distinct()
    places = places.reshape(len(pairs), len(ages))
    today, earlier = places[:, 0], places[:, 1:]
    blends = _blend(history, around, features, habits, members, blind=False)
    blend, scale, *signs = _blend(history, pairs, features, habits, members, blind) if blind else blends[:, today]

    # Only `earlier` is read from these, so no day is corrected by its own targets.
    errors = history.on(history.target, around) - blends[0]
    sizes = np.where(np.isnan(errors), 0.0, blends[1]).sum(axis=1)
    level_errors = np.nansum(errors, axis=1).clip(-sizes, sizes)
    total_errors = np.nansum(np.abs(errors), axis=1).clip(max=2 * sizes)
    evidence = (sizes[earlier] * feedback).sum(axis=1) / feedback.sum() + habits.recipe.chance_count * habits.whole
    correction = otherwise(ratio((level_errors[earlier] * feedback).sum(axis=1), evidence), 0.0)
    unrest = otherwise(ratio((total_errors[earlier] * feedback).sum(axis=1), evidence), 0.0)

    prediction = blend + correction[:, None] * scale
    if not habits.signed:
        prediction = prediction.clip(min=0)
    # The median of a count is a whole number, and the median is what makes the absolute error least.
    return prediction.round() if habits.whole else prediction, [*signs, unrest[:, None] * scale]


def _blend(
    history: History, pairs: SeriesDays, features: list[Feature], habits: Habits, members: dict[str, Any], blind: bool
) -> Floats:
    """Five arrays of pair × slot: the blend, its scale, the profile's spread, the way from it, and members' discord."""
    slots = history.target.shape[2]
    chunks = []
    for chunk in in_chunks(pairs, slots):
        inputs = build_inputs(history, chunk, features, habits, blind)
        forecasts = member_forecasts(inputs, habits, members)
        change = np.sum([share * (forecasts[name] - inputs.profile) for name, share in habits.shares.items()], axis=0)
        blend = inputs.profile + change
        scale = inputs.scale if habits.signed else np.abs(blend) + habits.floor
        discord = np.std(list(forecasts.values()), axis=0)
        chunks.append(np.stack([blend, scale, inputs.spread, np.abs(change), discord]))
    return np.concatenate(chunks, axis=1).reshape(5, len(pairs), slots)


def _sample(pairs: SeriesDays, slots: int, features: int) -> SeriesDays:
    """The days to fit on: not a series' first, which has no past, and no more than memory and accuracy call for."""
    has_past = np.diff(pairs.series, prepend=-1) == 0
    pairs = pairs[has_past] if has_past.any() else pairs
    columns = 30 + 8 * features
    rows = min(max(_ROWS_BEFORE_SAMPLING, len(pairs) * slots // 30), _MOST_ROWS, _MOST_VALUES // columns)
    return pairs[np.sort(np.random.default_rng(0).permutation(len(pairs))[: max(rows // slots, 1)])]
