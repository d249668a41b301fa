"""The gate for rows without a time: the comparison with production, and a classifier's floor."""

import numpy as np
import pandas as pd

from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, ProblemGate, result
from lastgood_training.gate.baseline import CLEARLY, base_rates, beats_constant
from lastgood_training.gate.comparison import MAY_HAVE_SEEN, Comparison, NotCompared
from lastgood_training.gate.significance import FEWEST_PAIRS
from lastgood_training.gate.stored_errors import compare_stored
from lastgood_training.metrics import METRICS, Metric
from lastgood_training.model import TrainedModel
from lastgood_training.problems.rows import RowsProblem, held_by_hash
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.adopted import AdoptedMetadata, row_hashes
from lastgood_training.stacking import fit_like

_PERMUTATIONS = 300
_MOST_ROWS = 20_000
# On fewer rows, a test passes a clearly worse model too often.
_FEWEST_NEW_ROWS = 100


def compare(given: GateInput, production: TrainedModel) -> Comparison | NotCompared:
    settings = given.settings
    if given.adopted:
        return _with_adopted(given, production, given.adopted)
    if settings == production.metadata.settings and recipe_of(settings).refits:
        # Production has seen the holdout, and a fit of its settings that has not would be the candidate's own.
        stored = compare_stored(given)
        return NotCompared("It has production's settings.", needless=stored is not None and not stored.worse)
    unseen = held_by_hash(given.rows, settings) & held_by_hash(given.rows, production.metadata.settings)
    if unseen.sum() < FEWEST_PAIRS:
        return NotCompared("Too few rows are in both holdouts to compare it with production.")
    models = (_without_holdout(given, one) for one in (given.candidate.model, production))
    ours, theirs = (RowsProblem(one.metadata.settings).beside_targets(one, given.rows, unseen) for one in models)
    return Comparison(ours, theirs, "that neither has seen")


def _with_adopted(given: GateInput, production: TrainedModel, adopted: AdoptedMetadata) -> Comparison:
    """Compare with an adopted production on holdout rows labelled since the adoption or, if those are few, on all."""
    held = held_by_hash(given.rows, given.settings)
    unseen = held & ~np.isin(row_hashes(given.rows, adopted.settings), adopted.seen_rows)
    chosen, which = (unseen, "that neither has seen") if unseen.sum() >= _FEWEST_NEW_ROWS else (held, MAY_HAVE_SEEN)
    models = _without_holdout(given, given.candidate.model), production
    ours, theirs = (RowsProblem(one.metadata.settings).beside_targets(one, given.rows, chosen) for one in models)
    return Comparison(ours, theirs, which)


def _without_holdout(given: GateInput, model: TrainedModel) -> TrainedModel:
    """The model or, if it was refitted on every row, a fit of its settings on the rows outside its holdout."""
    settings = model.metadata.settings
    if not recipe_of(settings).refits:
        return model
    return fit_like(model.metadata, given.rows[~held_by_hash(given.rows, settings)], given.fitter)


def beats_guessing(given: GateInput) -> CheckResult:
    holdout, name = given.candidate.holdout, given.settings.metric_name
    metric = METRICS[name]
    value, guess = metric.compute(holdout), base_rates(holdout, holdout["actual"].value_counts(normalize=True))
    guesses = metric.compute(guess), _by_chance(holdout, metric)
    guessing = float(np.nanmax(guesses) if metric.higher_is_better else np.nanmin(guesses))
    # Scores of probabilities get no margin: for a rare class, a useful model's are close to a guess's.
    bar = guessing + CLEARLY * (1 - guessing) if name in ("f1", "accuracy") else guessing
    passed = value > bar if metric.higher_is_better else value < bar
    measured = f"its {metric.label} on the holdout is {value:.3f}, and guessing reaches {guessing:.3f}."
    sentence = (
        f"It beats a guess: {measured}" if passed else f"It does not clearly beat a guess: {measured} Check the labels."
    )
    return result("beats_constant", passed, sentence, **{name: value, f"constant_{name}": guessing})


def _by_chance(holdout: pd.DataFrame, metric: Metric) -> float:
    """The score that shuffled labels beat only once in 100 times: the threshold of a permutation test."""
    random = np.random.default_rng(0)
    some = holdout.iloc[random.permutation(len(holdout))[:_MOST_ROWS]]
    classes = pd.CategoricalDtype(pd.concat([some["actual"], some["prediction"]]).unique())
    some = some.astype({"actual": classes, "prediction": classes})
    shuffled = (some["actual"].array.take(random.permutation(len(some))) for _ in range(_PERMUTATIONS))
    draws = [metric.compute(some.assign(actual=actual)) for actual in shuffled]
    return float(np.quantile(draws, 0.99 if metric.higher_is_better else 0.01))


GATE = ProblemGate(
    compare,
    floors=[
        GateCheck("beats_constant", beats_constant, "regression"),
        GateCheck("beats_constant", beats_guessing, "classification"),
    ],
)
