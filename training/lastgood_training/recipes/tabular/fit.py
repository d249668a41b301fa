"""Fits the `tabular` recipe: choose on a time-ordered validation, calibrate on it, and refit on every row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import labels, text_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import days_of
from lastgood_training.recipes import estimators
from lastgood_training.recipes.estimators import Estimator
from lastgood_training.recipes.tabular.calibration import Calibration
from lastgood_training.recipes.tabular.inputs import input_matrix, learn_columns, levels_of, named_inputs
from lastgood_training.recipes.tabular.learners import Boosted, Examples, TreeSettings
from lastgood_training.recipes.tabular.model import TabularModel, TabularState
from lastgood_training.recipes.tabular.selection import Fold, Validation, choose, forgetting
from lastgood_training.sampling import weighted_sample

_MOST_ROWS = 1_000_000
_MOST_CELLS = 40_000_000
_MOST_CLASSES = 100
_ERROR_TREES = 40


class TabularRecipe:
    refits = True
    libraries = ("lightgbm", *estimators.LIBRARIES)

    def check(self, settings: Settings) -> None:
        if settings.estimator:
            estimators.new_estimator(settings)
        elif settings.params:
            raise UnusableRowsError(
                "The `tabular` recipe chooses its own parameters. Remove `model.params`, or set `model.estimator` or "
                "`model.recipe: plain`."
            )

    def fit(self, rows: pd.DataFrame, settings: Settings) -> TabularModel:
        if not settings.features:
            raise UnusableRowsError("The `tabular` recipe learns from features. List some in `model.features`.")
        state, examples, days = _examples(rows, settings)
        validation = Validation.split(examples, days, settings.calendar.gap)
        with estimators.threads_for(len(examples)):
            if settings.estimator:
                return _own_estimator(settings, state, rows, examples, validation).finished(validation.held)
            return _blend(settings, state, examples, days, validation).finished(validation.held)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> TabularModel:
        return TabularModel.load(files, settings)


@dataclass(frozen=True)
class _Uncalibrated:
    """A fitted model that still lacks its calibration or, for numbers, its model of the error's size."""

    model: TabularModel
    predicted: Floats
    """What the same kind of model predicted for the validation rows, without having seen them."""

    def finished(self, held: Examples) -> TabularModel:
        model = self.model
        if held.classes:
            own = model.estimator is not None
            calibration = (
                Calibration.fit(self.predicted, held, with_biases=True)
                if own
                else Calibration.cautious(self.predicted, held)
            )
            return replace(model, state=model.state.model_copy(update={"calibration": calibration}))
        inputs, errors = np.column_stack([held.inputs, self.predicted]), np.abs(self.predicted - held.target)
        sizes = Examples(inputs, errors, held.weights, held.rows, [*held.levels, 0], classes=0, squared=True)
        return replace(model, absolute_error=Boosted.fit(sizes, TreeSettings(), _ERROR_TREES))


def _examples(rows: pd.DataFrame, settings: Settings) -> tuple[TabularState, Examples, Ints | None]:
    """Encode the rows for training, sampling a large table. Return the learned encoding, the weighted examples, and
    each example's day number, or None if the rows have no time."""
    codes, classes = _classes(rows[settings.target]) if settings.task == "classification" else (None, [])
    target = numbers(rows[settings.target]) if codes is None else codes
    # Not every estimator takes weights, so the user's gets a uniform sample.
    strata = None if settings.estimator else codes
    chosen, weights = weighted_sample(np.ones(len(rows)), _MOST_ROWS, strata)
    columns = learn_columns(rows.iloc[chosen], settings)
    levels = levels_of(columns)
    if len(chosen) * len(levels) > _MOST_CELLS:
        chosen, weights = weighted_sample(np.ones(len(rows)), _MOST_CELLS // len(levels), strata)
    some, squared = rows.iloc[chosen], settings.metric_name == "rmse"
    examples = Examples(
        input_matrix(some, columns, settings), target[chosen], weights, chosen, levels, len(classes), squared
    )
    state = TabularState(columns=columns, classes=classes, least=0.0 if target.min() >= 0 else None)
    return state, examples, days_of(some, settings) if settings.timed else None


def _classes(column: pd.Series) -> tuple[Ints, list[str]]:
    codes, classes = text_codes(labels(column))
    if len(classes) < 2:
        raise UnusableRowsError(
            f"Every row to learn from has the {column.name} {classes[0]!r}, and a classifier needs two classes. "
            "Check the labels, or add more history."
        )
    if len(classes) > _MOST_CLASSES:
        raise UnusableRowsError(
            f"{column.name} has {len(classes):,} classes, and the `tabular` recipe takes at most {_MOST_CLASSES}. "
            "If it is a quantity, set `model.task: regression`."
        )
    return codes, classes


def _blend(
    settings: Settings, state: TabularState, examples: Examples, days: Ints | None, validation: Validation
) -> _Uncalibrated:
    members, predicted = choose(validation, examples)
    learners = [member.fit(forgetting(examples, days, member.half_life_days)) for member in members]
    return _Uncalibrated(TabularModel(settings, state.model_copy(update={"members": members}), learners), predicted)


def _own_estimator(
    settings: Settings, state: TabularState, rows: pd.DataFrame, examples: Examples, validation: Validation
) -> _Uncalibrated:
    def fitted(some: Examples) -> TabularModel:
        seen = rows.iloc[some.rows]
        target = labels(seen[settings.target]) if state.classes else seen[settings.target]
        estimator = Estimator.fit(named_inputs(seen, state.columns, settings), target, settings)
        return TabularModel(settings, state, estimator=estimator)

    def predicted(fold: Fold) -> Floats:
        if examples.classes and np.ptp(fold.seen.codes) == 0:  # Most classifiers refuse a single class.
            return np.eye(examples.classes).take(np.full(len(fold.held), fold.seen.codes[0]), axis=0)
        return fitted(fold.seen).own_values(rows.iloc[fold.held.rows])

    return _Uncalibrated(fitted(examples), np.concatenate([predicted(fold) for fold in validation.folds]))


RECIPE = TabularRecipe()
