"""The views of rows: what waits for labels, calibration, and the confusion matrix or the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood.console import charts, histograms, lookups
from lastgood.console.charts import Chart, Line
from lastgood.console.histograms import OTHERS
from lastgood.context import PipelineContext
from lastgood.steps.predict_rows import joined, stored, with_labels
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.settings import TIME
from lastgood_scoring.samples import sampled
from lastgood_training.dataset import labels

LABELLED_DAYS = 14
# No further day is read once this many rows have been.
ENOUGH_ROWS = 100_000
BINS = 10
MOST_CLASSES = 12


@dataclass(frozen=True)
class Labelled:
    """The console's charts of predictions against labels: calibration, and a confusion matrix or residuals."""

    rows: int
    origin: str
    """Where the rows are from, in words."""
    calibration: Chart
    confusion: pd.DataFrame | None = None
    """Counts, with a row for each label and a column for each prediction."""
    residuals: Chart | None = None


def waiting(ctx: PipelineContext) -> list[DayScore]:
    """The days whose labels have not come, newest first."""
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + LABELLED_DAYS)
    return [day for day in recent if day.status == "awaiting_actuals"]


def labelled(ctx: PipelineContext) -> Labelled | None:
    settings, frames = ctx.settings, {}
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + 2 * LABELLED_DAYS)
    for day in [score.day for score in recent if score.is_scored][:LABELLED_DAYS]:
        rows = ctx.rows.read(day, day, list(dict.fromkeys([TIME, *settings.key, settings.target])))
        both = with_labels(joined(stored(ctx, day)), rows, settings)
        if len(both):
            frames[day] = both
        if sum(map(len, frames.values())) >= ENOUGH_ROWS:
            break
    if not frames:
        return None
    return _compared(pd.concat(frames.values(), ignore_index=True), f"{min(frames)} to {max(frames)}")


def held_out(ctx: PipelineContext, ref: VersionRef) -> Labelled | None:
    rows = lookups.holdout(ctx, ref)
    some = rows.iloc[sampled(len(rows), ENOUGH_ROWS)]
    return _compared(some, f"the holdout of version {ref.version}") if len(some) else None


def _compared(both: pd.DataFrame, origin: str) -> Labelled:
    columns = sorted(name for name in both if name.startswith("probability_"))
    if not columns:
        shares = histograms.percentages(both["actual"] - both["prediction"])
        lines, x_label = [Line("Rows", "bar", shares[0])], "Actual less prediction"
        residuals = charts.by_name("Residuals", shares.index.tolist(), lines, x_label=x_label, unit="%")
        calibration = _calibration("Mean prediction", both["prediction"], both["actual"])
        return Labelled(len(both), origin, calibration, residuals=residuals)
    actual, predicted = labels(both["actual"]), labels(both["prediction"])
    if len(columns) == 2:
        positive = columns[-1].removeprefix("probability_")
        chart = _calibration(f"Probability of {positive}", both[columns[-1]], actual == positive)
    else:
        chart = _calibration("Probability of the predicted class", both[columns].max(axis=1), actual == predicted)
    return Labelled(len(both), origin, chart, _confusion([actual, predicted]))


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
