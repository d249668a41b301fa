"""The plots that a training run logs to MLflow, all of them drawn from its holdout."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_training.candidate import Candidate
from lastgood_training.metadata import ModelMetadata

Plotted = TypeVar("Plotted", pd.Series, pd.DataFrame)
PERIODS_SHOWN = 14
# As a share of those that usually are. Among many series a few always lack a row, and their sum hardly shows it.
FEWEST_SERIES_PRESENT = 0.95
REGRESSION_BINS = 20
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
    elif metadata.settings.problem == "forecast":
        figures = {"holdout": _over_time(holdout, metadata)}
    else:
        figures = {"holdout": _against_actuals(holdout)}
    if shares := metadata.importance or candidate.measure_importance():
        figures["importance"] = _importance(shares)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", pil_kwargs={"compress_level": 1})


def _over_time(holdout: pd.DataFrame, metadata: ModelMetadata) -> Figure:
    figure = Figure(figsize=(9, 5.3))
    figure.subplots_adjust(left=0.08, right=0.98, top=0.93, bottom=0.17, hspace=0.45)
    values, errors = figure.subplots(2)
    holdout = holdout.sort_values("lead", kind="stable").drop_duplicates(["time", "series"])
    totals = totals_by_time(holdout, metadata)
    totals = totals[totals.index >= pd.DatetimeIndex(totals.index).normalize().unique()[-PERIODS_SHOWN:][0]]
    # A value between two gaps has no line, so each has a dot.
    values.plot(totals["actual"], ".-", color="0.3", linewidth=1, markersize=2, label="actual")
    values.plot(totals["prediction"], ".-", linewidth=1, markersize=2, label="prediction")
    values.set_title("The end of the holdout", y=1)
    values.legend(loc="upper left")
    days = holdout["time"].dt.tz_localize(None).dt.normalize()
    by_day = (holdout["prediction"] - holdout["actual"]).abs().groupby(days).mean()
    errors.plot(_with_gaps(by_day, _step(metadata).ceil("D")), ".-")
    errors.set_title(f"MAE of each holdout {metadata.settings.period}", y=1)
    errors.set_ylim(0, None)
    figure.text(0.08, 0.02, caption(holdout["series"].nunique(), metadata), color="0.3", fontsize=9)
    # Ticks take most of the drawing time, and Matplotlib measures them all again to place each title and axis label.
    for axes in (values, errors):
        dates = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        axes.locator_params("y", nbins=4)
        axes.xaxis.set_label_coords(0, 0)
        axes.yaxis.set_label_coords(0, 0)
    return figure


def totals_by_time(holdout: pd.DataFrame, metadata: ModelMetadata) -> pd.DataFrame:
    """The holdout's `actual` and `prediction`, summed over series by local time, for a plot.

    A sum is NaN where over 5% fewer series than usual have a row, counting each only from its first row to its last.
    """
    by_time = holdout.groupby("time")
    totals = by_time[["actual", "prediction"]].sum()
    lives = holdout.groupby("series")["time"].agg(["min", "max"])
    begun = lives["min"].sort_values().searchsorted(totals.index, side="right")
    ended = lives["max"].sort_values().searchsorted(totals.index, side="left")
    present = by_time.size() / (begun - ended)
    totals[present < FEWEST_SERIES_PRESENT * present.median()] = np.nan
    return _with_gaps(totals, _step(metadata)).tz_localize(None)


def caption(series: int, metadata: ModelMetadata) -> str:
    summed = f"the sum of a sample of {series:,}" if metadata.holdout_is_sample else f"the sum of all {series:,}"
    what = f"{summed} series in the holdout" if series > 1 else "one series"
    missing = (
        f"over {1 - FEWEST_SERIES_PRESENT:.0%} fewer series than usual have a row" if series > 1 else "there is no row"
    )
    target = _literal(metadata.settings.target[:LONGEST_LABEL])
    return f"Top: {target}, {what}, at the shortest lead.\nA gap is a time at which {missing}."


def _step(metadata: ModelMetadata) -> pd.Timedelta:
    calendar = metadata.settings.calendar
    return (
        pd.Timedelta(minutes=metadata.grid.step_minutes)
        if calendar.period == "day"
        else pd.Timedelta(days=calendar.period_days)
    )


def _with_gaps(values: Plotted, step: pd.Timedelta) -> Plotted:
    """Add a NaN row wherever two times are over 1.5 steps apart, so that a plotted line breaks there."""
    times = pd.DatetimeIndex(values.index)
    before_gaps = times[:-1][times[1:] - times[:-1] > 1.5 * step]
    return values.reindex(times.union(before_gaps + step))


def _against_actuals(holdout: pd.DataFrame) -> Figure:
    """Plot mean actuals against mean predictions, in bins of equal size, so that no point shows a single row."""
    figure, axes = _figure("Holdout, in bins of equal size", "mean prediction", "mean actual ± standard deviation")
    ranked = holdout[["prediction", "actual"]].sort_values("prediction")
    count = int(np.clip(len(ranked) // FEWEST_ROWS_OF_A_VALUE, 1, REGRESSION_BINS))
    bins = ranked.groupby(np.arange(len(ranked)) * count // len(ranked))
    means = bins.mean()
    axes.errorbar(means["prediction"], means["actual"], bins["actual"].std(ddof=0), fmt="o", linewidth=1)
    axes.axline((ranked["actual"].mean(),) * 2, slope=1, color="0.3", linewidth=1)
    return figure


def _confusion_matrix(holdout: pd.DataFrame) -> Figure:
    actual, predicted = (holdout[name].map(_literal) for name in ("actual", "prediction"))
    # scikit-learn's own count warns of a holdout that has one class.
    classes = sorted({*actual, *predicted})
    counts = pd.crosstab(actual, predicted).reindex(index=classes, columns=classes, fill_value=0)
    labels = [name[:LONGEST_LABEL] for name in classes]
    figure, axes = _figure("Confusion matrix", "predicted", "actual", left=_room_for(labels))
    axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(range(len(labels)), labels)
    axes.set_yticks(range(len(labels)), labels)
    half = counts.to_numpy().max() / 2
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        axes.text(column, row, str(count), ha="center", va="center", color="white" if count > half else "black")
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
    labels = [_literal(name[:LONGEST_LABEL]) for name in largest.index]
    height = 1.2 + 0.25 * len(labels)
    figure, axes = _figure("Permutation importance on the holdout", "share", "", _room_for(labels), height)
    axes.barh(range(len(labels)), largest, tick_label=labels)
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


def _figure(title: str, x: str, y: str, left: float = 1.1, height: float = 4.8) -> tuple[Figure, Axes]:
    """A figure with labelled axes. Sizes are in inches. Texts have fixed places, since automatic layout is slow."""
    width = left + 5.3
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((left / width, 0.6 / height, 5 / width, 1 - 1 / height))
    axes.set_title(title, y=1)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_label_coords(0.5, -0.35 / (height - 1))
    axes.yaxis.set_label_coords((0.3 - left) / 5, 0.5)
    axes.locator_params(nbins=5)
    return figure, axes


def _room_for(labels: list[str]) -> float:
    """The left margin that holds those tick labels and an axis label, in inches."""
    font = FontProperties()
    return 0.5 + max(text_to_path.get_text_width_height_descent(one, font, ismath=False)[0] for one in labels) / 70


def _unit_square(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure, axes = _figure(title, x, y)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _with_legend(figure: Figure, axes: Axes, place: Literal["lower left", "lower right", "upper left"]) -> Figure:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc=place)
    return figure


def _literal(label: str) -> str:
    """Escape dollar signs, between which Matplotlib would read a formula."""
    return label.replace("$", r"\$")
