"""The detectors of every kind of problem. A new one is a function and an entry in `DETECTORS`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import pandas as pd

from lastgood_core.calendar import Calendar
from lastgood_scoring import drift
from lastgood_scoring.alarm import error_findings
from lastgood_scoring.arrivals import Arrival
from lastgood_scoring.bias import LongLead, bias_finding
from lastgood_scoring.cusum import cusum_findings
from lastgood_scoring.episodes import is_recent
from lastgood_scoring.estimates import Figures
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.findings import DATA_FAULTS, Finding, Watch
from lastgood_scoring.labels import flipped_labels
from lastgood_scoring.metric_alarm import MetricHistory, estimate_findings, realised_findings
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.window import DAILY, Window


@dataclass(frozen=True)
class Observations:
    """The input of a forecast's detectors: what is known about the days that are being scored."""

    window: Window
    overdue: Mapping[date, Arrival]
    """What has arrived of each day whose targets should be in by now."""
    history: MeasureHistory
    scored: Collection[date]
    """The days that were scored."""
    live: Sequence[date]
    """The days that were forecast, or that production has not learned from. Only their features are checked."""
    tolerance: float
    categories: Mapping[str, Collection[str]] | None = None
    """The categories that production knows, by text feature."""
    long_leads: Mapping[date, LongLead] = field(default_factory=dict)


@dataclass(frozen=True)
class RowObservations:
    """The input of the detectors of timed rows: what is known about one day."""

    day: date
    samples: drift.Samples | None
    """Sampled rows of the day and its baseline. None if the day's sample has been judged before."""
    drifts: Sequence[drift.Drift]
    history: MetricHistory | None
    sound: Sequence[Figures]
    """The figures of the earlier days that had no fault in their data."""
    labelled: pd.DataFrame | None
    """The predictions beside their labels, if enough have come to score the day."""
    overdue: str
    """A sentence on the labels that should have come and have not, if any."""


Detector = Callable[[Any, Sequence[Finding]], list[Finding]]
"""From observations, and the findings about other days and of the detectors before it, to its own findings."""


def faulty_features(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    return feature_findings(seen.window, seen.live, known, seen.categories)


def missing_rows(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for arrival in seen.overdue.values():
        found += arrival_findings(arrival, [*known, *found], seen.window.calendar)
    return found


def unusual_errors(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    """Return findings of unusual forecast errors on the scored days, except days with a known fault in the features."""
    explained = {finding.day for finding in known if finding.watch == "features"}
    found: list[Finding] = []
    for day in sorted(set(seen.scored) - explained):
        found += judge_errors(seen.history, day, [*known, *found], seen.tolerance)
    return found


def judge_errors(history: MeasureHistory, day: date, known: Sequence[Finding], tolerance: float = 1.0) -> list[Finding]:
    """Return the findings about one day's forecast errors: by single-day thresholds, then by CUSUM for other series."""
    found = error_findings(history, day, known, tolerance)
    return found + cusum_findings(history, day, [*known, *found], tolerance)


def lasting_bias(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for day in sorted(seen.scored):
        if finding := bias_finding(seen.long_leads, day, [*known, *found], seen.window.calendar, seen.tolerance):
            found.append(finding)
    return found


def drifting_features(seen: RowObservations, known: Sequence[Finding]) -> list[Finding]:
    if seen.samples is None:
        return []
    return [*drift.drift_findings(seen.drifts, known), *drift.missing_rows(seen.samples, seen.day, known)]


def falling_estimate(seen: RowObservations, known: Sequence[Finding]) -> list[Finding]:
    """Find a fall in the metric as estimated without labels, unless the day has a finding already."""
    if seen.samples is None or seen.history is None or any(one.day == seen.day for one in known):
        return []
    return estimate_findings(seen.history, seen.day, known)


def missing_labels(seen: RowObservations, known: Sequence[Finding]) -> list[Finding]:
    return [Finding(seen.day, "missing_data", (), True, seen.overdue)] if seen.overdue else []


def falling_metric(seen: RowObservations, known: Sequence[Finding]) -> list[Finding]:
    """Find flipped labels or a fall in the realised metric, unless a fault in the data explains the day."""
    if seen.labelled is None or any(one.day == seen.day and one.cause in DATA_FAULTS for one in known):
        return []
    if flipped := flipped_labels(seen.labelled, seen.day, seen.sound):
        return [flipped]
    return realised_findings(seen.history, seen.day, known) if seen.history else []


# In the order in which they run, each under the type of the observations that it reads.
DETECTORS: dict[Watch, dict[type, Detector]] = {
    "features": {Observations: faulty_features, RowObservations: drifting_features},
    "estimates": {RowObservations: falling_estimate},
    "arrivals": {Observations: missing_rows, RowObservations: missing_labels},
    "errors": {Observations: unusual_errors, RowObservations: falling_metric},
    "bias": {Observations: lasting_bias},
}


def detect(seen: object, earlier: Sequence[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for detectors in DETECTORS.values():
        if detector := detectors.get(type(seen)):
            found += detector(seen, [*earlier, *found])
    return found


def arrival_findings(arrival: Arrival, earlier: Sequence[Finding], calendar: Calendar = DAILY) -> list[Finding]:
    before = [one for one in earlier if one.watch == "arrivals" and one.day < arrival.day]
    recent = [one for one in before if is_recent(one.day, arrival.day, calendar)]
    last = max((one.day for one in recent if one.subjects), default=None)
    since = calendar.number(arrival.day) - calendar.number(last or arrival.day)
    # A series stays watched across days on which nothing came, but not across one on which it was whole.
    unbroken = last is not None and len({one.day for one in recent if one.day >= last}) == since
    return arrival.findings({name for one in recent if unbroken and one.day == last for name in one.subjects}, calendar)
