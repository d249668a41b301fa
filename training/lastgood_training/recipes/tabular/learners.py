"""The two learners that the recipe blends. Each gives a number, or a row of probabilities, for each row of inputs."""

import json
from dataclasses import dataclass, replace
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import entr, log_softmax, softmax

from lastgood_core.arrays import Floats, Ints
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE, without_extremes
from lastgood_training.metadata import Stored
from lastgood_training.recipes.tabular.target_encoding import TargetEncoding
from lastgood_training.sampling import weighted_sample

_ROWS_WORTH_THREADS = 200_000
# Each class's share is an input of its own, so only those of the commonest classes are encoded.
_MOST_ENCODED_CLASSES = 5
_MOST_LINEAR_ROWS = 100_000
_LINEAR_PENALTY = 2.0


@dataclass(frozen=True)
class Examples:
    """Weighted rows to learn from or validate on, as a matrix of inputs and a target."""

    inputs: Floats
    target: Floats | Ints
    """Numbers, or the codes of classes."""
    weights: Floats
    rows: Ints
    """Positions in the table."""
    levels: list[int]
    """For each input, the number of categories, or 0 for a number."""
    classes: int
    """The number of classes, or 0 when the target is a number."""
    squared: bool = False
    """Whether a number's error is squared, so that the mean is predicted and not the median."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, places: Ints) -> "Examples":
        return replace(
            self,
            inputs=self.inputs[places],
            target=self.target[places],
            weights=self.weights[places],
            rows=self.rows[places],
        )

    def sampled(self, most: int) -> "Examples":
        places, weights = weighted_sample(self.weights, most, self.codes if self.classes else None)
        return replace(self.take(places), weights=weights)

    @property
    def codes(self) -> Ints:
        return self.target.astype(np.intp, copy=False)

    @property
    def scaled_weights(self) -> Floats:
        """The weights scaled to sum to Kish's effective sample size, so that a penalty suits the evidence."""
        return np.asarray(self.weights * self.weights.sum() / np.square(self.weights).sum())

    def losses(self, predicted: Floats) -> Floats:
        """Each row's log loss, or its squared or absolute error."""
        if self.classes:
            return np.asarray(-np.log(np.maximum(predicted[np.arange(len(self)), self.codes], 1e-6)))
        return np.asarray(np.abs(predicted - self.target) ** (2 if self.squared else 1))

    def loss(self, predicted: Floats) -> float:
        return float(np.average(self.losses(predicted), weights=self.weights))

    def constant_loss(self) -> float:
        """The loss of always predicting the class frequencies or, for a numeric target, its mean."""
        if self.classes:
            return float(entr(np.bincount(self.codes, self.weights) / self.weights.sum()).sum())
        return self.loss(np.full(len(self), self.target.mean()))


@dataclass(frozen=True)
class TreeSettings:
    """Hyperparameters of the boosted trees. The defaults give small trees, which hold up when the data drifts."""

    leaves_per_root_row: float = 1 / 6
    rows_in_a_leaf: int = 20
    l2: float = 5.0
    most_trees: int = 400
    patience: int = 15
    smallest_gain: float = 0.001
    """Early stopping ignores gains under this share of a constant's loss."""
    most_split_categories: int = 250
    """A column with more categories is target-encoded, since trees overfit when they choose among its subsets."""
    huber: bool = False
    """Whether to use Huber's loss. It learns more per row than absolute error, but misses skewed noise's median."""


_DEEP = TreeSettings(1 / 3, rows_in_a_leaf=5, l2=1.0, most_trees=600, patience=25, smallest_gain=0.0005)
TREES = {
    "boosted": TreeSettings(),
    "deep": replace(_DEEP, huber=True),
    "encoded": replace(_DEEP, most_split_categories=0, most_trees=400),
}


