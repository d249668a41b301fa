"""The floor: a candidate is held against a model that has learned nothing, on the pipeline's metric."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from lastgood_core.arrays import figure
from lastgood_core.settings import TIME, Settings
from lastgood_training.gate.base import CheckResult, GateInput, not_applicable, not_checked, result
from lastgood_training.gate.significance import fit_noise, is_worse, loss_margin, overlap, paired_losses
from lastgood_training.metrics import METRICS

CLEARLY = 0.05
_NAIVE_MARGIN = 0.1
_NEGLIGIBLE = 0.001
_MANY_PERIODS = 14


def against_naive(holdout: pd.DataFrame, settings: Settings) -> CheckResult:
    """Check that a forecaster is not clearly worse than seasonal naive. By default, each series counts equally."""
    ours = _scaled(holdout[holdout["naive"].notna()])
    naive, name = ours.assign(prediction=ours["naive"]), settings.metric or "mase"
    if not (ours["scale"] > 0).any():
        return not_checked("beats_naive", "The holdout has no targets on which to compare it with seasonal naive.")
    value, naive_value = METRICS[name].compute(ours), METRICS[name].compute(naive)
    # On data that repeats exactly, rounding errors are not a fault.
    exact = (ours["prediction"] - ours["actual"]).abs() <= _NEGLIGIBLE * ours["level"]
    ours = ours.assign(prediction=ours["prediction"].mask(exact, ours["actual"]))
    errors, naive_errors = paired_losses(ours, naive, name, settings)
    level = 0.05 if len(errors) >= _MANY_PERIODS else 0.01
    margin = max(_NAIVE_MARGIN, fit_noise(len(ours.drop_duplicates([TIME, "series"])), settings))
    worse = is_worse(errors, naive_errors, loss_margin(margin, name), overlap(settings), level)

    label, key = ("error, scaled for each series,", "scaled_error") if name == "mase" else (METRICS[name].label, name)
    measured = f"its holdout {label} is {figure(value)}, and seasonal naive's is {figure(naive_value)}."
    figures = {key: value, f"naive_{key}": naive_value}
    if not worse:
        verdict = "beats seasonal naive" if value < naive_value else "is no worse than seasonal naive, within noise"
        return result("beats_naive", True, f"It {verdict}: {measured}", **figures)
    sentence = f"It is worse than seasonal naive: {measured}"
    return result("beats_naive", False, f"{sentence} Check the targets and the `model` settings.", **figures)


def _scaled(holdout: pd.DataFrame) -> pd.DataFrame:
    """The holdout with each series' MASE `scale` raised to at least seasonal naive's MAE there, so that a flat series
    cannot decide alone, and with its mean absolute target added as `level`."""
    sizes = pd.DataFrame({"naive": holdout["naive"] - holdout["actual"], "level": holdout["actual"]}).abs()
    means = sizes.groupby(holdout["series"]).transform("mean")
    scale = np.fmax(holdout["scale"], np.fmax(means["naive"], _NEGLIGIBLE * means["level"]))
    return holdout.assign(scale=scale, level=means["level"])


def beats_constant(given: GateInput, is_excused: Callable[[GateInput], bool] = lambda given: False) -> CheckResult:
    """Check that a regressor clearly beats the best constant, unless `is_excused` says that the target is noise."""
    settings, holdout = given.settings, given.candidate.holdout
    name, actual = settings.metric_name, holdout["actual"]
    metric, median = METRICS[name], actual.median()
    # The best constant there is, so that no model that says one number can pass.
    constant = actual.mean() if name == "rmse" else median
    value, constant_value, median_value = (
        metric.compute(holdout.assign(prediction=one)) for one in (holdout["prediction"], constant, median)
    )
    figures = {name: value, f"constant_{name}": constant_value}
    measured = (
        f"its holdout {metric.label} is {figure(value)}, "
        f"and always saying {figure(constant)} gives {figure(constant_value)}"
    )
    if value < (1 - CLEARLY) * constant_value:
        return result("beats_constant", True, f"It beats a constant guess: {measured}.", **figures)
    if (actual == median).mean() > 0.5 and value <= (1 + CLEARLY) * median_value and _finds_busy_rows(holdout):
        sentence = f"Most targets are {figure(median)}, and it tells where the others will be: {measured}."
        return result("beats_constant", True, sentence, **figures)
    if is_excused(given):
        return not_applicable("beats_constant", f"It need not beat a constant, as none can on noise: {measured}.")
    sentence = f"It does not clearly beat a constant guess: {measured}. Check the targets and the estimator."
    return result("beats_constant", False, sentence, **figures)


def _finds_busy_rows(holdout: pd.DataFrame) -> bool:
    """Whether the interval's upper bound correlates with the target. Where most targets are 0, skill shows there."""
    if holdout["actual"].nunique() < 2 or holdout["upper"].nunique() < 2:
        return False
    return bool(holdout["upper"].corr(holdout["actual"]) > max(0.1, 4 / np.sqrt(len(holdout))))


def base_rates(holdout: pd.DataFrame, shares: pd.Series) -> pd.DataFrame:
    """The holdout with the predictions of a model that knows only the classes' `shares`, given commonest first."""
    rates = {name: shares.get(name.removeprefix("probability_"), 0.0) for name in holdout.filter(regex="^probability_")}
    return holdout.assign(prediction=shares.index[0], **rates)
