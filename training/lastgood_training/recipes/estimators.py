"""The estimator that `model.estimator` names, behind one interface for every recipe: named columns in, numbers out.

It gets the columns as a DataFrame, as they are if it takes them. If it refuses empty cells or text, they are imputed or
encoded. Where a recipe asks for it, a class of scikit-learn's own gets an array instead, and is stored without code.
"""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import ThreadpoolController

from lastgood_core.arrays import Floats, Ints
from lastgood_core.catalog import is_reference
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE, RARE
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training import user_code
from lastgood_training.dataset import is_text, text_codes
from lastgood_training.encoding import encode_all, learn_feature, numbers
from lastgood_training.metadata import Feature, Stored
from lastgood_training.recipes import pickles, skops_files
from lastgood_training.user_code import UserCodeError

LIBRARIES = ("scikit-learn", "skops")
_DEFAULTS = {
    "classification": "sklearn.ensemble.RandomForestClassifier",
    "regression": "sklearn.ensemble.HistGradientBoostingRegressor",
}
_STATE_FILE = "estimator.json"
_MOST_CATEGORIES = 100
_ROWS_WORTH_THREADS = 200_000


class Encoding(Stored):
    """How the feature columns are imputed and encoded for one estimator."""

    features: list[Feature]  # a text feature's categories are ordered from the commonest on, unless `as_array`
    classes: list[str] = []  # those that the estimator saw, which it knows by their places here
    as_array: bool = False  # of numbers and the categories' codes
    impute: bool = False
    one_hot: bool = False  # which also makes the columns' names plain words
    known_text_only: bool = False  # a rare or unseen category becomes the commonest one
    pools_rare: bool = False  # or it becomes RARE, in the features that had rare values

    def apply(self, table: pd.DataFrame) -> pd.DataFrame | Floats:
        if self.as_array:
            return encode_all(table, self.features)
        columns: list[tuple[str, Any]] = []
        for feature in self.features:
            name, categories = feature.name, feature.categories
            if categories is None:
                values = numbers(table[name])
                columns.append((name, np.where(np.isnan(values), feature.typical, values) if self.impute else values))
                continue
            text = table[name].astype("str")
            if self.one_hot:
                text = text.fillna("")
                columns += [(f"{name}_{one}", (text == one).to_numpy(float)) for one in categories[:_MOST_CATEGORIES]]
                continue
            if self.known_text_only:
                stand_in = RARE if self.pools_rare and feature.rare_share else categories[0]
                text = text.where(text.isin(categories) | text.isna(), stand_in)
            columns.append((name, (text.fillna(categories[0]) if self.impute else text).array))
        encoded: dict[str, Any] = {}
        for name, values in columns:
            name = re.sub(r"\W", "_", name) if self.one_hot else name
            encoded[f"{name}_{len(encoded)}" if name in encoded else name] = values
        return pd.DataFrame(encoded)


