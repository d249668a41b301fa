"""An ingest's intermediate state. Each phase adds to it and saves it in the store for the next."""

import json
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from lastgood.store.data.deliveries import OPEN_KINDS, Record, Shape
from lastgood.store.data.failed_checks import FailedRows

MOST_WARNINGS = 20


@dataclass(frozen=True)
class Fault:
    """A reason to halt a delivery. `text` continues a sentence that starts with the delivery's name."""

    text: str
    day: int | None = None
    """The day that it spoils; None for a row whose day is unknown."""
    whole: bool = False
    """Whether it halts the whole delivery, even a growing file."""
    remedy: str = ""
    """A remedy of its own, if any. It is then a separate halt that spares other days, and `text` says what is held."""


@dataclass
class Entry:
    """What this ingest found in one delivery: its staged days, its faults and its warnings."""

    record: Record
    before: Record | None
    """The delivery's record from before this ingest, if any."""
    by_day: bool
    """Whether a fault halts only its own day, as in a growing file."""
    unit: str = "line"
    days: dict[int, int] = field(default_factory=dict)
    """How many rows are staged for each day."""
    bad_rows: int = 0
    """Rows that a bad cell kept from being staged."""
    kinds: dict[str, str] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """Warnings by subject, so each is said once. Each continues a sentence that starts with the delivery's name."""
    position: int = 0
    """The place of its new and changed rows in the order of arrival."""
    original: int | None = None
    """The number of the delivery that it is a copy of."""
    reread: bool = False
    """Whether it is only read again, so that its rows keep their positions even if new settings change their values."""
    returned: bool = False
    """Whether `source.path` names it again after naming something else, so that all its rows count as new."""
    only_adds: bool = False
    """Whether it was appended to or read in part, so that a row's absence means nothing."""
    corrected_from: int | None = None
    """From this time on, in microseconds, a row that it has dropped was wrong, even if it was its series' oldest."""
    skipped: list[list[int]] = field(default_factory=list)
    """The first and last day of each run of days that was not read again, because it is unchanged."""

    @property
    def is_unchanged(self) -> bool:
        """Whether the delivery's content is the same as when it was last read."""
        return self.before is not None and self.before.digest == self.record.digest

    @property
    def refused(self) -> bool:
        return any(fault.whole or not (self.by_day or fault.remedy) for fault in self.faults)

    @property
    def accepted_days(self) -> set[int]:
        return set() if self.refused else self.days.keys() - {fault.day for fault in self.faults}

    @property
    def held_days(self) -> set[int]:
        """The days that the delivery has rows for: those staged, and those skipped as unchanged."""
        return set(self.days).union(*(range(first, last + 1) for first, last in self.skipped))

    @property
    def compared_days(self) -> set[int]:
        """The days on which a stored row that is not among the staged ones counts as dropped from the delivery."""
        halted = {fault.day for fault in self.faults}
        if self.only_adds or self.refused or None in halted or not (self.days or self.skipped):
            return set()
        first, last = (self.before and self.before.span) or (0, 0 if self.before else -1)
        return set(range(first, last + 1)) - halted - (self.held_days - self.days.keys())


@dataclass
class Plan:
    """One ingest's state between its phases: the deliveries that it read, and what the audit and the publish found."""

    base: int
    """The table's revision when the rows were staged. If it has moved since, they are staged again."""
    rules: str
    shape: Shape
    afresh: bool = False
    """Whether the rows replace the table, because the settings now give them other keys or values."""
    entries: list[Entry] = field(default_factory=list)
    restamped: list[Record] = field(default_factory=list)
    """The deliveries whose stamp changed while their content did not."""
    warnings: list[str] = field(default_factory=list)
    audited: bool = False
    changed: int | None = None
    """How many rows the publish changed. None until it is published."""
    changed_days: list[int] = field(default_factory=list)
    replaced: int = 0
    """How many actuals the publish changed or took out."""
    renamed: list[str] = field(default_factory=list)
    """The former names of deliveries."""
    halted_rows: list[FailedRows] = field(default_factory=list)
    ingest: int = 0
    """The ingest's number, which the publishes of the main source and its joins share."""

    @classmethod
    def from_json(cls, text: str) -> "Plan":
        return TypeAdapter(cls).validate_json(text)

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @property
    def all_warnings(self) -> list[str]:
        published = [entry for entry in self.entries if not entry.refused]
        texts = [entry.record.name + text for entry in published for text in entry.warnings.values()]
        more = [f"There are {len(texts) - MOST_WARNINGS:,} more warnings."] if len(texts) > MOST_WARNINGS else []
        return self.warnings + texts[:MOST_WARNINGS] + more

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of each column of the staged rows, by its name."""
        return with_kinds(self.shape.kinds, *(entry.kinds for entry in self.entries))


def with_kinds(kinds: dict[str, str], *more: dict[str, str]) -> dict[str, str]:
    """Merge mappings of column to type. Later ones win, but an undecided type only replaces "empty" or none."""
    merged = dict(kinds)
    for other in more:
        for name, kind in other.items():
            if kind not in OPEN_KINDS or merged.get(name, "empty") == "empty":
                merged[name] = kind
    return merged
