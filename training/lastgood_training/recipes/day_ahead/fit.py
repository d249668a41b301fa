"""Fits the day-ahead blend: first the target's scale and which days are alike, then the three estimators."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from lastgood_training.arrays import Floats, fill_nan, nan_mean
from lastgood_training.encoding import learn_feature, numbers
from lastgood_training.grid import infer_grid, weekday
from lastgood_training.metadata import Feature, Grid
from lastgood_training.panel import (
    IMPUTATION_DAYS,
    Panel,
    SeriesDays,
    for_training,
    learn_imputation,
)
from lastgood_training.recipes import estimators
from lastgood_training.recipes.day_ahead.inputs import (
    Constants,
    DayAheadState,
    Inputs,
    build_inputs,
    in_chunks,
    is_raised,
    join,
)
from lastgood_training.recipes.day_ahead.model import DayAheadModel, network_inputs
from lastgood_training.recipes.estimators import fit_estimator
from lastgood_training.settings import Settings

_SHARES = {"trees": 0.47, "network": 0.35, "level": 0.18}
_ROWS_TO_BE_TRUSTED = {"trees": 0, "network": 100, "level": 100}
_ROWS_BEFORE_SAMPLING = 150_000
_MOST_ROWS = 600_000
_MOST_VALUES = 50_000_000
_PAIRS_TO_LEARN_FROM = 4000
_KIND_DIMENSIONS = 4
_LEVEL_DAYS = 14
_USUAL_ROWS = 16_000
_ROWS_FOR_A_LINE = 150_000
_BINS = 48


class DayAheadRecipe:
    refits = True
    libraries = estimators.LIBRARIES

    def check(self, settings: Settings) -> None:
        estimators.new_estimator(settings)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> DayAheadModel:
        target, grid, constants = numbers(rows[settings.target]), infer_grid(rows, settings), Constants()
        features = [learn_feature(rows[name], order_by=target) for name in settings.features]
        with estimators.threads_for(len(rows)):
            history = for_training(rows, settings, features, grid, max(constants.window_days, IMPUTATION_DAYS))
            state = _learn_state(history, learn_imputation(history, features), grid, constants)
            return DayAheadModel(settings, *_fit_blend(history, state, settings.params))

    def load(self, files: Mapping[str, bytes], settings: Settings) -> DayAheadModel:
        return DayAheadModel(settings, *estimators.load(files, DayAheadState))


RECIPE = DayAheadRecipe()


def _fit_blend(history: Panel, state: DayAheadState, params: dict[str, Any]) -> tuple[DayAheadState, dict[str, Any]]:
    pairs, features = history.pairs_with_targets(), state.features
    slots = history.target.shape[2]
    pairs = _sample(pairs, slots, len(features))
    inputs = join(
        [build_inputs(history, chunk, features, state, without_features=False) for chunk in in_chunks(pairs, slots)]
    )
    target = history.on(history.target, pairs).ravel()
    inputs, target = inputs[~np.isnan(target)], target[~np.isnan(target)]
    members = _fit_members(inputs, target, state, params)
    shares = {name: share for name, share in _SHARES.items() if name in members}
    # With few rows the shares add up to less than 1, and the profile has the rest.
    trust = {name: len(target) / (len(target) + _ROWS_TO_BE_TRUSTED[name]) for name in shares}
    shares = {name: share * trust[name] / sum(shares.values()) for name, share in shares.items()}
    return state.model_copy(update={"shares": shares}), members


def _sample(pairs: SeriesDays, slots: int, features: int) -> SeriesDays:
    """The days to fit on: not a series' first, which has no past, and no more than memory and accuracy call for."""
    has_past = np.diff(pairs.series, prepend=-1) == 0
    pairs = pairs[has_past] if has_past.any() else pairs
    columns = 30 + 8 * features
    rows = min(max(_ROWS_BEFORE_SAMPLING, len(pairs) * slots // 30), _MOST_ROWS, _MOST_VALUES // columns)
    return pairs[np.sort(np.random.default_rng(0).permutation(len(pairs))[: max(rows // slots, 1)])]


def _learn_state(history: Panel, features: list[Feature], grid: Grid, constants: Constants) -> DayAheadState:
    pairs = history.pairs_with_targets()
    recent = history.target[:, -constants.window_days :]
    overall = fill_nan(nan_mean(history.target, axis=(1, 2)), 0.0)
    levels = fill_nan(nan_mean(recent, axis=(1, 2)), overall)
    by_day = nan_mean(recent, axis=0)
    usual_day = fill_nan(nan_mean(by_day, axis=0), float(levels.mean()))
    weekdays = weekday(history.first_day + np.arange(history.target.shape[1]))[-constants.window_days :]
    week = [fill_nan(nan_mean(by_day[weekdays == day], axis=0), usual_day) for day in range(7)]

    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))[:_PAIRS_TO_LEARN_FROM]]
    targets = history.on(history.target, pairs)
    targets = targets[~np.isnan(targets)]
    whole = bool((targets == np.round(targets)).all())
    floor = max(0.03 * float(np.median(np.abs(targets))), 0.003 * float(np.abs(targets).mean()), 0.5 * whole) or 1.0
    signed = bool(np.nanmin(history.target) < 0)
    return DayAheadState(
        constants=constants,
        signed=signed,
        whole=whole,
        floor=floor,
        features=features,
        grid=grid,
        day_type_embedding=_embed_day_types(history, features, pairs, floor, signed).tolist(),
        week=np.array(week).tolist(),
        levels=dict(zip(history.series, levels.tolist(), strict=True)),
    )


def _embed_day_types(history: Panel, features: list[Feature], pairs: SeriesDays, floor: float, signed: bool) -> Floats:
    """Regress each day's curve on its weekday and flags, so that no calendar of weekends or holidays is built in."""
    past = history.before(history.target, pairs, _LEVEL_DAYS)
    usual = nan_mean(past, axis=1)
    size = nan_mean(np.abs(past - usual[:, None] if signed else past), axis=(1, 2)) + floor
    curves = fill_nan((history.on(history.target, pairs) - usual) / size[:, None], 0.0).clip(-3, 3)
    flags = [is_raised(history.on(history.features[one.name], pairs), one) for one in features if one.flag]
    design = np.column_stack([np.eye(7)[weekday(pairs.days)], *flags])
    scaled = design.T * fill_nan(size / np.nanmean(size), 0.0) if not np.isnan(size).all() else design.T
    effects = np.linalg.solve(scaled @ design + 0.5 * np.eye(design.shape[1]), scaled @ curves)
    explained = design @ effects
    directions = np.linalg.svd(explained, full_matrices=False)[2][:_KIND_DIMENSIONS].T
    # Distances are in units of the usual gap between two days' expected curves, unless that gap is lost in noise.
    noise = np.square((curves - explained) @ directions).sum(axis=1).mean()
    unit = np.sqrt(0.5 * (np.eye(7)[weekday(pairs.days)] @ effects[:7] @ directions).var(axis=0).sum() + 0.1 * noise)
    day_types: Floats = effects @ directions / (unit or 1.0)
    return day_types


def _fit_members(inputs: Inputs, target: Floats, state: DayAheadState, params: dict[str, Any]) -> dict[str, Any]:
    departure = _departure(target, inputs, state)
    # Weighted by its scale, an error in the departure counts as much as the error in the target that it causes.
    weights = inputs.scale / inputs.scale.mean()
    some = np.sort(np.random.default_rng(0).permutation(len(target))[:_ROWS_FOR_A_LINE])
    scaler = fit_estimator(StandardScaler(), inputs.table[some], target[some])
    smooth = network_inputs(inputs.table, scaler, state)
    network = _fit_network(smooth, departure - 1, weights)
    line = Ridge(alpha=100 + len(target) / 1000).fit(smooth[some], departure[some], sample_weight=weights[some])
    robust_weights = _huber_weights(weights, departure - line.predict(smooth), 4.0)
    del smooth

    table = _coarse(inputs.table)
    doublings = float(np.clip(np.log2(len(target) / _USUAL_ROWS), 0, 5))
    leaves = 24 + int(8 * doublings)
    trees = _boosting(params, max_iter=100 + int(15 * doublings), max_leaf_nodes=leaves, max_features=0.3)
    members = {"scaler": scaler, "network": network}
    members["trees"] = fit_estimator(trees, table, departure, sample_weight=robust_weights)
    if not state.signed and target.any():
        level = _boosting(
            params, loss="poisson", max_iter=60, max_leaf_nodes=leaves, max_features=0.5, learning_rate=0.2
        )
        options = {"sample_weight": inputs.level / inputs.level.mean()}
        members["level"] = fit_estimator(level, table[:, : inputs.context_columns], target / inputs.level, **options)
    return members


def _departure(target: Floats, inputs: Inputs, state: DayAheadState) -> Floats:
    """1 on the profile. The root evens out a count's noise, and makes a squared error aim near the median."""
    relative = 1 + (target - inputs.profile) / inputs.scale
    departure: Floats = relative.clip(-7, 9) if state.signed else np.sqrt(relative.clip(0, 9))
    return departure


def _boosting(params: dict[str, Any], **ours: Any) -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(**{"early_stopping": False, "random_state": 0} | ours | params)


def _coarse(table: Floats) -> Floats:
    """Each value moved to the nearest of a few quantiles: scikit-learn's own sample-weight binning outlasts the fit."""
    coarse = np.array(table, dtype=float, order="F")
    for column in coarse.T:
        present = ~np.isnan(column)
        ordered = np.sort(column[present])
        if len(np.unique(ordered)) > 2 * _BINS:
            marks = np.unique(ordered[((np.arange(_BINS) + 0.5) / _BINS * len(ordered)).astype(int)])
            column[present] = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, column[present])]
    return coarse


def _fit_network(smooth: Floats, change: Floats, weights: Floats) -> MLPRegressor:
    size = len(change) / _USUAL_ROWS
    unit = float(np.sqrt(np.average(np.square(change), weights=weights))) or 1.0
    standard = (change / unit).astype(np.float32)
    network = MLPRegressor(
        hidden_layer_sizes=(64, 32),
        alpha=1.5 / np.sqrt(max(size, 1.0)),
        batch_size=int(np.clip(len(change) // 8, 1, 256)),
        n_iter_no_change=1000,
        warm_start=True,
        random_state=0,
    )
    robust_weights = weights
    for passes, rate in ((7, 0.004), (4, 0.002), (3, 0.0005)):
        network.set_params(max_iter=round(passes * np.clip(size**-0.25, 0.5, 2)), learning_rate_init=rate)
        with warnings.catch_warnings(record=True, action="always") as raised:
            network.fit(smooth, standard, sample_weight=robust_weights)
        # scikit-learn turns Ctrl-C into a warning and returns a half-fitted network.
        if any("interrupted" in str(warning.message) for warning in raised or []):
            raise KeyboardInterrupt
        robust_weights = _huber_weights(weights, standard - network.predict(smooth), 1.0)
    network.coefs_[-1] *= unit
    network.intercepts_[-1] *= unit
    # Of no use to a stored model, and three times its size.
    del network._optimizer
    return network


def _huber_weights(weights: Floats, errors: Floats, tolerance: float) -> Floats:
    """Weights under which errors beyond `tolerance` times the median count by their size, not by its square."""
    sizes = np.abs(errors)
    usual = max(float(np.median(sizes)), 0.3 * float(sizes.mean())) or 1.0
    calm = weights / np.maximum(sizes, tolerance * usual)
    return np.asarray(calm / calm.mean())
