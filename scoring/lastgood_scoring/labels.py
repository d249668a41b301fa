"""What a day's labels show: the realised metrics, whether enough labels have come, and whether they are flipped."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from lastgood_scoring.estimates import Figures
from lastgood_scoring.findings import Finding
from lastgood_training.metrics import METRICS, class_probabilities

# Labels are overdue when a day has under this part of the usual share of them, and would usually have a few more.
SHARE_TO_SCORE = 0.5
FEWEST_LABELS_TO_MISS = 5
POISSON_DEVIATIONS = 3  # The shortfall must also be beyond the chance variation of a count.
FULLY_LABELLED = 0.99  # Above this usual share every row is due a label, and their number does not vary by chance.
# Labels are flipped when that makes them, or their ROC AUC, e to the this times more likely.
MIN_LOG_LIKELIHOOD_GAIN = 12.0
MIN_LOSS_RATIO = 2.0  # Swapping must also cut the log loss by this factor, since many rows make any gain significant.
# A ROC AUC is reversed when it is under the first, or below chance by the second in standard errors.
REVERSED_AUC = 1 / 3
MIN_REVERSAL = 3.0
FEWEST_DAYS_OF_AUC = 7  # Fewer do not show how much the usual one varies.


def realised_figures(labelled: pd.DataFrame, metric: str) -> dict[str, float]:
    """Compute a day's metrics from its predictions and `actual`, leaving out any that these rows do not define."""
    if "lower" in labelled:
        names = [metric, "mae", "rmse"]
        figures = {"covered": float(labelled["actual"].between(labelled["lower"], labelled["upper"]).sum())}
    else:
        names, figures = [metric, "log_loss", "roc_auc", "accuracy"], {}
    figures |= {name: METRICS[name].compute(labelled) for name in dict.fromkeys(names)}
    return {"rows": len(labelled)} | {name: value for name, value in figures.items() if np.isfinite(value)}


def too_few_labels(labelled: int, predicted: int, earlier: Sequence[Figures]) -> bool:
    """Whether a day has far fewer labels than usual. Some pipelines only ever get labels for a share of their rows."""
    scored = [day for day in earlier if day.get("rows")]
    usual = sum(day["rows"] for day in scored) / sum(day["predicted"] for day in scored) if scored else None
    if usual is None or usual > FULLY_LABELLED:
        return labelled == 0 or (usual is not None and labelled < SHARE_TO_SCORE * predicted - 1)
    expected = usual * predicted
    return labelled < SHARE_TO_SCORE * expected and expected - labelled >= max(
        FEWEST_LABELS_TO_MISS, POISSON_DEVIATIONS * expected**0.5
    )


def flipped_labels(labelled: pd.DataFrame, day: date, earlier: Sequence[Figures]) -> Finding | None:
    """A finding if the labels fit the predictions far better once their classes have changed places."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and a forecast's daily run has no use for it.

    probabilities, classes = class_probabilities(labelled)
    truth = classes.get_indexer(labelled["actual"])
    if len(classes) < 2 or (truth < 0).all():
        return None
    probabilities, truth = probabilities[truth >= 0], truth[truth >= 0]
    losses = -np.log(np.maximum(probabilities, 1e-6))
    # For each label as it came, the total loss of reading it as each class.
    costs = np.column_stack([np.bincount(truth, column, minlength=len(classes)) for column in losses.T])
    meant = linear_sum_assignment(costs)[1]
    as_given, swapped = np.trace(costs), costs[np.arange(len(classes)), meant].sum()
    worst = max((figures["log_loss"] for figures in earlier if "log_loss" in figures), default=0)
    fits_swapped = as_given - swapped > MIN_LOG_LIKELIHOOD_GAIN and as_given > max(
        MIN_LOSS_RATIO * swapped, worst * len(truth)
    )
    auc = METRICS["roc_auc"].compute(labelled) if len(classes) == 2 else np.nan
    if auc < 0.5 and _is_reversed(auc, int(truth.sum()), len(truth), earlier):
        figures = f"The ROC AUC is {auc:.2f}, which is worse than chance."
    elif fits_swapped and not (auc > 0.5):
        figures = f"The log loss is {as_given / len(truth):.3g}, and {swapped / len(truth):.3g} with classes swapped."
    else:
        return None
    return Finding(
        day, "labels_flipped", (), True, f"The labels of {day} seem to be flipped. {figures} Check their source."
    )


def _is_reversed(auc: float, positives: int, rows: int, earlier: Sequence[Figures]) -> bool:
    """Whether a ROC AUC suggests flipped labels. Two of three must hold: it is low, it is significantly under 0.5, and
    it is much nearer to 1 minus the earlier days' usual value than to that value."""
    error = np.sqrt((rows + 1) / (12 * positives * (rows - positives)))  # As in the Mann-Whitney test.
    usual = np.array([figures["roc_auc"] for figures in earlier if "roc_auc" in figures])
    gain = 0.0
    if len(usual) >= FEWEST_DAYS_OF_AUC:
        gain = 2 * (0.5 - auc) * (usual.mean() - 0.5) / max(usual.std(), error) ** 2
    return sum([auc < REVERSED_AUC, 0.5 - auc > MIN_REVERSAL * error, gain > MIN_LOG_LIKELIHOOD_GAIN]) >= 2
