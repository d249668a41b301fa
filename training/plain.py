"""The `plain` recipe: the listed features as they are, into one scikit-learn estimator."""

from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from training.errors import UnusableRowsError
from training.grid import Floats, Ints
from training.model import Feature
from training.settings import Settings

MEMBER = "plain"
_MOST_CATEGORIES = 100


def fit_plain(inputs: Floats, target: Floats | Ints, features: list[Feature], settings: Settings) -> Any:
    estimator = new_estimator(settings)
    if not isinstance(estimator, HistGradientBoostingRegressor):
        estimator = make_pipeline(_preparation(features, scaled=settings.task == "classification"), estimator)
    return fit_estimator(estimator, inputs, target)


def fit_estimator(estimator: Any, inputs: Floats, target: Floats | Ints, **options: Any) -> Any:
    # Boosting cannot bin a column that has no value at all.
    empty = np.isnan(inputs).all(axis=0)
    try:
        return estimator.fit(np.where(empty, 0.0, inputs) if empty.any() else inputs, target, **options)
    except (TypeError, ValueError) as error:
        raise UnusableRowsError(f"The estimator could not be fitted: {error} Check `model.params`.") from error


def new_estimator(settings: Settings) -> Any:
    """The unfitted estimator that the settings ask for, seeded so that a rerun gives the same model."""
    classifying = settings.task == "classification"
    default = RandomForestClassifier if classifying else HistGradientBoostingRegressor
    kind = _named_class(settings.estimator) if settings.estimator else default
    try:
        estimator = kind(**settings.params)
    except TypeError as error:
        raise UnusableRowsError(f"`model.params` does not suit {kind.__name__}: {error}.") from error
    if not (is_classifier(estimator) if classifying else is_regressor(estimator)):
        raise UnusableRowsError(f"{kind.__name__} is not an estimator for {settings.task}. Change `model.estimator`.")
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=0)
    return estimator


def class_probabilities(estimator: Any, inputs: Floats) -> Floats:
    if hasattr(estimator, "predict_proba"):
        probabilities: Floats = estimator.predict_proba(inputs)
        return probabilities
    certain: Floats = np.eye(len(estimator.classes_))[estimator.predict(inputs)]
    return certain


def _named_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    try:
        kind = getattr(import_module(module), name) if path.startswith("sklearn.") else None
    except (ImportError, AttributeError):
        kind = None
    if not (isinstance(kind, type) and issubclass(kind, BaseEstimator)):
        raise UnusableRowsError(f"`model.estimator` must be a class such as sklearn.linear_model.Ridge, not {path}.")
    return kind


def _preparation(features: list[Feature], scaled: bool) -> ColumnTransformer:
    text = [place for place, feature in enumerate(features) if feature.categories is not None]
    numeric = [place for place, feature in enumerate(features) if feature.categories is None]
    steps = [SimpleImputer(strategy="median"), *([StandardScaler()] if scaled else [])]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=_MOST_CATEGORIES)
    return ColumnTransformer([("numbers", make_pipeline(*steps), numeric), ("text", one_hot, text)])
