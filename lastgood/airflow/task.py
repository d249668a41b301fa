"""What a task's function is given: its pipeline, the day that its run is about, and upstream results."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowSkipException

from lastgood.airflow import lazy
from lastgood.airflow.run_time import RunTime
from lastgood.errors import LastgoodError, UsageError
from lastgood.home import Home, Links, split_dag_id
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.load import load
from lastgood.redaction import without_secrets

if TYPE_CHECKING:
    from lastgood.context import PipelineContext

# Tasks of several DAGs may emit an asset's events at once, and so out of order.
RECENT_EVENTS = 5

log = logging.getLogger("airflow.task")


@dataclass
class TaskRun:
    """One run of an Airflow task, as its function sees it: the pipeline, the days and upstream results."""

    context: Context
    shard: int = 0
    version: int | None = None
    """The version that the task made or used, which the function sets for the task's links to MLflow."""
    note: str = ""
    """What the function adds to the run's note. It holds none of the user's text, since it is shown as Markdown."""

    @cached_property
    def home(self) -> Home:
        return Home.find()

    @cached_property
    def pipeline(self) -> Pipeline:
        name, kind = split_dag_id(self.dag_id)
        pipeline = load(self.home, name)
        if pipeline.dag_id(kind) != self.dag_id:
            raise UsageError(f"This worker's LASTGOOD_ENV is not that of {self.dag_id}. Set it alike everywhere.")
        return pipeline

    @cached_property
    def ctx(self) -> "PipelineContext":
        triggered_by = self.context["dag_run"].triggering_user_name
        caller = lazy.context.Caller(f"{self.dag_id} {self.run_id}", self.run_url, triggered_by)
        return lazy.context.PipelineContext.open(self.home, self.pipeline, caller)

    @property
    def dag_id(self) -> str:
        return self.context["ti"].dag_id

    @property
    def run_id(self) -> str:
        return self.context["ti"].run_id

    @property
    def task_id(self) -> str:
        return self.context["ti"].task_id

    @property
    def run_url(self) -> str:
        return Links.of(self.home).dag_run(self.dag_id, self.run_id)

    @property
    def kind(self) -> str:
        return split_dag_id(self.dag_id)[1]

    @property
    def is_backfill(self) -> bool:
        """Whether the DAG run is a backfill, or scores a range of days (the `to` param). Such a run sends no alerts."""
        return bool(self.context["dag_run"].run_type == "backfill" or self.context["params"].get("to"))

    def refuse_days_in_backfill(self) -> None:
        """Raise UsageError if a backfill has `date` or `to` set, which would give all its runs the same days."""
        given = [f"`{name}`" for name in ("date", "to") if self.context["params"].get(name)]
        if given and self.context["dag_run"].run_type == "backfill":
            self.note = "refused, since a backfill takes no date or to"
            raise UsageError(
                f"A backfill takes its days from its own range, so nothing was done with {' and '.join(given)} set. "
                "Backfill again with the params empty, or trigger a single run with them."
            )

    @property
    def time(self) -> RunTime:
        run = self.context["dag_run"]
        by_timetable = run.run_type in ("scheduled", "backfill")
        # A retrain that an incident asked for is about the day of the daily run that asked.
        asked = [str(event.extra["date"]) for event in run.consumed_asset_events if "date" in event.extra]
        params = self.context["params"]
        named = params.get("to") or params.get("date") or max(asked, default=None)
        return RunTime(by_timetable, run.logical_date, run.run_after, named)

    @property
    def day(self) -> date:
        return (self.time.scoring_day if self.kind == "score" else self.time.training_day)(self.ctx.calendar)

    @property
    def first_day(self) -> date:
        """The first day that the DAG run scores: the `date` param if `to` makes it a range, else the run's only day."""
        if not self.context["params"].get("to"):
            return self.day
        if not (first := self.context["params"].get("date")):
            raise UsageError("The `to` param needs `date`, the first day of the range.")
        return replace(self.time, date_param=first).scoring_day(self.ctx.calendar)

    def result_of(self, task_id: str, key: str = "return_value") -> Any:
        return self.context["ti"].xcom_pull(task_ids=task_id, key=key)

    def keep(self, key: str, value: Any) -> None:
        self.context["ti"].xcom_push(key, value)

    def announce(self, asset: Asset, key: str, state: int | str | None) -> None:
        """Emit an Airflow asset event with the extra `{key: state}` when the task succeeds.

        Raises AirflowSkipException instead if `state` is None, or a recent event had it.
        """
        recent = list(self.context["inlet_events"][asset].ascending(False).limit(RECENT_EVENTS))
        if state is None or {key: state} in [event.extra for event in recent]:
            raise AirflowSkipException("Nothing is new.")
        self.context["outlet_events"][asset].extra = {key: state}

    def record(self) -> None:
        """Store this task's model version and note for Airflow's UI, replacing those of an earlier try."""
        with suppress(LastgoodError):
            if self.version or self.note or self.context["ti"].try_number > 1:
                lazy.task_runs.put(self.ctx.store, self.dag_id, self.run_id, self.task_id, self.version, self.note)

    def say(self, *sentences: str) -> None:
        for sentence in filter(None, sentences):
            log.info("%s", without_secrets(sentence))
