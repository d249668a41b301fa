"""Pictures of the holdout, for a version's run."""

from pathlib import Path

import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

DAYS_SHOWN = 14
POINTS_SHOWN = 5000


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
    wall_clock = holdout["time"].dt.tz_localize(None)
    totals = holdout.groupby(wall_clock)[["actual", "prediction"]].sum()
    totals = totals[totals.index > totals.index[-1] - pd.Timedelta(days=DAYS_SHOWN)]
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
