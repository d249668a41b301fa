"""The three estimators of the `forecast` recipe, which err in different ways: how each is fitted and read.

`trees` and `network` learn how a day departs from its profile. `level` ignores the profile, and learns the target as a
multiple of the series' recent mean from the calendar and the features.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler

from training.grid import Floats
from training.inputs import SLOT, WEEKDAY, Inputs
from training.model import Habits
from training.plain import fit_estimator

_USUAL_ROWS = 16_000
_ROWS_FOR_A_LINE = 150_000
_BINS = 48
_HARMONICS = np.arange(1, 5)


def fit_members(inputs: Inputs, target: Floats, habits: Habits, params: dict[str, Any]) -> dict[str, Any]:
    departure = _departure(target, inputs, habits)
    # Weighted by its scale, an error in the departure counts as much as the error in the target that it causes.
    weights = inputs.scale / inputs.scale.mean()
    some = np.sort(np.random.default_rng(0).permutation(len(target))[:_ROWS_FOR_A_LINE])
    scaler = fit_estimator(StandardScaler(), inputs.table[some], target[some])
    smooth = _smooth(inputs.table, scaler, habits)
    network = _fit_network(smooth, departure - 1, weights)
    line = Ridge(alpha=100 + len(target) / 1000).fit(smooth[some], departure[some], sample_weight=weights[some])
    calm_weights = _calmed(weights, departure - line.predict(smooth), 4.0)
    del smooth

    table = _coarse(inputs.table)
    doublings = float(np.clip(np.log2(len(target) / _USUAL_ROWS), 0, 5))
    leaves = 24 + int(8 * doublings)
    trees = _boosting(params, max_iter=100 + int(15 * doublings), max_leaf_nodes=leaves, max_features=0.3)
    members = {"scaler": scaler, "network": network}
    members["trees"] = fit_estimator(trees, table, departure, sample_weight=calm_weights)
    if not habits.signed and target.any():
        level = _boosting(
            params, loss="poisson", max_iter=60, max_leaf_nodes=leaves, max_features=0.5, learning_rate=0.2
        )
        options = {"sample_weight": inputs.level / inputs.level.mean()}
        members["level"] = fit_estimator(level, table[:, : inputs.circumstances], target / inputs.level, **options)
    return members


def member_forecasts(inputs: Inputs, habits: Habits, members: dict[str, Any]) -> dict[str, Floats]:
    table = inputs.table.astype(float)
    # Rounded, because the last digits of a matrix product depend on how many rows are asked for at once.
    by_network = 1 + members["network"].predict(_smooth(table, members["scaler"], habits)).round(7)
    forecasts = {
        "trees": _target(members["trees"].predict(table), inputs, habits),
        "network": _target(by_network, inputs, habits),
    }
    if "level" in members:
        forecasts["level"] = members["level"].predict(table[:, : inputs.circumstances]) * inputs.level
    return forecasts


def _departure(target: Floats, inputs: Inputs, habits: Habits) -> Floats:
    """1 on the profile. The root evens out a count's noise, and makes a squared error aim near the median."""
    relative = 1 + (target - inputs.profile) / inputs.scale
    departure: Floats = relative.clip(-7, 9) if habits.signed else np.sqrt(relative.clip(0, 9))
    return departure


def _target(departure: Floats, inputs: Inputs, habits: Habits) -> Floats:
    relative = departure.clip(-7, 9) if habits.signed else np.square(departure.clip(0, 3))
    target: Floats = inputs.profile + (relative - 1) * inputs.scale
    return target


def _boosting(params: dict[str, Any], **ours: Any) -> HistGradientBoostingRegressor:
    return HistGradientBoostingRegressor(**{"early_stopping": False, "random_state": 0} | ours | params)


def _coarse(table: Floats) -> Floats:
    """Each value moved to the nearest of a few quantiles: scikit-learn's own weighted binning outlasts the fit."""
    coarse = np.array(table, dtype=float, order="F")
    for column in coarse.T:
        present = ~np.isnan(column)
        ordered = np.sort(column[present])
        if len(np.unique(ordered)) > 2 * _BINS:
            marks = np.unique(ordered[((np.arange(_BINS) + 0.5) / _BINS * len(ordered)).astype(int)])
            column[present] = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, column[present])]
    return coarse


def _smooth(table: Floats, scaler: StandardScaler, habits: Habits) -> Floats:
    """The network's inputs, bounded so that a value far outside training cannot drive the forecast far."""
    bounded = table - scaler.mean_.astype(table.dtype)
    bounded /= scaler.scale_.astype(table.dtype)
    bounded[np.isnan(bounded)] = 0
    np.arcsinh(bounded, out=bounded).clip(-3, 3, out=bounded)
    slots = len(habits.week[0])
    angles = np.arange(slots)[:, None] * _HARMONICS * 2 * np.pi / slots
    clock = np.column_stack([np.sin(angles), np.cos(angles)]).astype(table.dtype)
    weekdays = np.eye(7, dtype=table.dtype)
    return np.column_stack([bounded, clock[table[:, SLOT].astype(int)], weekdays[table[:, WEEKDAY].astype(int)]])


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
    calm_weights = weights
    for passes, rate in ((7, 0.004), (4, 0.002), (3, 0.0005)):
        network.set_params(max_iter=round(passes * np.clip(size**-0.25, 0.5, 2)), learning_rate_init=rate)
        with warnings.catch_warnings(record=True, action="always") as raised:
            network.fit(smooth, standard, sample_weight=calm_weights)
        # scikit-learn turns Ctrl-C into a warning and returns a half-fitted network.
        if any("interrupted" in str(warning.message) for warning in raised or []):
            raise KeyboardInterrupt
        calm_weights = _calmed(weights, standard - network.predict(smooth), 1.0)
    network.coefs_[-1] *= unit
    network.intercepts_[-1] *= unit
    # Of no use to a stored model, and three times its size.
    del network._optimizer
    return network


def _calmed(weights: Floats, errors: Floats, tolerance: float) -> Floats:
    """Weights under which errors beyond `tolerance` times the median count by their size, not by its square."""
    sizes = np.abs(errors)
    usual = max(float(np.median(sizes)), 0.3 * float(sizes.mean())) or 1.0
    calm = weights / np.maximum(sizes, tolerance * usual)
    return np.asarray(calm / calm.mean())
