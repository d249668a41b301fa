"""The gate's quality checks. Each gives its figures and a sentence for the operator."""

import numpy as np
import pandas as pd

from training.candidate import Candidate
from training.check import Check, figure, verdict
from training.comparison import against_production, keeps_features, keeps_promise, why_incomparable
from training.fit import Fitter, fit
from training.model import Model
from training.newest_days import newest_days, refit
from training.noise import class_codes, f1_by_chance, weighted_f1
from training.rewrites import keeps_history
from training.rows import is_known, select

__all__ = ["Check", "judge"]

_CLEARLY = 0.05


def judge(candidate: Candidate, production: Model | None, rows: pd.DataFrame, fitter: Fitter = fit) -> list[Check]:
    """`rows` are those that the candidate was trained on, with production's columns where they still exist."""
    ours, published = candidate.model.description, rows
    settings = ours.settings
    rows = select(rows, is_known(rows, settings))
    checks = [_beats_one_class(candidate) if settings.task == "classification" else _beats_constant(candidate)]
    if settings.uses_history:
        checks.append(refit(candidate, rows))
    comparable = None
    if production is not None:
        theirs = production.description
        history = keeps_history(ours, theirs, published)
        checks += [history, keeps_features(ours, theirs)]
        obstacle = why_incomparable(ours, theirs, rows) if history.passed else "whose training data was rewritten"
        if obstacle:
            checks.append(verdict("production", True, f"It was not compared with production, {obstacle}."))
        else:
            comparable = theirs
            checks.append(against_production(candidate, production, rows, fitter))
    if settings.by_day:
        if comparable:
            checks.append(keeps_promise(ours, comparable))
        checks.append(newest_days(candidate, comparable, rows))
    return checks


def _beats_constant(candidate: Candidate) -> Check:
    holdout = candidate.holdout
    actual = holdout["actual"].to_numpy()
    # The best constant there is, so that no model that says one number can pass.
    constant = np.median(actual)
    mae, constant_mae = np.abs(actual - holdout["prediction"].to_numpy()).mean(), np.abs(actual - constant).mean()
    figures = {"mae": mae, "constant_mae": constant_mae}
    measured = f"its holdout MAE is {figure(mae)}, and always saying {figure(constant)} gives {figure(constant_mae)}"
    if mae < (1 - _CLEARLY) * constant_mae:
        return verdict("beats_constant", True, f"It beats a constant guess: {measured}.", **figures)
    if (actual == constant).mean() > 0.5 and mae <= (1 + _CLEARLY) * constant_mae and _finds_busy_rows(holdout):
        sentence = f"Most targets are {figure(constant)}, and it tells where the others will be: {measured}."
        return verdict("beats_constant", True, sentence, **figures)
    sentence = f"It does not clearly beat a constant guess: {measured}. Check the targets and the estimator."
    return verdict("beats_constant", False, sentence, **figures)


def _finds_busy_rows(holdout: pd.DataFrame) -> bool:
    """Where most targets are zero, zero is the best guess nearly everywhere, and the skill shows in the interval."""
    if holdout["actual"].nunique() < 2 or holdout["upper"].nunique() < 2:
        return False
    return bool(holdout["upper"].corr(holdout["actual"]) > max(0.1, 4 / np.sqrt(len(holdout))))


def _beats_one_class(candidate: Candidate) -> Check:
    actual, predicted = class_codes(candidate.holdout["actual"], candidate.holdout["prediction"])
    f1 = weighted_f1(actual, predicted)
    commonest = np.full(len(actual), np.bincount(actual).argmax())
    guessing = max(weighted_f1(actual, commonest), f1_by_chance(actual, predicted))
    passed = f1 > guessing + _CLEARLY * (1 - guessing)
    measured = f"its weighted F1 on the holdout is {f1:.3f}, and guessing reaches {guessing:.3f}."
    sentence = (
        f"It beats a guess: {measured}" if passed else f"It does not clearly beat a guess: {measured} Check the labels."
    )
    return verdict("beats_constant", passed, sentence, f1=f1, constant_f1=guessing)
