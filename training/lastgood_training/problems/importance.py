"""Permutation importance: how much worse a model of rows gets when one feature is shuffled."""

import numpy as np
import pandas as pd

from lastgood_training.encoding import numbers
from lastgood_training.model import TrainedModel
from lastgood_training.problems.base import Problem
from lastgood_training.sampling import weighted_sample

_MOST_ROWS = 2000


def permutation_importance(problem: Problem, model: TrainedModel, rows: pd.DataFrame) -> dict[str, float]:
    """Each feature's share of the rise in the absolute error or the Brier score. The shares are equal if none rises."""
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
