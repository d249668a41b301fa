"""Figures as MLflow's metrics. The daily run logs them, and so must not import what only training needs."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime

from mlflow.entities import Metric


def as_metrics(figures: Mapping[str, float]) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, value, now, 0) for name, value in figures.items() if math.isfinite(value)]


def daily_metrics(name: str, by_day: Mapping[date, float], since: date, history: Sequence[Metric]) -> list[Metric]:
    """MLflow metrics for the days' values that `history` lacks, and their mean over all days as `serving_NAME`.

    A point's time is noon of its own day, and its step is the number of days from `since`. MLflow keeps every point,
    so a corrected one is a few milliseconds later, which makes it the day's latest.
    """
    logged = {point.step: point.value for point in sorted(history, key=lambda point: point.timestamp)}
    points = []
    for day, value in by_day.items():
        if logged.get(step := (day - since).days) != value:
            noon = int(datetime(day.year, day.month, day.day, 12, tzinfo=UTC).timestamp() * 1000)
            points.append(Metric(f"daily_{name}", value, noon + len(history), step))
            logged[step] = value
    return points and [*points, *as_metrics({f"serving_{name}": statistics.fmean(logged.values())})]
