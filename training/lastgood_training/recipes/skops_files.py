"""Stores scikit-learn's own estimators with skops, whose files hold no code."""

import sys
import warnings
import zipfile
from functools import cache
from types import ModuleType
from typing import Any

FILE = "estimators.skops"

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
# It holds no estimator. Where PyTorch is installed it takes seconds and 200 MB, and slows every later fork.
_IMPORTS_PYTORCH = "sklearn.externals.array_api_compat.torch"


@cache
def import_skops() -> ModuleType:
    """Import `skops.io` on first use, since that takes seconds, and silence the warnings that it sets off."""
    # skops imports every package of scikit-learn, and skips those that fail. None in `sys.modules` makes one fail.
    sys.modules.setdefault(_IMPORTS_PYTORCH, None)  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings(action="ignore"):
            import skops.io
    finally:
        if sys.modules.get(_IMPORTS_PYTORCH) is None:
            sys.modules.pop(_IMPORTS_PYTORCH, None)
    module: ModuleType = skops.io
    return module


def dumps(estimators: dict[str, Any]) -> bytes:
    content: bytes = import_skops().dumps(estimators, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return content


def loads(content: bytes) -> dict[str, Any]:
    estimators: dict[str, Any] = import_skops().loads(content, list(TRUSTED_TYPES))
    return estimators
