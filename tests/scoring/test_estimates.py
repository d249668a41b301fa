from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lastgood_core.settings import Settings
from lastgood_scoring.estimates import estimated_figures
from lastgood_scoring.labels import flipped_labels, realised_figures, too_few_labels
from lastgood_scoring.metric_alarm import MetricHistory, estimate_findings, realised_findings
from lastgood_training.metadata import ModelMetadata

METADATA = ModelMetadata(settings=Settings("y"))
FIRST = date(2024, 1, 1)


def calibrated(random, rows=400, classes=2, sharpness=2.0, rarity=0.0, truth=1.0):
    """Predictions, and labels drawn from them. `truth` under 1 makes the labels follow them less."""
    scores = sharpness * random.normal(size=(rows, classes)) - rarity * np.arange(classes)
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    actual = (truth * scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    frame = pd.DataFrame(probabilities).add_prefix("probability_")
    return frame.assign(prediction=scores.argmax(axis=1).astype(str), actual=actual.astype(str))


def figures_of(frame, metric="log_loss", earlier=()):
    return estimated_figures(frame.drop(columns="actual"), metric, METADATA, earlier) | realised_figures(frame, metric)


def incidents_of(frames, holdout):
    days, found = {}, []
    for offset, frame in enumerate(frames):
        days[day := FIRST + timedelta(days=offset)] = figures_of(frame)
        history = MetricHistory("log_loss", days, holdout)
        found += [*estimate_findings(history, day, found), *realised_findings(history, day, found)]
    return [one for one in found if one.opens]


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "roc_auc", "average_precision", "f1"])
def test_every_class_metric_is_estimated_without_labels(metric, classes):
    figures = figures_of(calibrated(np.random.default_rng(1), 2000, classes), metric)
    assert figures[f"estimated_{metric}"] == pytest.approx(figures[metric], abs=0.04)


def test_the_band_learns_a_miscalibration_and_holds_nine_days_in_ten():
    random, days = np.random.default_rng(0), []
    for _ in range(120):
        days.append(figures_of(calibrated(random, 1000, truth=random.uniform(0.7, 1.2)), earlier=days))
    inside = [day["estimated_log_loss_low"] <= day["log_loss"] <= day["estimated_log_loss_high"] for day in days]
    assert 0.83 <= np.mean(inside) <= 0.96


@pytest.mark.parametrize(
    ("change", "causes"),
    [({"sharpness": 0.7}, ["estimated_fall", "input_change"]), ({"truth": 0.3}, ["relation_change"])],
)
def test_a_change_in_the_inputs_is_told_from_one_in_the_relation(change, causes):
    random = np.random.default_rng(0)
    found = incidents_of([calibrated(random, **(change if day >= 20 else {})) for day in range(24)], 0.38)
    assert [(one.day.day, one.cause) for one in found] == [(21, cause) for cause in causes]
    assert "estimate" in found[0].evidence


def test_a_rare_class_on_small_days_pages_nobody():
    random = np.random.default_rng(0)
    frames = [calibrated(random, 300, sharpness=1, rarity=6.3) for _ in range(60)]
    assert incidents_of(frames, 0.027) == []
    assert not any(flipped_labels(frame, FIRST, []) for frame in frames)


@pytest.mark.parametrize("shape", [{}, {"rows": 50}, {"classes": 3}, {"sharpness": 1, "rarity": 6.3}])
def test_flipped_labels_are_caught(shape):
    frame = calibrated(np.random.default_rng(0), **shape)
    assert flipped_labels(frame, FIRST, []) is None
    assert flipped_labels(frame.assign(actual=frame["actual"].replace({"0": "1", "1": "0"})), FIRST, [])


def test_labels_are_missed_by_the_usual_share():
    audited, complete = [{"rows": 100, "predicted": 1000}], [{"rows": 1000, "predicted": 1000}]
    assert not too_few_labels(90, 1000, audited)
    assert too_few_labels(20, 1000, audited)
    assert too_few_labels(90, 1000, complete)
    assert too_few_labels(0, 1000, [])
