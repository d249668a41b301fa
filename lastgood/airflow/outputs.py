"""Each of a pipeline's outputs as an Airflow asset, and the tasks that write them and emit their events."""

from typing import Any

from airflow.sdk import Asset

from lastgood.airflow import lazy
from lastgood.airflow.operators import NotifiedError, Step
from lastgood.airflow.task import TaskRun
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.sections import output_names

TASK_PREFIX = "output_"


class OutputStep(Step):
    """An Airflow operator that, unlike a plain `Step`, does not write all the pipeline's outputs when its work ends."""

    writes_outputs = False


def output_asset(pipeline: Pipeline, name: str) -> Asset:
    """The Airflow asset of one output. Its URI leaves out the destination's address, which may hold a secret."""
    uri = f"lastgood://{pipeline.qualified_name}/outputs/{name}"
    return Asset(name=f"{pipeline.qualified_name}_output_{name}", uri=uri, group="output")


def write_and_announce(task: TaskRun) -> None:
    """Brings the output up to date, and emits an asset event if it has been written since the last one."""
    name = task.task_id.removeprefix(TASK_PREFIX)
    try:
        cursor = lazy.relay.write_output(task.ctx, name)
    except lazy.relay.OutputError as error:
        raise NotifiedError(str(error)) from None
    # Not "if this task wrote": an earlier task or the command line usually has.
    written_at = str(cursor.written_at) if cursor.written_at else None
    task.announce(output_asset(task.pipeline, name), "written_at", written_at)


def output_tasks(pipeline: Pipeline, **options: Any) -> list[Step]:
    tasks: list[Step] = []
    for name in output_names(pipeline.outputs):
        asset = [output_asset(pipeline, name)]
        own: dict[str, Any] = {"task_id": TASK_PREFIX + name, "inlets": asset, "outlets": asset}
        tasks.append(OutputStep(work=write_and_announce, **own, **options))
    return tasks


def end_with_outputs(pipeline: Pipeline, last_tasks: list[Any]) -> None:
    """Add a teardown task for each output, which runs however the run went and never turns the run red."""
    for task in output_tasks(pipeline):
        last_tasks >> task.as_teardown()