@dataclass(frozen=True)
class Estimator:
    """A fitted estimator with the encoding of its inputs."""

    name: str
    encoding: Encoding
    fitted: Any

    def predict(self, table: pd.DataFrame) -> Floats:
        """A number for each row or, for classes, a row of probabilities."""
        inputs, classes = self.encoding.apply(table), len(self.encoding.classes)
        values: Floats
        with threads_for(len(inputs)) if self.encoding.as_array else user_code.running(f"`predict` of {self.name}"):
            if classes and hasattr(self.fitted, "predict_proba"):
                values = np.asarray(self.fitted.predict_proba(inputs), dtype=float).reshape(len(inputs), classes)
            else:
                values = np.asarray(self.fitted.predict(inputs), dtype=float).reshape(len(inputs))
                values = np.eye(classes)[values.astype(int)] if classes else values
        if not np.isfinite(values).all():
            raise UserCodeError(f"`predict` of {self.name} gave values that are not finite numbers.")
        # Other libraries' single-precision probabilities do not quite add up to 1.
        return values / values.sum(axis=1, keepdims=True) if classes and not self.encoding.as_array else values

    def save(self) -> dict[str, bytes]:
        state = {_STATE_FILE: self.encoding.model_dump_json().encode()}
        if self.encoding.as_array:
            return state | {skops_files.FILE: skops_files.dumps({"plain": self.fitted})}
        return state | {pickles.FILE: pickles.dumps(self.fitted)}

    @staticmethod
    def load(files: Mapping[str, bytes], settings: Settings) -> "Estimator":
        encoding = Encoding.model_validate_json(files[_STATE_FILE])
        if encoding.as_array:
            return Estimator(_name(settings), encoding, skops_files.loads(files[skops_files.FILE])["plain"])
        return Estimator(_name(settings), encoding, pickles.loads(files[pickles.FILE], settings))

    @staticmethod
    def fit(table: pd.DataFrame, target: pd.Series, settings: Settings, *, arrays: bool = True) -> "Estimator":
        """Fit `model.estimator` with the least encoding and imputation that it accepts. Classes are numbered from 0,
        which every library takes. Without `arrays`, scikit-learn's own classes get a DataFrame too."""
        name, errors = _name(settings), []
        values, classes = text_codes(target) if settings.task == "classification" else (numbers(target), [])
        if arrays and _is_of_sklearn(name):
            encoding = Encoding(features=[learn_feature(table[one]) for one in table], classes=classes, as_array=True)
            return Estimator(name, encoding, _fit_on_array(encoding, table, values, settings))
        for encoding in _encodings(table, classes):
            estimator, inputs = new_estimator(settings, len(table)), encoding.apply(table)
            try:
                with user_code.running(f"`fit` of {name}"):
                    estimator.fit(inputs, values.copy())
            except UserCodeError as error:
                errors.append(str(error))
            else:
                ready = Estimator(name, encoding, estimator)._ready_for_gaps(table.head(2))
                return ready._ready_for_rare_values(table, values, settings)
        encoded = "" if errors[0] == errors[-1] else f" With text encoded and empty cells imputed: {errors[-1]}"
        raise UserCodeError(f"The estimator could not be fitted. {errors[0]}{encoded}")

    def _ready_for_gaps(self, sample: pd.DataFrame) -> "Estimator":
        """The estimator with an encoding that replaces empty cells or new categories, if a trial on them fails."""
        text = [name for name in sample if is_text(sample[name])]
        probes = {
            "impute": sample.where(np.zeros(sample.shape, dtype=bool)),
            "known_text_only": sample.assign(**dict.fromkeys(text, "a new category")),
        }
        refused = {}
        for remedy, probe in probes.items():
            try:
                self.predict(probe)
            except UserCodeError:
                refused[remedy] = True
        return replace(self, encoding=self.encoding.model_copy(update=refused))

    def _ready_for_rare_values(self, table: pd.DataFrame, target: Floats | Ints, settings: Settings) -> "Estimator":
        """If the estimator refuses new categories, refit it with rare ones pooled as "(rare)", which new ones then get.
        One that refuses "(rare)" too has a fixed list of categories, and is returned as it is."""
        if self.encoding.known_text_only and any(feature.rare_share for feature in self.encoding.features):
            encoding = self.encoding.model_copy(update={"pools_rare": True})
            estimator = new_estimator(settings, len(table))
            with suppress(UserCodeError), user_code.running(f"`fit` of {self.name}"):
                estimator.fit(encoding.apply(table), target.copy())
                return replace(self, encoding=encoding, fitted=estimator)
        return self


def _fit_on_array(encoding: Encoding, table: pd.DataFrame, target: Floats | Ints, settings: Settings) -> Any:
    """Fit the estimator behind imputation and one-hot encoding, unless it needs neither."""
    estimator, inputs = new_estimator(settings), encoding.apply(table)
    if not isinstance(estimator, HistGradientBoostingRegressor):
        estimator = make_pipeline(_preparation(encoding.features, scaled=bool(encoding.classes)), estimator)
    inputs[:, np.isnan(inputs).all(axis=0)] = 0  # Boosting cannot bin a column that has no value at all.
    try:
        with threads_for(len(inputs)):
            return estimator.fit(inputs, target)
    except (TypeError, ValueError) as error:
        raise UnusableRowsError(f"The estimator could not be fitted: {error} Check `model.params`.") from error


def _preparation(features: list[Feature], scaled: bool) -> ColumnTransformer:
    text = [place for place, feature in enumerate(features) if feature.categories is not None]
    numeric = [place for place, feature in enumerate(features) if feature.categories is None]
    steps = [SimpleImputer(strategy="median"), *([StandardScaler()] if scaled else [])]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=_MOST_CATEGORIES)
    return ColumnTransformer([("numbers", make_pipeline(*steps), numeric), ("text", one_hot, text)])


def _encodings(table: pd.DataFrame, classes: list[str]) -> list[Encoding]:
    """The encodings to try on an estimator, from none at all to imputation with one-hot encoding."""
    features = [_feature(table[name]) for name in table]
    has_gaps = bool(table.isna().to_numpy().any())
    needs_words = any(feature.categories is not None or re.search(r"\W", feature.name) for feature in features)
    return [
        Encoding(features=features, classes=classes, impute=impute, one_hot=one_hot)
        for one_hot in sorted({False, needs_words})
        for impute in sorted({False, has_gaps})
    ]


