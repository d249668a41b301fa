"""The interface through which the daily run predicts and scores each kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from typing import Any

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.progress import Progress, silent
from lastgood.steps import versions
from lastgood.steps.release.aliases import Serving
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Cause, Issue

MAX_DAYS = 20 * 366
Chooser = Callable[[date], LoadedVersion | None]


@dataclass(frozen=True)
class Issued:
    """The predictions that a run issued."""

    version: int | None
    """The version that predicted. None when no version could; `note` then says why."""
    rows: pd.DataFrame
    note: str = ""
    headline: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sentence(self) -> str:
        return f"{self.headline} {self.note}".strip()

    def as_json(self) -> dict[str, Any]:
        return {**self.details, "version": self.version, "rows": len(self.rows), "note": self.note}


def output_names(issues: Sequence[Issue]) -> list[str]:
    """The names of the output columns that any of the issues has, so that all batches get the same columns."""
    return list(dict.fromkeys(name for issue in issues for name in issue.outputs)) or ["prediction"]


@dataclass(frozen=True)
class DailyRun(ABC):
    ctx: PipelineContext
    scored_after: int | None = None
    """The log's last id before this run's scoring, which adds later issues for the rows that had no prediction."""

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
    def issue(
        self, serving: Serving | None, origin: date | None, *, quiet: bool = False, cause: Cause = "daily"
    ) -> Issued:
        """Make and store the predictions that are due, from `origin` if given. With `quiet`, no alert is sent."""

    def table(self, name: str, progress: Progress) -> Iterator[pd.DataFrame]:
        """Yield the rows of the named `lastgood export` table in one or more batches.

        The base class has only `forecasts`, and raises UsageError for any other name.
        """
        ctx = self.ctx
        if name != "forecasts":
            raise UsageError(f"{ctx.name} predicts rows, so it has no {name}. Export `forecasts` for its predictions.")
        issues = prediction_log.current(ctx.store, ctx.pipeline)
        for _, some in self.batches(issues, progress=progress):
            yield self.rows_of(some, output_names(issues)).drop(columns="issue")

    def batches(
        self, issues: Sequence[Issue], days: Collection[date] = (), progress: Progress = silent
    ) -> Iterator[tuple[list[date] | None, Sequence[Issue]]]:
        """Split stored predictions into batches that fit in memory, and yield each batch's days and issues.

        It covers `days` if given, and else the issues' own days. There is always at least one batch.
        """
        days = sorted(days or {issue.day for issue in issues})
        for first, last in self.ctx.spans(days, progress):
            yield [day for day in days if first <= day <= last], [one for one in issues if first <= one.day <= last]

    def file_dates(self, changed: Sequence[Issue]) -> list[date]:
        """The dates of the files that hold these issues, for an output whose path has `{date}`."""
        return sorted({issue.origin or issue.day for issue in changed})

    @abstractmethod
    def rows_of(self, issues: Sequence[Issue], outputs: Sequence[str]) -> pd.DataFrame:
        """The predictions of these issues as `export` gives them, each with its `issue`."""

    def with_source_keys(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Restore the types of the key columns for outputs. The store holds the id 12 as 12.0, which would not join."""
        return frame.assign(**{name: frame[name].convert_dtypes() for name in self.ctx.settings.key if name in frame})

    def score(self, serving: Serving, periods: list[date], revisions: Mapping[date, int]) -> None:
        """Score these periods' predictions, and store the scores and findings.

        `revisions` is each period's data revision, read before its rows, so that a later change gets it scored again.
        """
        raise NotImplementedError

    def validate(self, period: date) -> str | None:
        """A message if too few of the period's targets have come to score it, or else None. It records nothing."""
        return None

    def overlooked(self, serving: Serving, last: date) -> list[date]:
        """Periods up to `last` that have become due and that no run has scored, although their rows are unchanged."""
        return []

    def predicted_through(self) -> date | None:
        """The last day that has predictions, for `status`."""
        last = prediction_log.newest(self.ctx.store, self.ctx.pipeline, "day")
        return last and self.ctx.calendar.end(last)

    def overall(self, scored: Sequence[DayScore]) -> dict[str, Any]:
        """The metrics of these scored periods taken together, for a replay's summary."""
        raise NotImplementedError

    def _unaware_of(self, serving: Serving) -> Chooser:
        """A function that gives a version that was not trained on a given day, or None if there is none.

        It prefers the serving version, and then the newest that served and was not rolled back.
        """
        others = cache(lambda: versions.good_versions(self.ctx, serving.ledger))
        load = cache(partial(versions.if_usable, self.ctx))

        def choose(day: date) -> LoadedVersion | None:
            if not serving.loaded.record.saw(day):
                return serving.loaded
            return next(filter(None, (load(record.ref) for record in others() if not record.saw(day))), None)

        return choose
