"""Regression and classification: what a prediction looks like, and how a holdout of them is measured."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, fill_nan
from lastgood_core.settings import TaskName
from lastgood_training.encoding import numbers
from lastgood_training.intervals import bounds, calibrate, cross_validated_coverage
from lastgood_training.metadata import Interval
from lastgood_training.metrics import METRICS
from lastgood_training.recipes.base import Predictions


@dataclass(frozen=True)
class Backtest:
    """A model's predictions for rows whose targets it did not see."""

    predictions: Predictions
    actual: pd.Series
    seen: pd.Series
    """The targets that the model was fitted on."""
    naive: Floats
    """The problem's naive forecast, or NaN where it has none."""
    quantiles: tuple[float, ...] = ()
    slots: float = 1
    """A series' rows in a day, for a forecast of data that is finer than that."""


class Task(Protocol):
    """Regression or classification: turns predictions into output columns, and measures a backtest."""

    def outputs(self, predictions: Predictions, interval: Interval | None) -> pd.DataFrame:
        """Build the output columns: `prediction`, with interval bounds for regression or probabilities for classes."""

    def evaluate(self, backtest: Backtest) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Score a backtest. Return its output columns beside `actual`, and metadata fields such as its metrics."""


class Regression:
    def outputs(self, predictions: Predictions, interval: Interval | None) -> pd.DataFrame:
        return pd.DataFrame(
            {"prediction": predictions.values, **bounds(interval, predictions), **predictions.quantiles}
        )

    def evaluate(self, backtest: Backtest) -> tuple[pd.DataFrame, dict[str, Any]]:
        actual, seen, predictions = numbers(backtest.actual), numbers(backtest.seen), backtest.predictions
        least = 0.0 if min(actual.min(), seen.min()) >= 0 else None
        interval = calibrate(actual, predictions, least, backtest.quantiles, backtest.slots)
        answers = self.outputs(predictions, interval)
        answers.insert(0, "actual", actual)
        metrics = _holdout_metrics(answers, ("mae", "rmse")) | {
            "holdout_bias": float((predictions.values - actual).mean()),
            "naive_mae": float(np.abs(fill_nan(backtest.naive, float(np.median(seen))) - actual).mean()),
            "coverage": cross_validated_coverage(actual, predictions, interval.least, backtest.slots),
        }
        return answers, {"metrics": metrics, "outputs": list(answers)[1:], "interval": interval}


class Classification:
    def outputs(self, predictions: Predictions, interval: Interval | None) -> pd.DataFrame:
        answers = pd.DataFrame(predictions.values, columns=[f"probability_{name}" for name in predictions.classes])
        chosen = predictions.values.argmax(axis=1) if predictions.chosen is None else predictions.chosen
        answers.insert(0, "prediction", pd.array(predictions.classes, dtype="str").take(chosen))
        return answers

    def evaluate(self, backtest: Backtest) -> tuple[pd.DataFrame, dict[str, Any]]:
        answers = self.outputs(backtest.predictions, None)
        outputs = list(answers)
        answers.insert(0, "actual", backtest.actual.astype(str).array)
        metrics = _holdout_metrics(answers, ("f1", "accuracy", "log_loss", "roc_auc", "average_precision"))
        return answers, {"metrics": metrics, "outputs": outputs}


def _holdout_metrics(answers: pd.DataFrame, names: tuple[str, ...]) -> dict[str, float]:
    """Compute the named metrics as `holdout_NAME`, leaving out any that is not defined on these answers."""
    return {f"holdout_{name}": value for name in names if not np.isnan(value := METRICS[name].compute(answers))}


TASKS: dict[TaskName, Task] = {"regression": Regression(), "classification": Classification()}
