"""The operators that run Lastgood's steps. They decide what is retried, and notify once after the last retry."""

import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.exceptions import AirflowException, AirflowFailException
from airflow.sdk.log import mask_secret

from lastgood import steps
from lastgood.airflow import lazy
from lastgood.airflow.task import TaskRun
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.redaction import known_secrets, redacted, without_secrets

RUN_FAILED = "run_failed"


class Step(BaseOperator):
    """Calls `work` with a `TaskRun`. It is named for the function, whose docstring describes it in the UI."""

    ui_color = "#dbeafe"
    writes_outputs = True

    def __init__(self, *, work: Callable[[TaskRun], Any], shard: int = 0, **options: Any) -> None:
        options.setdefault("task_id", work.__name__)
        super().__init__(doc_md=work.__doc__, **options)
        self.work = work
        self.shard = shard

    def execute(self, context: Context) -> Any:
        task = TaskRun(context, self.shard)
        # Airflow then masks them in what libraries and the user's own code log.
        for secret in known_secrets():
            mask_secret(secret)
        try:
            with redirect_stdout(redacted(sys.stdout)), redirect_stderr(redacted(sys.stderr)):
                return self._work_and_deliver(task)
        except UnavailableError as error:
            raise AirflowException(str(error)) from None
        except LastgoodError as error:
            raise AirflowFailException(str(error)) from (NotifiedError() if isinstance(error, NotifiedError) else None)
        except Exception as error:
            trace = traceback.format_exc()
            if without_secrets(trace) == trace:
                raise
            task.say(trace)
            raise AirflowException(without_secrets(f"{type(error).__name__}: {error}")) from None
        finally:
            task.record()

    def _work_and_deliver(self, task: TaskRun) -> Any:
        task.refuse_days_in_backfill()
        outputs = lazy.relay.writing_outputs(task.ctx) if self.writes_outputs else nullcontext()
        with nullcontext() if task.is_backfill else lazy.delivery.delivering(task.ctx), outputs:
            result = self.work(task)
            if not task.is_backfill:
                clear_failure(task)
        return result


class VersionStep(Step):
    """A step that the plugin links to the version which it made or used."""


class Branch(VersionStep, SkipMixin):
    """A step whose function names the task to follow. None skips them all."""

    ui_color = "#fef3c7"
    inherits_from_skipmixin = True

    def execute(self, context: Context) -> None:
        self.skip_all_except(context["ti"], super().execute(context))


class NotifiedError(LastgoodError):
    """A failure that its step has told people of."""


def notify_failure(context: Context) -> None:
    """Airflow calls this in the task's process or, if that was killed, in the DAG processor."""
    task, error = TaskRun(context), context.get("exception")
    if task.is_backfill or isinstance(getattr(error, "__cause__", None), NotifiedError):
        return
    cause = f"The task `{task.task_id}` failed: {error or 'its process ended or stopped answering.'}"
    with lazy.delivery.delivering(task.ctx):
        if task.kind == "train":
            steps.train.training.tell_retrain_failed(task.ctx, cause)
        else:
            _tell_run_failed(task, cause)


def clear_failure(task: TaskRun) -> None:
    """Clear the failure notices of a task that has now succeeded, in any run."""
    failures = lazy.notices.open_keys(task.ctx, RUN_FAILED)
    others = {key for key in failures if not key.endswith(f" {task.dag_id}.{task.task_id}")}
    if others != failures:
        lazy.notices.clear(task.ctx, RUN_FAILED, keep=others)


def _tell_run_failed(task: TaskRun, cause: str) -> None:
    run = f"{task.day} {task.dag_id}."
    # Two branches of one run may fail at once, for one cause.
    with task.ctx.store.lock(f"{RUN_FAILED}:{task.dag_id}"):
        if not any(key.startswith(run) for key in lazy.notices.open_keys(task.ctx, RUN_FAILED)):
            text = without_secrets(f"The run of {task.dag_id} for {task.day} failed. {cause}")
            lazy.notices.tell(task.ctx, RUN_FAILED, run + task.task_id, text)
