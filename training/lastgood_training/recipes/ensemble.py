"""`model.ensemble`: every candidate is fitted, and the version predicts their weighted mean."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from lastgood_core.arrays import Floats
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.base import Model, Predictions, Query
from lastgood_training.recipes.pickles import libraries_of

_WEIGHTS_FILE = "weights.json"
_WEIGHTS = TypeAdapter(list[float])


def blend(each: Sequence[Predictions], weights: Floats) -> Predictions:
    """The weighted mean of the members' predictions. `weights` is by member, or entry × member.

    The measures of difficulty do not depend on the weights, so an interval holds for other weights than it was
    calibrated with. Quantiles are left to the holdout's errors.
    """
    first, shares = each[0], np.broadcast_to(weights, (len(each[0].values), len(each)))
    came = np.all([one.with_features for one in each], axis=0)
    if first.classes:
        aligned = [one.values[:, pd.Index(one.classes).get_indexer(pd.Index(first.classes))] for one in each]
        return replace(first, values=np.einsum("em,mec->ec", shares, aligned), with_features=came)
    values = np.column_stack([one.values for one in each])
    means = np.column_stack([one.values if one.mean is None else one.mean for one in each])
    best_measures = sum((one.difficulty[0] for one in each if one.difficulty), np.zeros(len(values)))
    return replace(
        first,
        values=(shares * values).sum(axis=1),
        mean=(shares * means).sum(axis=1),
        with_features=came,
        difficulty=[best_measures, values.std(axis=1), *(measure for one in each for measure in one.difficulty)],
        quantiles={},
    )


@dataclass(frozen=True)
class Member:
    """One fitted model of an ensemble. It sees only the columns that its own settings name."""

    name: str
    settings: Settings
    model: Model

    @property
    def lookback_days(self) -> int:
        return self.model.lookback_days

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        with _naming(self.name):
            return self.model.predict(rows.filter(self.settings.columns), query)


@dataclass(frozen=True)
class EnsembleModel:
    members: Sequence[Member]
    weights: list[float]

    @property
    def lookback_days(self) -> int:
        return max(member.lookback_days for member in self.members)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        return blend([member.predict(rows, query) for member in self.members], np.array(self.weights))

    def save(self) -> dict[str, bytes]:
        files = {_WEIGHTS_FILE: _WEIGHTS.dump_json(self.weights)}
        for place, member in enumerate(self.members):
            files |= {_prefix(place) + name: content for name, content in member.model.save().items()}
        return files


@dataclass(frozen=True)
class EnsembleRecipe:
    members: Mapping[str, Settings]

    @property
    def refits(self) -> bool:
        return any(recipe_of(own).refits for own in self.members.values())

    @property
    def libraries(self) -> Sequence[str]:
        needs = (
            [*recipe_of(own).libraries, *libraries_of(own), own.recipe_spec.distribution]
            for own in self.members.values()
        )
        return [name for names in needs for name in names if name]

    def check(self, settings: Settings) -> None:
        for name, own in self.members.items():
            with _naming(name):
                recipe_of(own).check(own)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> EnsembleModel:
        """Fit every member, and give them equal weights. `stacking` learns better ones."""
        members = []
        for name, own in self.members.items():
            with _naming(name):
                members.append(Member(name, own, recipe_of(own).fit(rows[own.columns], own)))
        return EnsembleModel(members, [1 / len(members)] * len(members))

    def load(self, files: Mapping[str, bytes], settings: Settings) -> EnsembleModel:
        members = []
        for place, (name, own) in enumerate(self.members.items()):
            prefix = _prefix(place)
            its_files = {file.removeprefix(prefix): files[file] for file in files if file.startswith(prefix)}
            members.append(Member(name, own, recipe_of(own).load(its_files, own)))
        return EnsembleModel(members, _WEIGHTS.validate_json(files[_WEIGHTS_FILE]))


def _prefix(place: int) -> str:
    return f"candidate-{place + 1}-"


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UnusableRowsError as error:
        raise type(error)(f"Candidate {name}: {error}") from error.__cause__
