"""The candidate against production: on rows that neither has seen or, failing that, by their holdouts' errors."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import figure
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_text
from lastgood_training.gate.base import CheckResult, GateInput, not_applicable, not_checked, result
from lastgood_training.gate.comparison import Comparison
from lastgood_training.gate.history import has_productions_target
from lastgood_training.gate.significance import FEWEST_PAIRS, fit_noise, is_worse, loss_margin, overlap, paired_losses
from lastgood_training.gate.stored_errors import compare_stored
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import METRICS, difference

_MARGIN = 0.05
# A week of long forecasts is very few rows, and its allowance for chance would otherwise let a damaged fit through.
_MOST_DAILY_NOISE = 0.2
# Two fits of one classifier differ by about this share of the metric, however many rows they are compared on.
_LEAST_GAIN = 0.02
# So many times production's error is never put down to noise, though few rows may fail to prove it.
_TOO_LARGE_FOR_NOISE = 2
# Gaps below these do not matter: a share of the mean target, and a log loss.
_NEGLIGIBLE, _NEGLIGIBLE_LOG_LOSS = 0.001, 0.05
# A class with more of the holdout than this counts even if the fit has not seen it.
_COMMON_CLASS = 0.05
_MOST_NAMED = 5


def keeps_classes(given: GateInput) -> CheckResult:
    """Check that the candidate has production's classes. If not, errors are not comparable, and a person decides."""
    assert given.production is not None
    shares = given.candidate.holdout["actual"].value_counts(normalize=True)
    ours = _classes(given.metadata) | {name.removesuffix(".0") for name in shares.index[shares > _COMMON_CLASS]}
    theirs = _classes(given.production.metadata)
    if ours == theirs:
        return result("classes", True, "It has production's classes.")
    changes = {"new": sorted(ours - theirs), "gone": sorted(theirs - ours)}
    named = "; ".join(f"{how}: {', '.join(map(repr, names[:_MOST_NAMED]))}" for how, names in changes.items() if names)
    return not_checked(
        "classes",
        f"The classes of `{given.settings.target}` are not production's ({named}), so the two cannot be "
        "compared fairly. If labels were respelled, mend them. If the change is real, approve this version.",
    )


def _classes(metadata: ModelMetadata) -> set[str]:
    """The classes that a version predicts, with `1.0` spelled `1`, since recipes differ in that."""
    columns = (name for name in metadata.outputs if name.startswith("probability_"))
    return {name.removeprefix("probability_").removesuffix(".0") for name in columns}


def no_worse(given: GateInput) -> CheckResult:
    comparison = given.comparison
    if isinstance(comparison, Comparison):
        too_few = "Too few of their predictions can be compared."
        assert given.production is not None
        is_retrain = given.settings == given.production.metadata.settings
        metric = given.adopted.contract.fair_metric(given.settings) if given.adopted else given.settings.metric
        judged = judge_comparison(comparison, replace(given.settings, metric=metric), is_retrain)
        return given.unless_flattered(judged) if judged else _by_stored_errors(given, too_few)
    if comparison.needless:
        return not_applicable("production", comparison.sentence)
    return _by_stored_errors(given, comparison.sentence)


def _by_stored_errors(given: GateInput, why: str) -> CheckResult:
    stored = compare_stored(given)
    if stored is None:
        return not_checked("production", f"{why} Nor can the errors that production stored be compared with its own.")
    value, rival = stored.value, stored.production_value
    both = f"holdout {stored.label} {figure(value)} against {figure(rival)}"
    if not stored.worse and _is_too_large(value, rival, given.candidate.holdout):
        return not_checked("production", f"{why} Their stored errors are too few to settle it: {both}.")
    sentence = f"{why} By their stored errors, it is {_standing(stored.worse, better=False)}: {both}."
    remedy = " If nothing better can be had, run `lastgood promote NAME VERSION`." if stored.worse else ""
    return result("production", not stored.worse, sentence + remedy, error=value, production_error=rival)


