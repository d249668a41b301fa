"""scikit-learn estimators: making the one that the settings name, fitting it, and storing it with skops."""

import warnings
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import ThreadpoolController

from lastgood_training.arrays import Floats, Ints
from lastgood_training.metadata import Feature, Stored
from lastgood_training.recipes.own_estimator import named_class
from lastgood_training.settings import Settings, UnusableRowsError

FILE, STATE_FILE = "estimators.skops", "state.json"
LIBRARIES = ("scikit-learn", "skops")
State = TypeVar("State", bound=Stored)
_MOST_CATEGORIES = 100
_ROWS_WORTH_THREADS = 200_000

_DISTANCES = (
    "BrayCurtis", "Canberra", "Chebyshev", "Dice", "Euclidean", "Hamming", "Haversine", "Jaccard", "Kulsinski",
    "Mahalanobis", "Manhattan", "Matching", "Minkowski", "RogersTanimoto", "RussellRao", "SEuclidean",
    "SokalMichener", "SokalSneath",
)  # fmt: skip
# What a stored model may hold beyond the types that skops trusts by itself. It is decided here, never by the file, and
# each is named in full, because a prefix such as `sklearn.` also admits every function that scikit-learn imports.
# Stored versions depend on these names, so remove none.
TRUSTED_TYPES = (
    "numpy.dtype",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process._gpc._BinaryGaussianProcessClassifierLaplace",
    "sklearn.gaussian_process.kernels.ConstantKernel",
    "sklearn.gaussian_process.kernels.Product",
    "sklearn.gaussian_process.kernels.RBF",
    *(f"sklearn.metrics._dist_metrics.{name}Distance64" for name in _DISTANCES),
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
)


@cache
def _skops() -> ModuleType:
    """Imported on first use, since that takes seconds: it looks through SciPy and scikit-learn, and they warn."""
    with warnings.catch_warnings(action="ignore"):
        import skops.io
    module: ModuleType = skops.io
    return module


def save(state: Stored, estimators: dict[str, Any]) -> dict[str, bytes]:
    content = _skops().dumps(estimators, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return {STATE_FILE: state.model_dump_json().encode(), FILE: content}


def load(files: Mapping[str, bytes], state: type[State]) -> tuple[State, dict[str, Any]]:
    return state.model_validate_json(files[STATE_FILE]), from_bytes(files[FILE])


def from_bytes(content: bytes) -> dict[str, Any]:
    estimators: dict[str, Any] = _skops().loads(content, list(TRUSTED_TYPES))
    return estimators


def with_preprocessing(settings: Settings, features: list[Feature]) -> Any:
    """The settings' estimator, behind imputation and one-hot encoding unless it needs neither."""
    estimator = new_estimator(settings)
    if isinstance(estimator, HistGradientBoostingRegressor):
        return estimator
    return make_pipeline(_preparation(features, scaled=settings.task == "classification"), estimator)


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
    kind = named_class(settings.estimator) if settings.estimator else default
    try:
        estimator = kind(**settings.params)
    except TypeError as error:
        raise UnusableRowsError(f"`model.params` does not suit {kind.__name__}: {error}.") from error
    if not (is_classifier(estimator) if classifying else is_regressor(estimator)):
        raise UnusableRowsError(f"{kind.__name__} is not an estimator for {settings.task}. Change `model.estimator`.")
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=0)
    return estimator


def probabilities(estimator: Any, inputs: Floats) -> Floats:
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(inputs))
    return np.asarray(np.eye(len(estimator.classes_))[estimator.predict(inputs)])


def _preparation(features: list[Feature], scaled: bool) -> ColumnTransformer:
    text = [place for place, feature in enumerate(features) if feature.categories is not None]
    numeric = [place for place, feature in enumerate(features) if feature.categories is None]
    steps = [SimpleImputer(strategy="median"), *([StandardScaler()] if scaled else [])]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=_MOST_CATEGORIES)
    return ColumnTransformer([("numbers", make_pipeline(*steps), numeric), ("text", one_hot, text)])


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(rows: int) -> AbstractContextManager[Any]:
    """OpenMP threads spin while they wait, which makes a small job 30 times slower when another core is busy.

    BLAS always gets one thread, because its sums depend on how the work is divided.
    """
    limits = {"blas": 1} if rows >= _ROWS_WORTH_THREADS else 1
    limited: AbstractContextManager[Any] = _controller().limit(limits=limits)
    return limited
