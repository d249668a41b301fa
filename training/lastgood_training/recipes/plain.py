"""The `plain` recipe: the listed features as they are, into one estimator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.encoding import decode, encode
from lastgood_training.recipes import estimators
from lastgood_training.recipes.base import Model, Predictions, Query
from lastgood_training.recipes.estimators import Estimator
from lastgood_training.recipes.imputation import SEASONS, Imputer

_IMPUTER_FILE = "imputer.json"


@dataclass(frozen=True)
class PlainRowModel:
    estimator: Estimator
    lookback_days = 0

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        values = self.estimator.predict(rows.iloc[query.rows])
        return Predictions(values, np.ones(len(query), dtype=bool), classes=self.estimator.encoding.classes)

    def save(self) -> dict[str, bytes]:
        return self.estimator.save()


@dataclass(frozen=True)
class PlainForecaster:
    """One estimator on a forecast's features. It reads history only to impute the features that have not come."""

    settings: Settings
    imputer: Imputer
    estimator: Estimator

    @property
    def lookback_days(self) -> int:
        return SEASONS * self.settings.calendar.season * self.settings.calendar.period_days

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        features, came = self.imputer.fill(rows, query, self.settings)
        return Predictions(self.estimator.predict(_with_known_text(features, self.imputer)), came)

    def save(self) -> dict[str, bytes]:
        return self.estimator.save() | {_IMPUTER_FILE: self.imputer.model_dump_json().encode()}


def _with_known_text(rows: pd.DataFrame, imputer: Imputer) -> pd.DataFrame:
    """The imputer's feature columns, with each rare or unseen category replaced by "(rare)" or the commonest one."""
    return pd.DataFrame(decode((encode(rows[one.name], one) for one in imputer.features), imputer.features))


class PlainRowRecipe:
    refits = False
    libraries = estimators.LIBRARIES

    def check(self, settings: Settings) -> None:
        estimators.new_estimator(settings)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> Model:
        if not settings.features:
            raise UnusableRowsError("The `plain` recipe learns from features alone. List some in `model.features`.")
        return self._fit(rows, settings)

    def _fit(self, rows: pd.DataFrame, settings: Settings) -> Model:
        return PlainRowModel(Estimator.fit(rows[list(settings.features)], rows[settings.target], settings))

    def load(self, files: Mapping[str, bytes], settings: Settings) -> Model:
        return PlainRowModel(Estimator.load(files, settings))


class PlainForecastRecipe(PlainRowRecipe):
    def _fit(self, rows: pd.DataFrame, settings: Settings) -> Model:
        imputer = Imputer.learn(rows, settings)
        estimator = Estimator.fit(_with_known_text(rows, imputer), rows[settings.target], settings)
        return PlainForecaster(settings, imputer, estimator)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> Model:
        imputer = Imputer.model_validate_json(files[_IMPUTER_FILE])
        return PlainForecaster(settings, imputer, Estimator.load(files, settings))


FOR_ROWS = PlainRowRecipe()
FOR_FORECASTS = PlainForecastRecipe()
