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

from lastgood.airflow import lazy
from lastgood.airflow.failures import clear_failure, tell_failure
from lastgood.airflow.task import TaskRun
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.redaction import known_secrets, redacted, without_secrets


class Step(BaseOperator):
    """An Airflow operator that calls `work` with a `TaskRun`. The function supplies the task's id and docs."""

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
                clear_failure(task.ctx, task.dag_id, task.task_id)
        return result


class VersionStep(Step):
    """An operator whose task gets links, in Airflow's UI, to the model version in MLflow that it made or used."""


class Branch(VersionStep, SkipMixin):
    """A branching operator: its function returns the id of the downstream task to run, or None to skip them all."""

    ui_color = "#fef3c7"
    inherits_from_skipmixin = True

    def execute(self, context: Context) -> None:
        self.skip_all_except(context["ti"], super().execute(context))


class NotifiedError(LastgoodError):
    """A failure that its step has already told people of, so that the failure callback sends no second notice."""


def notify_failure(context: Context) -> None:
    """Tell the pipeline's channels that a task has failed for good. If it was killed, the DAG processor calls this."""
    task, error = TaskRun(context), context.get("exception")
    if task.is_backfill or isinstance(getattr(error, "__cause__", None), NotifiedError):
        return
    cause = str(error or "its process ended or stopped answering.")
    # A retrain's notice names no day, and its `date` param may be what failed it.
    tell_failure(task.ctx, task.dag_id, task.task_id, task.ctx.today if task.kind == "train" else task.day, cause)
