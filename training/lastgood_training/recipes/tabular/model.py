"""A fitted `tabular` model. It is stored as LightGBM's text and as JSON, and a user's estimator as any other is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats
from lastgood_training.metadata import Stored
from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.tabular.calibration import Calibration
from lastgood_training.recipes.tabular.inputs import Column, input_matrix, levels_of
from lastgood_training.recipes.tabular.learners import Boosted, Linear
from lastgood_training.settings import Settings

_BOOSTED_FILE, _ERROR_FILE = "boosted.txt", "absolute_error.txt"
_CELLS_AT_ONCE = 8_000_000


class TabularState(Stored):
    columns: list[Column]
    classes: list[str] = []
    linear: Linear | None = None
    linear_share: float = 0.0
    half_life_days: dict[str, float | None] = {}  # by learner, for the record; None is no forgetting
    calibration: Calibration = Calibration()
    least: float | None = None  # 0 if no target was negative


@dataclass(frozen=True)
class TabularModel:
    settings: Settings
    state: TabularState
    boosted: Boosted | None = None
    estimator: Any = None
    """The user's, in place of the blend."""
    absolute_error: Boosted | None = None
    """For numbers: it predicts the size of the error from the inputs and the prediction."""

    @property
    def lookback_days(self) -> int:
        return 0

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        state, values, sizes = self.state, [], []
        at_once = _CELLS_AT_ONCE // len(levels_of(state.columns))
        rows = rows[list(dict.fromkeys(column.name for column in state.columns))]
        for start in range(0, len(query), at_once):
            inputs = input_matrix(rows.iloc[query.rows[start : start + at_once]], state.columns, self.settings)
            with estimators.threads_for(len(inputs)):
                values.append(self._values(inputs))
                if self.absolute_error:
                    sizes.append(np.maximum(self.absolute_error.predict(np.column_stack([inputs, values[-1]])), 0))
        difficulty = [np.concatenate(sizes)] if sizes else []
        return Predictions(np.concatenate(values), np.ones(len(query), dtype=bool), difficulty, state.classes)

    def _values(self, inputs: Floats) -> Floats:
        state = self.state
        if self.estimator is not None:
            values = estimator_values(self.estimator, inputs, len(state.classes))
        else:
            shares = [(self.boosted, 1 - state.linear_share), (state.linear, state.linear_share)]
            values = np.sum([share * learner.predict(inputs) for learner, share in shares if learner], axis=0)
        if state.classes:
            return state.calibration.apply(values)
        return values if state.least is None else np.maximum(values, state.least)

    def save(self) -> dict[str, bytes]:
        boosters = {_BOOSTED_FILE: self.boosted, _ERROR_FILE: self.absolute_error}
        files = {name: one.booster.model_to_string().encode() for name, one in boosters.items() if one}
        if self.estimator is not None:
            return files | estimators.save(self.state, {"tabular": self.estimator})
        return files | {estimators.STATE_FILE: self.state.model_dump_json().encode()}

    @classmethod
    def load(cls, files: Mapping[str, bytes], settings: Settings) -> "TabularModel":
        state = TabularState.model_validate_json(files[estimators.STATE_FILE])
        estimator = estimators.load(files, TabularState)[1]["tabular"] if settings.estimator else None

        def boosted(name: str) -> Boosted | None:
            return (
                Boosted(lightgbm.Booster(model_str=files[name].decode()), len(state.classes)) if name in files else None
            )

        return cls(settings, state, boosted(_BOOSTED_FILE), estimator, boosted(_ERROR_FILE))


def estimator_values(estimator: Any, inputs: Floats, classes: int) -> Floats:
    """Its numbers, or its probabilities with a column for every class, including those that it never saw."""
    if not classes:
        return np.asarray(estimator.predict(inputs), dtype=float)
    probabilities = np.zeros((len(inputs), classes))
    probabilities[:, estimator.classes_] = estimators.probabilities(estimator, inputs)
    return probabilities
