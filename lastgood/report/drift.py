"""The report's table of drift by feature, for timed rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lastgood.report.charts import SPARK_HEIGHT, SPARK_WIDTH
from lastgood.report.plot import Plot
from lastgood_scoring.drift import PREDICTION, Drift
from lastgood_training.calendar import day_number


@dataclass(frozen=True)
class DriftRow:
    latest: Drift
    fault: Drift | None
    """The newest day on which it drifted."""
    distances: str
    thresholds: str

    @property
    def is_prediction(self) -> bool:
        return self.latest.feature == PREDICTION


def drift_rows(drifts: Sequence[Drift]) -> list[DriftRow]:
    """The prediction, and then the newest day's features by importance. `drifts` are in order of day."""
    by_feature = defaultdict(list)
    for drift in drifts:
        by_feature[drift.feature].append(drift)
    rows = []
    for days in by_feature.values():
        if days[-1].day == drifts[-1].day:
            plot = Plot(SPARK_WIDTH, SPARK_HEIGHT, drifts[0].day, drifts[-1].day, -0.05, 1.05)
            places = np.array([day_number(one.day) + 0.5 for one in days])
            distances, thresholds = np.array([[one.distance, one.threshold] for one in days], dtype=float).T
            fault = next((one for one in reversed(days) if one.cause), None)
            rows.append(DriftRow(days[-1], fault, plot.line(places, distances), plot.line(places, thresholds)))
    return sorted(rows, key=lambda row: (not row.is_prediction, -row.latest.importance))
