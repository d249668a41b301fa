"""Trains a candidate: measure a fit on the holdout, calibrate on its errors, and fit what will serve."""

from dataclasses import dataclass

import pandas as pd

from lastgood_training.dataset import digest, known, select
from lastgood_training.fitting import Fitter, fit, fit_model, split_shards
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import recipe_of
from lastgood_training.row_sample import sample_rows
from lastgood_training.settings import Settings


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


def train(rows: pd.DataFrame, settings: Settings, fitter: Fitter = fit) -> Candidate:
    problem, refits = problem_of(settings), recipe_of(settings).refits
    used = known(rows, settings)
    holdout = problem.split(used)
    measured = fit_model(select(used, ~holdout.rows), settings, fitter)
    answers, evaluation = problem.evaluate(measured, used, holdout.rows)
    served = fit_model(used, settings, fitter) if refits else measured
    facts = {
        "rows": len(used),
        "holdout_rows": len(answers),
        "digest": digest(used, settings),
        "sample": sample_rows(used, settings),
        "notes": [holdout.note] if holdout.note else [],
    }
    metadata = served.metadata.model_copy(update=facts | evaluation | problem.dates(used, holdout, refitted=refits))
    return Candidate(TrainedModel(metadata, served.fits), answers)
