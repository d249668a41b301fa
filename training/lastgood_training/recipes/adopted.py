"""A model that was trained elsewhere, behind the interface that the loop expects. It predicts, and is never fitted."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints
from lastgood_core.booleans import LETTERS, TRUTHS
from lastgood_core.settings import TIME, Settings, UnusableRowsError, fold
from lastgood_training import user_code
from lastgood_training.adoption.categories import TrainedCategories
from lastgood_training.dataset import is_text, labels
from lastgood_training.metadata import ModelMetadata, Stored
from lastgood_training.recipes import origins
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.imputation import SEASONS, Imputer
from lastgood_training.row_sample import cells
from lastgood_training.user_code import UserCodeError

_TRUTHS = TRUTHS | LETTERS[0] | LETTERS[1]


@dataclass(frozen=True)
class ForeignModel:
    """A loaded model that was trained outside Lastgood, with the inputs, types and classes that it declares."""

    predict: Callable[[Any], Any]
    predict_proba: Callable[[Any], Any] | None = None
    labels: list[str] = field(default_factory=list)
    """A classifier's own names for its classes, in the order of its probabilities."""
    names: list[str] = field(default_factory=list)
    """Its inputs, if it names them."""
    dtypes: list[str | None] = field(default_factory=list)
    """For each input, its NumPy type if that is declared. Empty if even their number is unknown."""
    optional: frozenset[str] = frozenset()
    categories: Mapping[str, TrainedCategories] = field(default_factory=dict)
    array_dtype: str | None = None
    """The NumPy type of its input, if it takes one array and not a frame."""


class Input(Stored):
    """One input of an adopted model, and the published column that fills it."""

    name: str  # the model's own
    column: str  # the published one
    dtype: str
    is_declared: bool = True  # if not, `dtype` is a guess from the rows at the adoption
    fill: float | str | None = None  # what an empty cell becomes, if the model fails on one

    def cast(self, column: pd.Series, known: TrainedCategories | None = None) -> pd.Series:
        """Convert a column to the type that this input of an adopted model takes, or to its `known` categories.
        MLflow converts next to nothing: `long` refuses 2.0, and `double` 2."""
        if self.column == TIME:
            column = column.dt.tz_localize(None)
        elif self.fill is not None:
            column = column.mask(column == "").fillna(self.fill)
        if known:
            return known.cast(column)
        if self.dtype.startswith("datetime"):
            return pd.to_datetime(column, format="ISO8601").astype(self.dtype)
        if self.dtype in ("object", "category"):
            return labels(column).astype(object).astype(self.dtype)
        if is_text(column):
            text = labels(column)
            column = pd.to_numeric(text.str.lower().map(_TRUTHS).astype(float).astype(object).fillna(text))
        if self.dtype.startswith("float"):
            return column.astype(self.dtype)
        if column.hasnans or not (self.is_declared or (column % 1 == 0).all()):
            return column.astype(float)
        # An imputed value need not be whole.
        return column.round().astype(self.dtype)


class Contract(Stored):
    """How to call an adopted model: how published rows become its inputs, and how its answer is read."""

    inputs: list[Input]
    names_inputs: bool = True  # if not, it knows them by their order
    imputer: Imputer | None = None  # for a forecast
    gives: Literal["number", "label", "probabilities"] = "number"
    answer_columns: list[str] = []  # all that callers get; empty if the answer is an array
    read_columns: list[str] = []
    labels: list[str] = []  # the model's own names for the classes
    classes: list[str] = []  # the target's values that they stand for
    label_shares: list[list[float]] = []  # of a model without probabilities: by its label, the share of each class

    def fair_metric(self, settings: Settings) -> str:
        """The metric to compare an adopted model on: the pipeline's, but F1 if the model gives only labels.

        Accuracy is always kept. On log loss, almost any probabilities would beat bare labels, however good.
        """
        return "f1" if self.label_shares and settings.metric_name != "accuracy" else settings.metric_name


class AdoptedMetadata(ModelMetadata):
    """An adopted model's description. Its holdout is the baseline, and it may have seen rows up to `fit_through`."""

    contract: Contract
    seen_rows: list[int] = []  # without a time: a hash of each row that it may have learned from


