"""Trains seasonal naive in place of a default forecaster that is clearly worse, so that the worse one never serves."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from lastgood_core.arrays import figure
from lastgood_core.settings import TIME, Settings
from lastgood_training.candidate import Candidate, measure_beside_refit, refit, train
from lastgood_training.fitting import Fitter
from lastgood_training.gate.base import CheckResult
from lastgood_training.gate.baseline import against_naive
from lastgood_training.grid import DAY_MINUTES, wall_minutes
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable


def train_or_fall_back(
    rows: pd.DataFrame | TrainingTable,
    settings: Settings,
    fitter: Fitter,
    serving: Callable[[], TrainedModel | None],
    measured: Candidate | None = None,
) -> Candidate:
    """Train a candidate, or seasonal naive if the default recipe is clearly worse. `serving` gives production."""
    if measured is None:
        measured, fitter = measure_beside_refit(rows, settings, fitter)
    fallback = settings.recipe_spec.fallback
    if not fallback or settings.estimator or settings.params or settings.prepare:
        return refit(measured, rows, fitter)
    floors = {"season": against_naive(measured.holdout, settings)}
    if measured.model.metadata.grid.slots > 1:
        floors["day"] = against_naive(_with_last_day_as_naive(measured.holdout, settings), settings)
    lost = {repeat: floor for repeat, floor in floors.items() if _error_ratio(floor) > 1}
    if not (lost and _gives_way(settings, serving(), clearly=any(one.outcome == "failed" for one in lost.values()))):
        return refit(measured, rows, fitter)
    repeat = max(lost, key=lambda one: _error_ratio(lost[one]))
    naive = train(rows, replace(settings, recipe=fallback, params={"repeat": repeat}, members=()), fitter)
    error, naive_error = map(figure, lost[repeat].figures.values())
    note = (
        f"This version is seasonal naive: it repeats the last {repeat}. Its error on the holdout is {naive_error}, and "
        f"the learned model's was {error}. A retrain brings that model in once it does better."
    )
    metadata = naive.model.metadata.model_copy(update={"notes": [*naive.model.metadata.notes, note]})
    return replace(naive, model=TrainedModel(metadata, naive.model.fits))


def _gives_way(settings: Settings, production: TrainedModel | None, *, clearly: bool) -> bool:
    """Whether to train seasonal naive in place of a model that has more error than it.

    A production with other settings is left to serve, since the holdout says nothing against it.
    """
    if production and production.metadata.settings.recipe == settings.recipe_spec.fallback:
        return True
    return clearly and (production is None or production.metadata.settings == settings)


def _error_ratio(floor: CheckResult) -> float:
    """A model's error divided by seasonal naive's, from the check that compared them. 0 if it could not be made."""
    error, naive_error = floor.figures.values() or (0.0, 1.0)
    return error / max(naive_error, 1e-12)


def _with_last_day_as_naive(holdout: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """The holdout with `naive` set to the actual at the same time of the last known day, where it has that day."""
    minutes = wall_minutes(holdout[TIME], settings.timezone)
    actual = holdout["actual"].groupby([holdout["series"], minutes]).first()
    earlier = minutes - (holdout["lead"].to_numpy() + settings.calendar.gap) * DAY_MINUTES
    return holdout.assign(naive=actual.reindex(pd.MultiIndex.from_arrays([holdout["series"], earlier])).to_numpy())
