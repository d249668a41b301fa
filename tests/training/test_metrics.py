import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from lastgood_core.settings import Settings
from lastgood_training.metrics import METRICS, difference


@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_metrics_for_classes_agree_with_scikit_learn(seed, classes):
    random, names = np.random.default_rng(seed), np.array(["a", "b", "c"][:classes])
    counts = random.integers(1, 4, (200, classes))
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    actual = names[np.minimum(random.geometric(0.75, 200), classes) - 1]
    frame = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in names])
    frame = frame.assign(actual=actual, prediction=names[probabilities.argmax(axis=1)])
    judged = slice(1, None) if classes == 2 else slice(None)
    is_class, scores = (actual[:, None] == names)[:, judged], probabilities[:, judged]
    expected = {
        "log_loss": reference.log_loss(actual, probabilities),
        "roc_auc": reference.roc_auc_score(is_class, scores),
        "average_precision": reference.average_precision_score(is_class, scores),
        "f1": reference.f1_score(actual, frame["prediction"], average="weighted"),
    }
    assert {name: METRICS[name].compute(frame) for name in expected} == pytest.approx(expected)


def test_mase_weighs_series_alike_and_wape_by_their_size():
    frame = pd.DataFrame({"series": ["a", "b"], "actual": [1000, 10], "prediction": [900, 14], "scale": [100, 2]})
    assert (METRICS["mase"].compute(frame), METRICS["wape"].compute(frame)) == (1.5, 104 / 1010)


def test_equally_good_models_are_seldom_told_apart_and_a_worse_one_is():
    random, time = np.random.default_rng(0), pd.date_range("2024-01-01", periods=60 * 4, freq="6h", tz="UTC")

    def model(noise):
        by_day = np.repeat(random.normal(0, noise, 60), 4)
        return pd.DataFrame({"time": time, "actual": 0.0, "prediction": by_day})

    alike = [difference(model(1), model(1), Settings("y")) for _ in range(20)]
    assert sum(one.clearly_better or one.clearly_worse for one in alike) <= 5
    assert difference(model(2), model(1), Settings("y")).clearly_worse
