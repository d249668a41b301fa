"""The metrics that `model.metric` may name, and the comparison of two models on one of them.

Each takes a frame with `actual` and a model's outputs, such as a holdout.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.settings import TIME, Settings
from lastgood_training.grid import periods_of

PROBABILITY = "probability_"
_BOOTSTRAP_DRAWS = 200
_MOST_ROWS = 50_000
_SMALLEST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Metric:
    label: str
    compute: Callable[[pd.DataFrame], float]
    """Computes the metric. It gives NaN where that is not defined, as ROC AUC is not on rows of one class."""
    higher_is_better: bool = False


def _errors(frame: pd.DataFrame) -> Floats:
    return np.asarray((frame["prediction"] - frame["actual"]).abs(), dtype=float)


def _rmse(frame: pd.DataFrame) -> float:
    return float(np.sqrt(np.square(_errors(frame)).mean()))


def _wape(frame: pd.DataFrame) -> float:
    return float(_errors(frame).sum() / (frame["actual"].abs().sum() or np.nan))


def _mase(frame: pd.DataFrame) -> float:
    """The mean over series of the MAE in units of `scale`, the in-sample MAE of seasonal naive."""
    scaled = _errors(frame) / frame["scale"].where(frame["scale"] > 0)
    return float(scaled.groupby(frame["series"].array).mean().mean())


def class_probabilities(predictions: pd.DataFrame) -> tuple[Floats, pd.Index]:
    """The probabilities as row × class, and the classes. A class that a row's version did not know gets 0."""
    columns = [name for name in predictions if name.startswith(PROBABILITY)]
    classes = pd.Index([name.removeprefix(PROBABILITY) for name in columns])
    return np.nan_to_num(predictions[columns].to_numpy(dtype=float)), classes


def row_log_loss(frame: pd.DataFrame) -> Floats:
    probabilities, names = class_probabilities(frame)
    truth = names.get_indexer(frame["actual"])
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    return np.asarray(-np.log(np.maximum(given, _SMALLEST_PROBABILITY)))


def _one_against_rest(frame: pd.DataFrame, score: Callable[[Floats, Floats], float]) -> float:
    """The macro average of a classifier's one-against-rest `score`, which takes the counts of positives and negatives
    at each threshold, highest first. Of two classes only the rarer counts, as the positive one."""
    probabilities, names = class_probabilities(frame)
    truth = names.get_indexer(frame["actual"])
    counts = np.bincount(truth[truth >= 0], minlength=probabilities.shape[1])
    classes = [1 - int(counts[::-1].argmin())] if len(counts) == 2 else range(len(counts))
    scores = []
    for one in classes:
        if 0 < counts[one] < len(truth):
            # Tied scores form one threshold. The thresholds run from the highest down.
            thresholds = np.unique(-probabilities[:, one], return_inverse=True)[1]
            scores.append(
                score(*(np.bincount(thresholds, side).astype(float) for side in (truth == one, truth != one)))
            )
    return float(np.mean(scores)) if scores else np.nan


def _area_under_roc(positives: Floats, negatives: Floats) -> float:
    return float(((positives.cumsum() - positives / 2) @ negatives) / (positives.sum() * negatives.sum()))


def _average_precision(positives: Floats, negatives: Floats) -> float:
    return float((positives.cumsum() / (positives + negatives).cumsum()) @ positives / positives.sum())


def class_codes(*columns: pd.Series) -> Ints:
    """Encode the columns' classes as column × row, with the same number for the same class in every column."""
    codes: Ints = pd.factorize(pd.concat(columns, ignore_index=True))[0]
    return codes.reshape(len(columns), -1)


def weighted_f1(actual: Ints, predicted: Ints) -> float:
    """The F1 score weighted by support, without scikit-learn's input checks, which would slow the bootstrap."""
    classes = max(actual.max(), predicted.max()) + 1
    support = np.bincount(actual, minlength=classes)
    right = np.bincount(actual[actual == predicted], minlength=classes)
    f1 = 2 * right / np.maximum(support + np.bincount(predicted, minlength=classes), 1)
    return float(f1 @ support / len(actual))


METRICS = {
    "mae": Metric("MAE", lambda frame: float(_errors(frame).mean())),
    "rmse": Metric("RMSE", _rmse),
    "wape": Metric("WAPE", _wape),
    "mase": Metric("MASE", _mase),
    "log_loss": Metric("log loss", lambda frame: float(row_log_loss(frame).mean())),
    "roc_auc": Metric("ROC AUC", lambda frame: _one_against_rest(frame, _area_under_roc), True),
    "average_precision": Metric("average precision", lambda frame: _one_against_rest(frame, _average_precision), True),
    "f1": Metric("weighted F1", lambda frame: weighted_f1(*class_codes(frame["actual"], frame["prediction"])), True),
    "accuracy": Metric("accuracy", lambda frame: float((frame["actual"] == frame["prediction"]).mean()), True),
}


@dataclass(frozen=True)
class Difference:
    """One model's metric less another's, on the same rows, with a 90% confidence interval."""

    value: float
    low: float
    high: float
    higher_is_better: bool

    @property
    def clearly_better(self) -> bool:
        return self.low > 0 if self.higher_is_better else self.high < 0

    @property
    def clearly_worse(self) -> bool:
        return self.high < 0 if self.higher_is_better else self.low > 0


def difference(ours: pd.DataFrame, theirs: pd.DataFrame, settings: Settings) -> Difference:
    """Our metric less theirs, with a 90% interval by a paired bootstrap. Timed rows are resampled by period."""
    metric, random = METRICS[settings.metric_name], np.random.default_rng(0)
    value = metric.compute(ours) - metric.compute(theirs)
    some = np.sort(random.permutation(len(ours))[:_MOST_ROWS])
    blocks = periods_of(ours.iloc[some], settings) if TIME in ours else some
    members = list(pd.Series(some).groupby(blocks).indices.values())
    columns = [
        name for name in ours.columns if name in ("actual", "prediction", "series", "scale") or "probability_" in name
    ]
    pair = [frame.iloc[some].reindex(columns=columns) for frame in (ours, theirs)]
    by_block = TIME in ours and len(members) >= 5
    draws = []
    for _ in range(_BOOTSTRAP_DRAWS):
        picked = random.integers(len(members) if by_block else len(some), size=len(members) if by_block else len(some))
        rows = np.concatenate([members[place] for place in picked]) if by_block else picked
        draws.append(metric.compute(pair[0].iloc[rows]) - metric.compute(pair[1].iloc[rows]))
    margin = 1.645 * float(pd.Series(draws).std())
    return Difference(value, value - margin, value + margin, metric.higher_is_better)
