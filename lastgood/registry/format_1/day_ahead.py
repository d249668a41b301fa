"""Predicts with the day-ahead blend: average the members' forecasts, then correct the level by recent errors.

`trees` and `network` learn how a day departs from its profile. `level` ignores the profile, and learns the target as a
multiple of the series' recent mean from the calendar and the features.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from lastgood.registry.format_1.history import (
    IMPUTATION_DAYS,
    DayFeature,
    DayPanel,
    SeriesDays,
    features_came,
    for_query,
)
from lastgood.registry.format_1.inputs import SLOT, WEEKDAY, DayAheadState, DayInputs, build_inputs, in_chunks
from lastgood_core.arrays import Floats, fill_nan, ratio
from lastgood_core.settings import Settings
from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Predictions, Query

_HARMONICS = np.arange(1, 5)


@dataclass(frozen=True)
class DayAheadModel:
    settings: Settings
    state: DayAheadState
    members: dict[str, Any]

    @property
    def lookback_days(self) -> int:
        constants = self.state.constants
        return max(IMPUTATION_DAYS, constants.window_days) + len(constants.feedback)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        state, features = self.state, self.state.features
        history, pairs, cells = for_query(rows, self.settings, features, state.grid, query, self.lookback_days)
        with estimators.threads_for(len(query)):
            values, difficulty = _forecast(history, pairs, features, state, self.members, query.without_features)
        came = features_came(history, features, pairs)[cells[0]]
        return Predictions(values[cells], came, [measure[cells] for measure in difficulty])


def _forecast(
    history: DayPanel,
    pairs: SeriesDays,
    features: list[DayFeature],
    state: DayAheadState,
    members: dict[str, Any],
    without_features: bool,
) -> tuple[Floats, list[Floats]]:
    """The blended forecast, corrected by recent days' errors, and measures of its difficulty, each pair × slot."""
    feedback = np.array(state.constants.feedback)
    ages = np.arange(len(feedback) + 1)
    around, places = SeriesDays(pairs.series.repeat(len(ages)), (pairs.days[:, None] - ages).ravel()).distinct()
    places = places.reshape(len(pairs), len(ages))
    today, earlier = places[:, 0], places[:, 1:]
    blends = _blend(history, around, features, state, members, without_features=False)
    blend, scale, *difficulty = (
        _blend(history, pairs, features, state, members, without_features) if without_features else blends[:, today]
    )

    # Only `earlier` is read from these, so no day is corrected by its own targets.
    errors = history.on(history.target, around) - blends[0]
    sizes = np.where(np.isnan(errors), 0.0, blends[1]).sum(axis=1)
    level_errors = np.nansum(errors, axis=1).clip(-sizes, sizes)
    total_errors = np.nansum(np.abs(errors), axis=1).clip(max=2 * sizes)
    evidence = (sizes[earlier] * feedback).sum(axis=1) / feedback.sum() + state.constants.chance_count * state.whole
    correction = fill_nan(ratio((level_errors[earlier] * feedback).sum(axis=1), evidence), 0.0)
    recent_error = fill_nan(ratio((total_errors[earlier] * feedback).sum(axis=1), evidence), 0.0)

    prediction = blend + correction[:, None] * scale
    if not state.signed:
        prediction = prediction.clip(min=0)
    # The median of a count is a whole number, and the median is what makes the absolute error least.
    return prediction.round() if state.whole else prediction, [*difficulty, recent_error[:, None] * scale]


def _blend(
    history: DayPanel,
    pairs: SeriesDays,
    features: list[DayFeature],
    state: DayAheadState,
    members: dict[str, Any],
    without_features: bool,
) -> Floats:
    """Forecast each series-day with a weighted mean of the estimators in `members`, as 5 × series-day × time of day.

    The five are the forecast, its scale, recent days' spread, its distance from the usual target, and the members'
    standard deviation.
    """
    slots = history.target.shape[2]
    chunks = []
    for chunk in in_chunks(pairs, slots):
        inputs = build_inputs(history, chunk, features, state, without_features)
        forecasts = _member_forecasts(inputs, state, members)
        change = np.sum([share * (forecasts[name] - inputs.profile) for name, share in state.shares.items()], axis=0)
        blend = inputs.profile + change
        scale = inputs.scale if state.signed else np.abs(blend) + state.floor
        disagreement = np.std(list(forecasts.values()), axis=0)
        chunks.append(np.stack([blend, scale, inputs.spread, np.abs(change), disagreement]))
    return np.concatenate(chunks, axis=1).reshape(5, len(pairs), slots)


def _member_forecasts(inputs: DayInputs, state: DayAheadState, members: dict[str, Any]) -> dict[str, Floats]:
    table = inputs.table.astype(float)
    # Rounded, because the last digits of a matrix product depend on how many rows are asked for at once.
    by_network = 1 + members["network"].predict(network_inputs(table, members["scaler"], state)).round(7)
    forecasts = {
        "trees": _target(members["trees"].predict(table), inputs, state),
        "network": _target(by_network, inputs, state),
    }
    if "level" in members:
        forecasts["level"] = members["level"].predict(table[:, : inputs.context_columns]) * inputs.level
    return forecasts


def _target(departure: Floats, inputs: DayInputs, state: DayAheadState) -> Floats:
    relative = departure.clip(-7, 9) if state.signed else np.square(departure.clip(0, 3))
    target: Floats = inputs.profile + (relative - 1) * inputs.scale
    return target


def network_inputs(table: Floats, scaler: StandardScaler, state: DayAheadState) -> Floats:
    """The network's inputs, bounded so that a value far outside training cannot drive the forecast far."""
    bounded = table - scaler.mean_.astype(table.dtype)
    bounded /= scaler.scale_.astype(table.dtype)
    bounded[np.isnan(bounded)] = 0
    np.arcsinh(bounded, out=bounded).clip(-3, 3, out=bounded)
    slots = len(state.week[0])
    angles = np.arange(slots)[:, None] * _HARMONICS * 2 * np.pi / slots
    clock = np.column_stack([np.sin(angles), np.cos(angles)]).astype(table.dtype)
    weekdays = np.eye(7, dtype=table.dtype)
    return np.column_stack([bounded, clock[table[:, SLOT].astype(int)], weekdays[table[:, WEEKDAY].astype(int)]])
