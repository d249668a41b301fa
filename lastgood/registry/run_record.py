"""What a training run logs to MLflow: params, metrics, files and plots of the holdout."""

import json
import math
import time
from collections.abc import Mapping
from dataclasses import asdict
from datetime import date
from pathlib import Path

import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from mlflow.entities import Metric, Param

from lastgood.registry import model_files
from lastgood_training.calendar import Duration
from lastgood_training.candidate import Candidate
from lastgood_training.settings import Settings

MAX_LEADS = 500
MAX_PARAM_LENGTH = 6000
NOT_SHOWN = ("timed", "anchor")
DATA_FACTS = {"first_day", "last_day", "fit_through", "holdout_first", "holdout_last", "rows", "holdout_rows"}
DAYS_SHOWN = 14
POINTS_SHOWN = 5000


def settings_params(day: date, settings: Settings) -> list[Param]:
    chosen = {name: value for name, value in asdict(settings).items() if value and name not in NOT_SHOWN}
    chosen = {name: value for name, value in chosen.items() if value != asdict(Duration())}
    return _params({"trained_for": day, **chosen})


def data_params(candidate: Candidate) -> list[Param]:
    metadata = candidate.model.metadata
    return _params({**metadata.model_dump(include=DATA_FACTS, exclude_none=True), "data_digest": metadata.digest})


def as_metrics(figures: Mapping[str, float]) -> list[Metric]:
    now = int(time.time() * 1000)
    return [Metric(name, value, now, 0) for name, value in figures.items() if math.isfinite(value)]


def metrics(candidate: Candidate) -> list[Metric]:
    now = int(time.time() * 1000)
    metadata = candidate.model.metadata
    figures = as_metrics(metadata.metrics)
    by_lead = metadata.lead_mae[: min(metadata.settings.horizon, MAX_LEADS)] if metadata.settings.horizon > 1 else []
    return figures + [Metric("holdout_mae_by_lead", mae, now, lead) for lead, mae in enumerate(by_lead, start=1)]


def write_files(candidate: Candidate, folder: Path) -> None:
    model_files.save(candidate, folder / "model")
    candidate.holdout.to_parquet(folder / "holdout.parquet", index=False)
    draw(candidate.holdout, folder)


def _params(values: Mapping[str, object]) -> list[Param]:
    def spelled(value: object) -> str:
        return json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | tuple) else str(value)

    return [Param(name, spelled(value)[:MAX_PARAM_LENGTH]) for name, value in values.items()]


def draw(holdout: pd.DataFrame, folder: Path) -> None:
    if any(name.startswith("probability_") for name in holdout):
        figures = {"confusion_matrix": _confusion_matrix(holdout), "roc_curves": _roc_curves(holdout)}
    else:
        figures = {"holdout": _over_time(holdout) if "time" in holdout else _against_actuals(holdout)}
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 1})


def _over_time(holdout: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 6))
    figure.subplots_adjust(left=0.07, right=0.98, top=0.94, bottom=0.08, hspace=0.35)
    values, errors = figure.subplots(2)
    holdout = holdout.sort_values("lead", kind="stable").drop_duplicates(["time", "series"])
    wall_clock = holdout["time"].dt.tz_localize(None)
    totals = holdout.groupby(wall_clock)[["actual", "prediction"]].sum()
    totals = totals[totals.index >= totals.index.normalize().unique()[-DAYS_SHOWN:][0]]
    values.plot(totals["actual"], color="0.3", linewidth=1, label="actual")
    values.plot(totals["prediction"], linewidth=1, label="prediction")
    values.set_title("The end of the holdout, all series together")
    values.legend(loc="upper left")
    errors.plot((holdout["prediction"] - holdout["actual"]).abs().groupby(wall_clock.dt.normalize()).mean(), ".-")
    errors.set(title="MAE of each holdout day", ylim=(0, None))
    for axes in (values, errors):
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    return figure


def _against_actuals(holdout: pd.DataFrame) -> Figure:
    figure = Figure(layout="tight")
    axes = figure.subplots()
    shown = holdout.head(POINTS_SHOWN)
    axes.plot(shown["actual"], shown["prediction"], ".", alpha=0.4)
    axes.axline((shown["actual"].mean(),) * 2, slope=1, color="0.3", linewidth=1)
    axes.set(title="Holdout", xlabel="actual", ylabel="prediction")
    return figure


def _confusion_matrix(holdout: pd.DataFrame) -> Figure:
    from sklearn.metrics import ConfusionMatrixDisplay

    figure = Figure(layout="tight")
    actual, predicted = (holdout[name].map(_literal) for name in ("actual", "prediction"))
    ConfusionMatrixDisplay.from_predictions(actual, predicted, ax=figure.subplots(), cmap="Blues")
    return figure


def _roc_curves(holdout: pd.DataFrame) -> Figure:
    from sklearn.metrics import RocCurveDisplay

    figure = Figure(layout="tight")
    axes = figure.subplots()
    for column in holdout.filter(regex="^probability_"):
        label = column.removeprefix("probability_")
        is_label = holdout["actual"] == label
        if is_label.nunique() == 2:
            RocCurveDisplay.from_predictions(is_label, holdout[column], name=_literal(label), ax=axes)
    axes.set(title="Each class against the rest", xlabel="false positive rate", ylabel="true positive rate")
    return figure


def _literal(label: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return label.replace("$", r"\$")
