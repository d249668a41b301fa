"""A fitted `tabular` model. It is stored as LightGBM's text and as JSON, and a user's estimator as any other is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats
from lastgood_training.metadata import Stored
from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.tabular.calibration import Calibration
from lastgood_training.recipes.tabular.inputs import Column, input_matrix, levels_of
from lastgood_training.recipes.tabular.learners import Boosted, Linear
from lastgood_training.recipes.tabular.selection import Member
from lastgood_training.settings import Settings

_ERROR_FILE = "absolute_error.txt"
_CELLS_AT_ONCE = 8_000_000


class TabularState(Stored):
    columns: list[Column]
    classes: list[str] = []
    members: list[Member] = []
    calibration: Calibration = Calibration()
    least: float | None = None  # 0 if no target was negative


@dataclass(frozen=True)
class TabularModel:
    settings: Settings
    state: TabularState
    learners: Sequence[Boosted | Linear] = ()
    """One for each of the state's members."""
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
            blend = zip(state.members, self.learners, strict=True)
            values = np.sum([member.share * learner.predict(inputs) for member, learner in blend], axis=0)
        if state.classes:
            return state.calibration.apply(values)
        return values if state.least is None else np.maximum(values, state.least)

    def save(self) -> dict[str, bytes]:
        files = dict(zip(_file_names(self.state), (one.to_bytes() for one in self.learners), strict=True))
        if self.absolute_error:
            files[_ERROR_FILE] = self.absolute_error.to_bytes()
        if self.estimator is not None:
            return files | estimators.save(self.state, {"tabular": self.estimator})
        return files | {estimators.STATE_FILE: self.state.model_dump_json().encode()}

    @classmethod
    def load(cls, files: Mapping[str, bytes], settings: Settings) -> "TabularModel":
        state = TabularState.model_validate_json(files[estimators.STATE_FILE])
        estimator = estimators.load(files, TabularState)[1]["tabular"] if settings.estimator else None
        learners = [
            Linear.model_validate_json(files[name])
            if member.learner == "linear"
            else Boosted.from_bytes(files[name], len(state.classes))
            for member, name in zip(state.members, _file_names(state), strict=True)
        ]
        absolute_error = Boosted.from_bytes(files[_ERROR_FILE]) if _ERROR_FILE in files else None
        return cls(settings, state, learners, estimator, absolute_error)


def _file_names(state: TabularState) -> list[str]:
    suffixes = {"linear": "json", "boosted": "txt"}
    return [f"{one.learner}-{place}.{suffixes[one.learner]}" for place, one in enumerate(state.members)]


def estimator_values(estimator: Any, inputs: Floats, classes: int) -> Floats:
    """Its numbers, or its probabilities with a column for every class, including those that it never saw."""
    if not classes:
        return np.asarray(estimator.predict(inputs), dtype=float)
    probabilities = np.zeros((len(inputs), classes))
    probabilities[:, estimator.classes_] = estimators.probabilities(estimator, inputs)
    return probabilities