def _feature(column: pd.Series) -> Feature:
    if not is_text(column):
        return learn_feature(column)
    counts = column.astype("str").value_counts()
    is_rare = counts < FEWEST_ROWS_OF_A_VALUE
    categories = counts.index[~is_rare].tolist() or [RARE if is_rare.any() else ""]
    rare_share = counts[is_rare].sum() / len(column)
    return Feature(name=str(column.name), categories=categories, rare_share=rare_share, typical=0)


def _name(settings: Settings) -> str:
    return settings.estimator or _DEFAULTS[settings.task]


def _is_of_sklearn(name: str) -> bool:
    return name.startswith("sklearn.") and not is_reference(name)


def new_estimator(settings: Settings, rows: int = 0) -> Any:
    """The unfitted estimator, seeded so that a rerun gives the same model."""
    name = _name(settings)
    make = user_code.resolve(name, settings) if is_reference(name) else _named_class(name)
    try:
        estimator = user_code.construct(make, name, settings.params)
    except UserCodeError as error:
        if not _is_of_sklearn(name):
            raise
        # None of the user's code has run, so the fault is in the pipeline file.
        raise UnusableRowsError(f"`model.params` does not suit {make.__name__}: {error.__cause__}.") from error
    if isinstance(estimator, type) or not _can_learn(estimator):
        raise UserCodeError(f"{name} must give an estimator with `fit` and `predict`, not {type(estimator).__name__}.")
    with user_code.running(name):
        suits, for_other_task = (
            (is_classifier, is_regressor) if settings.task == "classification" else (is_regressor, is_classifier)
        )
        wrong = isinstance(estimator, BaseEstimator) and for_other_task(estimator)
        wrong = wrong or (_is_of_sklearn(name) and not suits(estimator))
        if hasattr(estimator, "get_params") and hasattr(estimator, "set_params"):
            estimator.set_params(**_defaults(estimator, rows))
    if wrong:
        raise UnusableRowsError(f"{name} is not an estimator for {settings.task}. Change `model.estimator`.")
    return estimator


def _defaults(estimator: Any, rows: int) -> dict[str, Any]:
    """Values for parameters that the user left unset: a seed, no logs or files, and one thread for a small table."""
    params, library = estimator.get_params(), type(estimator).__module__.partition(".")[0]
    defaults: dict[str, Any] = {name: 0 for name in params if name.rpartition("__")[2] == "random_state"}
    if library == "catboost":
        defaults["allow_writing_files"] = False
    if library in ("catboost", "lightgbm") and params.keys().isdisjoint({"logging_level", "silent", "verbosity"}):
        defaults["verbose"] = -1 if library == "lightgbm" else False
    if library in ("lightgbm", "xgboost") and rows < _ROWS_WORTH_THREADS:
        defaults["n_jobs"] = 1
    return {name: value for name, value in defaults.items() if params.get(name) is None}


def _named_class(path: str) -> Any:
    """Import the estimator class at the dotted `path`, or raise. A name under `sklearn.` must be a scikit-learn
    estimator, since such names are trusted even in a stored version whose files have no checksum."""
    module, _, name = path.rpartition(".")
    try:
        kind = getattr(import_module(module), name, None)
    except ImportError as error:
        if "." not in (error.name or ""):
            raise UserCodeError(user_code.explain(error, f"`model.estimator` {path}")) from error
        kind = None
    expected = BaseEstimator if path.startswith("sklearn.") else object
    if not (isinstance(kind, type) and issubclass(kind, expected) and _can_learn(kind)):
        raise UnusableRowsError(
            "`model.estimator` must be a class such as sklearn.linear_model.Ridge, with `fit` and `predict`, "
            f"or file.py:function, not {path}."
        )
    return kind


def _can_learn(estimator: Any) -> bool:
    return hasattr(estimator, "fit") and hasattr(estimator, "predict")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(rows: int) -> AbstractContextManager[Any]:
    """A context that limits the threads for a job of so many rows. OpenMP threads spin while they wait, which makes a
    small job 30 times slower when another core is busy.

    BLAS always gets one thread, because its sums depend on how the work is divided.
    """
    limits = {"blas": 1} if rows >= _ROWS_WORTH_THREADS else 1
    limited: AbstractContextManager[Any] = _controller().limit(limits=limits)
    return limited
