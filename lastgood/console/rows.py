"""The views of timed rows: what waits for labels, drift by feature, calibration and the confusion matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from lastgood.console import charts
from lastgood.console.charts import Chart, Line
from lastgood.context import PipelineContext
from lastgood.steps.daily.row_predictions import joined, with_labels
from lastgood.store import drift, row_predictions, scores, versions
from lastgood.store.scores import DayScore
from lastgood_scoring.drift import PREDICTION, Drift
from lastgood_training.calendar import DAY
from lastgood_training.dataset import labels
from lastgood_training.settings import TIME

DRIFT_DAYS = 42
LABELLED_DAYS = 14
# No further day is read once this many rows have been.
ENOUGH_ROWS = 100_000
BINS = 10
MOST_CLASSES = 12
OTHERS = "(others)"


@dataclass(frozen=True)
class FeatureDrift:
    latest: Drift
    fault: Drift | None
    """The newest day on which it drifted."""
    chart: Chart

    @property
    def is_prediction(self) -> bool:
        return self.latest.feature == PREDICTION


@dataclass(frozen=True)
class Labelled:
    """How the predictions of the newest scored days compare with their labels."""

    first: date
    last: date
    rows: int
    calibration: Chart
    confusion: pd.DataFrame | None
    """Counts, with a row for each label and a column for each prediction."""


def waiting(ctx: PipelineContext) -> list[DayScore]:
    """The days whose labels have not come, newest first."""
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + LABELLED_DAYS)
    return [day for day in recent if day.status == "awaiting_actuals"]


def feature_drift(ctx: PipelineContext, until: date = date.max) -> list[FeatureDrift]:
    """The prediction, then the features that drift now, then the others by importance."""
    last = min(drift.last_day(ctx.store, ctx.name) or ctx.today, until)
    first = last - (DRIFT_DAYS - 1) * DAY
    by_feature: dict[str, list[Drift]] = {}
    for one in drift.read(ctx.store, ctx.name, first, last):
        by_feature.setdefault(one.feature, []).append(one)
    found = []
    for name, days in by_feature.items():
        lines = [
            Line("Distance", "forecast", [one.distance for one in days]),
            Line("Threshold", "limit", [one.threshold for one in days]),
        ]
        chart = charts.by_day(f"Drift of {name}", ctx.calendar, [one.day for one in days], lines)
        found.append(FeatureDrift(days[-1], next((one for one in reversed(days) if one.cause), None), chart))
    return sorted(found, key=lambda one: (not one.is_prediction, not one.latest.cause, -one.latest.importance))


def labelled(ctx: PipelineContext) -> Labelled | None:
    settings, frames = ctx.settings, {}
    others = versions.runs_predicting_otherwise(ctx.store, ctx.name, settings.predicts)
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + 2 * LABELLED_DAYS)
    for day in [score.day for score in recent if score.is_scored][:LABELLED_DAYS]:
        rows = ctx.rows.read(day, day, list(dict.fromkeys([TIME, *settings.key, settings.target])))
        both = with_labels(joined(row_predictions.read(ctx.store, ctx.name, day, day, others)), rows, settings)
        if len(both):
            frames[day] = both
        if sum(map(len, frames.values())) >= ENOUGH_ROWS:
            break
    if not frames:
        return None
    both = pd.concat(frames.values(), ignore_index=True)
    span = min(frames), max(frames), len(both)
    if settings.task == "regression":
        return Labelled(*span, _calibration("Mean prediction", both["prediction"], both["actual"]), None)
    predicted = labels(both["prediction"])
    columns = sorted(name for name in both if name.startswith("probability_"))
    if len(columns) == 2:
        positive = columns[-1].removeprefix("probability_")
        chart = _calibration(f"Probability of {positive}", both[columns[-1]], both["actual"] == positive)
    else:
        chart = _calibration(
            "Probability of the predicted class", both[columns].max(axis=1), both["actual"] == predicted
        )
    return Labelled(*span, chart, _confusion([both["actual"], predicted]))


def _calibration(x_label: str, predicted: pd.Series, observed: pd.Series) -> Chart:
    """A reliability diagram, with bins of equal numbers of rows."""
    frame = pd.DataFrame({"predicted": predicted, "observed": observed}).astype(float).dropna()
    bins = np.ceil(frame["predicted"].rank(pct=True, method="max") * BINS)
    means = frame.groupby(bins).mean()
    lines = [Line("Observed", "forecast", means["observed"]), Line("If calibrated", "limit", means["predicted"])]
    return Chart("Calibration", "number", means["predicted"].tolist(), lines, x_label=x_label)


def _confusion(sides: Sequence[pd.Series]) -> pd.DataFrame:
    counts = pd.concat(sides).value_counts()
    kept = sorted(counts.index[:MOST_CLASSES])
    classes = [*kept, *[OTHERS] * (len(counts) > MOST_CLASSES)]
    table = pd.crosstab(*(side.where(side.isin(kept), OTHERS) for side in sides))
    return table.reindex(index=classes, columns=classes, fill_value=0)
