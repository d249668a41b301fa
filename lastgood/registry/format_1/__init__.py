"""Reads model format 1, the only one whose versions carry no code. What it computes must never change."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lastgood.registry.format_1.day_ahead import DayAheadModel
from lastgood.registry.format_1.history import IMPUTATION_DAYS, DayFeature, features_came, for_query, imputed
from lastgood.registry.format_1.inputs import DayAheadState
from lastgood_core.arrays import fill_nan
from lastgood_core.settings import Settings
from lastgood_training.encoding import encode
from lastgood_training.metadata import Grid, ModelMetadata
from lastgood_training.model import METADATA_FILE, TrainedModel
from lastgood_training.recipes import skops_files
from lastgood_training.recipes.base import Predictions, Predictor, Query
from lastgood_training.recipes.estimators import Encoding, Estimator, threads_for
from lastgood_training.recipes.plain import PlainRowModel


def load(folder: Path) -> TrainedModel:
    """Load a version in format 1, which has all shards' estimators in one file and the rest in its description."""
    text = (folder / METADATA_FILE).read_bytes()
    metadata, parts = ModelMetadata.model_validate_json(text), json.loads(text)["parts"]
    if classes := parts[0]["classes"]:
        metadata = metadata.model_copy(update={"outputs": ["prediction", *(f"probability_{name}" for name in classes)]})
    stored = skops_files.loads((folder / skops_files.FILE).read_bytes())
    return TrainedModel(metadata, {part["shard"]: _fit(part, stored, metadata.settings) for part in parts})


def _fit(part: dict[str, Any], stored: dict[str, Any], settings: Settings) -> Predictor:
    prefix = f"{part['shard']}/"
    own = {name.removeprefix(prefix): one for name, one in stored.items() if name.startswith(prefix)}
    if habits := part["habits"]:
        renamed = {"constants": habits["recipe"], "day_type_embedding": habits["kinds"]}
        return DayAheadModel(settings, DayAheadState.model_validate(part | habits | renamed), own)
    features = [DayFeature.model_validate(one) for one in part["features"]]
    if part["grid"]:
        return PlainDayModel(settings, features, Grid.model_validate(part["grid"]), own["plain"])
    encoding = Encoding(features=[*features], classes=part["classes"], as_array=True)
    return PlainRowModel(Estimator("the estimator", encoding, own["plain"]))


@dataclass(frozen=True)
class PlainDayModel:
    settings: Settings
    features: list[DayFeature]
    grid: Grid
    estimator: Any
    lookback_days = IMPUTATION_DAYS

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        history, pairs, cells = for_query(rows, self.settings, self.features, self.grid, query, self.lookback_days)
        has_row = (query.rows >= 0) & (not query.without_features)
        own = rows.iloc[query.rows[has_row]]
        columns = []
        for feature in self.features:
            # The panel holds single precision, so a row's own values are taken from the row.
            values = imputed(history, feature, pairs, query.without_features)[cells]
            values[has_row] = fill_nan(encode(own[feature.name], feature), values[has_row])
            columns.append(values)
        with threads_for(len(query)):
            values = self.estimator.predict(np.column_stack(columns))
        return Predictions(values, features_came(history, self.features, pairs)[cells[0]])
