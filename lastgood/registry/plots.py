"""The plots that a training run logs to MLflow, all of them drawn from its holdout."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from lastgood_training.candidate import Candidate

DAYS_SHOWN = 14
POINTS_SHOWN = 5000
CLASSES_SHOWN = 10
FEATURES_SHOWN = 25
CALIBRATION_BINS = 10
LONGEST_LABEL = 30


def draw(candidate: Candidate, folder: Path) -> None:
    holdout, metadata = candidate.holdout, candidate.model.metadata
    if metadata.settings.task == "classification":
        figures = {
            "confusion_matrix": _confusion_matrix(holdout),
            "roc_curves": _roc_curves(holdout),
            "precision_recall": _precision_recall(holdout),
            "calibration": _calibration(holdout),
        }
    else:
        figures = {
            "holdout": _over_time(holdout) if metadata.settings.problem == "forecast" else _against_actuals(holdout)
        }
    if metadata.importance:
        figures["importance"] = _importance(metadata.importance)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 1})


def _over_time(holdout: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 5))
    figure.subplots_adjust(left=0.08, right=0.98, top=0.93, bottom=0.09, hspace=0.4)
    values, errors = figure.subplots(2)
    holdout = holdout.sort_values("lead", kind="stable").drop_duplicates(["time", "series"])
    wall_clock = holdout["time"].dt.tz_localize(None)
    totals = holdout.groupby(wall_clock)[["actual", "prediction"]].sum()
    totals = totals[totals.index >= totals.index.normalize().unique()[-DAYS_SHOWN:][0]]
    values.plot(totals["actual"], color="0.3", linewidth=1, label="actual")
    values.plot(totals["prediction"], linewidth=1, label="prediction")
    values.set_title("The end of the holdout, all series together", y=1)
    values.legend(loc="upper left")
    errors.plot((holdout["prediction"] - holdout["actual"]).abs().groupby(wall_clock.dt.normalize()).mean(), ".-")
    errors.set_title("MAE of each holdout day", y=1)
    errors.set_ylim(0, None)
    # Ticks take most of the drawing time, and Matplotlib measures them all again to place each title and axis label.
    for axes in (values, errors):
        dates = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        axes.locator_params("y", nbins=4)
        axes.xaxis.set_label_coords(0, 0)
        axes.yaxis.set_label_coords(0, 0)
    return figure


def _against_actuals(holdout: pd.DataFrame) -> Figure:
    figure = Figure(layout="tight")
    axes = figure.subplots()
    shown = holdout.iloc[:: 1 + len(holdout) // POINTS_SHOWN]
    axes.plot(shown["actual"], shown["prediction"], ".", alpha=0.4)
    axes.axline((shown["actual"].mean(),) * 2, slope=1, color="0.3", linewidth=1)
    axes.set(title="Holdout", xlabel="actual", ylabel="prediction")
    return figure


def _confusion_matrix(holdout: pd.DataFrame) -> Figure:
    from sklearn.metrics import ConfusionMatrixDisplay  # Slow to import, and only classifiers need it.

    figure = Figure(layout="tight")
    actual, predicted = (holdout[name].map(_literal) for name in ("actual", "prediction"))
    ConfusionMatrixDisplay.from_predictions(actual, predicted, ax=figure.subplots(), cmap="Blues")
    return figure


def _roc_curves(holdout: pd.DataFrame) -> Figure:
    figure, axes = _unit_square("ROC, each class against the rest", "false positive rate", "true positive rate")
    for name, ranked in _ranked_by_class(holdout):
        found = _above_each_threshold(ranked)
        rates = found / found.iloc[-1]
        axes.plot(np.r_[0, rates["negatives"]], np.r_[0, rates["positives"]], label=name)
    return _with_legend(figure, axes, "lower right")


def _precision_recall(holdout: pd.DataFrame) -> Figure:
    figure, axes = _unit_square("Precision and recall, each class against the rest", "recall", "precision")
    for name, ranked in _ranked_by_class(holdout):
        found = _above_each_threshold(ranked)
        recall, precision = found["positives"] / found["positives"].iloc[-1], found["positives"] / found.sum(axis=1)
        axes.plot(np.r_[0, recall], np.r_[precision.iloc[0], precision], drawstyle="steps-pre", label=name)
    return _with_legend(figure, axes, "lower left")


def _calibration(holdout: pd.DataFrame) -> Figure:
    figure, axes = _unit_square("Calibration, in bins of equal size", "predicted probability", "observed share")
    axes.axline((0, 0), slope=1, color="0.6", linewidth=1)
    for name, ranked in _ranked_by_class(holdout):
        bins = ranked.groupby(pd.qcut(ranked["probability"], CALIBRATION_BINS, labels=False, duplicates="drop")).mean()
        axes.plot(bins["probability"], bins["is_class"], ".-", label=name)
    return _with_legend(figure, axes, "upper left")


def _importance(shares: dict[str, float]) -> Figure:
    largest = pd.Series(shares).nlargest(FEATURES_SHOWN)[::-1]
    figure = Figure(figsize=(6.4, 1.2 + 0.25 * len(largest)), layout="tight")
    axes = figure.subplots()
    axes.barh(range(len(largest)), largest, tick_label=[_literal(name[:LONGEST_LABEL]) for name in largest.index])
    axes.set(title="Permutation importance on the holdout", xlabel="share")
    return figure


def _ranked_by_class(holdout: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """For the commonest classes, each row's `probability` and whether it `is_class`, the likeliest row first."""
    for name in holdout["actual"].value_counts().index[:CLASSES_SHOWN]:
        is_class = holdout["actual"] == name
        if f"probability_{name}" in holdout and not is_class.all():
            ranked = pd.DataFrame({"probability": holdout[f"probability_{name}"], "is_class": is_class})
            yield f"class {_literal(name[:LONGEST_LABEL])}", ranked.sort_values("probability", ascending=False)


def _above_each_threshold(ranked: pd.DataFrame) -> pd.DataFrame:
    counts = pd.DataFrame({"positives": ranked["is_class"], "negatives": ~ranked["is_class"]}).cumsum()
    return counts[~ranked["probability"].duplicated(keep="last")]


def _unit_square(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure()
    axes = figure.subplots()
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _with_legend(figure: Figure, axes: Axes, place: Literal["lower left", "lower right", "upper left"]) -> Figure:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc=place)
    return figure


def _literal(label: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return label.replace("$", r"\$")
