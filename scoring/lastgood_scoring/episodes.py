"""Groups findings into episodes, one for each incident. The order in which days were scored does not matter."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import date, timedelta

from lastgood_scoring.findings import Cause, Finding, Watch

# Errors are noisy, so one normal day may be luck. Rows and features are either back or not.
NORMAL_DAYS_TO_CLOSE: dict[Watch, int] = {"errors": 2, "features": 1, "arrivals": 1}
# With no scored day between them, findings further apart than this are separate episodes.
LONGEST_GAP = timedelta(days=7)
# A more specific cause opens a new episode even during a vaguer one. Causes that are not listed rank highest.
_SPECIFICITY: dict[Cause, int] = {"unexplained": 0, "level_shift": 1}


@dataclass
class Episode:
    first: Finding
    last_day: date
    closed: date | None = None
    normal_days: int = 0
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


def episodes(findings: Iterable[Finding], scored: Collection[date]) -> list[Episode]:
    """`scored` are the days that have an error: those among them with no finding are the normal days."""
    by_day = defaultdict(list)
    for finding in findings:
        by_day[finding.day].append(finding)
    found: list[Episode] = []
    running: list[Episode] = []
    for day in sorted({*by_day, *scored}):
        for episode in running:
            if day - episode.last_day > LONGEST_GAP and episode.first.watch != "arrivals":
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
            running = [episode for episode in running if not _closes(episode, day)]
    return found


def _closes(episode: Episode, day: date) -> bool:
    episode.normal_days += episode.last_day < day
    if episode.normal_days >= NORMAL_DAYS_TO_CLOSE[episode.first.watch]:
        episode.closed = day
    return episode.closed is not None
