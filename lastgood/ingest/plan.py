"""An ingest's findings so far. Each phase adds to them and leaves them in the store for the next."""

import json
from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter

from lastgood.store.deliveries import OPEN_KINDS, Record, Shape

MOST_WARNINGS = 20


@dataclass(frozen=True)
class Fault:
    """A reason to halt. `text` goes on from the delivery's name."""

    text: str
    day: int | None = None
    """The day that it spoils; None for a row whose day is unknown."""
    whole: bool = False
    """It spoils the whole delivery, even a growing file."""


@dataclass
class Entry:
    """A delivery that was read."""

    record: Record
    before: Record | None
    by_day: bool
    unit: str = "line"
    days: dict[int, int] = field(default_factory=dict)
    """How many rows are staged for each day."""
    kinds: dict[str, str] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """By subject, so that each thing is said once. The texts go on from the delivery's name."""

    @property
    def is_unchanged(self) -> bool:
        """Its content was read before, under other settings, checks or lookups."""
        return self.before is not None and self.before.digest == self.record.digest

    @property
    def refused(self) -> bool:
        return any(fault.whole or not self.by_day for fault in self.faults)

    @property
    def accepted_days(self) -> set[int]:
        return set() if self.refused else self.days.keys() - {fault.day for fault in self.faults}


@dataclass
class Plan:
    base: int
    """The table's revision when the rows were staged. If it has moved since, they are staged again."""
    rules: str
    shape: Shape
    afresh: bool = False
    """The rows replace the table, because the settings now give them other keys or values."""
    entries: list[Entry] = field(default_factory=list)
    restamped: list[Record] = field(default_factory=list)
    """Deliveries that were touched and hold what they held."""
    warnings: list[str] = field(default_factory=list)
    audited: bool = False
    changed: int | None = None
    """Set once it is published."""
    changed_days: list[int] = field(default_factory=list)

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return TypeAdapter(cls).validate_json(text)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def all_warnings(self) -> list[str]:
        published = [entry for entry in self.entries if not entry.refused]
        texts = [entry.record.name + text for entry in published for text in entry.warnings.values()]
        more = [f"There are {len(texts) - MOST_WARNINGS:,} more warnings."] if len(texts) > MOST_WARNINGS else []
        return self.warnings + texts[:MOST_WARNINGS] + more

    @property
    def kinds(self) -> dict[str, str]:
        """The columns of the staged rows."""
        return with_kinds(self.shape.kinds, *(entry.kinds for entry in self.entries))


def with_kinds(kinds: dict[str, str], *more: dict[str, str]) -> dict[str, str]:
    """Later kinds replace earlier ones, but a settled kind is never opened again."""
    merged = dict(kinds)
    for other in more:
        for name, kind in other.items():
            if kind not in OPEN_KINDS or merged.get(name, "empty") == "empty":
                merged[name] = kind
    return merged
