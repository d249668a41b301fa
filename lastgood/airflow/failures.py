"""Tells people of a run that failed: once, after its last retry."""

from airflow.sdk import Context

from lastgood.airflow.operators import ToldError
from lastgood.airflow.task import Task

KIND = "run_failed"


def tell(context: Context) -> None:
    """Airflow calls this in the task's process or, if that was killed, in the DAG processor."""
    from lastgood.alerts.delivery import delivering
    from lastgood.steps.train import tell_retrain_failed

    task, error = Task(context), context.get("exception")
    if task.is_backfill or isinstance(getattr(error, "__cause__", None), ToldError):
        return
    cause = f"The task `{task.task_id}` failed: {error or 'its process ended or stopped answering.'}"
    with delivering(task.ctx):
        if task.kind == "train":
            tell_retrain_failed(task.ctx, cause)
        else:
            _tell_run_failed(task, cause)


def mended(task: Task) -> None:
    """A failure stands until the task that failed succeeds, in any run."""
    from lastgood.alerts import notices

    standing = _standing(task)
    others = {key for key in standing if not key.endswith(f" {task.dag_id}.{task.task_id}")}
    if others != standing:
        notices.clear(task.ctx, KIND, keep=others)


def _tell_run_failed(task: Task, cause: str) -> None:
    from lastgood.alerts import notices
    from lastgood.redaction import without_secrets

    run = f"{task.day} {task.dag_id}."
    # Two branches of one run may fail at once, for one cause.
    with task.ctx.store.lock(f"{KIND}:{task.dag_id}"):
        if not any(key.startswith(run) for key in _standing(task)):
            text = without_secrets(f"The run of {task.dag_id} for {task.day} failed. {cause}")
            notices.tell(task.ctx, KIND, run + task.task_id, text)


def _standing(task: Task) -> set[str]:
    from lastgood.store import notices

    return notices.keys(task.ctx.store, task.ctx.name, KIND)
