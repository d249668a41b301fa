"""What the kinds of DAG have in common."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import DAG, Asset, CronTriggerTimetable, Param, cross_downstream, get_parsing_context

from lastgood import steps
from lastgood.airflow import operators
from lastgood.airflow.task import TaskRun
from lastgood.errors import LastgoodError
from lastgood.home import Home, split_dag_id
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.load import load, load_all, pipeline_files
from lastgood.progress import Reporter
from lastgood.steps.sequences import Stage

# Before any data, so that every day can be backfilled.
START = datetime(1900, 1, 1, tzinfo=UTC)
NOT_IN_BACKFILLS = "Leave it empty in a backfill, which refuses it."
TASK_DEFAULTS = {
    "owner": "lastgood",
    "retries": 2,
    "retry_delay": timedelta(minutes=10),
    "execution_timeout": timedelta(hours=1),
    "on_failure_callback": operators.notify_failure,
}


def pipelines() -> list[Pipeline]:
    """The pipelines whose files are valid or, when a worker parses the DAG file for one task, just that task's."""
    home = Home.find()
    if dag_id := get_parsing_context().dag_id:
        name = split_dag_id(dag_id)[0]
        return [load(home, name)] if name in pipeline_files(home) else []
    return load_all(home)[0]


def new_dag(pipeline: Pipeline, kind: str, description: str, schedule: Any, **options: Any) -> DAG:
    return DAG(
        pipeline.dag_id(kind),
        description=description,
        schedule=schedule,
        start_date=START,
        catchup=False,
        default_args=TASK_DEFAULTS,
        tags={"lastgood", pipeline.qualified_name, kind},
        **options,
    )


def cron(pipeline: Pipeline, expression: str) -> CronTriggerTimetable:
    return CronTriggerTimetable(expression, timezone=pipeline.source.timezone)


def link(stages: Sequence[Stage], tasks: Mapping[str, Sequence[Any]]) -> None:
    """Set a DAG's dependencies: chain each stage's `tasks` in order, after those of the stages that it waits for.

    A stage with no tasks is bridged over. Tasks in an inner list run in parallel.
    """
    ends: dict[str, list[Any]] = {}
    for stage in stages:
        last = [task for name in stage.after for task in ends[name]]
        for step in tasks.get(stage.name, ()):
            following = step if isinstance(step, list) else [step]
            cross_downstream(last, following)
            last = following
        ends[stage.name] = last


def published(pipeline: Pipeline) -> Asset:
    """The Airflow asset that is updated whenever NAME_ingest publishes rows."""
    name = pipeline.qualified_name
    return Asset(name=f"{name}_data", uri=f"lastgood://{name}/data", group="table")


def retrain_requested(pipeline: Pipeline) -> Asset:
    """The Airflow asset that is updated when an incident calls for a retrain, under `alerts.on_incident`."""
    name = pipeline.qualified_name
    return Asset(name=f"{name}_incident", uri=f"lastgood://{name}/incident", group="incident")


def date_param(description: str, name: str = "date") -> dict[str, Param]:
    return {
        name: Param(None, type=["null", "string"], format="date", description_md=f"{description} {NOT_IN_BACKFILLS}")
    }


def extract(task: TaskRun) -> None:
    """Checks and publishes new or changed rows. The run goes on after a halt, and fails if the source is gone."""
    ingested = steps.ingest.take_in(task.ctx, Reporter(task.say), read_all=task.kind == "train")
    task.say(f"{ingested.rows:,} rows are published.")
    if missing := steps.daily.health.missing_source(task.ctx):
        raise LastgoodError(missing)
