"""Model selection by rolling-origin validation: how fast each learner forgets, and how the two are blended."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from lastgood_core.arrays import Floats, Ints
from lastgood_training.metadata import Stored
from lastgood_training.recipes.tabular.learners import TREES, Boosted, Examples, Linear

_FOLDS = 3
_VALIDATION_SHARE = 0.3
# Without a time, each fold holds a fifth of the rows, and there are as many as it takes to hold this many in all.
_SHUFFLED_FOLD_SHARE, _ENOUGH_HELD_ROWS = 0.2, 2000
_FOLD_DAYS = 21
_ROWS_IN_A_FOLD = 500
_MOST_HELD_ROWS = 30_000
_BOOSTED_TRIAL_ROWS = 12_000
_MOST_TRIAL_ROWS = 100_000
_LINEAR_TRIAL_ROWS = 6_000
_HALF_LIVES = (90.0, 30.0, 10.0)
_HALF_LIVES_KEPT = 6
_ROWS_IN_A_HALF_LIFE = 800
_FEWEST_TREES = 30
# A positive target that is more skewed than this tends to vary by factors, which its logarithm turns into sums.
_SKEW_FOR_LOGS = 0.5
_BLOCKS = 12
_SMALLEST_SHARE = 0.05


@dataclass(frozen=True)
class Fold:
    """One fold of the validation: the rows to train on (`seen`), and those to measure on (`held`)."""

    seen: Examples
    seen_days: Ints | None
    held: Examples

    def trial_rows(self, half_life: float | None, at_least: int) -> Examples:
        """A weighted sample of about a quarter of the fold's training rows, which is enough to rank the learners."""
        most = int(np.clip(len(self.seen) // 4, at_least, _MOST_TRIAL_ROWS))
        return forgetting(self.seen, self.seen_days, half_life).sampled(most)


@dataclass(frozen=True)
class Validation:
    folds: list[Fold]
    """The folds, oldest first."""
    held: Examples
    """The held rows of all folds, in that order."""

    @classmethod
    def split(cls, examples: Examples, days: Ints | None, delay_days: int) -> "Validation":
        """Make rolling-origin folds: blocks of the newest rows, each with the rows whose labels were due before it.

        Rows without a time are shuffled, and each block is predicted from all the others.
        """
        count = len(examples)
        order = np.random.default_rng(0).permutation(count) if days is None else np.argsort(days, kind="stable")
        rare = count - np.bincount(examples.codes).max() if examples.classes else count
        if days is None:
            size = max(int(count * _SHUFFLED_FOLD_SHARE), 1)
            informative = _SHUFFLED_FOLD_SHARE * max(min(count, 4 * rare), 1)
            wanted = int(np.clip(round(_ENOUGH_HELD_ROWS / informative), 1, _FOLDS))
        else:
            enough = max(_ROWS_IN_A_FOLD, 50 * count // max(rare, 1))
            recent = int((days > days.max() - _FOLD_DAYS * _FOLDS).sum()) // _FOLDS
            size = max(min(int(count * _VALIDATION_SHARE / _FOLDS), max(recent, enough)), 1)
            wanted = _FOLDS
        folds = []
        for start in range(max(count - wanted * size, 1), count, size):
            held, seen = order[start : start + size], np.r_[order[:start], order[start + size :]]
            if days is not None:
                due = int((days < days[held[0]] - delay_days).sum())
                seen = order[: max(due, start * 2 // 3, 1)]
            some = examples.take(held).sampled(_MOST_HELD_ROWS)
            folds.append(Fold(examples.take(seen), None if days is None else days[seen], some))
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(one.held, name) for one in folds])
            for name in ("inputs", "target", "weights", "rows")
        }
        return cls(folds, replace(examples, **joined))


class LearnerChoice(Stored):
    """One learner in the `tabular` recipe's blend: its kind, its hyperparameters and its weight."""

    learner: str  # `linear`, or a key of TREES
    half_life_days: float | None = None  # None is no forgetting
    in_logs: bool = False  # It learns the target's logarithm.
    trees: int = 0
    share: float = 0.0

    def fit(self, examples: Examples, validation: Examples | None = None) -> Boosted | Linear:
        """Fit this learner to the examples. With `validation`, the number of trees is found by early stopping."""
        if self.in_logs:
            examples = replace(examples, target=np.log(examples.target))
            validation = validation and replace(validation, target=np.log(validation.target))
        if self.learner == "linear":
            return Linear.fit(examples)
        settings = TREES[self.learner]
        return Boosted.fit(examples, settings, self.trees or settings.most_trees, validation)

    def predict(self, learner: Boosted | Linear, inputs: Floats) -> Floats:
        values = learner.predict(inputs)
        return np.exp(values) if self.in_logs else values


def forgetting(examples: Examples, days: Ints | None, half_life: float | None) -> Examples:
    """The examples with weights that halve every `half_life` days, without those that weigh next to nothing."""
    if days is None or half_life is None:
        return examples
    halvings = (days.max() - days) / half_life
    kept = np.flatnonzero(halvings < _HALF_LIVES_KEPT)
    return replace(examples.take(kept), weights=examples.weights[kept] * 0.5 ** halvings[kept])


def choose(validation: Validation, examples: Examples) -> tuple[list[LearnerChoice], Floats]:
    """Choose the blend's learners and weights by validation. Return them and their predictions for the held rows.

    With a time, each learner is tried with all of history and with a half-life. Without one, nothing drifts, and two
    kinds of deeper trees are tried. Their errors differ, so a blend beats the best one.
    """
    days, held, in_logs = validation.folds[-1].seen_days, validation.held, _suits_logs(examples)

    def tried(learner: str, half_life: float | None = None, logs: bool = in_logs) -> tuple[LearnerChoice, Floats]:
        return _try(validation, LearnerChoice(learner=learner, half_life_days=half_life, in_logs=logs))

    def best(*trials: tuple[LearnerChoice, Floats]) -> tuple[LearnerChoice, Floats]:
        return min(trials, key=lambda trial: held.loss(trial[1]))

    # Trees can undo a logarithm that does not suit the data, and the linear model cannot.
    linear = best(*(tried("linear", logs=logs) for logs in sorted({False, in_logs})))
    trials = [linear, *map(tried, ("deep", "encoded") if days is None else ("boosted",))]
    if days is not None and (half_lives := [one for one in _HALF_LIVES if 2 * one < np.ptp(days)]):
        # The linear model, which is cheap to fit, finds the pace of drift for both.
        forgetful = best(*(tried("linear", one, linear[0].in_logs) for one in half_lives))
        # Trees need more rows than it does, so they may have to forget more slowly.
        fastest = max(forgetful[0].half_life_days or 0, _ROWS_IN_A_HALF_LIFE * np.ptp(days) / len(days))
        trials += [forgetful, tried("boosted", min(fastest, half_lives[0]))]
    predicted = np.array([values for _, values in trials])
    shares = _shares(predicted, held)
    members = [
        member.model_copy(update={"share": share}) for (member, _), share in zip(trials, shares.tolist(), strict=True)
    ]
    return [member for member in members if member.share], np.tensordot(shares, predicted, 1)


def _suits_logs(examples: Examples) -> bool:
    """Whether to learn the target's logarithm: it is positive and skewed, and its median is wanted, not its mean."""
    if examples.classes or examples.squared or examples.target.min() <= 0:
        return False
    return _skew(examples.target) > max(_SKEW_FOR_LOGS, abs(_skew(np.log(examples.target))))


def _skew(values: Floats | Ints) -> float:
    return float(np.mean(((values - values.mean()) / (values.std() or 1.0)) ** 3))


def _try(validation: Validation, member: LearnerChoice) -> tuple[LearnerChoice, Floats]:
    """Cross-validate a learner, and return it with its number of trees, and its predictions for the held rows."""
    at_least = _LINEAR_TRIAL_ROWS if member.learner == "linear" else _BOOSTED_TRIAL_ROWS
    predicted, trees = [], []
    for fold in validation.folds:
        learner = member.fit(fold.trial_rows(member.half_life_days, at_least), fold.held)
        predicted.append(member.predict(learner, fold.held.inputs))
        if isinstance(learner, Boosted):
            trees.append(learner.booster.best_iteration)
    if trees:  # The refit has more rows, which bear more trees.
        member = member.model_copy(update={"trees": max(int(1.2 * np.mean(trees)), _FEWEST_TREES)})
    return member, np.concatenate(predicted)


def _shares(predicted: Floats, held: Examples) -> Floats:
    """The learners' weights in the blend, by a grid search that is bagged over blocks so that no odd week decides."""
    grid = np.array([one for one in product(range(5), repeat=len(predicted)) if sum(one) == 4]) / 4
    blocks = np.arange(len(held)) * _BLOCKS // len(held)
    losses = [np.bincount(blocks, held.weights * held.losses(np.tensordot(one, predicted, 1)), _BLOCKS) for one in grid]
    resamplings = np.random.default_rng(0).dirichlet(np.full(_BLOCKS, 0.5), 200)
    shares = grid[(resamplings @ np.transpose(losses)).argmin(axis=1)].mean(axis=0)
    # The root shrinks them towards equal shares, which hold up better when the data moves on.
    shares = np.sqrt(shares) * (shares >= _SMALLEST_SHARE)
    return np.asarray(shares / shares.sum())
