"""The interface between the loop and a way of learning: a `Recipe` fits a `Model`, which answers a `Query`.

Versions run the code that they were stored with, so `Query` and `Predictions` only ever gain fields, with defaults.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.settings import Settings


@dataclass(frozen=True)
class Query:
    """The values that a model is asked to predict, one entry in each array for each.
    Only forecasts need more than `rows`, which gives their positions in the table."""

    names: list[str]
    series: Ints
    """Places in `names`."""
    minutes: Ints
    """Wall-clock minutes since 1970."""
    rows: Ints
    """Positions in the table, or -1 for a time that has no row."""
    known_before: Ints
    """The day number before which targets may be used. Later ones may be in the table, and must not be read."""
    leads: Ints
    """1 for a forecast's first period. Targets that are late add to it, so it may exceed the horizon."""
    without_features: bool = False
    """Predict as if the features of the days from `known_before` on had not come."""

    @classmethod
    def of_rows(cls, positions: Ints) -> "Query":
        """A query for the rows at these positions, each to be predicted from its own features."""
        zeros = np.zeros(len(positions), dtype=np.int64)
        return cls([""], zeros, zeros, positions, zeros, zeros + 1)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: Ints) -> "Query":
        used, series = np.unique(self.series[places], return_inverse=True)
        names, known_before = [self.names[code] for code in used], self.known_before[places]
        return Query(
            names,
            series,
            self.minutes[places],
            self.rows[places],
            known_before,
            self.leads[places],
            self.without_features,
        )


@dataclass(frozen=True)
class Predictions:
    """A model's answer to a `Query`, with one entry in each array for each of the query's."""

    values: Floats
    """The median of a number or, for classes, a row of probabilities."""
    with_features: Mask
    """False where features had not come and were imputed."""
    difficulty: Sequence[Floats] = ()
    """Non-negative measures that grow with the expected error. The interval's width is fitted on them.

    The first is the recipe's own best one, which a short holdout leans on.
    """
    classes: list[str] = field(default_factory=list)
    mean: Floats | None = None
    """The expected value, if the recipe tells it from the median."""
    leads: Ints | None = None
    """A copy of the query's `leads`. Recipes need not set it."""
    quantiles: Mapping[str, Floats] = field(default_factory=dict)
    """Quantiles that the recipe predicts itself, by column such as q10. The others come from the holdout's errors."""
    chosen: Ints | None = None
    """Places in `classes`, if the model chooses its class itself and it need not be the likeliest."""


class Predictor(Protocol):
    """A fitted model that can predict. Code that an earlier release stored must satisfy this, so never add to it."""

    @property
    def lookback_days(self) -> int:
        """How many days of history `predict` needs before the first day whose targets are unknown."""

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions: ...


class Model(Predictor, Protocol):
    """A recipe's fit: a `Predictor` that can also be saved as files."""

    def save(self) -> dict[str, bytes]:
        """The model's files, by name. Only the user's own objects are stored as pickles."""


class Recipe(Protocol):
    @property
    def refits(self) -> bool:
        """Whether the model that is served is refitted on all rows after the holdout has measured the first fit."""

    @property
    def libraries(self) -> Sequence[str]:
        """The packages that its models need, beside NumPy, pandas and SciPy."""

    def check(self, settings: Settings) -> None:
        """Raise UnusableRowsError if the settings cannot work, before any row is read."""

    def fit(self, rows: pd.DataFrame, settings: Settings) -> Model:
        """Fit a model to published rows, which are in time order and all have a target."""

    def load(self, files: Mapping[str, bytes], settings: Settings) -> Model: ...


@runtime_checkable
class GlobalRecipe(Protocol):
    """A recipe of forecasts whose fit on a sample of the series serves all, so that it never needs all rows at once."""

    def history_days(self, settings: Settings) -> int | None:
        """How many of the newest days of history a fit needs when there are many series, or None for all."""

    def add_series(self, model: Model, rows: pd.DataFrame) -> Model:
        """The model extended to these rows' series, which it has not seen, by the statistics it keeps of each."""
