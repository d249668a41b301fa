"""Two regressions that err in different ways: a linear one and gradient-boosted trees.

Both aim at the median of the target's departure from the base forecast. Each is trained first on the older rows, so
that it can be validated on the newer ones, and then further on all rows, which costs much less than a second fit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import Booster

from lastgood_core.arrays import Floats, Mask, fill_nan
from lastgood_training.recipes.forecast import trees
from lastgood_training.recipes.forecast.panel import ForecastExamples, Inputs

_LARGEST_DEPARTURE = 12
_LINEAR_SHARE_IN_TREES = 0.5  # The trees start from this much of the linear forecast.
_RIDGE_STRENGTH = 10  # in independent targets
_SMALL_COEFFICIENT = 0.25
_ROUNDS = 70


@dataclass(frozen=True)
class Learners:
    linear: Floats
    booster: Booster

    def predict(self, inputs: Inputs) -> Floats:
        """Predict scaled corrections to the base forecast, in three columns: 0, the linear model's and the trees'."""
        table, design = _tables(inputs)
        # In double precision, because the last digits of a matrix product depend on how many rows it has.
        linear = (design @ self.linear.astype(float)).astype(np.float32)
        by_trees = _LINEAR_SHARE_IN_TREES * linear + trees.predict(self.booster, np.column_stack([table, linear]))
        return _from_root(np.column_stack([np.zeros_like(linear), linear, by_trees]), inputs.curvature[:, None])


def fit_learners(examples: ForecastExamples, older: Mask, params: dict[str, Any]) -> tuple[Learners, Floats]:
    """Fit a linear model and trees that correct the base forecast, first on the `older` examples and then on all.
    Return the final fit, and the first fit's out-of-sample predictions for the other examples."""
    inputs, weights = examples.inputs, examples.weights
    target, (table, design) = _to_root(examples.departure, inputs.curvature), _tables(inputs)
    penalty = len(target) * (0.01 + _RIDGE_STRENGTH / examples.evidence)
    rounds = (int(params.get("num_iterations", _ROUNDS)) + 1) // 2
    params = {
        "objective": "huber",
        "alpha": 0.5,
        "learning_rate": 0.2,
        "num_leaves": int(24 * 1.3 ** np.clip(np.log2(len(target) / 16_000), -3, 3)),
        "min_data_in_leaf": 30,
        "feature_fraction": 0.3,
        "lambda_l2": 10,
    } | params
    params.pop("num_iterations", None)

    def train(rows: Mask | slice, start: Booster | None) -> Learners:
        coefficients = _fit_linear(design[rows], target[rows], weights[rows], penalty)
        linear = design[rows] @ coefficients
        rest = target[rows] - _LINEAR_SHARE_IN_TREES * linear
        booster = trees.boost(params, np.column_stack([table[rows], linear]), rest, rounds, weights[rows], start)
        return Learners(coefficients, booster)

    first = train(older, None)
    return train(slice(None), first.booster), first.predict(inputs[~older])


def _tables(inputs: Inputs) -> tuple[Floats, Floats]:
    """The trees' table and the linear model's design matrix, which has each column again, scaled by the lead."""
    departures = _to_root(np.column_stack([inputs.local, inputs.departures]), inputs.curvature[:, None])
    linear = np.column_stack([fill_nan(departures, 0.0), np.ones_like(inputs.base)])
    by_lead = linear * (0.7 - inputs.farness[:, None])
    return np.column_stack([departures, inputs.context]), np.column_stack([linear, by_lead])


def _to_root(departure: Floats, curvature: Floats) -> Floats:
    """Convert a scaled difference from the base forecast to the square-root scale, which stabilises counts' variance.
    `curvature` is the scale over the base forecast, and 0 means no conversion. The result is clipped."""
    root: Floats = 2 * departure / (1 + np.sqrt(np.maximum(1 + curvature * departure, 0)))
    return root.clip(-_LARGEST_DEPARTURE, _LARGEST_DEPARTURE)


def _from_root(root: Floats, curvature: Floats) -> Floats:
    root = np.maximum(root, -2 / (curvature + 1e-9))
    return root + curvature * root**2 / 4


def _fit_linear(design: Floats, target: Floats, weights: Floats, penalty: float) -> Floats:
    """Ridge regression for the median, by iteratively reweighted least squares.

    The penalty on a coefficient falls as it grows, as under a Student's t prior, so a clear effect is hardly shrunk.
    """
    coefficients = np.zeros(design.shape[1], dtype=np.float32)
    for _ in range(4):
        root = np.sqrt(weights / np.maximum(np.abs(target - design @ coefficients), 0.3))
        weighted = design * root[:, None]
        gram = weighted.T @ weighted + np.diag(penalty / (1 + np.square(coefficients / _SMALL_COEFFICIENT)))
        coefficients = np.linalg.solve(gram, weighted.T @ (target * root)).astype(np.float32)
    return coefficients
