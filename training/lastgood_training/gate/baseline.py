"""The floor: a candidate must clearly beat a model that has learned nothing."""

import numpy as np
import pandas as pd

from lastgood_training.arrays import Ints, figure
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.metrics import class_codes, weighted_f1

_CLEARLY = 0.05
_PERMUTATIONS = 300
_MOST_ROWS = 20_000


def beats_constant(given: GateInput) -> CheckResult:
    holdout = given.candidate.holdout
    actual = holdout["actual"].to_numpy()
    # The best constant there is, so that no model that says one number can pass.
    constant = np.median(actual)
    mae, constant_mae = np.abs(actual - holdout["prediction"].to_numpy()).mean(), np.abs(actual - constant).mean()
    figures = {"mae": mae, "constant_mae": constant_mae}
    measured = f"its holdout MAE is {figure(mae)}, and always saying {figure(constant)} gives {figure(constant_mae)}"
    if mae < (1 - _CLEARLY) * constant_mae:
        return result("beats_constant", True, f"It beats a constant guess: {measured}.", **figures)
    if (actual == constant).mean() > 0.5 and mae <= (1 + _CLEARLY) * constant_mae and _finds_busy_rows(holdout):
        sentence = f"Most targets are {figure(constant)}, and it tells where the others will be: {measured}."
        return result("beats_constant", True, sentence, **figures)
    sentence = f"It does not clearly beat a constant guess: {measured}. Check the targets and the estimator."
    return result("beats_constant", False, sentence, **figures)


def _finds_busy_rows(holdout: pd.DataFrame) -> bool:
    """Where most targets are zero, zero is the best guess nearly everywhere, and the skill shows in the interval."""
    if holdout["actual"].nunique() < 2 or holdout["upper"].nunique() < 2:
        return False
    return bool(holdout["upper"].corr(holdout["actual"]) > max(0.1, 4 / np.sqrt(len(holdout))))


def beats_guessing(given: GateInput) -> CheckResult:
    actual, predicted = class_codes(given.candidate.holdout["actual"], given.candidate.holdout["prediction"])
    f1 = weighted_f1(actual, predicted)
    commonest = np.full(len(actual), np.bincount(actual).argmax())
    guessing = max(weighted_f1(actual, commonest), _f1_by_chance(actual, predicted))
    passed = f1 > guessing + _CLEARLY * (1 - guessing)
    measured = f"its weighted F1 on the holdout is {f1:.3f}, and guessing reaches {guessing:.3f}."
    sentence = (
        f"It beats a guess: {measured}" if passed else f"It does not clearly beat a guess: {measured} Check the labels."
    )
    return result("beats_constant", passed, sentence, f1=f1, constant_f1=guessing)


def _f1_by_chance(actual: Ints, predicted: Ints) -> float:
    """A permutation test: the F1 that the same answers, shuffled, exceed once in 100 times."""
    random = np.random.default_rng(0)
    some = random.permutation(len(actual))[:_MOST_ROWS]
    draws = [weighted_f1(actual[some], random.permutation(predicted[some])) for _ in range(_PERMUTATIONS)]
    return float(np.quantile(draws, 0.99))
