"""Permutation importance: how much worse a model gets when one feature is shuffled."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import DAY_MINUTES, wall_minutes
from lastgood_training.model import TrainedModel
from lastgood_training.problems.base import Problem
from lastgood_training.recipes.base import Query
from lastgood_training.sampling import weighted_sample
from lastgood_training.threads import in_two_threads, suits_threads

_MOST_ROWS = 2000
# Each feature costs a backtest, which must stay small beside the fit.
_MOST_SERIES, _MOST_FORECASTS, _COSTLY_ORIGINS = 20, 200, 2


def permutation_importance(problem: Problem, model: TrainedModel, rows: pd.DataFrame) -> dict[str, float]:
    """Each feature's share of the rise in absolute error or Brier score when it is shuffled. Equal if none rises."""
    settings = problem.settings
    classes = pd.factorize(rows[settings.target])[0] if settings.task == "classification" else None
    chosen, weights = weighted_sample(np.ones(len(rows)), _MOST_ROWS, classes)
    rows = rows.iloc[chosen]
    query, target = problem.query(rows, np.ones(len(rows), dtype=bool)), rows[settings.target]
    predictions = model.predict(rows, query)
    actual = (
        numbers(target) if classes is None else target.astype(str).to_numpy()[:, None] == np.array(predictions.classes)
    )

    def loss(table: pd.DataFrame) -> float:
        errors = model.predict(table, query).values - actual
        return float(weights @ (np.abs(errors) if classes is None else np.square(errors).sum(axis=1)))

    donors = np.random.default_rng(0).choice(len(rows), len(rows), p=weights / weights.sum())
    shuffled = [loss(rows.assign(**{name: rows[name].array.take(donors)})) for name in settings.features]
    rises = np.maximum(np.nan_to_num(np.array(shuffled) - loss(rows)), 0)
    rises = rises if rises.any() else np.ones(len(rises))
    return dict(zip(settings.features, (rises / rises.sum()).tolist(), strict=True))


def importance_sample(settings: Settings, rows: pd.DataFrame, query: Query) -> tuple[pd.DataFrame, Query, Floats]:
    """Sample a backtest's series and origins for permutation importance. Return their rows, their query, and a random
    number for each row to shuffle by."""
    random = np.random.default_rng(0)
    query = query.take(np.flatnonzero(np.isin(query.series, random.permutation(len(query.names))[:_MOST_SERIES])))
    origins = random.permutation(np.unique(query.known_before))
    count = max(min(_MOST_FORECASTS // len(query.names), _MOST_ROWS * len(origins) // len(query)), 1)
    count = _COSTLY_ORIGINS if settings.prepare or settings.recipe_spec.predicts_by_origin else count
    query = query.take(np.flatnonzero(np.isin(query.known_before, origins[:count])))
    codes, names = series_codes(rows, settings)
    kept = np.flatnonzero(pd.Index(names).isin(query.names)[codes])
    return rows.iloc[kept], replace(query, rows=np.searchsorted(kept, query.rows)), random.random(len(kept))


def forecast_importance(model: TrainedModel, rows: pd.DataFrame, query: Query, draws: Floats) -> dict[str, float]:
    """Each feature's share of the rise in a backtest's MAE when it is shuffled. Empty if none rises.

    A feature is shuffled within each series and time of day, into the order of the rows' random `draws`. So one that is
    constant there, and only sets a series' level or daily curve, has no share.
    """
    settings, features = model.metadata.settings, model.metadata.parts[0].features
    if not (varying := [one.name for one in features if not one.static]):
        return {}
    actual = numbers(rows[settings.target])[query.rows]

    def loss(table: pd.DataFrame) -> float:
        return float(np.abs(model.predict(table, query).values - actual).mean())

    time_of_day = wall_minutes(rows[TIME], settings.timezone) % DAY_MINUTES * (model.metadata.grid.slots > 1)
    groups, donors = [time_of_day, series_codes(rows, settings)[0]], np.empty(len(rows), dtype=int)
    donors[np.lexsort(groups)] = np.lexsort([draws, *groups])
    shuffled = {name: rows[name].array.take(donors) for name in varying}
    shuffled = {name: cells for name, cells in shuffled.items() if not cells.equals(rows[name].array)}
    tables = [rows, *(rows.assign(**{name: cells}) for name, cells in shuffled.items())]
    jobs = [partial(loss, table) for table in tables]
    base, *losses = in_two_threads(jobs) if suits_threads(settings, rows) else [job() for job in jobs]
    rises = {name: max(one - base, 0) for name, one in zip(shuffled, losses, strict=True)}
    total = sum(rises.values())
    return {one.name: rises.get(one.name, 0) / total for one in features} if total > 0 else {}
