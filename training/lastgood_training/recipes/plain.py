"""The `plain` recipe: the listed features as they are, into one estimator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_training import panel
from lastgood_training.arrays import Floats, fill_nan
from lastgood_training.dataset import text_codes
from lastgood_training.encoding import encode, encode_all, learn_feature, numbers
from lastgood_training.grid import infer_grid
from lastgood_training.metadata import Feature, Grid, Stored
from lastgood_training.recipes import estimators, own_estimator
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.own_estimator import OwnEstimator
from lastgood_training.settings import Settings, UnusableRowsError
from lastgood_training.user_code import is_reference


class PlainState(Stored):
    features: list[Feature]
    grid: Grid | None = None
    classes: list[str] = []


@dataclass(frozen=True)
class PlainRowModel:
    settings: Settings
    state: PlainState
    estimator: Any

    @property
    def lookback_days(self) -> int:
        return 0

    @classmethod
    def learn_state(cls, rows: pd.DataFrame, settings: Settings) -> PlainState:
        return PlainState(features=[learn_feature(rows[name]) for name in settings.features])

    @classmethod
    def named_inputs(cls, rows: pd.DataFrame, features: list[Feature]) -> pd.DataFrame:
        """The training rows in the form in which `predict` hands rows to the user's estimator."""
        return rows[[feature.name for feature in features]]

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        asked, classes = rows.iloc[query.rows], self.state.classes
        if isinstance(self.estimator, OwnEstimator):
            return Predictions(self.estimator.predict(asked), np.ones(len(asked), dtype=bool), classes=classes)
        inputs = encode_all(asked, self.state.features)
        with estimators.threads_for(len(inputs)):
            values = estimators.probabilities(self.estimator, inputs) if classes else self.estimator.predict(inputs)
        return Predictions(values, np.ones(len(values), dtype=bool), classes=classes)

    def save(self) -> dict[str, bytes]:
        if isinstance(self.estimator, OwnEstimator):
            return self.estimator.save() | {estimators.STATE_FILE: self.state.model_dump_json().encode()}
        return estimators.save(self.state, {"plain": self.estimator})


class PlainForecaster(PlainRowModel):
    """It reads history only to impute the features that have not come."""

    @property
    def lookback_days(self) -> int:
        return panel.IMPUTATION_DAYS

    @classmethod
    def learn_state(cls, rows: pd.DataFrame, settings: Settings) -> PlainState:
        features, grid = super().learn_state(rows, settings).features, infer_grid(rows, settings)
        history = panel.for_training(rows, settings, features, grid, panel.IMPUTATION_DAYS)
        return PlainState(features=panel.learn_imputation(history, features), grid=grid)

    @classmethod
    def named_inputs(cls, rows: pd.DataFrame, features: list[Feature]) -> pd.DataFrame:
        return pd.DataFrame(own_estimator.decode(encode_all(rows, features).T, features))

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        features, grid = self.state.features, self.state.grid
        assert grid is not None
        history, pairs, cells = panel.for_query(rows, self.settings, features, grid, query, self.lookback_days)
        has_row = (query.rows >= 0) & (not query.without_features)
        own = rows.iloc[query.rows[has_row]]
        columns: list[Floats] = []
        for feature in features:
            # The panel holds single precision, so a row's own values are taken from the row.
            values = panel.imputed(history, feature, pairs, query.without_features)[cells]
            values[has_row] = fill_nan(encode(own[feature.name], feature), values[has_row])
            columns.append(values)
        if isinstance(self.estimator, OwnEstimator):
            values = self.estimator.predict(pd.DataFrame(own_estimator.decode(columns, features)))
        else:
            with estimators.threads_for(len(query)):
                values = self.estimator.predict(np.column_stack(columns))
        return Predictions(values, panel.features_came(history, features, pairs)[cells[0]])


@dataclass(frozen=True)
class PlainRecipe:
    model: type[PlainRowModel]
    refits = False
    libraries = estimators.LIBRARIES

    def check(self, settings: Settings) -> None:
        (own_estimator if _is_own(settings) else estimators).new_estimator(settings)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> PlainRowModel:
        if not settings.features:
            raise UnusableRowsError("The `plain` recipe learns from features alone. List some in `model.features`.")
        state, column = self.model.learn_state(rows, settings), rows[settings.target]
        target, classes = text_codes(column) if settings.task == "classification" else (numbers(column), [])
        if _is_own(settings):
            estimator = OwnEstimator.fit(self.model.named_inputs(rows, state.features), target, settings, len(classes))
        else:
            with estimators.threads_for(len(rows)):
                estimator = estimators.with_preprocessing(settings, state.features)
                estimators.fit_estimator(estimator, encode_all(rows, state.features), target)
        return self.model(settings, state.model_copy(update={"classes": classes}), estimator)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> PlainRowModel:
        if _is_own(settings):
            state = PlainState.model_validate_json(files[estimators.STATE_FILE])
            return self.model(settings, state, OwnEstimator.load(files, settings, len(state.classes)))
        state, stored = estimators.load(files, PlainState)
        return self.model(settings, state, stored["plain"])


def _is_own(settings: Settings) -> bool:
    """A class of scikit-learn's gets arrays and is stored without code. Any other estimator gets a DataFrame."""
    return is_reference(settings.estimator) or not (settings.estimator or "sklearn.").startswith("sklearn.")


FOR_ROWS, FOR_FORECASTS = PlainRecipe(PlainRowModel), PlainRecipe(PlainForecaster)