@dataclass(frozen=True)
class AdoptedModel:
    settings: Settings
    contract: Contract
    foreign: ForeignModel

    @property
    def lookback_days(self) -> int:
        calendar = self.settings.calendar
        return SEASONS * calendar.season * calendar.period_days if self.contract.imputer else 0

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        contract = self.contract
        if contract.imputer is None:
            asked, came = rows.iloc[query.rows], np.ones(len(query), dtype=bool)
        else:
            asked, came = contract.imputer.fill(rows, query, self.settings)
            asked[TIME] = query.minutes.astype("datetime64[m]").astype("datetime64[us]")
        answer = self.answer(asked)[0][contract.read_columns]
        if contract.gives == "number":
            return Predictions(_numbers(answer)[:, 0], came)
        if contract.gives == "probabilities":
            return Predictions(probabilities_in(answer), came, classes=contract.classes)
        chosen = self._places(answer.iloc[:, 0])
        shares = np.array(contract.label_shares)[chosen] if contract.label_shares else self.probabilities(asked)
        return Predictions(shares, came, classes=contract.classes, chosen=chosen)

    def answer(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
        """Call the adopted model on the rows.
        Return its output as a frame in their order, and whether it named the columns itself."""
        given = self._given(rows)
        with user_code.running("`predict` of the adopted model"):
            answer = self.foreign.predict(given)
            frame = pd.DataFrame(answer)
        if len(frame) != len(rows):
            raise UserCodeError(f"The adopted model gave {len(frame)} answers for {len(rows)} rows.")
        is_named = not isinstance(answer, pd.Series) and not isinstance(frame.columns, pd.RangeIndex)
        frame = frame.iloc[origins.places_in(frame, pd.DataFrame(index=range(len(rows))), ())]
        return frame.set_axis(list(map(str, frame.columns if is_named else range(frame.shape[1]))), axis=1), is_named

    def probabilities(self, rows: pd.DataFrame) -> Floats:
        """The rows' class probabilities from `predict_proba` of the classifier, whose pyfunc gives only labels."""
        assert self.foreign.predict_proba is not None
        given = self._given(rows)
        with user_code.running("`predict_proba` of the adopted model"):
            answer = pd.DataFrame(self.foreign.predict_proba(given))
        return probabilities_in(answer)

    def save(self) -> dict[str, bytes]:
        """Return no files, since the model's own stay where they were registered."""
        return {}

    def _given(self, rows: pd.DataFrame) -> Any:
        columns = {}
        for one in self.contract.inputs:
            try:
                known = self.foreign.categories.get(fold(one.name))
                columns[one.name] = one.cast(rows[one.column].reset_index(drop=True), known)
            except (ValueError, TypeError) as error:
                raise UnusableRowsError(f"The adopted model takes `{one.name}` as {one.dtype}: {error}.") from None
        frame = pd.DataFrame(columns)
        return frame.to_numpy(self.foreign.array_dtype) if self.foreign.array_dtype else frame

    def _places(self, answer: pd.Series) -> Ints:
        given = labels(answer)
        places: Ints = pd.Index(self.contract.labels).get_indexer(given)
        if (places < 0).any():
            known = ", ".join(self.contract.labels[:20])
            raise UserCodeError(f"The adopted model gave {given[places < 0].iloc[0]!r}, which is none of {known}.")
        return places


def row_hashes(rows: pd.DataFrame, settings: Settings) -> Ints:
    """A 32-bit hash of each row's key or, without one, of its features."""
    identity = pd.DataFrame({name: cells(rows[name]) for name in settings.key or settings.features})
    return np.asarray(pd.util.hash_pandas_object(identity, index=False).to_numpy() >> 32, dtype=np.int64)


def _numbers(answer: pd.DataFrame) -> Floats:
    values: Floats = answer.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if wrong := int((~np.isfinite(values)).any(axis=1).sum()):
        raise UserCodeError(f"The adopted model gave no finite number for {wrong} of {len(values)} rows.")
    return values


def probabilities_in(answer: pd.DataFrame) -> Floats:
    """Read and check an answer as probabilities, row × class. A single column is the second of two classes."""
    values = _numbers(answer)
    values = np.hstack([1 - values, values]) if values.shape[1] == 1 else values
    if (values < 0).any() or not np.allclose(values.sum(axis=1), 1, atol=1e-3):
        raise UserCodeError("The adopted model gave numbers that are neither classes nor their probabilities.")
    return values


class AdoptedRecipe:
    # What serves is described on all rows, as a refit is.
    refits = True
    libraries = ()

    def check(self, settings: Settings) -> None: ...

    def fit(self, rows: pd.DataFrame, settings: Settings) -> NoReturn:
        raise UnusableRowsError("An adopted model cannot be fitted again.")

    def load(self, files: Mapping[str, bytes], settings: Settings) -> NoReturn:
        raise UnusableRowsError("Only MLflow loads an adopted model.")


RECIPE = AdoptedRecipe()
