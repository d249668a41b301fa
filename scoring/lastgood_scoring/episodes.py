"""Groups findings into episodes, one for each incident. The order in which days were scored does not matter."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date

from lastgood_core.calendar import Calendar, Period
from lastgood_scoring.findings import Cause, Finding
from lastgood_scoring.window import DAILY

# Errors are noisy, so one normal day or week may be luck. A second month or quarter is too long to wait for.
NORMAL_PERIODS_TO_CLOSE: dict[Period, int] = {"day": 2, "week": 2, "month": 1, "quarter": 1}
# With no scored period between them, findings more than this many periods apart are separate episodes.
LONGEST_GAP: dict[Period, int] = {"day": 7, "week": 4, "month": 3, "quarter": 2}
# A more specific cause opens a new episode even during a vaguer one. Causes that are not listed rank highest.
_SPECIFICITY: dict[Cause, int] = {"unexplained": 0, "level_shift": 1}


@dataclass
class Episode:
    """A run of related findings, which becomes one incident."""

    first: Finding
    last_day: date
    closed: date | None = None
    normal_days: int = 0
    """How many normal days have followed `last_day`. Enough of them close the episode."""
    days: set[date] = field(default_factory=set)

    def includes(self, finding: Finding) -> bool:
        own, other = set(self.first.subjects), set(finding.subjects)
        if finding.watch != self.first.watch or bool(own) != bool(other):
            return False
        if not finding.opens:
            return not own or bool(own & other)
        return other <= own and not supersedes(finding.cause, self.first.cause)


def supersedes(cause: Cause, other: Cause) -> bool:
    return cause != other and _SPECIFICITY.get(cause, 2) >= _SPECIFICITY.get(other, 2)


def is_recent(earlier: date, day: date, calendar: Calendar) -> bool:
    """Whether a finding on `earlier` is few enough periods before `day` for both to belong to one incident."""
    return calendar.number(day) - calendar.number(earlier) <= LONGEST_GAP[calendar.period]


def episodes(findings: Iterable[Finding], scored: Collection[date], calendar: Calendar = DAILY) -> list[Episode]:
    """Group findings into episodes, one for each incident. Only a finding that `opens` starts one.

    An episode of errors closes after several `scored` days without a finding, and one of data faults after one such
    day. Any but one of missing rows also closes after a long gap.
    """
    by_day = defaultdict(list)
    for finding in findings:
        by_day[finding.day].append(finding)
    found: list[Episode] = []
    running: list[Episode] = []
    for day in sorted({*by_day, *scored}):
        for episode in running:
            if not is_recent(episode.last_day, day, calendar) and episode.first.watch != "arrivals":
                episode.closed = day
        running = [episode for episode in running if episode.closed is None]
        for finding in by_day[day]:
            matching = [episode for episode in running if episode.includes(finding)]
            if finding.opens and not matching:
                matching = [Episode(finding, day)]
                running += matching
                found += matching
            for episode in matching:
                episode.last_day, episode.normal_days = day, 0
                episode.days.add(day)
        if day in scored:
            running = [episode for episode in running if not _closes(episode, day, calendar)]
    return found


def _closes(episode: Episode, day: date, calendar: Calendar) -> bool:
    episode.normal_days += episode.last_day < day
    # Rows and features are either back or not, so one period settles it.
    needed = NORMAL_PERIODS_TO_CLOSE[calendar.period] if episode.first.watch in ("errors", "estimates") else 1
    if episode.normal_days >= needed:
        episode.closed = day
    return episode.closed is not None
