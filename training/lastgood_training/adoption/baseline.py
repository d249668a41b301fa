"""Gives a foreign model what a holdout gives one of ours: a baseline error, an interval and a profile of its data."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood_core.arrays import figure
from lastgood_core.calendar import DAY, as_date
from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate, measure, train
from lastgood_training.dataset import known
from lastgood_training.fitting import Fitter, ShardFit, profile_of
from lastgood_training.grid import days_of
from lastgood_training.metrics import METRICS
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes import plain
from lastgood_training.recipes.adopted import AdoptedMetadata, AdoptedModel, row_hashes
from lastgood_training.recipes.base import Model, Predictions, Recipe
from lastgood_training.recipes.tabular import fit as tabular
from lastgood_training.table import TrainingTable
from lastgood_training.tasks import Backtest, Classification

# Two of each weekday. Fewer unseen days make a worse baseline than a stand-in's whole holdout does.
_FEWEST_UNSEEN_DAYS = 14
# The fields of a description that come from the holdout's errors.
_ERRORS = ("metrics", "interval", "error_per_width", "lead_mae", "totals", "sum_factors", "holdout_days")
# Far enough from chance that noise does not explain it: an error this many times a constant's.
_WORSE_THAN_A_CONSTANT = 1.1


def describe(model: AdoptedModel, table: TrainingTable, seen_through: date) -> Candidate:
    """Measure an adopted model's baseline error, and return the model with its metadata and holdout.

    It is measured on the rows after `seen_through`, the last day it learned from, if there are enough. Otherwise a
    stand-in with the same features is trained and measured too, and the worse of the two gives the baseline.
    """
    settings = model.settings
    rows = known(table.rows, settings)
    last = as_date(days_of(rows, settings).max()) if settings.timed else None
    fit_through = last and min(last, seen_through)
    unseen = _unseen_holdout(rows, settings, fit_through, last) if fit_through and last else None
    own = baseline = train(table, unseen or settings, _fitter(lambda *_: model))
    metric = METRICS[model.contract.fair_metric(settings)]
    error = metric.compute(own.holdout)
    if unseen:
        notes = [f"Its baseline is its {metric.label} since {own.model.metadata.holdout_first}: {figure(error)}."]
    else:
        notes = [f"Its {metric.label} is {figure(error)}, on rows that it may have learned from."]
        recipe: Recipe = plain.FOR_FORECASTS if model.contract.imputer else plain.FOR_ROWS
        # Uncalibrated, its log loss could be so high that no alarm would ever sound.
        recipe = tabular.RECIPE if model.contract.classes else recipe
        stand_in = measure(table, settings, _fitter(recipe.fit)) if settings.features else own
        rival = metric.compute(stand_in.holdout)
        if rival < error if metric.higher_is_better else rival > error:
            baseline = stand_in
            notes += [f"So its baseline is that of a stand-in that had not seen them: {figure(rival)}."]
        else:
            notes += ["That is its baseline, since a stand-in that had not seen them does no worse."]
    fields = dict(own.model.metadata) | {name: getattr(baseline.model.metadata, name) for name in _ERRORS}
    holdout = baseline.holdout
    if model.contract.label_shares:
        model, holdout, fields["metrics"] = _with_label_shares(model, holdout, settings)
        notes += ["It gives no probabilities, so a label's are how often each class came with it."]
    fields |= {"settings": settings, "fit_through": fit_through, "notes": notes + _doubts(own.holdout, settings)}
    seen = [] if settings.timed else np.unique(row_hashes(rows, settings)).tolist()
    metadata = AdoptedMetadata(**fields, contract=model.contract, seen_rows=seen)
    return Candidate(TrainedModel(metadata, {0: model}), holdout)


def _fitter(make: Callable[[pd.DataFrame, Settings], Model]) -> Fitter:
    return lambda rows, settings: ShardFit(profile_of(rows, settings), make(rows, settings))


def _unseen_holdout(rows: pd.DataFrame, settings: Settings, fit_through: date, last: date) -> Settings | None:
    """Settings whose holdout lies after `fit_through`, if enough rows do."""
    first, calendar = settings.calendar.end(fit_through) + DAY, settings.calendar
    days = (calendar.end(last) - first).days + 1
    if days < min(_FEWEST_UNSEEN_DAYS, settings.holdout_days):
        return None
    whole_periods = days // calendar.period_days * calendar.period_days
    shorter = replace(settings, holdout_days=min(settings.holdout_days, max(whole_periods, 1)))
    start = problem_of(shorter).split(rows).first_day
    return shorter if start and start >= first else None


def _with_label_shares(
    model: AdoptedModel, holdout: pd.DataFrame, settings: Settings
) -> tuple[AdoptedModel, pd.DataFrame, dict[str, float]]:
    """Give probabilities to a classifier that has only labels, from the holdout's Laplace-smoothed confusion matrix.
    Return the updated model, holdout and metrics."""
    classes = model.contract.classes
    counts = pd.crosstab(holdout["prediction"], holdout["actual"]).reindex(index=classes, columns=classes).fillna(0)
    shares = (counts.to_numpy(dtype=float) + 1) / (counts.to_numpy(dtype=float) + 1).sum(axis=1, keepdims=True)
    holdout = holdout[holdout["prediction"].isin(classes)].reset_index(drop=True)
    chosen, actual = pd.Index(classes).get_indexer(holdout["prediction"]), holdout["actual"]
    predictions = Predictions(shares[chosen], np.ones(len(chosen), dtype=bool), classes=classes, chosen=chosen)
    answers, fields = Classification().evaluate(Backtest(predictions, actual, actual, np.zeros(0)))
    contract = model.contract.model_copy(update={"label_shares": shares.tolist()})
    return replace(model, contract=contract), holdout[list(settings.time_columns)].join(answers), fields["metrics"]


def _doubts(holdout: pd.DataFrame, settings: Settings) -> list[str]:
    """A warning if the model does no better than a constant, as it is then probably not called as it was trained."""
    actual = holdout["actual"]
    if settings.task == "classification":
        is_sound = not METRICS["roc_auc"].compute(holdout) <= 0.5
    else:
        is_sound = METRICS["mae"].compute(holdout) <= _WORSE_THAN_A_CONSTANT * (actual - actual.median()).abs().mean()
    doubt = "It does no better than a constant. Check that its columns and its target are as they were in training."
    return [] if is_sound else [doubt]
