"""What the daily loop asks of a kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.progress import Progress
from lastgood.steps.aliases import Serving


@dataclass(frozen=True)
class Issued:
    """The predictions that a run issued."""

    version: int | None
    """None when no version could predict; `note` then says why."""
    rows: pd.DataFrame
    note: str = ""
    headline: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sentence(self) -> str:
        return f"{self.headline} {self.note}".strip()

    def as_json(self) -> dict[str, Any]:
        return {**self.details, "version": self.version, "rows": len(self.rows), "note": self.note}


@dataclass(frozen=True)
class DailyRun(ABC):
    ctx: PipelineContext

    @abstractmethod
    def periods(self, first: date | None = None, last: date | None = None) -> list[date]:
        """The periods to score: those asked for, or else the one that is due. Raises UsageError for a wrong range."""

    @abstractmethod
    def issue(self, serving: Serving | None, origin: date | None, *, quiet: bool = False) -> Issued:
        """Predict what is due, and store it. `quiet` records incidents and sends nothing."""

    @abstractmethod
    def table(self, name: str, progress: Progress) -> Iterator[pd.DataFrame]:
        """`forecasts`, `totals` or `leads` for `export`, in batches. There is always a first batch."""

    def score(self, serving: Serving, periods: list[date], revisions: Mapping[date, int]) -> None:
        """Store these periods' scores and findings. `revisions` were read before the rows."""
        raise NotImplementedError

    def validate(self, period: date, *, quiet: bool = False) -> str | None:
        """If too few of the period's targets have come to score it, record that, and return a sentence on it."""
        return None
