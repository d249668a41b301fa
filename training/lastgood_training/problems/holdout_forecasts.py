"""Makes a holdout's forecasts again with another model, so that the two can be compared row by row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import instants, series_codes, text_codes
from lastgood_training.grid import first_days, periods_of, wall_minutes
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.base import Query


def locate(forecasts: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Keep the forecasts whose time and series are in `rows`, and add each one's position there as the column `row`."""
    if forecasts.empty:
        return forecasts.assign(row=0)
    near = np.flatnonzero(rows[TIME] >= forecasts[TIME].min())
    codes, names = series_codes(rows.iloc[near], settings)
    table = pd.DataFrame({TIME: instants(rows[TIME])[near], "series": codes, "row": near})
    asked = pd.DataFrame({TIME: instants(forecasts[TIME]), "series": pd.Index(names).get_indexer(forecasts["series"])})
    positions = asked.merge(table.drop_duplicates([TIME, "series"]), how="left")["row"].fillna(-1).to_numpy(dtype=int)
    return forecasts.assign(row=positions)[positions >= 0].reset_index(drop=True)


def forecast_again(
    model: TrainedModel, forecasts: pd.DataFrame, rows: pd.DataFrame, settings: Settings
) -> pd.DataFrame:
    """Return `forecasts`, made with `settings`, with `prediction` replaced by this model's from the same known targets.
    Their column `row` must give each one's position in `rows`."""
    calendar, (codes, names) = settings.calendar, text_codes(forecasts["series"])
    query = Query(
        names,
        codes,
        wall_minutes(forecasts[TIME], settings.timezone),
        forecasts["row"].to_numpy(),
        first_days(origins_of(forecasts, settings) - calendar.gap, calendar),
        forecasts["lead"].to_numpy(),
    )
    query = replace(query, leads=query.leads + calendar.gap - model.metadata.settings.calendar.gap)
    return forecasts.assign(prediction=model.predict(rows, query).values)


def origins_of(forecasts: pd.DataFrame, settings: Settings) -> Ints:
    """The number of the period from which each forecast was made."""
    return np.asarray(periods_of(forecasts, settings) - forecasts["lead"].to_numpy() + 1)


def sample_forecasts(forecasts: pd.DataFrame, settings: Settings, most: int) -> pd.DataFrame:
    """A fixed random sample of about `most` rows, in which each series' forecast from an origin stays whole."""
    pairs = forecasts.groupby([text_codes(forecasts["series"])[0], origins_of(forecasts, settings)]).ngroup().to_numpy()
    ranks = np.random.default_rng(0).permutation(pairs.max() + 1)
    return forecasts[ranks[pairs] < len(ranks) * most / len(forecasts)]
