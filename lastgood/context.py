"""A pipeline together with the store, registry and clock that it runs on. Every step takes one."""

import getpass
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, cast

from lastgood.home import Home
from lastgood.pipeline.file import Pipeline
from lastgood.progress import Progress
from lastgood.registry.interface import Registry
from lastgood.registry.tracking import MlflowRegistry
from lastgood.store.data.published import Published
from lastgood.store.database import Store
from lastgood_core.calendar import Calendar, batches, infer_period
from lastgood_core.settings import TIME, Settings

if TYPE_CHECKING:
    from lastgood.store.data.due_labels import DueLabels
    from lastgood.store.data.joined import Joined
    from lastgood_training.dataset import Dataset


@dataclass(frozen=True)
class Caller:
    """Who is at work, for the ledger and for messages: a person, or a DAG run with its address."""

    name: str
    url: str | None = None
    triggered_by: str | None = None
    """For a DAG run, the login of whoever started it by hand."""

    @property
    def person(self) -> str | None:
        """The login of the person at work, or None for a DAG run that a schedule or an asset started."""
        return self.triggered_by if self.url else self.name


@dataclass(frozen=True)
class PipelineContext:
    home: Home
    pipeline: Pipeline
    store: Store
    rows: "Dataset"
    registry: Registry
    caller: Caller
    now: Callable[[], datetime] = field(default=lambda: datetime.now(UTC))

    @classmethod
    def open(cls, home: Home, pipeline: Pipeline, caller: Caller | None = None) -> "PipelineContext":
        store = Store.open(home.database_url)
        registry = MlflowRegistry(home, pipeline.name, store)
        return cls(home, pipeline, store, _rows(store, pipeline), registry, caller or Caller(getpass.getuser()))

    def as_of(self, moment: datetime) -> "PipelineContext":
        """A copy of the context whose clock and published rows are as they were at an earlier moment."""
        earlier = replace(self, rows=_rows(self.store, self.pipeline, moment), now=lambda: moment)
        vars(earlier)["calendar"] = self.calendar
        return earlier

    def __post_init__(self) -> None:
        # Which issue of a join was known depends on the horizon and lead, and a trial may have its own.
        rows = replace(self.joined, calendar=lambda: self.calendar) if self.joined else self.delivered
        if self._has_due_labels:
            from lastgood.store.data.due_labels import DueLabels

            cache = self.rows.cache if isinstance(self.rows, DueLabels) else {}
            rows = DueLabels(rows, self.pipeline, lambda: self.today, cache=cache)
        object.__setattr__(self, "rows", rows)

    @property
    def _has_due_labels(self) -> bool:
        source = self.pipeline.source
        return self.pipeline.model is not None and (bool(source.label_due) or source.default_label is not None)

    @property
    def due_labels(self) -> "DueLabels | None":
        """The pipeline's rows as `DueLabels`, which knows when each label is due and fills in default labels.

        None unless the pipeline has a model and a `source.label_due` or `source.default_label`.
        """
        return cast("DueLabels", self.rows) if self._has_due_labels else None

    @property
    def delivered(self) -> "Dataset":
        """The pipeline's published rows, without `source.default_label` filled in for the labels that are missing."""
        return getattr(self.rows, "delivered", self.rows)

    def rows_due_on(self, day: date) -> "Dataset":
        """The rows that a retrain for that day may learn from, as far as `source.label_due` decides."""
        return replace(self.due_labels, today=lambda: day, only_due=True) if self.due_labels else self.rows

    @property
    def joined(self) -> "Joined | None":
        """The published rows with the tables of `source.join` joined on, or None if the pipeline has no join."""
        return cast("Joined", self.delivered) if self.pipeline.source.join else None

    def rows_for(self, origin: date) -> "Dataset":
        """The rows as a forecast from this origin may see them, with joined values as they were known at its issue."""
        return replace(self.joined, origin=origin, now=self.now()) if self.joined else self.rows

    @property
    def name(self) -> str:
        return self.pipeline.name

    @cached_property
    def settings(self) -> Settings:
        return self.pipeline.settings_for(self.calendar)

    @cached_property
    def calendar(self) -> Calendar:
        """The pipeline's calendar, with the frequency that the file declares or else that the published rows have."""
        declared = self.pipeline.source.period
        days = [] if declared == "day" or not self.pipeline.timed else list(self.rows.revisions())
        period, anchor = infer_period(days, declared)
        # A market that opens on Saturdays may still count by the hour.
        if period != "day" and not declared:
            times = self.rows.read(sorted(days)[-3], None, [TIME])[TIME]
            period = "day" if times.nunique() > 2 * times.dt.date.nunique() else period
        return self.pipeline.calendar_for(period, anchor if period != "day" else 0)

    def after_ingest(self) -> None:
        """Drop the cached calendar and settings, which were inferred from rows that have now changed."""
        for name in ("calendar", "settings"):
            vars(self).pop(name, None)

    @property
    def today(self) -> date:
        return self.now().astimezone(self.pipeline.zone).date()

    def revisions(self) -> dict[date, int]:
        """For each period that has had rows, a number that grows whenever they change."""
        by_day = self.rows.revisions()
        if self.calendar.period == "day":
            return by_day
        return {self.calendar.start(day): by_day[day] for day in sorted(by_day, key=by_day.__getitem__)}

    def spans(self, days: Collection[date], progress: Progress) -> Iterator[tuple[date, date]]:
        """Split the days into batches whose published rows fit in memory, and yield each batch's first and last day.

        Without days it yields `(date.min, date.min)`, so there is always one batch.
        """
        rows_per_day = Published(self.store, self.pipeline).count() // max(len(self.rows.revisions()), 1)
        spans = [(batch[0], batch[-1]) for batch in batches(days, rows_per_day)] or [(date.min, date.min)]
        for done, span in enumerate(spans):
            progress(done, len(spans))
            yield span


def _rows(store: Store, pipeline: Pipeline, as_of: datetime | None = None) -> "Dataset":
    rows: Dataset = Published(store, pipeline, as_of)
    source = pipeline.source
    if source.absent == "zero" and pipeline.model and not source.aggregate:  # A log's sums come with their zeros.
        from lastgood.store.data.zeros import ZeroFilled

        rows = ZeroFilled(Published(store, pipeline, as_of))
    if source.join:
        from lastgood.store.data.joined import Joined

        rows = replace(Joined.open(store, pipeline, as_of), main=rows)
    return rows
