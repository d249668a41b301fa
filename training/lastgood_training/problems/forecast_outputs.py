"""The columns that users get of a forecast, with the rules that hold whatever the recipe."""

from dataclasses import replace

import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_training.availability import is_unavailable
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.tasks import Regression


def forecast_outputs(model: TrainedModel, rows: pd.DataFrame, query: Query, late: Ints | int = 0) -> pd.DataFrame:
    """A series whose own targets are `late` gets the interval of a lead that is so much longer."""
    predictions = model.predict(rows, query)
    outputs = Regression().outputs(replace(predictions, leads=query.leads + late), model.metadata.interval)
    outputs = outputs.assign(mean=mean_of(predictions))
    outputs.loc[is_unavailable(rows, query, model.metadata.settings)] = 0.0
    return outputs.assign(with_features=predictions.with_features)


def mean_of(predictions: Predictions) -> Floats:
    return predictions.values if predictions.mean is None else predictions.mean
