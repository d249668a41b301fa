"""Model selection by rolling-origin validation: how fast each learner forgets, and how the two are blended."""

from dataclasses import dataclass, replace

import numpy as np

from lastgood_training.arrays import Floats, Ints
from lastgood_training.recipes.tabular.learners import Boosted, Examples, Linear

_FOLDS = 3
_VALIDATION_SHARE = 0.3
_FOLD_DAYS = 21
_ROWS_IN_A_FOLD = 500
_MOST_HELD_ROWS = 30_000
_MOST_TRIAL_ROWS = 100_000
_MOST_LINEAR_TRIAL_ROWS = 10_000
_HALF_LIVES = (None, 270.0, 90.0, 30.0, 10.0)
_HALF_LIVES_KEPT = 6
_FEWEST_TREES = 30
_SHARES = (0.5, 0.25, 0.75, 0.0, 1.0)


@dataclass(frozen=True)
class Fold:
    seen: Examples
    seen_days: Ints | None
    held: Examples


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
        joined = {
            name: np.concatenate([getattr(one.held, name) for one in folds]) for name in ("inputs", "target", "weights")
        }
        return cls(folds, replace(examples, **joined))


@dataclass(frozen=True)
class Choice:
    half_life_days: dict[str, float | None]
    trees: int
    linear_share: float
    predicted: Floats
    """For the validation's held rows."""


def forgetting(examples: Examples, days: Ints | None, half_life: float | None) -> Examples:
    """Weights halve every `half_life` days, and rows that then weigh next to nothing are left out."""
    if days is None or half_life is None:
        return examples
    halvings = (days.max() - days) / half_life
    kept = np.flatnonzero(halvings < _HALF_LIVES_KEPT)
    return replace(examples.take(kept), weights=examples.weights[kept] * 0.5 ** halvings[kept])


def choose(validation: Validation) -> Choice:
    folds, held = validation.folds, validation.held
    days = folds[-1].seen_days
    half_lives = [one for one in _HALF_LIVES if one is None or (days is not None and one < np.ptp(days))]

    def seen(fold: Fold, half_life: float | None, most: int) -> Examples:
        return forgetting(fold.seen, fold.seen_days, half_life).sampled(most)

    linear = [
        np.concatenate(
            [Linear.fit(seen(fold, one, _MOST_LINEAR_TRIAL_ROWS)).predict(fold.held.inputs) for fold in folds]
        )
        for one in half_lives
    ]
    fastest = _first_as_good(linear, held)
    # The linear model, which is cheap, finds the pace of drift. Trees need more rows, so they forget a step slower.
    slower = half_lives[max(fastest - 1, 0)]
    boosters = [Boosted.fit(seen(fold, slower, _MOST_TRIAL_ROWS), validation=fold.held) for fold in folds]
    boosted = np.concatenate([one.predict(fold.held.inputs) for one, fold in zip(boosters, folds, strict=True)])
    trees = max(int(1.2 * np.mean([one.booster.best_iteration for one in boosters])), _FEWEST_TREES)
    blends = [share * linear[fastest] + (1 - share) * boosted for share in _SHARES]
    best = _first_as_good(blends, held)
    return Choice({"linear": half_lives[fastest], "boosted": slower}, trees, _SHARES[best], blends[best])


def _first_as_good(predictions: list[Floats], held: Examples) -> int:
    """The one-standard-error rule: the first whose loss is within a standard error of the lowest."""
    losses = np.array([held.losses(one) for one in predictions])
    shares = held.weights / held.weights.sum()
    gaps = losses - losses[np.argmin(losses @ shares)]
    means = gaps @ shares
    return int(np.argmax(means <= np.sqrt(np.square(gaps - means[:, None]) @ np.square(shares))))
