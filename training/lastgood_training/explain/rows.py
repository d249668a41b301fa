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
# A batch whose exact reasons take more predictions than this, which is about a second's work, gets estimates.
_MOST_PREDICTIONS = 200_000
# What the estimates take, which keeps the reasons of 100,000 rows within three times their prediction.
_PILOT_PREDICTIONS, _SAMPLE_PREDICTIONS = 15_000, 80_000
# As a share of the strongest column's root mean square effect.
_LEAST_EFFECT = 0.05
# The trees that stand in for Shapley values. A leaf averages away the noise of single walks.
_TREES = 8
_TREE = {"num_leaves": 24, "learning_rate": 0.4, "min_data_per_group": 20, "num_threads": 1, "verbosity": -1}


@dataclass(frozen=True)
class RowExplainer:
    """Computes a model's Shapley values for single rows, against a `background` sample of rows."""

    model: TrainedModel
    background: pd.DataFrame
    classes: list[str]
    base: Floats
    """The background's mean prediction, or its mean probability of each class."""
    time_label: str
    """What the user calls the rows' time."""

    @classmethod
    def of(cls, model: TrainedModel, rows: pd.DataFrame, time_label: str = TIME) -> "RowExplainer":
        """Build an explainer whose background is a sample of these rows, stratified by their predictions."""
        settings = model.metadata.settings
        rows = rows.sample(min(len(rows), _CANDIDATE_ROWS), random_state=0).assign(**{settings.target: np.nan})
        predictions = model.predict(rows, Query.of_rows(np.arange(len(rows))))
        values = predictions.values.reshape(len(rows), -1)
        order = np.lexsort([values.max(axis=1), values.argmax(axis=1)])
        chosen = order[((np.arange(BACKGROUND_ROWS) + 0.5) * len(rows) / BACKGROUND_ROWS).astype(int)]
        return cls(model, rows.iloc[chosen], predictions.classes, values[chosen].mean(axis=0), time_label)

    @property
    def names(self) -> list[str]:
        settings = self.model.metadata.settings
        return list(dict.fromkeys([*settings.features, *settings.time_columns]))

    @property
    def labels(self) -> list[str]:
        return [self.time_label if name == TIME and self.time_label not in self.names else name for name in self.names]

    def explained_classes(self, predicted: pd.Series, named: str | None = None) -> Ints:
        """For each row, the index of the class to explain: the positive one or, among many, the predicted one."""
        if len(self.classes) > 2 and named is None:
            return np.asarray(pd.Index(self.classes).get_indexer(pd.Index(predicted)))
        if len(self.classes) < 2:
            return np.zeros(len(predicted), dtype=int)
        average = pd.DataFrame([self.base], columns=[PROBABILITY + name for name in self.classes])
        positive = positive_class(average.assign(actual=self.classes[self.base.argmax()]), named)
        return np.full(len(predicted), [name.removesuffix(".0") for name in self.classes].index(positive))

    def contributions(self, rows: pd.DataFrame, classes: Ints) -> Floats:
        """The Shapley values, as row × column. A row's values do not depend on the other rows."""
        row, orders = np.arange(len(rows)).repeat(BACKGROUND_ROWS), _orders(BACKGROUND_ROWS, len(self.names))
        steps = self._steps(rows, row, classes, np.tile(orders, (len(rows), 1)), np.arange(len(self.names)))
        return np.asarray(steps.reshape(len(rows), BACKGROUND_ROWS, -1).mean(axis=1))

    def reasons(self, rows: pd.DataFrame, outputs: pd.DataFrame, count: int, named: str | None = None) -> pd.DataFrame:
        """Each row's `count` largest contributions, as columns `reason_1` and on, such as `plan = free (+0.21)`."""
        classes = self.explained_classes(outputs["prediction"], named)
        values = outputs[[PROBABILITY + name for name in self.classes] or ["prediction"]].to_numpy()
        everyone = np.arange(len(rows))
        is_small = len(rows) * BACKGROUND_ROWS * len(self.names) <= _MOST_PREDICTIONS
        parts = (
            self.contributions(rows, classes) if is_small else self._amortized(rows, classes, values[everyone, classes])
        )
        ranked = np.argsort(-np.abs(parts), axis=1, kind="stable")
        found = {}
        for rank, columns in enumerate(ranked.T[:count]):
            texts, sizes = np.full(len(rows), None, dtype=object), parts[everyone, columns]
            for column in np.unique(columns):
                own = np.flatnonzero((columns == column) & (sizes != 0))
                cells = spelled(rows[self.names[column]].iloc[own], f"{self.labels[column]} = ")
                codes, distinct = pd.factorize(sizes[own])
                texts[own] = cells + np.array([f" ({signed(one)})" for one in distinct.tolist()], dtype=object)[codes]
            found[f"{REASON}{rank + 1}"] = pd.array(texts, dtype="str")
        return pd.DataFrame(found, index=rows.index)

    def _steps(self, rows: pd.DataFrame, row: Ints, classes: Ints, orders: Ints, players: Ints) -> Floats:
        """Sample Shapley contributions: turn a background row into each of `rows[row]`, one group of columns at a time.
        Return the change in prediction at each step, as sample × group.

        `players` gives each column's group, `orders` each group's turn in each sample, and `classes` each row's class.
        """
        count = orders.shape[1]
        rows = rows.reindex(columns=self.background.columns)
        # A column that came from JSON with only empty cells has no type of its own.
        rows = rows.astype({name: self.background[name].dtype for name in self.names if rows[name].isna().all()})
        both = pd.concat([self.background, rows], ignore_index=True)
        own, theirs = (one.repeat(count + 1) for one in (row + BACKGROUND_ROWS, np.arange(len(row)) % BACKGROUND_ROWS))
        table = {name: column.array.take(own) for name, column in both.items() if name not in self.names}
        for name, step in zip(self.names, orders.T[players], strict=True):
            table[name] = both[name].array.take(np.where((step[:, None] < np.arange(count + 1)).ravel(), own, theirs))
        mixed = pd.DataFrame(table).assign(**{self.model.metadata.settings.target: np.nan})
        values = self.model.predict(mixed, Query.of_rows(np.arange(len(own)))).values.reshape(len(row), count + 1, -1)
        return np.take_along_axis(np.diff(values[np.arange(len(row)), :, classes[row]]), orders, axis=1)

    def _amortized(self, rows: pd.DataFrame, classes: Ints, values: Floats) -> Floats:
        """Approximate Shapley values for a large batch, as row × column, by regression trees fitted to sampled ones.
        `classes` is the class to explain for each row, and `values` its prediction. Columns of little effect get 0."""
        import lightgbm  # Slow to import, and most batches are small.

        def sample(predictions: int, players: Ints) -> tuple[Ints, Floats]:
            row = np.resize(np.random.default_rng(0).permutation(len(rows)), predictions // (players.max() + 2))
            orders = _orders(len(row), players.max() + 1)
            return row, self._steps(rows.iloc[row], np.arange(len(row)), classes[row], orders, players)

        # A pilot finds the columns that hardly matter. They become one last player, which is nobody's reason.
        sizes = np.square(sample(_PILOT_PREDICTIONS, np.arange(len(self.names)))[1]).mean(axis=0)
        kept = np.flatnonzero(sizes >= _LEAST_EFFECT**2 * sizes.max())
        players = np.full(len(sizes), len(kept))
        players[kept] = np.arange(len(kept))
        row, steps = sample(_SAMPLE_PREDICTIONS, players)
        columns = [classes, values, *(self._as_numbers(rows[self.names[one]]) for one in kept)]
        inputs = np.column_stack(columns).astype(np.float32)
        text = [
            place for place, one in enumerate(kept, 2) if self.names[one] != TIME and is_text(rows[self.names[one]])
        ]
        data = lightgbm.Dataset(inputs[row], categorical_feature=[0, *text], params=_TREE)
        # Much of a walk's noise is due to where it starts, so that serves as a control variate.
        frame, starts = pd.DataFrame(steps), np.arange(len(row)) % BACKGROUND_ROWS
        frame += frame.groupby(classes[row]).transform("mean") - frame.groupby([classes[row], starts]).transform("mean")
        found = np.zeros((len(rows), len(self.names)))
        for player, column in enumerate(kept):
            trees = lightgbm.train(_TREE, data.set_label(frame[player]), _TREES)
            found[:, column] = trees.predict(inputs, num_threads=1)
        return found

    @staticmethod
    def _as_numbers(column: pd.Series) -> Floats | Ints:
        if column.name == TIME and isinstance(column.dtype, pd.DatetimeTZDtype):
            return np.asarray(column.dt.day_of_week * 24 + column.dt.hour)
        return pd.factorize(column)[0] if is_text(column) else numbers(column)


def _orders(count: int, players: int) -> Ints:
    """`count` seeded permutations of `range(players)`, one a row, each followed by its reverse (antithetic pairs)."""
    places = np.random.default_rng(0).random((-(-count // 2), players)).argsort(axis=1)
    return np.stack([places, players - 1 - places], axis=1).reshape(-1, players)[:count]


def spelled(cells: pd.Series, prefix: str = "") -> np.ndarray:
    """Format each cell as text for display, after `prefix`. A missing one reads "empty"."""
    codes, distinct = pd.factorize(cells)
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        texts = distinct.tz_localize(None).astype(str).tolist()
    else:
        texts = labels(pd.Series(distinct if is_text(cells) else distinct.to_numpy(dtype=float).round(6))).tolist()
    return np.asarray(np.array([f"{prefix}{text}" for text in (*texts, "empty")], dtype=object)[codes])


def signed(value: float) -> str:
    """Format a number for display, rounded, with a plus sign if it is positive.

    >>> signed(0.2134), signed(-1234.5)
    ('+0.213', '-1,234')
    """
    return f"{'+' if value > 0 else ''}{figure(value)}"
