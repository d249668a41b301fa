"""The detectors that look at each scored day of a forecast. A new one is a function and a line in `DETECTORS`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from lastgood_scoring.alarm import error_findings
from lastgood_scoring.arrivals import Arrival
from lastgood_scoring.cusum import cusum_findings
from lastgood_scoring.episodes import is_recent
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.findings import Finding, Watch
from lastgood_scoring.record import MeasureHistory
from lastgood_scoring.window import DAILY, Window
from lastgood_training.calendar import Calendar


@dataclass(frozen=True)
class Observations:
    """What is known about the days that are being scored."""

    window: Window
    overdue: Mapping[date, Arrival]
    """For the days whose targets should be in by now."""
    history: MeasureHistory
    scored: Collection[date]
    """The days that have an error."""
    live: Sequence[date]
    """The days that were forecast, or that production has not learned from. Only their features are checked."""
    tolerance: float
    categories: Mapping[str, Collection[str]] | None = None
    """By text feature, those that production knows."""


Detector = Callable[[Observations, Sequence[Finding]], list[Finding]]
"""It is given the findings about other days and those of the detectors before it, and returns its own."""


def faulty_features(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    return feature_findings(seen.window, seen.live, known, seen.categories)


def missing_rows(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for arrival in seen.overdue.values():
        found += arrival_findings(arrival, [*known, *found], seen.window.calendar)
    return found


def unusual_errors(seen: Observations, known: Sequence[Finding]) -> list[Finding]:
    """Judges the errors, except on days that a fault in the features already explains."""
    explained = {finding.day for finding in known if finding.watch == "features"}
    found: list[Finding] = []
    for day in sorted(set(seen.scored) - explained):
        found += judge_errors(seen.history, day, [*known, *found], seen.tolerance)
    return found


def judge_errors(history: MeasureHistory, day: date, known: Sequence[Finding], tolerance: float = 1.0) -> list[Finding]:
    """The rules for one day go first, and the CUSUM over days takes the series that they leave."""
    found = error_findings(history, day, known, tolerance)
    return found + cusum_findings(history, day, [*known, *found], tolerance)


DETECTORS: dict[Watch, Detector] = {"features": faulty_features, "arrivals": missing_rows, "errors": unusual_errors}


def detect(seen: Observations, earlier: Sequence[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for detector in DETECTORS.values():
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
