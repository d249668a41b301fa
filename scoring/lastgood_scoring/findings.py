"""A finding: something out of the ordinary on one day, with its cause and the evidence in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

Cause = Literal[
    "level_shift", "time_shift", "partial_outage", "feature_frozen", "feature_drift", "missing_data", "unexplained"
]
Watch = Literal["errors", "features", "arrivals"]

_NAMES_SHOWN = 5


def watch_of(cause: Cause) -> Watch:
    """The detector that reports this cause. Each has its own incidents, so that one kind never hides another."""
    if cause == "missing_data":
        return "arrivals"
    return "features" if cause in ("feature_frozen", "feature_drift") else "errors"


@dataclass(frozen=True)
class Finding:
    day: date
    cause: Cause
    subjects: tuple[str, ...]
    """The series or, for a fault in the features, the features. Empty when it concerns all series."""
    opens: bool
    """Whether it is strong enough to open an incident. Otherwise it can only continue one."""
    evidence: str

    @property
    def watch(self) -> Watch:
        return watch_of(self.cause)


def listed(names: Sequence[str]) -> str:
    """
    >>> listed("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else shown
