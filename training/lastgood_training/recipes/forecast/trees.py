"""Gradient-boosted trees with LightGBM, and the `model.params` that users may give them."""

from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import LightGBMError

from lastgood_core.arrays import Floats
from lastgood_core.settings import UnusableRowsError

# One thread gives the same trees on any machine, and on tables of this size it is about as fast as several.
_FIXED: dict[str, Any] = {
    "verbosity": -1,
    "num_threads": 1,
    "seed": 0,
    "deterministic": True,
    "force_col_wise": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 5000,
    "feature_pre_filter": False,
}
# LightGBM's own name for each parameter, and then those of its scikit-learn interface and of HistGradientBoosting.
_SPELLINGS = (
    ("num_iterations", "n_estimators", "max_iter"),
    ("learning_rate",),
    ("num_leaves", "max_leaf_nodes"),
    ("max_depth",),
    ("min_data_in_leaf", "min_child_samples", "min_samples_leaf"),
    ("lambda_l1", "reg_alpha"),
    ("lambda_l2", "reg_lambda", "l2_regularization"),
    ("feature_fraction", "colsample_bytree"),
    ("feature_fraction_bynode", "max_features"),
    ("max_bin", "max_bins"),
    ("seed", "random_state"),
)
_NAMES = {spelling: spellings[0] for spellings in _SPELLINGS for spelling in spellings}


def user_params(params: dict[str, Any]) -> dict[str, Any]:
    """`model.params` under LightGBM's names. One that is None keeps its default."""
    if unknown := [name for name in params if name not in _NAMES]:
        raise UnusableRowsError(
            f"`model.params` does not suit the `forecast` recipe, which has no {', '.join(unknown)}. "
            f"It takes {', '.join(_NAMES)}."
        )
    for name, value in params.items():
        least = -1 if name == "max_depth" else 0
        if value is not None and not (isinstance(value, int | float) and value >= least):
            raise UnusableRowsError(f"`model.params` must give {name} a number from {least} up, not {value!r}.")
    return {_NAMES[name]: value for name, value in params.items() if value is not None}


def boost(
    params: dict[str, Any],
    table: Floats,
    target: Floats,
    rounds: int,
    weights: Floats | None = None,
    start: lightgbm.Booster | None = None,
) -> lightgbm.Booster:
    """Fit trees, or add them to those of `start`."""
    try:
        return lightgbm.train(
            _FIXED | params, lightgbm.Dataset(table, target, weight=weights), rounds, init_model=start
        )
    except (LightGBMError, TypeError, ValueError) as error:
        raise UnusableRowsError(f"The trees could not be fitted: {str(error).strip()} Check `model.params`.") from error


def predict(booster: lightgbm.Booster, table: Floats) -> Floats:
    return np.asarray(booster.predict(table, num_threads=1), dtype=np.float32)
