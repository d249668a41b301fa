"""The operators that run Lastgood's steps. They decide what is retried, and send waiting messages afterwards."""

import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context
from airflow.sdk.bases.skipmixin import SkipMixin
from airflow.sdk.exceptions import AirflowException, AirflowFailException
from airflow.sdk.log import mask_secret

from lastgood.airflow.task import Task
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.links import Links
from lastgood.redaction import known_secrets, redacted, without_secrets


class VersionLink(BaseOperatorLink):
    name = "Version in MLflow"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        return getattr(operator, "version_url", "")


class Step(BaseOperator):
    """Calls `work` with a `Task`. It is named for the function, whose docstring describes it in the UI."""

    ui_color = "#dbeafe"

    def __init__(self, *, work: Callable[[Task], Any], shard: int = 0, **options: Any) -> None:
        options.setdefault("task_id", work.__name__)
        super().__init__(doc_md=work.__doc__, **options)
        self.work = work
        self.shard = shard
        self.version_url = ""

    def execute(self, context: Context) -> Any:
        task = Task(context, self.shard)
        # Airflow then masks them in what libraries and the user's own code log.
        for secret in known_secrets():
            mask_secret(secret)
        try:
            with redirect_stdout(redacted(sys.stdout)), redirect_stderr(redacted(sys.stderr)):
                return self._work_and_deliver(task)
        except UnavailableError as error:
            raise AirflowException(str(error)) from None
        except LastgoodError as error:
            raise AirflowFailException(str(error)) from (ToldError() if isinstance(error, ToldError) else None)
        except Exception as error:
            trace = traceback.format_exc()
            if without_secrets(trace) == trace:
                raise
            task.say(trace)
            raise AirflowException(without_secrets(f"{type(error).__name__}: {error}")) from None
        finally:
            if task.version is not None:
                self.version_url = Links.of(task.home).version(task.pipeline.name, task.version)

    def _work_and_deliver(self, task: Task) -> Any:
        from lastgood.airflow.failures import mended
        from lastgood.alerts.delivery import delivering

        if task.is_backfill:
            return self.work(task)
        with delivering(task.ctx):
            result = self.work(task)
            mended(task)
        return result


class VersionStep(Step):
    """A step that links to the version which it made or used."""

    operator_extra_links = (VersionLink(),)


class Branch(VersionStep, SkipMixin):
    """A step whose function names the task to follow. None skips them all."""

    ui_color = "#fef3c7"
    inherits_from_skipmixin = True

    def execute(self, context: Context) -> None:
        self.skip_all_except(context["ti"], super().execute(context))


class ToldError(LastgoodError):
    """A failure that its step has told people of."""