@dataclass(frozen=True)
class Boosted:
    """A fitted LightGBM model, with the target encoding of its large categories."""

    booster: lightgbm.Booster
    encoding: TargetEncoding
    classes: int = 0

    @classmethod
    def fit(
        cls, examples: Examples, settings: TreeSettings, trees: int, validation: Examples | None = None
    ) -> "Boosted":
        """Fit up to `trees` LightGBM trees, target-encoding large categories. With `validation`, it stops early."""
        weights, params = examples.scaled_weights, _params(examples, settings)
        many = {place: count for place, count in enumerate(examples.levels) if count > settings.most_split_categories}
        encoding, inputs = TargetEncoding.cross_fit(examples.inputs, _targets_to_encode(examples), weights, many)
        categorical = np.flatnonzero(np.delete(examples.levels, list(many))).tolist()
        data = lightgbm.Dataset(inputs, examples.target, weight=weights, categorical_feature=categorical)
        if validation is None:
            return cls(lightgbm.train(params, data, trees), encoding, examples.classes)
        watched = data.create_valid(encoding.apply(validation.inputs), validation.target, weight=validation.weights)
        smallest_gain = settings.smallest_gain * examples.constant_loss()
        stop = lightgbm.early_stopping(settings.patience, verbose=False, min_delta=smallest_gain)
        booster = lightgbm.train(params, data, trees, valid_sets=[watched], callbacks=[stop])
        return cls(booster, encoding, examples.classes)

    def predict(self, inputs: Floats) -> Floats:
        values = np.asarray(self.booster.predict(self.encoding.apply(inputs), num_threads=_threads(len(inputs))))
        return np.column_stack([1 - values, values]) if self.classes == 2 else values

    def to_bytes(self) -> bytes:
        trees = without_extremes(self.booster.model_to_string())
        return json.dumps({"trees": trees, "encoding": self.encoding.model_dump()}).encode()

    @classmethod
    def from_bytes(cls, content: bytes, classes: int = 0) -> "Boosted":
        stored = json.loads(content)
        return cls(lightgbm.Booster(model_str=stored["trees"]), TargetEncoding(**stored["encoding"]), classes)


