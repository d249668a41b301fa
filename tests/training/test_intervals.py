import numpy as np
import pytest

from lastgood_training.intervals import cross_validated_coverage
from lastgood_training.recipes.base import Predictions


def test_coverage_is_measured_on_rows_that_the_interval_was_not_learned_from():
    errors, predictions = np.random.default_rng(0).normal(size=8000), Predictions(np.zeros(8000), np.ones(8000, bool))
    assert cross_validated_coverage(errors, predictions, None) == pytest.approx(0.9, abs=0.015)
    # The wide interval holds all of the calm half, and the narrow one holds P(|z| < 0.1645) = 13% of the other.
    errors[4000:] *= 10
    assert cross_validated_coverage(errors, predictions, None) == pytest.approx((1 + 0.13) / 2, abs=0.015)
