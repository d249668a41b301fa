"""A problem knows what is known at a given moment, how to split off a holdout, and which rows are due."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.calendar import DAY, as_date
from lastgood_core.settings import Settings
from lastgood_training.dataset import Dataset, has_target, require_columns, require_targets, spelled_classes
from lastgood_training.encoding import numbers
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.base import Query
from lastgood_training.table import TrainingTable
from lastgood_training.tasks import TASKS, Backtest


@dataclass(frozen=True)
class Holdout:
    """The rows that are held out of training to measure a fit."""

    rows: Mask
    first_day: date | None = None
    note: str | None = None
    fit_through: date | None = None
    """The last day that the measured fit learns from."""


@dataclass(frozen=True)
class Problem(ABC):
    settings: Settings
    has_leads: ClassVar[bool] = False
    """Whether a prediction depends on how old the newest target is."""

    @property
    def needed_columns(self) -> list[str]:
        """The columns that a table must have for a prediction."""
        return [*self.settings.time_columns, *self.settings.features]

    @property
    def id_columns(self) -> list[str]:
        """The columns that identify a row. There may be none."""
        return list(self.settings.key)

    def training_rows(self, data: Dataset, day: date) -> TrainingTable:
        """The rows whose targets are due by that day. Raises UnusableRowsError if none of them has one."""
        last = self.settings.calendar.last_known(day)
        table = TrainingTable.read(data, self.settings, last, self.settings.columns)
        require_targets(table.rows, self.settings, f" before {last + DAY}")
        return table

    @abstractmethod
    def split(self, rows: pd.DataFrame) -> Holdout:
        """Choose the holdout among rows that all have a target."""

    @abstractmethod
    def query(self, rows: pd.DataFrame, chosen: Mask) -> Query:
        """Describe the predictions to make for the chosen rows, each with only what would have been known at the time.
        For a forecast, a row may appear at several leads."""

    @abstractmethod
    def predict_due(
        self, model: TrainedModel, data: Dataset, origins: Sequence[date], horizon: int | None = None
    ) -> pd.DataFrame:
        """Predict what is due from each origin: the outputs, with `day`, `time`, `series` and `with_features`.

        `horizon` cuts each forecast short, to that many periods.
        """

    @abstractmethod
    def smoke_test_rows(self, model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
        """A few training rows with their targets emptied, to try a stored model on."""

    def profile(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Facts about a fit's training rows, such as their time grid, as `ShardProfile` fields. By default, none."""
        return {}

    def dates(self, rows: pd.DataFrame, holdout: Holdout, *, refitted: bool) -> dict[str, date]:
        """Fields for the model's metadata that say which days it saw. A holdout that has no days gives none."""
        if holdout.first_day is None or holdout.fit_through is None:
            return {}
        days = days_of(rows, self.settings)
        first, last = as_date(days.min()), as_date(days.max())
        seen = {"first_day": first, "fit_through": last if refitted else holdout.fit_through}
        return seen | {"last_day": last, "holdout_first": holdout.first_day, "holdout_last": last}

    def occasions(self, rows: pd.DataFrame) -> Ints:
        """A group number for each row. Rows that are not statistically independent, as one day's are, share one."""
        return np.arange(len(rows))

    def identify(self, rows: pd.DataFrame, query: Query) -> dict[str, Any]:
        """The columns, such as time and series, that identify each entry of a query."""
        return {name: rows[name].array.take(query.rows) for name in self.settings.time_columns}

    def beside_targets(self, model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
        """Predict the chosen rows, and return the outputs with each row's `actual`, and its position as `row`."""
        settings, query = self.settings, self.query(rows, chosen)
        target = rows[settings.target].iloc[query.rows]
        actual = numbers(target) if settings.task == "regression" else spelled_classes(target, settings).array
        outputs = TASKS[settings.task].outputs(model.predict(rows, query), model.metadata.interval)
        return outputs.assign(actual=actual, row=query.rows, **self.identify(rows, query))

    def naive(self, model: TrainedModel, rows: pd.DataFrame, query: Query) -> Floats:
        """The naive forecast, or NaN where there is none."""
        return np.full(len(query), np.nan)

    def to_measure(self, model: TrainedModel, rows: pd.DataFrame, query: Query) -> Query:
        """Narrow a holdout's query to the predictions that count in its error: by default all, but a forecast drops
        those of new series (cold starts) unless they are half or more."""
        return query

    def backtest(self, model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[Query, Backtest]:
        query, target = self.to_measure(model, rows, self.query(rows, held)), rows[self.settings.target]
        predictions, naive = model.predict(rows, query), self.naive(model, rows, query)
        slots = max((part.grid.slots for part in model.metadata.parts if part.grid), default=1)
        actual, seen = target.iloc[query.rows], target[~held]
        return query, Backtest(predictions, actual, seen, naive, self.settings.quantiles, slots)

    def evaluate(self, model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Measure a model on held rows. Returns its outputs beside the `actual`, and fields for its metadata."""
        return TASKS[self.settings.task].evaluate(self.backtest(model, rows, held)[1])

    def evaluate_holdout(
        self, model: TrainedModel, table: TrainingTable, holdout: Holdout
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Score a model on the table's holdout, including any series held on disk. Return its predictions beside
        `actual`, and fields for its metadata."""
        return self.evaluate(model, table.rows, holdout.rows)

    def repeat_holdout(
        self, model: TrainedModel, table: TrainingTable, holdout: Holdout, answers: pd.DataFrame
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return another fit's `answers` for the holdout, or a sample of them, and this model's for the same rows."""
        return answers, self.evaluate_holdout(model, table, holdout)[0]

    def answer(self, model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
        """Predict the output columns for the chosen rows, from all that the table holds."""
        return TASKS[self.settings.task].outputs(model.predict(rows, self.query(rows, chosen)), model.metadata.interval)

    def predict(self, model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
        """Predict each row whose target is empty, under the same index. The other rows are the recent history."""
        require_columns(rows, self.needed_columns)
        chosen = ~has_target(rows, self.settings) if self.settings.target in rows else np.ones(len(rows), dtype=bool)
        if not chosen.any():
            return pd.DataFrame(columns=model.metadata.outputs, index=rows.index[:0], dtype=float)
        return self.answer(model, rows, chosen).set_axis(rows.index[chosen])
