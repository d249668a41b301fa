"""The floor: a candidate is held against a model that has learned nothing, on the pipeline's metric."""

import numpy as np
import pandas as pd

from lastgood_training.arrays import figure
from lastgood_training.gate.base import CheckResult, GateInput, not_applicable, not_checked, result
from lastgood_training.gate.significance import fit_noise, is_worse, loss_margin, overlap, paired_losses
from lastgood_training.gate.stored_errors import has_more_error, shared_holdout_errors
from lastgood_training.metrics import METRICS, Metric
from lastgood_training.settings import TIME, Settings

_CLEARLY = 0.05
_NAIVE_MARGIN = 0.1
_NEGLIGIBLE = 0.001
_MANY_PERIODS = 14
_PERMUTATIONS = 300
_MOST_ROWS = 20_000


def beats_naive(given: GateInput) -> CheckResult:
    return against_naive(given.candidate.holdout, given.metadata.settings)


def against_naive(holdout: pd.DataFrame, settings: Settings) -> CheckResult:
    """A forecaster must not be clearly worse than seasonal naive. By default, each series counts equally."""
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
    """MASE's `scale`, raised to seasonal naive's holdout error so that a series that was flat cannot decide alone."""
    sizes = pd.DataFrame({"naive": holdout["naive"] - holdout["actual"], "level": holdout["actual"]}).abs()
    means = sizes.groupby(holdout["series"]).transform("mean")
    scale = np.fmax(holdout["scale"], np.fmax(means["naive"], _NEGLIGIBLE * means["level"]))
    return holdout.assign(scale=scale, level=means["level"])


def beats_constant(given: GateInput) -> CheckResult:
    """`plain` and models of rows must clearly beat a constant.

    Nothing beats one on a series of pure noise. So other forecasters must only where production did clearly better.
    """
    settings, holdout = given.metadata.settings, given.candidate.holdout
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
    if value < (1 - _CLEARLY) * constant_value:
        return result("beats_constant", True, f"It beats a constant guess: {measured}.", **figures)
    if (actual == median).mean() > 0.5 and value <= (1 + _CLEARLY) * median_value and _finds_busy_rows(holdout):
        sentence = f"Most targets are {figure(median)}, and it tells where the others will be: {measured}."
        return result("beats_constant", True, sentence, **figures)
    if settings.problem == "forecast" and settings.recipe != "plain" and not _production_did_better(given):
        return not_applicable("beats_constant", f"It need not beat a constant, as none can on noise: {measured}.")
    sentence = f"It does not clearly beat a constant guess: {measured}. Check the targets and the estimator."
    return result("beats_constant", False, sentence, **figures)


def _production_did_better(given: GateInput) -> bool:
    """Whether production's holdout error was at most half the candidate's, on the same periods."""
    shared = shared_holdout_errors(given) if given.production else None
    return shared is not None and has_more_error(given, shared[0], 2 * shared[1])


def _finds_busy_rows(holdout: pd.DataFrame) -> bool:
    """Where most targets are zero, zero is the best guess nearly everywhere, and the skill shows in the interval."""
    if holdout["actual"].nunique() < 2 or holdout["upper"].nunique() < 2:
        return False
    return bool(holdout["upper"].corr(holdout["actual"]) > max(0.1, 4 / np.sqrt(len(holdout))))


def beats_guessing(given: GateInput) -> CheckResult:
    holdout, name = given.candidate.holdout, given.metadata.settings.metric_name
    metric = METRICS[name]
    value, guesses = metric.compute(holdout), (metric.compute(_base_rates(holdout)), _by_chance(holdout, metric))
    guessing = float(np.nanmax(guesses) if metric.higher_is_better else np.nanmin(guesses))
    # Scores of probabilities get no margin: for a rare class, a useful model's are close to a guess's.
    bar = guessing + _CLEARLY * (1 - guessing) if name in ("f1", "accuracy") else guessing
    passed = value > bar if metric.higher_is_better else value < bar
    measured = f"its {metric.label} on the holdout is {value:.3f}, and guessing reaches {guessing:.3f}."
    sentence = (
        f"It beats a guess: {measured}" if passed else f"It does not clearly beat a guess: {measured} Check the labels."
    )
    return result("beats_constant", passed, sentence, **{name: value, f"constant_{name}": guessing})


def _base_rates(holdout: pd.DataFrame) -> pd.DataFrame:
    """The answers of a model that knows only how common each class is."""
    shares = holdout["actual"].value_counts(normalize=True)
    columns = [name for name in holdout.columns if name.startswith("probability_")]
    rates = {name: shares.get(name.removeprefix("probability_"), 0.0) for name in columns}
    return holdout.assign(prediction=shares.index[0], **rates)


def _by_chance(holdout: pd.DataFrame, metric: Metric) -> float:
    """A permutation test: the score that the same answers, shuffled, better once in 100 times."""
    random = np.random.default_rng(0)
    some = holdout.iloc[random.permutation(len(holdout))[:_MOST_ROWS]]
    classes = pd.CategoricalDtype(pd.concat([some["actual"], some["prediction"]]).unique())
    some = some.astype({"actual": classes, "prediction": classes})
    shuffled = (some["actual"].array.take(random.permutation(len(some))) for _ in range(_PERMUTATIONS))
    draws = [metric.compute(some.assign(actual=actual)) for actual in shuffled]
    return float(np.quantile(draws, 0.99 if metric.higher_is_better else 0.01))
