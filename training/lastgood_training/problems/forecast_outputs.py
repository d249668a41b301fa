"""The columns that users get of a forecast, with the rules that hold whatever the recipe."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.settings import Settings
from lastgood_training.availability import is_unavailable
from lastgood_training.cold_start.borrowing import with_cold_starts
from lastgood_training.dataset import select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.tasks import Regression


def forecast_outputs(model: TrainedModel, rows: pd.DataFrame, query: Query, late: Ints | int = 0) -> pd.DataFrame:
    """Forecast the query's output columns, with the rules for cold starts, availability and negative values. A series
    whose targets are `late` gets the interval of a lead that is so much longer."""

    def forecast(table: pd.DataFrame, asked: Query, extra_leads: Ints | int) -> pd.DataFrame:
        predictions = model.predict(table, asked)
        outputs = Regression().outputs(replace(predictions, leads=asked.leads + extra_leads), model.metadata.interval)
        return outputs.assign(mean=mean_of(predictions), with_features=predictions.with_features)

    def own(table: pd.DataFrame, entries: Ints) -> pd.DataFrame:
        return forecast(table, query.take(entries), np.broadcast_to(late, len(query))[entries])

    outputs = with_cold_starts(model.metadata, rows, query, own, partial(forecast, extra_leads=0))
    if (unavailable := is_unavailable(rows, query, model.metadata.settings)).any():
        outputs.loc[unavailable, outputs.dtypes != "bool"] = 0.0
    return _floored(outputs, model, rows, query)


def negative_series(rows: pd.DataFrame, settings: Settings) -> list[str]:
    """The series that have a target under 0 in these rows."""
    negative = select(rows, numbers(rows[settings.target]) < 0)
    return series_codes(negative, settings)[1] if len(negative) else []


def _floored(outputs: pd.DataFrame, model: TrainedModel, rows: pd.DataFrame, query: Query) -> pd.DataFrame:
    """The outputs with no value under 0 for a series that had none, in training or before the forecast's origin."""
    values, parts = outputs.select_dtypes("number"), model.metadata.parts
    if not (values.to_numpy() < 0).any() or any(part.negative_series is None for part in parts):
        return outputs
    signed = [name for part in parts for name in part.negative_series or ()]
    settings = model.metadata.settings
    negative = select(rows, numbers(rows[settings.target]) < 0)
    codes, names = series_codes(negative, settings)
    first_day = pd.Series(days_of(negative, settings)).groupby(np.array(names)[codes]).min().reindex(query.names)
    since = np.where(first_day.index.isin(signed), -np.inf, first_day)[query.series]
    floors = np.where(since < query.known_before, -np.inf, 0)
    return outputs.assign(**{name: np.maximum(values[name], floors) for name in values})


def mean_of(predictions: Predictions) -> Floats:
    return predictions.values if predictions.mean is None else predictions.mean
