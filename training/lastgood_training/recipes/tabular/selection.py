"""Model selection by rolling-origin validation: how fast each learner forgets, and how the two are blended."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from lastgood_core.arrays import Floats, Ints
from lastgood_training.metadata import Stored
from lastgood_training.recipes.tabular.learners import Boosted, Examples, Linear

_FOLDS = 3
_VALIDATION_SHARE = 0.3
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
_BLOCKS = 12
_SMALLEST_SHARE = 0.05


@dataclass(frozen=True)
class Fold:
    seen: Examples
    seen_days: Ints | None
    held: Examples

    def trial_rows(self, half_life: float | None, at_least: int) -> Examples:
        """A trial only ranks the learners, so a quarter of the rows is enough for it."""
        most = int(np.clip(len(self.seen) // 4, at_least, _MOST_TRIAL_ROWS))
        return forgetting(self.seen, self.seen_days, half_life).sampled(most)


@dataclass(frozen=True)
class Validation:
    folds: list[Fold]
    """Oldest first."""
    held: Examples
    """The held rows of all folds, in that order."""

    @classmethod
    def split(cls, examples: Examples, days: Ints | None, delay_days: int) -> "Validation":
        """Blocks of the newest rows, each predicted from the rows whose labels were due before it.

        Rows without a time are shuffled, and each block is predicted from all the others.
        """
        count = len(examples)
        order = np.random.default_rng(0).permutation(count) if days is None else np.argsort(days, kind="stable")
        size = int(count * _VALIDATION_SHARE / _FOLDS)
        if days is not None:
            rare = count - np.bincount(examples.codes).max() if examples.classes else count
            enough = max(_ROWS_IN_A_FOLD, 50 * count // max(rare, 1))
            size = min(size, max(int((days > days.max() - _FOLD_DAYS * _FOLDS).sum()) // _FOLDS, enough))
        size, folds = max(size, 1), []
        for start in range(max(count - _FOLDS * size, 1), count, size):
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


class Member(Stored):
    """One learner in the blend."""

    learner: Literal["linear", "boosted"]
    half_life_days: float | None = None  # None is no forgetting
    trees: int = 0
    share: float = 0.0


def forgetting(examples: Examples, days: Ints | None, half_life: float | None) -> Examples:
    """Weights halve every `half_life` days, and rows that then weigh next to nothing are left out."""
    if days is None or half_life is None:
        return examples
    halvings = (days.max() - days) / half_life
    kept = np.flatnonzero(halvings < _HALF_LIVES_KEPT)
    return replace(examples.take(kept), weights=examples.weights[kept] * 0.5 ** halvings[kept])


def choose(validation: Validation) -> tuple[list[Member], Floats]:
    """The members of the blend, and what it predicts for the validation's held rows.

    Each learner is tried with all of history and with a half-life. Their errors differ, so a blend beats the best one.
    """
    days, held = validation.folds[-1].seen_days, validation.held
    trials = [_try_linear(validation, None), _try_boosted(validation, None)]
    if days is not None and (half_lives := [one for one in _HALF_LIVES if 2 * one < np.ptp(days)]):
        # The linear model, which is cheap to fit, finds the pace of drift for both.
        best = min((_try_linear(validation, one) for one in half_lives), key=lambda trial: held.loss(trial[1]))
        # Trees need more rows than it does, so they may have to forget more slowly.
        fastest = max(best[0].half_life_days or 0, _ROWS_IN_A_HALF_LIFE * np.ptp(days) / len(days))
        trials += [best, _try_boosted(validation, min(fastest, half_lives[0]))]
    predicted = np.array([values for _, values in trials])
    shares = _shares(predicted, held)
    members = [
        member.model_copy(update={"share": share}) for (member, _), share in zip(trials, shares.tolist(), strict=True)
    ]
    return [member for member in members if member.share], np.tensordot(shares, predicted, 1)


def _try_linear(validation: Validation, half_life: float | None) -> tuple[Member, Floats]:
    predicted = [
        Linear.fit(fold.trial_rows(half_life, _LINEAR_TRIAL_ROWS)).predict(fold.held.inputs)
        for fold in validation.folds
    ]
    return Member(learner="linear", half_life_days=half_life), np.concatenate(predicted)


def _try_boosted(validation: Validation, half_life: float | None) -> tuple[Member, Floats]:
    predicted, trees = [], []
    for fold in validation.folds:
        boosted = Boosted.fit(fold.trial_rows(half_life, _BOOSTED_TRIAL_ROWS), validation=fold.held)
        predicted.append(boosted.predict(fold.held.inputs))
        trees.append(boosted.booster.best_iteration)
    # The refit has more rows, which bear more trees.
    member = Member(learner="boosted", half_life_days=half_life, trees=max(int(1.2 * np.mean(trees)), _FEWEST_TREES))
    return member, np.concatenate(predicted)


def _shares(predicted: Floats, held: Examples) -> Floats:
    """Stacking on a grid of shares, bagged over blocks of the held rows so that one odd week does not decide."""
    grid = np.array([one for one in product(range(5), repeat=len(predicted)) if sum(one) == 4]) / 4
    blocks = np.arange(len(held)) * _BLOCKS // len(held)
    losses = [np.bincount(blocks, held.weights * held.losses(np.tensordot(one, predicted, 1)), _BLOCKS) for one in grid]
    resamplings = np.random.default_rng(0).dirichlet(np.full(_BLOCKS, 0.5), 200)
    shares = grid[(resamplings @ np.transpose(losses)).argmin(axis=1)].mean(axis=0)
    # The root shrinks them towards equal shares, which hold up better when the data moves on.
    shares = np.sqrt(shares) * (shares >= _SMALLEST_SHARE)
    return np.asarray(shares / shares.sum())
