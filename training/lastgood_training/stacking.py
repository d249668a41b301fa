"""Learns an ensemble's weights on the holdout (stacking), and measures it there by cross-fitting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, figure
from lastgood_core.settings import Settings
from lastgood_training.encoding import numbers
from lastgood_training.fitting import Fitter, fit_model
from lastgood_training.grid import DAY_MINUTES, period_numbers
from lastgood_training.metadata import ModelMetadata
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.ensemble import EnsembleModel, blend
from lastgood_training.table import TrainingTable

_FOLDS = 5
# On 100 independent errors, of two like members the one with 4% less loss then gets about 70% of the weight.
_PENALTY = 0.5
_MOST_ENTRIES = 50_000
_SMALLEST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class CrossFitted(TrainedModel):
    """An ensemble as its holdout measures it: each block of the holdout gets weights learned on the other blocks."""

    predict_members: Callable[[pd.DataFrame, Query], list[Predictions]]
    block_starts: Ints
    """Where each block after the first starts."""
    block_weights: Floats

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        blocks = np.searchsorted(self.block_starts, _order(query, self.metadata.settings), side="right")
        return blend(self.predict_members(rows, query), self.block_weights[blocks])


def stack(model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[TrainedModel, TrainedModel]:
    """Learn an ensemble's weights on the held rows. Return the weighted model, and a cross-fitted one to measure. A
    model that is no ensemble is returned as both."""
    settings = model.metadata.settings
    if not settings.members:
        return model, model
    fits = cast(Mapping[int, EnsembleModel], model.fits)
    members = [
        TrainedModel(model.metadata, {shard: fit.members[place] for shard, fit in fits.items()})
        for place in range(len(settings.members))
    ]
    problem = problem_of(settings)
    backtest = problem.to_measure(model, rows, problem.query(rows, held))
    answers = [member.predict(rows, backtest) for member in members]

    def predict_members(table: pd.DataFrame, query: Query) -> list[Predictions]:
        """Each member's predictions, reusing the backtest's, which can take far longer than a fit."""
        same = table is rows and all(map(np.array_equal, vars(query).values(), vars(backtest).values()))
        return answers if same else [member.predict(table, query) for member in members]

    losses = _Losses.of(answers, rows[settings.target].iloc[backtest.rows], backtest, settings)
    order = _order(backtest, settings)
    starts = np.unique(np.quantile(order, np.arange(1, _FOLDS) / _FOLDS, method="higher")).astype(np.int64)
    blocks = np.searchsorted(starts, order, side="right")
    # A forecast's leads err together, and so, in part, do its series.
    evidence = len(np.unique(order)) / settings.horizon * np.sqrt(len(backtest.names))
    by_block = [losses.best_weights(blocks != block, evidence) for block in range(len(starts) + 1)]
    weights = losses.best_weights(np.ones(len(order), dtype=bool), evidence)
    shown = ", ".join(f"{one.name} {weight:.0%}" for one, weight in zip(settings.members, weights, strict=True))
    alone = ", ".join(figure(losses.mean(one)) for one in np.eye(len(weights)))
    facts = {
        "metrics": {f"weight_{place}": weight for place, weight in enumerate(weights.tolist(), start=1)},
        "notes": [f"The ensemble's weights are {shown}. Alone, their holdout {losses.label} is {alone}."],
    }
    metadata = model.metadata.model_copy(update=facts)
    weighted = _with_weights(TrainedModel(metadata, fits), metadata)
    return weighted, CrossFitted(metadata, fits, predict_members, starts, np.array(by_block))


def fit_like(version: ModelMetadata, rows: pd.DataFrame | TrainingTable, fitter: Fitter) -> TrainedModel:
    """A fit of a version's settings on other rows. An ensemble keeps the version's weights."""
    return _with_weights(fit_model(rows, version.settings, fitter), version)


def _with_weights(model: TrainedModel, version: ModelMetadata) -> TrainedModel:
    weights = [version.metrics[f"weight_{place + 1}"] for place in range(len(version.settings.members))]
    if not weights:
        return model
    fits = cast(Mapping[int, EnsembleModel], model.fits)
    return replace(model, fits={shard: replace(fit, weights=weights) for shard, fit in fits.items()})


def _order(query: Query, settings: Settings) -> Ints:
    """The value by which each holdout prediction is put in a cross-fitting fold: its period or, if untimed, its row."""
    return period_numbers(query.minutes // DAY_MINUTES, settings.calendar) if query.minutes.any() else query.rows


@dataclass(frozen=True)
class _Losses:
    """A blend's loss on the holdout, as a function of its weights."""

    terms: Floats
    """Entry × member: the error, or the probability of the actual class. A blend's is their weighted sum."""
    label: str
    of_terms: Callable[[Floats], float]

    @classmethod
    def of(cls, answers: Sequence[Predictions], actual: pd.Series, query: Query, settings: Settings) -> "_Losses":
        if answers[0].classes:
            truth = actual.astype(str).to_numpy()[:, None]
            given = np.column_stack([(one.values * (truth == np.array(one.classes))).sum(axis=1) for one in answers])
            return cls(given, "log loss", lambda blended: -np.log(np.maximum(blended, _SMALLEST_PROBABILITY)).mean())
        errors = np.column_stack([one.values for one in answers]) - numbers(actual)[:, None]
        if settings.metric_name == "rmse":
            return cls(errors, "RMSE", lambda blended: np.sqrt(np.square(blended).mean()))
        label = "MAE"
        if settings.metric_name == "mase":  # Small series count as much as large ones.
            sizes = pd.Series(np.abs(errors).mean(axis=1)).groupby(query.series).transform("mean").to_numpy()
            errors, label = errors / np.where(sizes > 0, sizes, 1.0)[:, None], "relative MAE"
        return cls(errors, label, lambda blended: np.abs(blended).mean())

    def mean(self, weights: Floats) -> float:
        return float(self.of_terms(self.terms @ weights))

    def best_weights(self, chosen: Mask, evidence: float) -> Floats:
        """The ensemble's weights, non-negative and summing to one, that minimise the loss on the `chosen` predictions.

        A ridge penalty draws them towards equal weights. It fades as the noise does, with the root of `evidence`,
        the count of independent errors. It is too weak to keep a far worse member in.
        """
        from scipy.optimize import minimize  # Slow to import, and of no use to a process that only predicts.

        sample = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_MOST_ENTRIES]
        some = replace(self, terms=self.terms[sample])
        count = self.terms.shape[1]
        equal = np.full(count, 1 / count)
        if not chosen.any() or (unit := some.mean(equal)) <= 0:
            return equal

        def objective(weights: Floats) -> float:
            """The logarithm of the loss relative to equal weights, plus the ridge penalty."""
            relative = np.log(max(some.mean(weights) / unit, 0) + 1e-6)
            return float(relative + _PENALTY * np.square(weights - equal).sum() / np.sqrt(evidence))

        sum_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
        found = minimize(objective, equal, method="SLSQP", bounds=[(0, 1)] * count, constraints=sum_to_one).x.clip(0)
        # The optimiser can fail on the kinks of the absolute error.
        return np.asarray(min([equal, *np.eye(count), found / found.sum()], key=objective))
