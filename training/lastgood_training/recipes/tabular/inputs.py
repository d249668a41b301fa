"""Turns numbers, text, dates and the row's own time into a matrix, by rules learned from the training rows."""

from collections import Counter
from typing import Any, Literal

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_text, labels
from lastgood_training.encoding import kind_of_text, numbers
from lastgood_training.metadata import Stored

_MOST_CATEGORIES = 50_000
_MOST_WORDS = 100
_CELLS_FOR_WORDS = 20_000
_LARGEST_NUMBER = 1e30
_WORD = r"\w\w+"


class TabularColumn(Stored):
    """One source column, which gives one or more inputs."""

    name: str
    kind: Literal["number", "text", "date", "clock"]
    categories: list[str] = []  # commonest first, from code 1 on; code 0 is any rare or unseen value
    words: list[str] = []  # for free text, those that get an input of their own

    @property
    def levels(self) -> list[int]:
        """For each model input made from this column, its number of categories, or 0 if it is numeric."""
        if self.kind == "text":
            return [len(self.categories) + 1] + [0] * len(self.words)
        return {"number": [0], "date": [0, 7], "clock": [0, 0, 0, 7]}[self.kind]


def learn_columns(rows: pd.DataFrame, settings: Settings) -> list[TabularColumn]:
    clock = [TabularColumn(name=name, kind="clock") for name in settings.time_columns]
    return [_learn_column(rows[name]) for name in settings.features] + clock


def _learn_column(column: pd.Series) -> TabularColumn:
    name = str(column.name)
    if not is_text(column):
        return TabularColumn(name=name, kind="number")
    if kind_of_text(column) == "date":
        return TabularColumn(name=name, kind="date")
    counts = labels(column).fillna("").value_counts().sort_index().sort_values(ascending=False, kind="stable")
    common = counts[counts >= FEWEST_ROWS_OF_A_VALUE].head(_MOST_CATEGORIES)
    words = []
    if common.sum() < 0.8 * len(column):
        some = labels(column.iloc[:: 1 + len(column) // _CELLS_FOR_WORDS]).dropna()
        found = Counter(word for cell in some.str.lower().str.findall(_WORD) for word in sorted(set(cell)))
        fewest = max(2 * FEWEST_ROWS_OF_A_VALUE, len(some) / 200)
        words = [word for word, count in found.most_common(_MOST_WORDS) if count >= fewest]
    return TabularColumn(name=name, kind="text", categories=common.index.tolist(), words=words)


def levels_of(columns: list[TabularColumn]) -> list[int]:
    return [count for column in columns for count in column.levels]


def input_matrix(rows: pd.DataFrame, columns: list[TabularColumn], settings: Settings) -> Floats:
    """Encode the rows as a float32 matrix of row × input. A category is its code, and an empty number is NaN."""
    matrix = np.empty((len(rows), len(levels_of(columns))), dtype=np.float32)
    inputs = (values for column in columns for values in _inputs(rows, column, settings))
    for place, values in enumerate(inputs):
        matrix[:, place] = np.clip(values, -_LARGEST_NUMBER, _LARGEST_NUMBER)
    return matrix


def named_inputs(rows: pd.DataFrame, columns: list[TabularColumn], settings: Settings) -> pd.DataFrame:
    """The table for the user's estimator: numbers and text as they are, and the row's time as time of day and weekday.
    A date becomes its days before the row's time or, if rows have no time, since 1970."""
    table: dict[str, Any] = {}
    for column in columns:
        if column.kind == "clock":
            time_of_day, *_, weekday = _inputs(rows, column, settings)
            table |= {
                name: one
                for name, one in (("time_of_day", time_of_day), ("weekday", weekday))
                if name not in {*table, settings.target}
            }
        else:
            table[column.name] = (
                _inputs(rows, column, settings)[0] if column.kind == "date" else rows[column.name].array
            )
    return pd.DataFrame(table)


def _inputs(rows: pd.DataFrame, column: TabularColumn, settings: Settings) -> list[Floats]:
    cells = rows[column.name]
    if column.kind == "number":
        return [numbers(cells)]
    if column.kind == "text":
        return _text_inputs(cells, column)
    days = _days(cells, settings)
    weekday = np.nan_to_num((np.floor(days) + 3) % 7)
    if column.kind == "date":
        # A date's distance from the row's time, such as an account's age, stays in range as time goes on.
        return [_days(rows[TIME], settings) - days if settings.timed else days, weekday]
    time_of_day = days % 1
    return [time_of_day, np.sin(2 * np.pi * time_of_day), np.cos(2 * np.pi * time_of_day), weekday]


def _text_inputs(cells: pd.Series, column: TabularColumn) -> list[Floats]:
    codes, distinct = pd.factorize(labels(cells).fillna(""))
    known = {name: code for code, name in enumerate(column.categories, start=1)}
    inputs = [np.array([known.get(name, 0) for name in distinct.tolist()], dtype=float)[codes]]
    if column.words:
        found = pd.Series(distinct).str.lower().str.findall(_WORD).explode()
        present = np.zeros((len(column.words) + 1, len(distinct)), dtype=np.float32)  # Other words fill the last row.
        present[pd.Index(column.words).get_indexer(pd.Index(found)), found.index] = 1
        inputs += [word[codes] for word in present[:-1]]
    return inputs


def _days(cells: pd.Series, settings: Settings) -> Floats:
    """Days since 1970 on the wall clock, and NaN for a cell that is no date."""
    if isinstance(cells.dtype, pd.DatetimeTZDtype):
        return _since_1970(cells.array.tz_convert(settings.timezone))
    codes, distinct = pd.factorize(labels(cells).fillna(""))
    dates = pd.to_datetime(distinct.str[:19], format="ISO8601", errors="coerce", utc=True)
    return _since_1970(dates.take(codes))


def _since_1970(times: pd.DatetimeIndex) -> Floats:
    return np.asarray((times.tz_localize(None).to_numpy() - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
