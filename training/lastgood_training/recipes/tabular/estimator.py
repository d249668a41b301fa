"""`model.estimator` within the `tabular` recipe. It is made, fitted and stored as in the `plain` recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastgood_training.arrays import Floats
from lastgood_training.dataset import labels
from lastgood_training.recipes import plain
from lastgood_training.recipes.base import Query
from lastgood_training.recipes.tabular.inputs import Column, named_inputs
from lastgood_training.settings import Settings


@dataclass(frozen=True)
class Estimator:
    model: plain.PlainRowModel
    columns: list[Column]
    classes: list[str]

    @classmethod
    def fit(cls, rows: pd.DataFrame, columns: list[Column], classes: list[str], settings: Settings) -> "Estimator":
        table, target = named_inputs(rows, columns, settings), rows[settings.target]
        settings = replace(settings, features=tuple(table))
        table[settings.target] = (labels(target) if classes else target).array
        return cls(plain.FOR_ROWS.fit(table, settings), columns, classes)

    @classmethod
    def load(
        cls, files: Mapping[str, bytes], columns: list[Column], classes: list[str], settings: Settings
    ) -> "Estimator":
        return cls(plain.FOR_ROWS.load(files, settings), columns, classes)

    def predict(self, rows: pd.DataFrame) -> Floats:
        """Its numbers, or its probabilities with a column for every class, including those that it never saw."""
        table = named_inputs(rows, self.columns, self.model.settings)
        predictions = self.model.predict(table, Query.of_rows(np.arange(len(table))))
        if not self.classes:
            return np.asarray(predictions.values, dtype=float)
        probabilities = np.zeros((len(table), len(self.classes)))
        probabilities[:, [self.classes.index(name) for name in predictions.classes]] = predictions.values
        return probabilities
