"""NAME_ingest: the Airflow DAG that writes, audits and publishes, for a source with a schedule of its own."""

from dataclasses import asdict
from typing import Any

from airflow.sdk import DAG, TaskGroup
from airflow.sdk.exceptions import AirflowSkipException

from lastgood import steps
from lastgood.airflow.dags import cron, new_dag, pipelines, published
from lastgood.airflow.operators import NotifiedError, Step
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.steps.sequences import ingest_schedule


def set_up(task: TaskRun) -> str:
    """Makes this run's staging area in the store."""
    return steps.ingest.set_up(task.ctx)


def stage(task: TaskRun) -> dict[str, int]:
    """Reads new and changed deliveries into the staging area."""
    staged = steps.ingest.stage(task.ctx, task.result_of("set_up"))
    task.say(f"Deliveries staged: {staged['deliveries']:,}. Rows: {staged['rows']:,}.")
    return staged


def halting_checks(task: TaskRun) -> None:
    """Holds back each delivery that fails a halting check. The others go on, and `halted` fails the run."""
    task.say(*steps.ingest.halting_checks(task.ctx, task.result_of("set_up")))


def publish(task: TaskRun) -> dict[str, Any]:
    """Publishes what passed, in one transaction."""
    ingested = steps.ingest.publish(task.ctx, task.result_of("set_up"))
    task.say(*ingested.warnings, f"{ingested.changed:,} rows changed, and {ingested.rows:,} are published.")
    return asdict(ingested)


def warning_checks(task: TaskRun) -> list[str]:
    """Tells people of each warning check that fails. The rows stay published."""
    warnings = steps.ingest.warning_checks(task.ctx, task.result_of("set_up"))
    task.say(*warnings)
    return warnings


def tear_down(task: TaskRun) -> None:
    """Drops the staging area, also after a failure."""
    steps.ingest.tear_down(task.ctx, task.result_of("set_up"))


def halted(task: TaskRun) -> None:
    """Fails, showing the offending rows, for as long as a delivery is held back. Otherwise it is skipped."""
    if halts := task.result_of("publish")["halts"]:
        raise NotifiedError("\n".join(halts))
    raise AirflowSkipException("No delivery is held back.")


def announce(task: TaskRun) -> None:
    """Emits an asset event if the table has changed since the last one."""
    # Not "if this run published": the command line or another DAG's `extract` may have got to the rows first.
    revision = max(task.ctx.rows.revisions().values(), default=None)
    task.announce(published(task.pipeline), "revision", revision)


def build(pipeline: Pipeline) -> DAG:
    schedule = cron(pipeline, ingest_schedule(pipeline))
    description = f"Checks and publishes the new deliveries of {pipeline.name}."
    with new_dag(pipeline, "ingest", description, schedule, max_active_runs=1) as dag:
        with TaskGroup("write_audit_publish", prefix_group_id=False):
            staging, publishing, warning = Step(work=set_up), Step(work=publish), Step(work=warning_checks)
            staging >> Step(work=stage) >> Step(work=halting_checks) >> publishing >> warning
            warning >> Step(work=tear_down).as_teardown(setups=staging)
        table = [published(pipeline)]
        warning >> [Step(work=announce, inlets=table, outlets=table), Step(work=halted)]
    return dag


for pipeline in pipelines():
    if pipeline.has_ingest_dag:
        build(pipeline)
