"""Tells a pipeline's channels of a task that has failed for good, and withdraws the notice when it succeeds."""

from datetime import date
from typing import TYPE_CHECKING

from lastgood import steps
from lastgood.airflow import lazy
from lastgood.home import split_dag_id
from lastgood.redaction import without_secrets

if TYPE_CHECKING:
    from lastgood.context import PipelineContext

RUN_FAILED = "run_failed"


def tell_failure(ctx: "PipelineContext", dag_id: str, task_id: str, day: date, error: str) -> None:
    cause, run = f"The task `{task_id}` failed: {error}", f"{day} {dag_id}."
    with lazy.delivery.delivering(ctx):
        if split_dag_id(dag_id)[1] == "train":
            steps.train.training.tell_retrain_failed(ctx, cause)
            return
        # Two branches of one run may fail at once, for one cause.
        with ctx.store.lock(f"{RUN_FAILED}:{dag_id}"):
            if not any(key.startswith(run) for key in lazy.notices.open_keys(ctx, RUN_FAILED)):
                text = without_secrets(f"The run of {dag_id} for {day} failed. {cause}")
                lazy.notices.tell(ctx, RUN_FAILED, run + task_id, text)


def clear_failure(ctx: "PipelineContext", dag_id: str, task_id: str) -> None:
    """Clear the failure notices of a task that has now succeeded, in any run."""
    failures = lazy.notices.open_keys(ctx, RUN_FAILED)
    others = {key for key in failures if not key.endswith(f" {dag_id}.{task_id}")}
    if others != failures:
        lazy.notices.clear(ctx, RUN_FAILED, keep=others)
