"""Rows that come at any times, each predicted from its own features, with labels that may come much later."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME, UnusableRowsError
from lastgood_training.dataset import Dataset, require_columns, row_keys, select
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems.base import Holdout
from lastgood_training.problems.rows import FEWEST_ROWS, IndependentRows
from lastgood_training.table import FINAL_DAY

_LARGEST_SHARE = 0.3
# Of the rows before the holdout. A fit on fewer would say little about the one that serves.
_FEWEST_FINAL = 0.1
_ROWS_TO_MEASURE = 30
_MOST_MEASURED_ROWS = 300_000


class TimedRowsProblem(IndependentRows):
    def split(self, rows: pd.DataFrame) -> Holdout:
        """Hold out the last `holdout_days`, or more for a rare class, up to 30% of the rows, and a gap before them."""
        days, wanted = days_of(rows, self.settings), self.settings.holdout_days
        if len(rows) < FEWEST_ROWS or days.min() == days.max():
            raise UnusableRowsError(
                f"Training needs at least {FEWEST_ROWS} rows from at least 2 days whose {self.settings.target} is due, "
                f"and there are {len(rows)} from {len(np.unique(days))}. Add more."
            )
        last = int(days.max())
        first = min(last - wanted + 1, self._enough_from(rows, days))
        first = max(first, min(_day_at(days, 1 - _LARGEST_SHARE) + 1, last))
        length = last - first + 1
        # Production predicts `delay` after its last label. A gap makes the fit as old as that in mid-holdout.
        gap = max(self.settings.calendar.gap - length // 2, 0)
        unseen_from = max(first - gap, min(_day_at(days, 0.5) + 1, first))
        note = f"The history has only {last - days.min() + 1} days, so the holdout is {length} days, not {wanted}."
        held, notes = days >= unseen_from, [note] if length < wanted else []
        if FINAL_DAY in rows:
            # A label that was not final when the holdout began was not known then.
            unknown = held | (rows[FINAL_DAY].to_numpy() >= unseen_from)
            if (~unknown).sum() >= max(_FEWEST_FINAL * (~held).sum(), FEWEST_ROWS):
                held = unknown
            else:
                notes.append(
                    "Hardly a label was final before the holdout, so the fit that it measures has later ones. "
                    "The holdout may flatter this version until the history is longer."
                )
        return Holdout(held, as_date(first), " ".join(notes) or None, as_date(days[~held].max()))

    def _enough_from(self, rows: pd.DataFrame, days: Ints) -> int:
        """The day from which enough rows lie outside the commonest class, so that a rare class can be measured."""
        if self.settings.task == "classification":
            codes = pd.factorize(rows[self.settings.target])[0]
            days = days[codes != np.bincount(codes).argmax()]
        return int(np.sort(days)[-_ROWS_TO_MEASURE]) if len(days) >= _ROWS_TO_MEASURE else 0

    def evaluate(self, model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
        first_day = self.split(rows).first_day
        assert first_day is not None
        measured = at_most(held & (days_of(rows, self.settings) >= day_number(first_day)))
        answers, fields = super().evaluate(model, rows, measured)
        answers.insert(0, TIME, rows[TIME].array[measured])
        return answers, fields

    def predict_due(
        self, model: TrainedModel, data: Dataset, origins: Sequence[date], horizon: int | None = None
    ) -> pd.DataFrame:
        """Predict every row of these days, with or without a label. `series` is the row's key."""
        settings = self.settings
        rows = data.read(min(origins), max(origins), settings.columns) if origins else pd.DataFrame()
        if not rows.empty:
            rows = select(rows, np.isin(days_of(rows, settings), [day_number(day) for day in origins]))
        if rows.empty:
            return pd.DataFrame(columns=["day", TIME, "series", "with_features", *model.metadata.outputs])
        require_columns(rows, [*self.needed_columns, *settings.key])
        rows = rows.reset_index(drop=True)
        codes, days = pd.factorize(days_of(rows, settings))
        due = {
            "day": np.array([as_date(day) for day in days])[codes],
            TIME: rows[TIME],
            "series": row_keys(rows, settings.key),
            "with_features": True,
        }
        return pd.concat([pd.DataFrame(due), self.answer(model, rows, np.ones(len(rows), dtype=bool))], axis=1)


def at_most(chosen: Mask) -> Mask:
    """Thin a mask of rows to a fixed random sample, if it marks more than are needed to measure a model's error."""
    if chosen.sum() <= _MOST_MEASURED_ROWS:
        return chosen
    sampled = np.zeros(len(chosen), dtype=bool)
    sampled[np.random.default_rng(0).choice(np.flatnonzero(chosen), _MOST_MEASURED_ROWS, replace=False)] = True
    return sampled


def _day_at(days: Ints, share: float) -> int:
    return int(np.quantile(days, share, method="lower"))
