"""What the daily loop asks of a kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from typing import Any

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.progress import Progress
from lastgood.steps import versions
from lastgood.steps.aliases import Serving
from lastgood.steps.versions import LoadedVersion
from lastgood.store.scores import DayScore

MAX_DAYS = 20 * 366
Chooser = Callable[[date], LoadedVersion | None]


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

    def periods(self, first: date | None = None, last: date | None = None) -> list[date]:
        """The periods to score: those asked for, or else the one that is due. Raises UsageError for a wrong range."""
        ctx = self.ctx
        if last and not first:
            raise UsageError("--to needs --date, the first day of the range.")
        first = first or ctx.calendar.to_score(ctx.today)
        last = last or first
        if last < first:
            raise UsageError(f"The last day, {last}, is before the first, {first}.")
        if last > ctx.today:
            raise UsageError(f"{ctx.name}: {last} is in the future, so it has no actuals. Try `lastgood forecast`.")
        if (last - first).days > MAX_DAYS:
            raise UsageError(f"One call covers at most {MAX_DAYS:,} days. Check the years of the dates.")
        return ctx.calendar.periods(first, last)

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

    def overlooked(self, serving: Serving, last: date) -> list[date]:
        """Periods up to `last` that have become due and that no run has scored, although their rows are unchanged."""
        return []

    def predicted_through(self) -> date | None:
        """The last day that has predictions, for `status`."""
        return None

    def overall(self, scored: Sequence[DayScore]) -> dict[str, Any]:
        """The figures of these periods together, for a replay's summary."""
        raise NotImplementedError

    def _unaware_of(self, serving: Serving) -> Chooser:
        """For a day: production or, if that has learned from the day, the newest good version that has not."""
        others = cache(lambda: versions.good_versions(self.ctx, serving.ledger))
        load = cache(partial(versions.if_usable, self.ctx))

        def choose(day: date) -> LoadedVersion | None:
            if not serving.loaded.record.saw(day):
                return serving.loaded
            return next(filter(None, (load(record.ref) for record in others() if not record.saw(day))), None)

        return choose
