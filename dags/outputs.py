"""NAME_outputs: the Airflow DAG that retries outputs which are behind, and announces what was written between runs."""

from airflow.sdk import DAG

from lastgood import steps
from lastgood.airflow.dags import cron, new_dag, pipelines
from lastgood.airflow.outputs import OutputStep, output_tasks
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.steps.sequences import OUTPUTS_SCHEDULE


def follow_alias(task: TaskRun) -> None:
    """Reads `overrides`, and reissues the open forecasts if someone has moved `production` in MLflow."""
    if task.pipeline.overrides:
        task.say(steps.overrides.source.synchronise(task.ctx))
    steps.release.aliases.follow_alias(task.ctx)


def build(pipeline: Pipeline) -> DAG:
    description = f"Keeps the outputs of {pipeline.name} up to date, and emits their asset events."
    with new_dag(pipeline, "outputs", description, cron(pipeline, OUTPUTS_SCHEDULE), max_active_runs=1) as dag:
        # The next run is the retry.
        OutputStep(work=follow_alias, retries=0) >> output_tasks(pipeline, retries=0)
    return dag


for pipeline in pipelines():
    if pipeline.outputs or pipeline.overrides:
        build(pipeline)
