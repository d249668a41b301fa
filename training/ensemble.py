"""The `forecast` recipe's estimators: fitting them, and blending what they say."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from training.features import build_inputs
from training.grid import Floats
from training.habits import learn_habits
from training.history import History, SeriesDays
from training.model import Feature, Habits, Recipe
from training.plain import fit_estimator


def fit_ensemble(
    history: History, features: list[Feature], recipe: Recipe, params: dict[str, Any]
) -> tuple[Habits, dict[str, Any]]:
    pairs = history.pairs_with_targets()
    habits = learn_habits(history, features, recipe, pairs)
    pairs = pairs[np.sort(np.random.default_rng(0).permutation(len(pairs))[:10000])]
    inputs = build_inputs(history, pairs, features, habits, blind=False)
    target = ((history.on(history.target, pairs) - inputs.profile) / inputs.scale).ravel()
    keep = ~np.isnan(target)
    matrix = inputs.matrix()[keep]
    options = {"max_iter": 120, "early_stopping": False, "random_state": 0, "max_bins": 31, "max_features": 0.3}
    estimator = HistGradientBoostingRegressor(**options | params)
    weights = inputs.scale.ravel()[keep]
    fit_estimator(estimator, matrix, target[keep].clip(-5, 5), sample_weight=weights / weights.mean())
    return habits.model_copy(update={"members": {"ratio": 1.0}}), {"ratio": estimator}


def forecast_days(
    history: History,
    pairs: SeriesDays,
    features: list[Feature],
    habits: Habits,
    estimators: dict[str, Any],
    blind: bool,
) -> tuple[Floats, list[Floats]]:
    """Pair × slot: the forecast, and the signs that it is a hard one."""
    inputs = build_inputs(history, pairs, features, habits, blind)
    change = estimators["ratio"].predict(inputs.matrix()).reshape(inputs.profile.shape) * inputs.scale
    prediction = inputs.profile + change
    if not habits.signed:
        prediction = prediction.clip(0)
    return prediction, [inputs.spread, np.abs(change)]
