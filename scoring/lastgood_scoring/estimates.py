"""Estimates a day's metric before its labels come, with a 90% band.

For classes this is confidence-based performance estimation (CBPE): the metric that calibrated probabilities lead one
to expect. For numbers it is the mean of each row's expected absolute error, from the model of the loss that also sets
the width of the intervals. Neither can see a change in the relation between the features and the label.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_scoring.samples import sampled
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import METRICS, PROBABILITY, class_probabilities

Figures = Mapping[str, float]
EXPECTED_ERROR = "expected_error"
Z_90 = 1.645
# These bound the time of a simulated metric. They are enough for its mean and a rough spread.
DRAWS = 40
MOST_SIMULATED_ROWS = 20_000
# Until this many days have labels, the band allows for a miscalibration of this share of the loss.
DAYS_TO_LEARN_BAND = 14
PRIOR_MISCALIBRATION = 0.1


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float
    """The standard error of the realised metric around the estimate, if the model is calibrated."""


def with_expected_error(outputs: pd.DataFrame, metadata: ModelMetadata) -> pd.DataFrame:
    """Adds each row's expected absolute error, of which the interval's upper side is a multiple."""
    if metadata.interval is None:
        return outputs
    return outputs.assign(**{EXPECTED_ERROR: (outputs["upper"] - outputs["prediction"]) / metadata.interval.above})


def estimate_classes(predictions: pd.DataFrame, metric: str) -> Estimate:
    """Estimate a classifier's metric from its probabilities alone (CBPE), in closed form or by simulation."""
    probabilities, _ = class_probabilities(predictions)
    if metric == "accuracy":
        means = probabilities.max(axis=1)
        variances = means * (1 - means)
    elif metric == "log_loss":
        losses = -np.log(np.maximum(probabilities, 1e-6))
        means = (probabilities * losses).sum(axis=1)
        variances = np.maximum((probabilities * losses**2).sum(axis=1) - means**2, 0)
    else:
        return _simulated(predictions.iloc[sampled(len(predictions), MOST_SIMULATED_ROWS)], metric)
    return Estimate(float(means.mean()), float(np.sqrt(variances.sum()) / len(means)))


def estimate_numbers(predictions: pd.DataFrame, metric: str, holdout: Figures) -> Estimate:
    """Estimate a regression metric from the rows' expected errors. The holdout's RMSE over its MAE sets the spread."""
    tails = holdout["holdout_rmse"] / holdout["holdout_mae"] if holdout["holdout_mae"] else 1.0
    mae = float(predictions[EXPECTED_ERROR].mean())
    relative_error = np.sqrt(max(tails**2 - 1, 0) / len(predictions))
    size = float(predictions["prediction"].abs().mean()) or np.nan
    value = mae * {"mae": 1, "rmse": tails, "wape": 1 / size}.get(metric, np.nan)
    return Estimate(value, value * relative_error * (tails if metric == "rmse" else 1))


def estimated_figures(
    predictions: pd.DataFrame, metric: str, metadata: ModelMetadata, earlier: Sequence[Figures]
) -> dict[str, float]:
    """Estimate a day's metrics before its labels, with 90% bands that are calibrated on the `earlier` days."""
    figures = {"predicted": float(len(predictions))}
    if EXPECTED_ERROR in predictions:
        estimates = {metric: estimate_numbers(predictions, metric, metadata.metrics)}
        figures["rare_rows"] = len(predictions)
    else:
        estimates = {name: estimate_classes(predictions, name) for name in (metric, "accuracy")}
        figures["rare_rows"] = len(predictions) - class_probabilities(predictions)[0].sum(axis=0).max()
    for name, estimate in estimates.items():
        if np.isfinite(estimate.value):
            margin = Z_90 * np.hypot(estimate.standard_error, _miscalibration(name, estimate, earlier))
            figures[f"estimated_{name}"] = estimate.value
            figures[f"estimated_{name}_low"] = max(estimate.value - margin, 0)
            figures[f"estimated_{name}_high"] = min(
                estimate.value + margin, 1 if METRICS[name].higher_is_better else np.inf
            )
            figures[f"{name}_standard_error"] = estimate.standard_error
    return {name: float(value) for name, value in figures.items()}


def loss_of(metric: str, value: float) -> float:
    """The scale against which a change in a metric is judged: the value of an error such as MAE or, for a score such as
    accuracy, its distance from the nearer of 0 and 1."""
    return min(1 - value, value) if METRICS[metric].higher_is_better else value


def _miscalibration(metric: str, estimate: Estimate, earlier: Sequence[Figures]) -> float:
    """The standard deviation to add to the sampling noise of a metric that is estimated without labels, so that its 90%
    band would have held the realised value on 90% of the `earlier` days."""
    names = metric, f"estimated_{metric}", f"{metric}_standard_error"
    known = np.array([[day[name] for name in names] for day in earlier if all(name in day for name in names)])
    prior = PRIOR_MISCALIBRATION * loss_of(metric, estimate.value) * max(1 - len(known) / DAYS_TO_LEARN_BAND, 0)
    if not len(known):
        return prior
    needed = ((known[:, 0] - known[:, 1]) / Z_90) ** 2 - known[:, 2] ** 2
    return float(np.sqrt(max(np.quantile(needed, 0.9, method="weibull"), prior**2)))


def _simulated(predictions: pd.DataFrame, metric: str) -> Estimate:
    """The metric's mean and spread over labels that are drawn from the probabilities."""
    probabilities, classes = class_probabilities(predictions)
    edges, random = probabilities.cumsum(axis=1)[:, :-1], np.random.default_rng(0)
    frame = predictions[["prediction", *(PROBABILITY + classes)]]
    draws = pd.Series(
        METRICS[metric].compute(frame.assign(actual=classes[(random.random((len(frame), 1)) > edges).sum(axis=1)]))
        for _ in range(DRAWS)
    )
    return Estimate(float(draws.mean()), float(draws.std())) if draws.count() > 1 else Estimate(np.nan, np.nan)
