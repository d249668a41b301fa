"""The `source` section: where the rows come from and how to read them."""

import re
from datetime import time
from difflib import get_close_matches
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import field_validator

from lastgood.pipeline.section import Names, Schedule, Section

MINUTES_IN = {"min": 1, "h": 60, "d": 1440}


class Source(Section):
    path: str
    time: Names = ()
    time_format: str | None = None
    timezone: str = "UTC"
    frequency: str | None = None
    series: str | None = None
    key: Names = ()
    duplicates: Literal["refuse", "first", "last"] = "refuse"
    ready_by: str = "06:00"
    schedule: Schedule | None = None

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            nearest = get_close_matches(name, available_timezones(), n=1, cutoff=0)[0]
            raise ValueError(f"{name!r} is not a time zone. Did you mean {nearest}?") from None
        return name

    @field_validator("ready_by")
    @classmethod
    def _time_of_day(cls, text: Any) -> str:
        if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d", text):
            raise ValueError(f"{text!r} is not a time of day such as 06:00")
        return str(text).zfill(5)

    @field_validator("frequency")
    @classmethod
    def _divides_a_day(cls, text: str | None) -> str | None:
        if text is not None and 1440 % _minutes(text):
            raise ValueError(f"{text!r} does not divide a day. Use 15min, 1h or 1d, for example")
        return text

    @property
    def ready_time(self) -> time:
        return time.fromisoformat(self.ready_by)

    @property
    def step_minutes(self) -> int | None:
        return _minutes(self.frequency) if self.frequency else None


def _minutes(frequency: str) -> int:
    spelled = {"hourly": "1h", "daily": "1d"}.get(frequency.lower(), frequency.lower())
    match = re.fullmatch(r"([1-9]\d*)? ?(min|h|d)", spelled)
    if not match:
        raise ValueError(f"{frequency!r} is not a frequency such as 15min, 1h or 1d")
    return int(match[1] or 1) * MINUTES_IN[match[2]]