def _params(examples: Examples, settings: TreeSettings) -> dict[str, Any]:
    weights = examples.scaled_weights
    size = weights.sum()
    if examples.classes:  # The rows outside the commonest class limit what can be learned.
        size = min(size, 4 * (size - np.bincount(examples.codes, weights).max()))
    params: dict[str, Any] = {
        "objective": {0: "l2" if examples.squared else "l1", 2: "binary"}.get(examples.classes, "multiclass"),
        "num_class": examples.classes if examples.classes > 2 else 1,
        "learning_rate": 0.1,
        "num_leaves": int(np.clip(np.sqrt(size) * settings.leaves_per_root_row, 4, 63)),
        "min_data_in_leaf": int(np.clip(len(examples) // 20, 2, settings.rows_in_a_leaf)),
        "lambda_l2": settings.l2,
        "feature_fraction_bynode": 0.7,
        "min_data_per_group": 20,
        "max_bin": 127,
        "num_threads": _threads(len(examples)),
        "deterministic": True,
        "force_row_wise": True,
        "verbosity": -1,
    }
    if settings.huber and params["objective"] == "l1":
        params |= {"objective": "huber", "alpha": examples.constant_loss() / 2 or 1.0, "metric": "l1"}
    return params


def _targets_to_encode(examples: Examples) -> Floats:
    """What target encoding averages, as row × target: the number, or indicators of the commonest classes."""
    if not examples.classes:
        return examples.target.astype(float)[:, None]
    commonest = np.argsort(-np.bincount(examples.codes), kind="stable")
    kept = commonest[: 1 if examples.classes == 2 else _MOST_ENCODED_CLASSES]
    return np.asarray(examples.codes[:, None] == kept, dtype=float)


def _threads(rows: int) -> int:
    """LightGBM's number of threads: one for a small job, which more would slow down, or else 0, for all cores."""
    return 0 if rows >= _ROWS_WORTH_THREADS else 1


class Design(Stored):
    """The linear model's terms: clipped and standardised numbers, marks for empty ones, and one-hot categories."""

    levels: list[int]
    center: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]
    sometimes_empty: list[int]

    @classmethod
    def learn(cls, examples: Examples) -> "Design":
        values = examples.inputs[:, np.equal(examples.levels, 0)]
        figures = np.tile([0.0, 1.0, 0.0, 0.0], (values.shape[1], 1))
        for place, column in enumerate(values.T):
            present = ~np.isnan(column)
            if present.any():
                known, weights = column[present].astype(float), examples.weights[present]
                low, high = np.quantile(known, [0.005, 0.995])
                reach = (high - low) / 2
                low, high = (low - reach, high + reach) if reach else _common_range(known)
                known = np.clip(known, low, high)
                center = np.average(known, weights=weights)
                scale = np.sqrt(np.average(np.square(known - center), weights=weights))
                figures[place] = center, max(scale, (high - low) / 200) or 1.0, low, high
        center, scale, low, high = figures.T.tolist()
        empty = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
        return cls(levels=examples.levels, center=center, scale=scale, low=low, high=high, sometimes_empty=empty)

    def terms(self, inputs: Floats) -> tuple[Floats, Any]:
        """The linear model's design matrix, split: dense (intercept, numbers, missing marks) and sparse one-hot."""
        levels = np.array(self.levels)
        values, counts = inputs[:, levels == 0], levels[levels > 0]
        standard = (np.clip(values, self.low, self.high) - self.center) / self.scale
        empty = np.isnan(standard)
        standard[empty] = 0
        places = inputs[:, levels > 0].astype(np.int32) + (counts.cumsum() - counts).astype(np.int32)
        starts = np.arange(len(inputs) + 1) * len(counts)
        one_hot = sparse.csr_array((np.ones(places.size), places.ravel(), starts), (len(inputs), counts.sum()))
        return np.column_stack([np.ones(len(inputs)), standard, empty[:, self.sometimes_empty]]), one_hot


def _common_range(values: Floats) -> tuple[float, float]:
    """The means of the few lowest and of the few highest values, so that neither end is one row's own."""
    ordered = np.sort(values)
    return ordered[:FEWEST_ROWS_OF_A_VALUE].mean(), ordered[-FEWEST_ROWS_OF_A_VALUE:].mean()


class Linear(Stored):
    """Logistic, ridge or smoothed median regression with an L2 penalty."""

    design: Design
    classes: int
    coefficients: list[list[float]]  # term × output; two classes have one output, the log odds of the second

    @classmethod
    def fit(cls, examples: Examples) -> "Linear":
        examples = examples.sampled(_MOST_LINEAR_ROWS)
        design, weights, classes = Design.learn(examples), examples.scaled_weights, examples.classes
        dense, one_hot = design.terms(examples.inputs)
        split, outputs = dense.shape[1], classes if classes > 2 else 1
        center, scale = 0.0, 1.0
        if not classes:
            center = float(np.median(examples.target))
            scale = float(np.abs(examples.target - center).mean()) or 1.0
        target = (
            np.eye(classes)[examples.codes][:, -outputs:] if classes else (examples.target[:, None] - center) / scale
        )
        penalty = np.r_[1e-3, np.full(split + one_hot.shape[1] - 1, _LINEAR_PENALTY)][:, None]
        # Jacobi preconditioning, without which rare categories take hundreds of steps to settle.
        step = (np.r_[weights @ np.square(dense), one_hot.T @ weights][:, None] / 4 + penalty) ** -0.5

        def objective(flat: Floats) -> tuple[float, Floats]:
            coefficients = flat.reshape(-1, outputs) * step
            losses, slopes = _loss_and_slope(
                dense @ coefficients[:split] + one_hot @ coefficients[split:], target, examples
            )
            slopes *= weights[:, None]
            gradient = np.vstack([dense.T @ slopes, one_hot.T @ slopes]) + penalty * coefficients
            return weights @ losses + (penalty * np.square(coefficients)).sum() / 2, (gradient * step).ravel()

        options = {"maxiter": 100, "ftol": 1e-6}
        found = minimize(objective, np.zeros(len(step) * outputs), jac=True, method="L-BFGS-B", options=options)
        coefficients = found.x.reshape(-1, outputs) * step * scale
        coefficients[0] += center
        return cls(design=design, classes=classes, coefficients=coefficients.tolist())

    def predict(self, inputs: Floats) -> Floats:
        (dense, one_hot), coefficients = self.design.terms(inputs), np.array(self.coefficients)
        scores = dense @ coefficients[: dense.shape[1]] + one_hot @ coefficients[dense.shape[1] :]
        if self.classes == 2:
            second = (1 + np.tanh(scores / 2)) / 2
            return np.hstack([1 - second, second])
        return np.asarray(softmax(scores, axis=1) if self.classes else scores[:, 0])

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


def _loss_and_slope(scores: Floats, target: Floats, examples: Examples) -> tuple[Floats, Floats]:
    """Each row's loss, and its derivative by each score."""
    if examples.classes > 2:
        logs = log_softmax(scores, axis=1)
        return -(logs * target).sum(axis=1), np.exp(logs) - target
    if examples.classes:
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return (softplus - scores * target)[:, 0], np.exp(scores - softplus) - target
    errors = scores - target
    if examples.squared:
        return np.square(errors[:, 0]) / 2, errors
    pseudo_huber = np.sqrt(np.square(errors) + 0.01)
    return pseudo_huber[:, 0], errors / pseudo_huber
