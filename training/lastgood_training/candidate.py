"""Trains a candidate: measure a fit on the holdout, calibrate on its errors, and fit what will serve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import known, select
from lastgood_training.fitting import Fitter, fit, fit_model, fitted_groups, remembering
from lastgood_training.metrics import METRICS
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.problems.base import Holdout
from lastgood_training.recipes import recipe_of
from lastgood_training.row_sample import sample_rows
from lastgood_training.stacking import fit_like, stack
from lastgood_training.table import FINAL_DAY, TrainingTable
from lastgood_training.threads import in_two_threads, suits_threads


@dataclass(frozen=True)
class Candidate:
    """A trained model with its holdout predictions, ready for the gate."""

    model: TrainedModel
    holdout: pd.DataFrame
    """What the measured fit predicted for the holdout, beside the `actual`."""
    measure_importance: Callable[[], dict[str, float]] = dict
    """Computes a forecaster's permutation importance on demand, since it costs half a fit and is only plotted."""


def planned_fits(rows: pd.DataFrame | TrainingTable, settings: Settings) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield (shard, rows) for each fit that training will make: those before the holdout, then any on all rows."""
    table = TrainingTable.of(rows)
    used = _used(table, settings)
    yield from fitted_groups(_before(table, used, problem_of(settings).split(used), settings), settings)
    if recipe_of(settings).refits:
        yield from fitted_groups(table, settings)


def _used(table: TrainingTable, settings: Settings) -> pd.DataFrame:
    used = known(table.rows, settings)
    return used.assign(**{FINAL_DAY: table.rows[FINAL_DAY]}) if FINAL_DAY in table.rows else used


def _before(table: TrainingTable, used: pd.DataFrame, holdout: Holdout, settings: Settings) -> TrainingTable:
    before = replace(table, rows=select(used, ~holdout.rows))
    return before.until(holdout.fit_through, settings) if holdout.fit_through else before


def measure(rows: pd.DataFrame | TrainingTable, settings: Settings, fitter: Fitter = fit) -> Candidate:
    """Fit on the rows before the holdout, and measure that fit on it."""
    table, problem = TrainingTable.of(rows), problem_of(settings)
    used = _used(table, settings)
    holdout = problem.split(used)
    fitted = fit_model(_before(table, used, holdout, settings), settings, fitter)
    measured, cross_fitted = stack(fitted, used, holdout.rows)
    answers, evaluation = problem.evaluate_holdout(cross_fitted, replace(table, rows=used), holdout)
    importance = evaluation.pop("measure_importance", dict)
    chosen = {f"holdout_{settings.metric_name}": METRICS[settings.metric_name].compute(answers)}
    if np.isnan(list(chosen.values())).any():
        raise UnusableRowsError(
            f"{settings.metric_name} is not defined on this holdout. Choose another `model.metric`."
        )
    facts = {
        "rows": table.count(settings),
        "holdout_rows": len(answers),
        "digest": table.digest(settings),
        "sample": sample_rows(used, settings),
        "notes": [*filter(None, [holdout.note]), *measured.metadata.notes],
        "metrics": chosen | evaluation["metrics"] | measured.metadata.metrics,
        **problem.dates(used, holdout, refitted=recipe_of(settings).refits),
    }
    metadata = measured.metadata.model_copy(update=evaluation | facts)
    return Candidate(TrainedModel(metadata, measured.fits), answers, importance)


def measure_again(measured: Candidate, table: TrainingTable, fitter: Fitter) -> float:
    """Fit a candidate's settings again with `fitter`, and return the new fit's holdout metric.

    For a large forecast, it predicts only a sample of the holdout, and adds the change there to the candidate's value.
    """
    metadata = measured.model.metadata
    settings, problem = metadata.settings, problem_of(metadata.settings)
    used = _used(table, settings)
    holdout = problem.split(used)
    _, model = stack(fit_model(_before(table, used, holdout, settings), settings, fitter), used, holdout.rows)
    before, after = problem.repeat_holdout(model, replace(table, rows=used), holdout, measured.holdout)
    metric = METRICS[settings.metric_name].compute
    return metadata.metrics[f"holdout_{settings.metric_name}"] + metric(after) - metric(before)


def measure_beside_refit(
    rows: pd.DataFrame | TrainingTable, settings: Settings, fitter: Fitter
) -> tuple[Candidate, Fitter]:
    """Fit and score a candidate on its holdout while, if possible, a second thread makes the final fit on all rows.
    Return the candidate, and a fitter that has any such final fit cached."""
    table = TrainingTable.of(rows)
    if not (suits_threads(settings, table.rows) and recipe_of(settings).refits) or table.groups or settings.shards > 1:
        return measure(table, settings, fitter), fitter
    fitter, final_rows = remembering(fitter), known(table.rows, settings)
    jobs: list[Callable[[], Any]] = [partial(measure, table, settings, fitter), partial(fitter, final_rows, settings)]
    measured, _ = in_two_threads(jobs)
    return measured, fitter


def train(rows: pd.DataFrame | TrainingTable, settings: Settings, fitter: Fitter = fit) -> Candidate:
    measured, fitter = measure_beside_refit(rows, settings, fitter)
    return refit(measured, rows, fitter)


def refit(measured: Candidate, rows: pd.DataFrame | TrainingTable, fitter: Fitter) -> Candidate:
    """Fit the measured candidate again on all rows, for serving. If its recipe does not refit, return it as it is."""
    settings = measured.model.metadata.settings
    if not recipe_of(settings).refits:
        return measured
    served = fit_like(measured.model.metadata, rows, fitter)
    of_the_fit = {name: getattr(served.metadata, name) for name in served.metadata.model_fields_set}
    return replace(measured, model=TrainedModel(measured.model.metadata.model_copy(update=of_the_fit), served.fits))
