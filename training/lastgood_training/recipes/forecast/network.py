"""A small multilayer perceptron for any loss. scikit-learn's offers no absolute error and no offset."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lastgood_core.arrays import Floats, Ints, fill_nan, nan_mean

# Given some rows and the network's outputs for them, the derivative of the loss by those outputs.
Gradient = Callable[[Ints, Floats], Floats]
_HIDDEN = (64, 32)
_ROWS_IN_CACHE = 512


@dataclass(frozen=True)
class Network:
    centre: Floats
    spread: Floats
    layers: list[Floats]  # each layer's weights, then its biases

    @staticmethod
    def initial(table: Floats, random: np.random.Generator) -> "Network":
        """An untrained network for tables like this one. It predicts 0."""
        some = table.astype(float)
        centre = fill_nan(nan_mean(some, 0), 0.0)
        spread = np.sqrt(fill_nan(nan_mean(np.square(some - centre), 0), 0.0))
        spread = np.where(spread > 1e-6 * np.abs(centre), spread, np.inf)
        layers = []
        for before, after in pairwise((table.shape[1], *_HIDDEN, 1)):
            layers += [random.normal(0, (after > 1) * before**-0.5, (before, after)), np.zeros(after)]
        return Network(centre.astype(np.float32), spread.astype(np.float32), [one.astype(np.float32) for one in layers])

    def to_arrays(self, name: str) -> dict[str, Floats]:
        return {f"{name}.{place}": values for place, values in enumerate([self.centre, self.spread, *self.layers])}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Floats], name: str) -> "Network":
        count = sum(key.startswith(f"{name}.") for key in arrays)
        centre, spread, *layers = (arrays[f"{name}.{place}"] for place in range(count))
        return Network(centre, spread, layers)

    def standardise(self, table: Floats, first: int) -> Floats:
        """Standardise `table`, whose columns are the network's inputs from number `first` on.
        NaN becomes 0, and extremes are squashed so that they cannot drive the output far."""
        inputs = slice(first, first + table.shape[1])
        halves = fill_nan((table - self.centre[inputs]) / (2 * self.spread[inputs]), 0.0)
        return np.ascontiguousarray(2 * np.arcsinh(halves).clip(-2.1, 2.1))

    def predict(self, standard: Floats) -> Floats:
        """One output for each row, computed in double precision so that it does not depend on the batch's size."""
        double = replace(self, layers=[values.astype(float) for values in self.layers])
        outputs = np.empty(len(standard), dtype=np.float32)
        for start in range(0, len(standard), _ROWS_IN_CACHE):
            some = slice(start, start + _ROWS_IN_CACHE)
            outputs[some] = double._forward(standard[some].astype(float))[-1][:, 0]
        return outputs

    def train(self, standard: Floats, batches: list[Ints], gradient: Gradient, rate: float, decay: float) -> None:
        """Train the network in place by AdamW, with a learning rate that falls linearly to 0."""
        # The layers become views of one vector, so that a step takes few calls.
        flat = np.concatenate([values.ravel() for values in self.layers])
        parts = np.split(flat, np.cumsum([values.size for values in self.layers])[:-1])
        self.layers[:] = [part.reshape(values.shape) for part, values in zip(parts, self.layers, strict=True)]
        decays = np.concatenate([np.full(one.size, decay * (one.ndim - 1), np.float32) for one in self.layers])
        momentum, square = np.zeros_like(flat), np.zeros_like(flat)
        for step, rows in enumerate(batches):
            outputs = self._forward(standard[rows])
            slope: Floats = gradient(rows, outputs[-1][:, 0]).astype(np.float32)[:, None]
            gradients: list[Floats] = []
            for depth in reversed(range(len(outputs) - 1)):
                gradients = [(outputs[depth].T @ slope).ravel(), slope.sum(axis=0), *gradients]
                if depth:
                    slope = np.dot(slope, self.layers[2 * depth].T) * (outputs[depth] > 0)
            change, size = np.concatenate(gradients), rate * (1 - step / len(batches))
            unbiased = (1 - 0.99 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
            momentum += 0.1 * (change - momentum)
            square += 0.01 * (change * change + 1e-12 - square)
            flat -= size * (unbiased * momentum / np.sqrt(square) + decays * flat)

    def _forward(self, standard: Floats) -> list[Floats]:
        outputs = [standard]
        for place in range(0, len(self.layers), 2):
            values = outputs[-1] @ self.layers[place]
            values += self.layers[place + 1]
            outputs.append(np.maximum(values, 0, out=values) if place + 2 < len(self.layers) else values)
        return outputs


def shuffled_batches(rows: Ints, epochs: int, random: np.random.Generator) -> list[Ints]:
    order = np.concatenate([random.permutation(rows) for _ in range(epochs)])
    size = int(np.clip(len(rows) // 30, 32, 256))
    return [order[start : start + size] for start in range(0, len(order), size)]
