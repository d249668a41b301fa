"""Decides whether the metric of timed rows has fallen, on its estimate and later on its realised value.

It is a control chart with hysteresis, on the day and on means over the last days. Its noise is the sampling noise of
the rows together with the pipeline's own variation from day to day.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from lastgood_core.arrays import Floats, figure
from lastgood_core.calendar import DAY
from lastgood_scoring.estimates import Figures, loss_of
from lastgood_scoring.findings import DATA_FAULTS, Cause, Finding, Watch
from lastgood_training.metrics import METRICS

# In standard deviations of that noise. The first is high because several windows are tested every day.
OPEN_THRESHOLD = 4.0
CONTINUE_THRESHOLD = 2.0
ONGOING_DAYS = 2  # An incident is ongoing this long after a finding, since one normal day may be luck.
WARNING_STANDARD_ERRORS = 2  # A day's limit allows at least this much sampling noise, or small days would often warn.
# However steady the baseline, no incident opens for less than this share of the loss.
MIN_FALL = 0.1
WINDOWS = (1, 3, 7, 14, 28)  # in days: a short one shows a sudden fall, and a long one a slight fall or a rare class's
WINDOWS_JUDGED = 3  # Only the shortest that have enough rows count, since each further test adds false alarms.
# A window is judged once it is expected to hold this many rows outside the commonest class.
FEWEST_RARE_ROWS = 10
# Until the baseline has this many days, the holdout stands in for the rest, with this share of its loss as noise.
FULL_BASELINE = 14
PRIOR_NOISE = 0.4
# The inputs get the blame for a fall when the estimate saw this share of it.
SHARE_FORESEEN = 0.5


@dataclass(frozen=True)
class MetricHistory:
    """A metric's daily figures, and the holdout's value, which the alarm judges a new day against."""

    metric: str
    days: Mapping[date, Figures]
    """The figures of the day that is judged, and of the baseline days before it."""
    holdout: float
    tolerance: float = 1.0


@dataclass(frozen=True)
class _Fall:
    """A worsening of the metric: its `value` over `days`, against its `usual` value on the `baseline` days."""

    first: date
    value: float
    usual: float
    strength: float
    opens: bool
    days: list[date]
    baseline: list[date]


def limit_of(metric: str, holdout: float, factor: float, standard_error: float = 0) -> float:
    """The metric's value beyond which a day gets a warning: the `holdout` value worsened by `factor` - 1 times its size
    (for a score, its distance from the nearer of 0 and 1), or by two standard errors if that is more."""
    allowed = max((factor - 1) * loss_of(metric, holdout), WARNING_STANDARD_ERRORS * standard_error)
    return max(holdout - allowed, 0) if METRICS[metric].higher_is_better else holdout + allowed


def estimate_findings(history: MetricHistory, day: date, earlier: Sequence[Finding]) -> list[Finding]:
    fall = _fall(history, f"estimated_{history.metric}", day, earlier, "estimates")
    if fall is None:
        return []
    evidence = (
        f"{_when(fall, day)} the {METRICS[history.metric].label} is estimated at {figure(fall.value)}, against "
        f"{figure(fall.usual)} before. This is an estimate from the predictions, made without labels: the rows have "
        "moved to where the model is less sure."
    )
    return [Finding(day, "estimated_fall", (), fall.opens, evidence)]


def realised_findings(history: MetricHistory, day: date, earlier: Sequence[Finding]) -> list[Finding]:
    metric = history.metric
    fall = _fall(history, metric, day, earlier, "errors")
    if fall is None:
        return []
    estimate, usual_estimate = (_mean(history, f"estimated_{metric}", days) for days in (fall.days, fall.baseline))
    foreseen = (estimate - (usual_estimate if fall.baseline else history.holdout)) / (fall.value - fall.usual)
    cause: Cause = "input_change" if foreseen >= SHARE_FORESEEN else "relation_change"
    why = {
        "input_change": "saw it too, so the inputs have changed and their relation to the label holds",
        "relation_change": "did not see it, so the relation between the features and the label has changed",
    }[cause]
    evidence = (
        f"{_when(fall, day)} the {METRICS[metric].label} was {figure(fall.value)}, against {figure(fall.usual)} "
        f"before. The estimate made without labels ({figure(estimate)}) {why}."
    )
    return [Finding(day, cause, (), fall.opens, evidence)]


def _fall(history: MetricHistory, name: str, day: date, earlier: Sequence[Finding], watch: Watch) -> _Fall | None:
    """The clearest significant worsening of the figure `name`, a realised or estimated metric, in a span that ends on
    `day`, or None. Days with faulty data are left out. A recent finding of the detector `watch` lowers the bar."""
    metric = history.metric
    faulty = {one.day for one in earlier if one.cause in DATA_FAULTS}
    unusual = {one.day for one in earlier if one.watch == watch}
    days = sorted(one for one, figures in history.days.items() if one <= day and one not in faulty)
    if day not in days:
        return None
    recent = (one for one in earlier if day - ONGOING_DAYS * DAY <= one.day < day)
    ongoing = any(one.watch == watch and one.cause not in DATA_FAULTS for one in recent)
    sign, falls = -1 if METRICS[metric].higher_is_better else 1, []
    for length in WINDOWS:
        span = [one for one in days if one > day - length * DAY]
        window = [one for one in span if name in history.days[one]]
        if not window or sum(history.days[one].get("rare_rows", 0) for one in span) < FEWEST_RARE_ROWS:
            continue
        baseline = [one for one in days if one < span[0] and one not in unusual and name in history.days[one]]
        usual, variation, uncertainty = _baseline(history, name, baseline)
        values, weights, errors = _arrays(history, name, window)
        value = float(values @ weights)
        # Neighbouring days resemble each other, so their variation averages out more slowly than sampling noise.
        noise = np.sqrt(np.square(errors * weights).sum() + variation / len(window) ** 0.5 + uncertainty)
        worse = sign * (value - usual)
        least = max(MIN_FALL * loss_of(metric, usual), 1e-12)
        strength = min(worse / max(noise, 1e-12), OPEN_THRESHOLD * worse / least) / history.tolerance
        falls.append(_Fall(window[0], value, usual, strength, not ongoing, window, baseline))
        # Longer windows would keep an incident open long after it has ended.
        if len(falls) == (1 if ongoing else WINDOWS_JUDGED):
            break
    threshold = CONTINUE_THRESHOLD if ongoing else OPEN_THRESHOLD
    return max((fall for fall in falls if fall.strength >= threshold), key=lambda fall: fall.strength, default=None)


def _baseline(history: MetricHistory, name: str, days: list[date]) -> tuple[float, float, float]:
    """Return a metric's usual value on these days, its variance between days beyond sampling noise, and the variance of
    that usual value. With few days, the holdout's value fills in."""
    prior_share = max(1 - len(days) / FULL_BASELINE, 0)
    prior = prior_share * (PRIOR_NOISE * loss_of(history.metric, history.holdout)) ** 2
    if not days:
        return history.holdout, prior, 0
    values, weights, errors = _arrays(history, name, days)
    mean = float(values @ weights)
    variation = max(float((np.square(values - mean) - np.square(errors)) @ weights), 0)
    uncertainty = (1 - prior_share) ** 2 * (np.square(errors * weights).sum() + variation / len(days))
    return prior_share * history.holdout + (1 - prior_share) * mean, variation + prior, uncertainty


def _arrays(history: MetricHistory, name: str, days: list[date]) -> tuple[Floats, Floats, Floats]:
    """Return the figure `name` on each of these days, weights by number of rows that sum to 1, and standard errors."""
    figures = [history.days[day] for day in days]
    predicted = np.array([one["predicted"] for one in figures])
    rows = np.array([one["rows"] for one in figures]) if name == history.metric else predicted
    errors = np.array([one.get(f"{history.metric}_standard_error", 0) for one in figures]) * np.sqrt(predicted / rows)
    return np.array([one[name] for one in figures]), rows / rows.sum(), errors


def _mean(history: MetricHistory, name: str, days: list[date]) -> float:
    days = [day for day in days if name in history.days[day]]
    values, weights, _ = _arrays(history, name, days)
    return float(values @ weights) if days else np.nan


def _when(fall: _Fall, day: date) -> str:
    return f"On {day}" if fall.first == day else f"From {fall.first} to {day}"
