"""Temperature scaling of probabilities, with a bias for each class where it is asked for (Platt scaling)."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from lastgood_core.arrays import Floats
from lastgood_training.metadata import Stored
from lastgood_training.recipes.tabular.learners import Examples

_SMALLEST_PROBABILITY = 1e-5
_PRIOR_STRENGTH = 2.0


class Calibration(Stored):
    """A calibration of probabilities: their logarithms are multiplied by `slope`, and `biases` are added."""

    slope: float = 1.0
    biases: list[float] = [0.0]

    @classmethod
    def fit(cls, probabilities: Floats, examples: Examples, *, with_biases: bool) -> "Calibration":
        """Fit the calibration by minimising log loss, with a prior towards no change for when there are few rows."""
        rows = examples.scaled_weights.sum()

        def of(change: Floats) -> Calibration:
            return cls(slope=np.exp(change[0]), biases=[0.0, *change[1:]])

        def objective(change: Floats) -> float:
            return float(rows * examples.loss(of(change).apply(probabilities)) + _PRIOR_STRENGTH * change @ change / 2)

        start = np.zeros(examples.classes if with_biases else 1)
        limits = [(-3.0, 2.0)] + [(-12.0, 12.0)] * (len(start) - 1)
        return of(minimize(objective, start, method="L-BFGS-B", bounds=limits, options={"maxiter": 30}).x)

    @classmethod
    def cautious(cls, probabilities: Floats, examples: Examples) -> "Calibration":
        """Fit temperature scaling to each third of the rows, and keep the slope in their range that is nearest to 1.

        It suits a model that is nearly calibrated already. What only some weeks ask for is drift, and does not last.
        """
        thirds = [part for part in np.array_split(np.arange(len(examples)), 3) if len(part)]
        slopes = [cls.fit(probabilities[part], examples.take(part), with_biases=False).slope for part in thirds]
        return cls(slope=np.clip(1.0, min(slopes), max(slopes)))

    def apply(self, probabilities: Floats) -> Floats:
        logs = np.log(np.maximum(probabilities, _SMALLEST_PROBABILITY))
        return np.asarray(softmax(self.slope * logs + self.biases, axis=1))
