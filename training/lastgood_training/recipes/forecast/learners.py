"""Three regressions that err in different ways: a linear one, a small neural network, and gradient-boosted trees.

All aim at the median of the target's departure from the base forecast. Each is trained first on the older rows, so that
it can be validated on the newer ones, and then further on all rows, which costs much less than a second fit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from lightgbm import Booster

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan
from lastgood_training.recipes.forecast import trees
from lastgood_training.recipes.forecast.network import Network, shuffled_batches
from lastgood_training.recipes.forecast.panel import Inputs

LEARNER_PRIOR = (0.26, 0.34, 0.4)
_LARGEST_DEPARTURE = 12
_HUBER_THRESHOLD = 0.5
_LINEAR_SHARE_IN_TREES = 0.5  # The trees start from this much of the linear forecast, and the network from all of it.
_EPOCHS = 5
_ROUNDS = 70
_WEIGHT_DECAY = 3


@dataclass(frozen=True)
class Learners:
    linear: Floats
    network: Network
    booster: Booster

    def predict(self, inputs: Inputs, farness: Floats) -> Floats:
        """Row × learner. `farness` runs from 0 at the shortest lead to 1 at the longest."""
        table, design = _tables(inputs, farness)
        # In double precision, as in `Network.predict`.
        linear = (design @ self.linear.astype(float)).astype(np.float32)
        by_network = linear + self.network.predict(table)
        by_trees = _LINEAR_SHARE_IN_TREES * linear + trees.predict(self.booster, np.column_stack([table, linear]))
        return _from_root(np.column_stack([linear, by_network, by_trees]), inputs.curvature[:, None])


def fit_learners(
    inputs: Inputs, farness: Floats, departure: Floats, weights: Floats, older: Mask, params: dict[str, Any]
) -> tuple[Learners, Floats]:
    """The learners, and what they predicted for the rows that are not `older` before they saw them."""
    target, (table, design) = _to_root(departure, inputs.curvature), _tables(inputs, farness)
    random = np.random.default_rng(0)
    network = Network.initial(table, random)
    standard = network.standardise(table)
    rounds = (int(params.get("num_iterations", _ROUNDS)) + 1) // 2
    params = {
        "objective": "huber",
        "alpha": _HUBER_THRESHOLD,
        "learning_rate": 0.2,
        "num_leaves": int(24 * 1.3 ** np.clip(np.log2(len(target) / 16_000), -3, 3)),
        "min_data_in_leaf": 30,
        "feature_fraction": 0.3,
        "lambda_l2": 10,
    } | params
    params.pop("num_iterations", None)

    def train(rows: Ints, start: Booster | None) -> Learners:
        coefficients = _fit_linear(design[rows], target[rows], weights[rows])
        linear = design @ coefficients

        def gradient(batch: Ints, outputs: Floats) -> Floats:
            errors = outputs + linear[batch] - target[batch]
            slopes: Floats = errors.clip(-_HUBER_THRESHOLD, _HUBER_THRESHOLD) * weights[batch]
            return slopes

        decay = _WEIGHT_DECAY * max(10_000 / len(target), 1) ** 0.5
        network.train(standard, shuffled_batches(rows, _EPOCHS, random), gradient, rate=0.008, decay=decay)
        rest = (target - _LINEAR_SHARE_IN_TREES * linear)[rows]
        booster = trees.boost(params, np.column_stack([table[rows], linear[rows]]), rest, rounds, weights[rows], start)
        return Learners(coefficients, network, booster)

    first = train(np.flatnonzero(older), None)
    validation = first.predict(inputs[~older], farness[~older])
    return train(np.arange(len(target)), first.booster), validation


def _tables(inputs: Inputs, farness: Floats) -> tuple[Floats, Floats]:
    """All columns, and then the linear model's. Those are there twice, so that coefficients change with the lead."""
    departures = _to_root(np.column_stack([inputs.local, inputs.departures]), inputs.curvature[:, None])
    linear = np.column_stack([fill_nan(departures, 0.0), np.ones_like(inputs.base)])
    return np.column_stack([departures, inputs.context]), np.column_stack([linear, linear * (0.7 - farness[:, None])])


def _to_root(departure: Floats, curvature: Floats) -> Floats:
    """The departure of the target's square root, which evens out the noise of counts and leaves the median in place."""
    root: Floats = 2 * departure / (1 + np.sqrt(np.maximum(1 + curvature * departure, 0)))
    return root.clip(-_LARGEST_DEPARTURE, _LARGEST_DEPARTURE)


def _from_root(root: Floats, curvature: Floats) -> Floats:
    root = np.maximum(root, -2 / (curvature + 1e-9))
    return root + curvature * root**2 / 4


def _fit_linear(design: Floats, target: Floats, weights: Floats) -> Floats:
    """Ridge regression for the median, by iteratively reweighted least squares."""
    coefficients = np.zeros(design.shape[1], dtype=np.float32)
    penalty = (100 + 0.01 * len(target)) * np.eye(design.shape[1])
    for _ in range(3):
        root = np.sqrt(weights / np.maximum(np.abs(target - design @ coefficients), 0.3))
        weighted = design * root[:, None]
        coefficients = np.linalg.solve(weighted.T @ weighted + penalty, weighted.T @ (target * root)).astype(np.float32)
    return coefficients
