"""Splits the predictions of rows among their columns, by interventional Shapley values.

Each row of a background is turned into the explained row one column at a time, in a seeded order, and a column is
credited with the change that it makes. So the parts add up to the prediction less the background's mean prediction.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, figure
from lastgood_core.settings import TIME
from lastgood_training.dataset import is_text, labels
from lastgood_training.decision import positive_class
from lastgood_training.encoding import numbers
from lastgood_training.metrics import PROBABILITY
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.base import Query

REASON = "reason_"
# A column's mean over this many rows is within about an eighth of its standard deviation.
BACKGROUND_ROWS = 64
_CANDIDATE_ROWS = 2000
# The predictions that a batch's reasons may take, which is about a second's work. It also bounds one call's memory.
_MOST_PREDICTIONS = 100_000
# The trees that stand in for Shapley values. A leaf averages away the noise of single orders.
_TREES, _TREE = 2, {"num_leaves": 64, "min_data_in_leaf": 10, "learning_rate": 1, "num_threads": 1, "verbosity": -1}


@dataclass(frozen=True)
class RowExplainer:
    model: TrainedModel
    background: pd.DataFrame
    classes: list[str]
    base: Floats
    """The background's mean prediction, or its mean probability of each class."""

    @classmethod
    def of(cls, model: TrainedModel, rows: pd.DataFrame) -> "RowExplainer":
        """The background is a sample of these rows, stratified by their predictions."""
        settings = model.metadata.settings
        rows = rows.sample(min(len(rows), _CANDIDATE_ROWS), random_state=0).assign(**{settings.target: np.nan})
        predictions = model.predict(rows, Query.of_rows(np.arange(len(rows))))
        values = predictions.values.reshape(len(rows), -1)
        order = np.lexsort([values.max(axis=1), values.argmax(axis=1)])
        chosen = order[((np.arange(BACKGROUND_ROWS) + 0.5) * len(rows) / BACKGROUND_ROWS).astype(int)]
        return cls(model, rows.iloc[chosen], predictions.classes, values[chosen].mean(axis=0))

    @property
    def names(self) -> list[str]:
        settings = self.model.metadata.settings
        return list(dict.fromkeys([*settings.features, *settings.time_columns]))

    def explained_classes(self, predicted: pd.Series, named: str | None = None) -> Ints:
        """For each row, the place in `base` of what to explain: the class to act on or, among many, its likeliest."""
        if len(self.classes) > 2 and named is None:
            return np.asarray(pd.Index(self.classes).get_indexer(pd.Index(predicted)))
        if len(self.classes) < 2:
            return np.zeros(len(predicted), dtype=int)
        average = pd.DataFrame([self.base], columns=[PROBABILITY + name for name in self.classes])
        positive = positive_class(average.assign(actual=self.classes[self.base.argmax()]), named)
        return np.full(len(predicted), [name.removesuffix(".0") for name in self.classes].index(positive))

    def contributions(self, rows: pd.DataFrame, classes: Ints) -> Floats:
        """Row × column. A row's do not depend on the other rows."""
        row, start = np.divmod(np.arange(len(rows) * BACKGROUND_ROWS), BACKGROUND_ROWS)
        steps = self._steps(rows, row, start, self._orders(BACKGROUND_ROWS)[start], classes[row])
        return np.asarray(steps.reshape(len(rows), BACKGROUND_ROWS, -1).mean(axis=1))

    def reasons(self, rows: pd.DataFrame, classes: Ints, count: int) -> pd.DataFrame:
        """`reason_1` and so on, such as `plan = free (+0.21)`, largest first. A column with no effect is no reason."""
        is_small = len(rows) * BACKGROUND_ROWS * len(self.names) <= _MOST_PREDICTIONS
        parts = self.contributions(rows, classes) if is_small else self._amortized(rows, classes)
        ranked, everyone = np.argsort(-np.abs(parts), axis=1, kind="stable"), np.arange(len(rows))
        found = {}
        for rank, columns in enumerate(ranked.T[:count]):
            texts, sizes = np.full(len(rows), None, dtype=object), parts[everyone, columns]
            for column in np.unique(columns):
                own = np.flatnonzero((columns == column) & (sizes != 0))
                cells = spelled(rows[self.names[column]].iloc[own], f"{self.names[column]} = ")
                codes, distinct = pd.factorize(sizes[own])
                texts[own] = cells + np.array([f" ({signed(one)})" for one in distinct.tolist()], dtype=object)[codes]
            found[f"{REASON}{rank + 1}"] = pd.array(texts, dtype="str")
        return pd.DataFrame(found, index=rows.index)

    def _orders(self, count: int) -> Ints:
        """Order × column: the step at which it changes. Each order is followed by its reverse (antithetic sampling)."""
        places = np.random.default_rng(0).random((-(-count // 2), len(self.names))).argsort(axis=1)
        return np.stack([places, len(self.names) - 1 - places], axis=1).reshape(-1, len(self.names))[:count]

    def _steps(self, rows: pd.DataFrame, row: Ints, start: Ints, orders: Ints, classes: Ints) -> Floats:
        """Walk × column: the change that the column makes on the way from a row of the background to one of `rows`."""
        width = len(self.names) + 1
        rows = rows.reindex(columns=self.background.columns)
        # A column that came from JSON with only empty cells has no type of its own.
        rows = rows.astype({name: self.background[name].dtype for name in self.names if rows[name].isna().all()})
        both = pd.concat([self.background, rows], ignore_index=True)
        own, theirs = (row + BACKGROUND_ROWS).repeat(width), start.repeat(width)
        table = {name: column.array.take(own) for name, column in both.items() if name not in self.names}
        for name, step in zip(self.names, orders.T, strict=True):
            table[name] = both[name].array.take(np.where((step[:, None] < np.arange(width)).ravel(), own, theirs))
        mixed = pd.DataFrame(table).assign(**{self.model.metadata.settings.target: np.nan})
        values = self.model.predict(mixed, Query.of_rows(np.arange(len(own)))).values.reshape(len(row), width, -1)
        return np.take_along_axis(np.diff(values[np.arange(len(row)), :, classes]), orders, axis=1)

    def _amortized(self, rows: pd.DataFrame, classes: Ints) -> Floats:
        """Estimates of `contributions` for many rows: regression trees learn each column's from a sample of walks."""
        import lightgbm  # Slow to import, and most batches are small.

        walks = _MOST_PREDICTIONS // 2 // (len(self.names) + 1)
        row = np.resize(np.random.default_rng(0).permutation(len(rows)), walks)
        start = np.arange(walks) % BACKGROUND_ROWS
        steps = self._steps(rows.iloc[row], np.arange(walks), start, self._orders(walks), classes[row])
        # Most of a walk's noise is due to where it starts, so that serves as a control variate.
        frame = pd.DataFrame(steps)
        steps = (frame - frame.groupby([classes[row], start]).transform("mean")).to_numpy()
        steps = steps + frame.groupby(classes[row]).transform("mean").to_numpy()
        inputs = np.column_stack([classes, *(self._as_numbers(rows[name]) for name in self.names)]).astype(np.float32)
        text = [0, *(place for place, name in enumerate(self.names, 1) if name != TIME and is_text(rows[name]))]
        data = lightgbm.Dataset(inputs[row], categorical_feature=text, params={**_TREE, "min_data_per_group": 10})
        return np.column_stack(
            [lightgbm.train(_TREE, data.set_label(one), _TREES).predict(inputs, num_threads=1) for one in steps.T]
        )

    @staticmethod
    def _as_numbers(column: pd.Series) -> Floats | Ints:
        if column.name == TIME and isinstance(column.dtype, pd.DatetimeTZDtype):
            return np.asarray(column.dt.day_of_week * 24 + column.dt.hour)
        return pd.factorize(column)[0] if is_text(column) else numbers(column)


def spelled(cells: pd.Series, prefix: str = "") -> np.ndarray:
    """Each cell as a person reads it."""
    codes, distinct = pd.factorize(cells)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        texts = distinct.tz_localize(None).astype(str).tolist()
    else:
        texts = labels(pd.Series(distinct if is_text(cells) else distinct.to_numpy(dtype=float).round(6))).tolist()
    return np.array([f"{prefix}{text}" for text in (*texts, "empty")], dtype=object)[codes]


def signed(value: float) -> str:
    """A contribution as it is shown.

    >>> signed(0.2134), signed(-1234.5)
    ('+0.213', '-1,234')
    """
    return f"{'+' if value > 0 else ''}{figure(value)}"
