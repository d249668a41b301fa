"""Whether one model's losses are clearly higher than another's: by a margin that matters, and beyond noise."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from lastgood_core.arrays import Floats
from lastgood_core.settings import TIME, Settings
from lastgood_training.grid import periods_of
from lastgood_training.metrics import row_log_loss

FEWEST_PAIRS = 3


def losses(predictions: pd.DataFrame, metric: str) -> Floats:
    """Each row's loss, whose mean ranks models as the metric does. For MASE, it is NaN for a row with no `scale`."""
    if metric == "log_loss":
        return row_log_loss(predictions)
    if metric == "error_rate":
        return np.asarray(predictions["actual"] != predictions["prediction"], dtype=float)
    errors = (predictions["prediction"] - predictions["actual"]).abs()
    if metric == "mase":
        errors = errors / predictions["scale"].where(predictions["scale"] > 0)
    return np.asarray(errors**2 if metric == "rmse" else errors, dtype=float)


def loss_margin(margin: float, metric: str) -> float:
    """Convert a relative margin on the metric to one on the mean of its `losses`, which for RMSE are squared."""
    return (1 + margin) ** 2 - 1 if metric == "rmse" else margin


def paired_losses(ours: pd.DataFrame, theirs: pd.DataFrame, metric: str, settings: Settings) -> tuple[Floats, Floats]:
    """Both models' mean loss in each period, since the errors of one period move together. Without a time, by row."""
    both = pd.DataFrame({"ours": losses(ours, metric), "theirs": losses(theirs, metric)})
    both = (both.groupby(periods_of(ours, settings)).mean() if TIME in ours else both).dropna()
    return both["ours"].to_numpy(), both["theirs"].to_numpy()


def overlap(settings: Settings) -> int:
    """Over how many periods forecast errors are correlated because they share an origin."""
    return settings.horizon + settings.calendar.gap - 1


def variance_of_sum(residuals: Floats, lags: int) -> Floats:
    """The Newey-West variance of the sum along the last axis, and never less than for independent terms."""
    lags = min(lags, residuals.shape[-1] // 3)
    independent = np.square(residuals).sum(axis=-1)
    covariance = sum(
        2 * (1 - lag / (lags + 1)) * (residuals[..., lag:] * residuals[..., :-lag]).sum(axis=-1)
        for lag in range(1, lags + 1)
    )
    return np.asarray(independent + np.maximum(covariance, 0))


def is_worse(errors: Floats, rival_errors: Floats, margin: float, lags: int = 0, level: float = 0.05) -> bool:
    """Whether `errors` exceed the rival's by more than `margin`, and significantly in a one-sided Diebold-Mariano test.

    With no `lags` of autocorrelation, that is a paired t-test.
    """
    gaps, count = errors - rival_errors, len(errors)
    if count < FEWEST_PAIRS:
        return False
    standard_error = np.sqrt(variance_of_sum(gaps - gaps.mean(), lags) / (count * (count - 1)))
    return bool(gaps.mean() > max(stdtrit(count - 1, 1 - level) * standard_error, margin * rival_errors.mean()))


def fit_noise(rows: float, settings: Settings) -> float:
    """The relative difference in error to expect by chance between two sound fits that are compared on so many rows.
    The rows of one forecast horizon count as one."""
    return float(np.sqrt((overlap(settings) + 1) / rows))
