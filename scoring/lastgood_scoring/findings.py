"""A finding: something out of the ordinary on one day, with its cause and the evidence in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

Cause = Literal[
    "level_shift",
    "time_shift",
    "partial_outage",
    "unexplained",
    "lasting_bias",
    "input_change",
    "relation_change",
    "labels_flipped",
    "estimated_fall",
    "feature_frozen",
    "feature_drift",
    "feature_empty",
    "new_categories",
    "codes_swapped",
    "distribution_shift",
    "prediction_drift",
    "missing_rows",
    "missing_data",
]
Watch = Literal["errors", "estimates", "features", "arrivals", "bias"]
BEFORE_LABELS: tuple[Watch, ...] = ("features", "estimates")

_FEATURE_FAULTS: tuple[Cause, ...] = (
    "feature_frozen",
    "feature_drift",
    "feature_empty",
    "new_categories",
    "codes_swapped",
    "missing_rows",
)
# The causes that call for mending the data. Neither a retrain nor a rollback helps with them.
DATA_FAULTS: frozenset[Cause] = frozenset(
    (*_FEATURE_FAULTS, "missing_data", "time_shift", "partial_outage", "labels_flipped")
)
_WATCHES: dict[Cause, Watch] = {
    **dict.fromkeys(_FEATURE_FAULTS, "features"),
    "distribution_shift": "features",
    "prediction_drift": "features",
    "estimated_fall": "estimates",
    "missing_data": "arrivals",
    "lasting_bias": "bias",
}
_NAMES_SHOWN = 5


def watch_of(cause: Cause) -> Watch:
    """The detector that reports this cause. Each has its own incidents, so that one kind never hides another."""
    return _WATCHES.get(cause, "errors")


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
    """The first few names joined by commas, and the number of the others.

    >>> listed("abcdefg")
    'a, b, c, d, e and 2 more'
    """
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else shown


def joint_message(sentences: Mapping[str, str]) -> str:
    """One message for features that fail on the same day, since they usually share a feed."""
    first, *others = sentences
    return sentences[first] + (f" The same holds for {listed([f'`{name}`' for name in others])}." if others else "")
