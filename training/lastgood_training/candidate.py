"""Trains a candidate: measure a fit on the holdout, calibrate on its errors, and fit what will serve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_training.dataset import digest, known, select
from lastgood_training.fitting import Fitter, fit, fit_model, split_shards
from lastgood_training.metrics import METRICS
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.row_sample import sample_rows
from lastgood_training.settings import Settings, UnusableRowsError


@dataclass(frozen=True)
class Candidate:
    model: TrainedModel
    holdout: pd.DataFrame
    """What the measured fit predicted for the holdout, beside the `actual`."""


def planned_fits(rows: pd.DataFrame, settings: Settings) -> list[pd.DataFrame]:
    """The row sets that `train` will pass to its fitter, in that order."""
    used = known(rows, settings)
    measured = split_shards(select(used, ~problem_of(settings).split(used).rows), settings)
    return measured + split_shards(used, settings) if recipe_of(settings).refits else measured


def measure(rows: pd.DataFrame, settings: Settings, fitter: Fitter = fit) -> Candidate:
    """Fit on the rows before the holdout, and measure that fit on it."""
    problem, used = problem_of(settings), known(rows, settings)
    holdout = problem.split(used)
    measured = fit_model(select(used, ~holdout.rows), settings, fitter)
    answers, evaluation = problem.evaluate(measured, used, holdout.rows)
    chosen = {f"holdout_{settings.metric_name}": METRICS[settings.metric_name].compute(answers)}
    if np.isnan(list(chosen.values())).any():
        raise UnusableRowsError(
            f"{settings.metric_name} is not defined on this holdout. Choose another `model.metric`."
        )
    facts = {
        "rows": len(used),
        "holdout_rows": len(answers),
        "digest": digest(used, settings),
        "sample": sample_rows(used, settings),
        "notes": [holdout.note] if holdout.note else [],
        "metrics": chosen | evaluation["metrics"],
        **problem.dates(used, holdout, refitted=recipe_of(settings).refits),
    }
    return Candidate(TrainedModel(measured.metadata.model_copy(update=evaluation | facts), measured.fits), answers)


def train(rows: pd.DataFrame, settings: Settings, fitter: Fitter = fit) -> Candidate:
    measured = measure(rows, settings, fitter)
    if not recipe_of(settings).refits:
        return measured
    served = fit_model(known(rows, settings), settings, fitter)
    of_the_fit = {name: getattr(served.metadata, name) for name in served.metadata.model_fields_set}
    return Candidate(TrainedModel(measured.model.metadata.model_copy(update=of_the_fit), served.fits), measured.holdout)