def after_an_edit(given: GateInput) -> CheckResult:
    """Compare the candidate's holdout error with that stored by a production model which, after an edit of the pipeline
    file, can no longer serve.

    A new name, time zone or series column leaves the target's values as they were, and so its errors comparable. A
    worse version is not refused, since that would leave nothing to serve.
    """
    assert given.production is not None
    production, name = given.production.metadata, "log_loss" if given.settings.task == "classification" else "mae"
    value, rival = (one.metrics.get(f"holdout_{name}") for one in (given.metadata, production))
    if value is None or rival is None or not has_productions_target(given):
        return not_applicable("production", "It was not compared with production, which predicts something else.")
    if stored := compare_stored(given):
        value, rival = stored.value, stored.production_value
    worse = bool(stored and stored.worse) or _is_too_large(value, rival, given.candidate.holdout)
    sentence = (
        f"Production predicts the same values, as {production.settings.predicts}. By their stored errors, it is "
        f"{_standing(worse, better=False)}: holdout {METRICS[name].label} {figure(value)} against {figure(rival)}."
    )
    if worse:
        sentence += " Check the edit to the pipeline file."
    figures = {"error": float(value), "production_error": float(rival)}
    return CheckResult("production", "suspect" if worse else "passed", sentence, figures)


def judge_comparison(comparison: Comparison, settings: Settings, is_retrain: bool = False) -> CheckResult | None:
    """Judge whether the candidate is clearly worse than production on the metric. None if there are too few pairs.

    On few rows two sound fits differ by chance. The margin allows for that where the settings are production's
    (`is_retrain`), and for weekly or coarser data.
    """
    ours, theirs, classifying = comparison.ours, comparison.theirs, settings.task == "classification"
    if np.isnan(METRICS[settings.metric_name].compute(ours)):  # as ROC AUC is on rows of one class
        settings = replace(settings, metric="log_loss" if classifying else "mae")
    name, metric = settings.metric_name, METRICS[settings.metric_name]
    value, rival = metric.compute(ours), metric.compute(theirs)
    if classifying:
        change = difference(ours, theirs, settings)
        worse = change.clearly_worse and (metric.higher_is_better or value > (1 + _MARGIN) * rival)
        better = change.clearly_better and abs(change.value) > _LEAST_GAIN * rival
        count, unit, both = len(ours), "row", f"{value:.3f} against {rival:.3f}"
    else:
        errors, rival_errors = paired_losses(ours, theirs, name, settings)
        noise = fit_noise(ours["row"].nunique(), settings) / 2
        if settings.period == "day":
            noise = min(noise, _MOST_DAILY_NOISE) if is_retrain else 0
        margin = max(_MARGIN, noise)
        worse = is_worse(errors, rival_errors, loss_margin(margin, name), overlap(settings))
        better = is_worse(rival_errors, errors, loss_margin(margin, name), overlap(settings))
        count, unit = len(errors), settings.period if TIME in ours else "row"
        both = f"{figure(value)} against {figure(rival)}"
    if count < FEWEST_PAIRS:
        return None
    measured = f"{metric.label} {both} on the {count} {unit}s {comparison.which}."
    loss = METRICS["log_loss" if classifying else "mae"].compute
    behind = not metric.higher_is_better and value > _TOO_LARGE_FOR_NOISE * rival
    if behind and not worse and _is_too_large(loss(ours), loss(theirs), ours):
        return not_checked("production", f"It looks much worse than production, on too little to be sure: {measured}")
    sentence = f"It is {_standing(worse, better)}: {measured}"
    return result("production", not worse, sentence, **{name: value, f"production_{name}": rival}, compared=count)


def _is_too_large(loss: float, rival_loss: float, answers: pd.DataFrame) -> bool:
    """Of two MAEs or two log losses, whether the first is too far above the second to pass as noise."""
    actual = answers["actual"]
    negligible = _NEGLIGIBLE_LOG_LOSS if is_text(actual) else _NEGLIGIBLE * actual.abs().mean()
    return bool(loss > _TOO_LARGE_FOR_NOISE * rival_loss + negligible)


def _standing(worse: bool, better: bool) -> str:
    if worse or better:
        return f"{'worse' if worse else 'better'} than production"
    return "no worse than production, within noise"
