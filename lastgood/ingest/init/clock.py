"""Finds the columns that give each row its time, and the one that tells series apart."""

import re
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from lastgood.errors import UsageError
from lastgood.ingest.init.sample import Sample
from lastgood.pipeline.source import Source
from lastgood.sources import times
from lastgood.sources.times import NEVER, AmbiguousError
from lastgood_training.arrays import Ints

HOUR_NAME = r"h|hr|hour|hour_?of_?day|stunde|heure|hora|uur"
CALENDAR_NAMES = ["year|yr", "month|mnth|mo", "day|dy"]
MOSTLY = 0.9
# A few repeats are a fault that ingest names; more mean that the rows are not one to a time.
NEARLY_ALL = 0.98
MINUTE = 60 * times.SECOND


@dataclass(frozen=True)
class Clock:
    columns: list[str]
    moments: Ints

    @property
    def frequency(self) -> str | None:
        steps = np.diff(np.unique(self.moments[self.moments != NEVER])) // MINUTE
        minutes = int(pd.Series(steps).mode().iloc[0]) if len(steps) else 0
        if not minutes or 1440 % minutes:
            return None
        return "1d" if minutes == 1440 else f"{minutes // 60}h" if minutes % 60 == 0 else f"{minutes}min"

    def is_key(self, beside: pd.Series | None = None) -> bool:
        keys = pd.DataFrame({"time": self.moments, "beside": 0 if beside is None else beside})
        return bool(1 - keys.duplicated().mean() >= NEARLY_ALL)


def read_clock(sample: Sample, columns: list[str], source: Source) -> Clock | None:
    """None unless most rows have a time in these columns."""
    column = times.joined([sample.cells.columns[name] for name in columns])
    try:
        parsed = times.parse(column, ZoneInfo(source.timezone), source.time_format)
    except AmbiguousError as error:
        raise UsageError(f"{source.path} {error}".replace("Set `source.time_format`", "Give --time-format")) from None
    moments = parsed.moments[column.codes]
    return Clock(columns, moments) if (moments != NEVER).mean() >= MOSTLY else None


def find_clock(sample: Sample, source: Source) -> Clock | None:
    """Of the columns, alone or with a time of day, that read as times: the one that tells most rows apart."""
    names = list(sample.frame)
    dates = [[name] for name in names if _looks_like_a_date(sample, name) or source.time_format]
    calendar = [next((name for name in names if re.fullmatch(word, name)), "") for word in CALENDAR_NAMES]
    hours = [name for name in names if re.fullmatch(HOUR_NAME, name) or _share(sample, name, r"^\d\d?:\d\d") > MOSTLY]
    candidates = dates + ([calendar] if all(calendar) and not dates else [])
    candidates += [[*day, hour] for day in candidates for hour in hours if hour not in day]
    clocks = [clock for columns in candidates if (clock := read_clock(sample, columns, source))]
    return max(clocks, key=lambda clock: len(pd.unique(clock.moments)), default=None)


def find_series(sample: Sample, clock: Clock, besides: list[str]) -> str | None:
    """The column with the fewest values that, with the time, identifies a row. A name is preferred to a number."""
    frame = sample.frame
    sizes = {name: frame[name].nunique() for name in frame if name not in (*clock.columns, *besides)}
    whole = [name for name in sizes if name not in sample.numbers or (frame[name] % 1 == 0).all()]
    # A series has a row for a good share of the times; a flight number does not.
    most = min(len(frame) / 2, 10 * len(frame) / len(pd.unique(clock.moments)))
    fitting = [name for name in whole if frame[name].notna().all() and 1 < sizes[name] <= most]
    fitting.sort(key=lambda name: (sizes[name], name in sample.numbers))
    return next((name for name in fitting if clock.is_key(frame[name])), None)


def _looks_like_a_date(sample: Sample, name: str) -> bool:
    if name in sample.numbers:
        return bool(re.search("date|time|day|^ts$|^dt$", name)) and _share(sample, name, r"^\d{8,13}$") > MOSTLY
    return _share(sample, name, times.SPELLING) > MOSTLY


def _share(sample: Sample, name: str, pattern: str) -> float:
    column = sample.cells.columns[name]
    return float(column.matching(pattern)[column.codes].mean())
