"""Trains seasonal naive in place of a default forecaster that is clearly worse, so that sound data has a version."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from lastgood_training.arrays import figure
from lastgood_training.candidate import Candidate, measure, refit, train
from lastgood_training.fitting import Fitter
from lastgood_training.gate.baseline import against_naive
from lastgood_training.model import TrainedModel
from lastgood_training.settings import Settings
from lastgood_training.table import TrainingTable


def train_or_fall_back(
    rows: pd.DataFrame | TrainingTable, settings: Settings, fitter: Fitter, serving: Callable[[], TrainedModel | None]
) -> Candidate:
    """`serving` gives production, if it can serve. Seasonal naive never replaces a learned production this way."""
    measured = measure(rows, settings, fitter)
    if settings.recipe != "forecast" or settings.estimator or settings.params or settings.prepare:
        return refit(measured, rows, fitter)
    floor = against_naive(measured.holdout, settings)
    error, naive_error = floor.figures.values() or (0, 0)
    if error <= naive_error:
        return refit(measured, rows, fitter)
    production = serving()
    falls_back = production.metadata.settings.recipe == "naive" if production else floor.outcome == "failed"
    if not falls_back:
        return refit(measured, rows, fitter)
    naive = train(rows, replace(settings, recipe="naive"), fitter)
    note = (
        f"This version is seasonal naive, which repeats the last season. The learned model's error on the holdout was "
        f"{figure(error)} against its {figure(naive_error)}, and a retrain brings that model in once it does better."
    )
    notes = [*naive.model.metadata.notes, note]
    metadata = naive.model.metadata.model_copy(update={"notes": notes})
    return Candidate(TrainedModel(metadata, naive.model.fits), naive.holdout)
