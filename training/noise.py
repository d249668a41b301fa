"""Telling a real difference between two models from sampling noise."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from training.grid import Floats, Ints

FEWEST_PAIRS = 3
_DRAWS = 300
_MOST_ROWS = 20_000


def is_worse(errors: Floats, rival_errors: Floats, margin: float) -> bool:
    """Paired errors: worse by more than `margin`, and by more than chance gives once in 20 times."""
    gaps = errors - rival_errors
    by_chance = stdtrit(len(gaps) - 1, 0.95) * gaps.std(ddof=1) / np.sqrt(len(gaps))
    return bool(gaps.mean() > max(by_chance, margin * rival_errors.mean()))


def class_codes(*columns: pd.Series) -> Ints:
    """Column × row: the same number for the same class in every column."""
    codes: Ints = pd.factorize(np.concatenate([column.to_numpy(dtype=object) for column in columns]))[0]
    return codes.reshape(len(columns), -1)


def weighted_f1(actual: Ints, predicted: Ints) -> float:
    """As scikit-learn's, without the input checks that would make hundreds of draws slow."""
    classes = max(actual.max(), predicted.max()) + 1
    support = np.bincount(actual, minlength=classes)
    right = np.bincount(actual[actual == predicted], minlength=classes)
    f1 = 2 * right / np.maximum(support + np.bincount(predicted, minlength=classes), 1)
    return float(f1 @ support / len(actual))


def f1_by_chance(actual: Ints, predicted: Ints) -> float:
    """What the same answers, dealt to the rows at random, exceed once in 100 times."""
    random = np.random.default_rng(0)
    some = random.permutation(len(actual))[:_MOST_ROWS]
    draws = [weighted_f1(actual[some], random.permutation(predicted[some])) for _ in range(_DRAWS)]
    return float(np.quantile(draws, 0.99))


def has_lower_f1(actual: Ints, predicted: Ints, rival: Ints) -> bool:
    """Whether the rival is ahead in 19 of 20 resamplings of the rows."""
    random = np.random.default_rng(0)
    draws = (random.integers(len(actual), size=min(len(actual), _MOST_ROWS)) for _ in range(_DRAWS))
    gaps = [weighted_f1(actual[rows], predicted[rows]) - weighted_f1(actual[rows], rival[rows]) for rows in draws]
    return bool(np.quantile(gaps, 0.95) < 0)
