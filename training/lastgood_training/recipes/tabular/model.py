"""A fitted `tabular` model. It is stored as JSON that holds LightGBM's text, and a user's estimator as any other is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import Settings
from lastgood_training.metadata import Stored
from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.estimators import Estimator
from lastgood_training.recipes.tabular.calibration import Calibration
from lastgood_training.recipes.tabular.inputs import TabularColumn, input_matrix, levels_of, named_inputs
from lastgood_training.recipes.tabular.learners import Boosted, Linear
from lastgood_training.recipes.tabular.selection import LearnerChoice

_STATE_FILE, _ERROR_FILE = "tabular.json", "absolute_error.json"
_CELLS_AT_ONCE = 8_000_000


class TabularState(Stored):
    columns: list[TabularColumn]
    classes: list[str] = []
    members: list[LearnerChoice] = []
    calibration: Calibration = Calibration()
    least: float | None = None  # 0 if no target was negative


@dataclass(frozen=True)
class TabularModel:
    settings: Settings
    state: TabularState
    learners: Sequence[Boosted | Linear] = ()
    """The fitted learner for each of `state.members`."""
    estimator: Estimator | None = None
    """The user's estimator, if it takes the place of the blend."""
    absolute_error: Boosted | None = None
    """For a numeric target, a model that predicts the size of the error from the inputs and the prediction."""

    @property
    def lookback_days(self) -> int:
        return 0

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        state, values, sizes = self.state, [], []
        at_once = _CELLS_AT_ONCE // len(levels_of(state.columns))
        rows = rows[list(dict.fromkeys(column.name for column in state.columns))]
        for start in range(0, len(query), at_once):
            some = rows.iloc[query.rows[start : start + at_once]]
            inputs = input_matrix(some, state.columns, self.settings)
            with estimators.threads_for(len(inputs)):
                values.append(self._values(some, inputs))
                if self.absolute_error:
                    sizes.append(np.maximum(self.absolute_error.predict(np.column_stack([inputs, values[-1]])), 0))
        difficulty = [np.concatenate(sizes)] if sizes else []
        return Predictions(np.concatenate(values), np.ones(len(query), dtype=bool), difficulty, state.classes)

    def _values(self, rows: pd.DataFrame, inputs: Floats) -> Floats:
        state = self.state
        if self.estimator is not None:
            values = self.own_values(rows)
        else:
            blend = zip(state.members, self.learners, strict=True)
            values = np.sum([member.share * member.predict(learner, inputs) for member, learner in blend], axis=0)
        if state.classes:
            return state.calibration.apply(values)
        return values if state.least is None else np.maximum(values, state.least)

    def own_values(self, rows: pd.DataFrame) -> Floats:
        """The user's estimator's numbers, or its probabilities for every class, also those that it never saw."""
        assert self.estimator is not None
        values = self.estimator.predict(named_inputs(rows, self.state.columns, self.settings))
        if seen := self.estimator.encoding.classes:
            return np.asarray(values @ np.equal.outer(seen, self.state.classes))
        return values

    def save(self) -> dict[str, bytes]:
        files = dict(zip(_file_names(self.state), (one.to_bytes() for one in self.learners), strict=True))
        if self.absolute_error:
            files[_ERROR_FILE] = self.absolute_error.to_bytes()
        if self.estimator is not None:
            files |= self.estimator.save()
        return files | {_STATE_FILE: self.state.model_dump_json().encode()}

    @classmethod
    def load(cls, files: Mapping[str, bytes], settings: Settings) -> "TabularModel":
        state = TabularState.model_validate_json(files[_STATE_FILE])
        estimator = Estimator.load(files, settings) if settings.estimator else None
        learners = [
            Linear.model_validate_json(files[name])
            if member.learner == "linear"
            else Boosted.from_bytes(files[name], len(state.classes))
            for member, name in zip(state.members, _file_names(state), strict=True)
        ]
        absolute_error = Boosted.from_bytes(files[_ERROR_FILE]) if _ERROR_FILE in files else None
        return cls(settings, state, learners, estimator, absolute_error)


def _file_names(state: TabularState) -> list[str]:
    return [f"{one.learner}-{place}.json" for place, one in enumerate(state.members)]
