"""Airflow DAGs that run Lastgood from its own Python environment. They import only Airflow, 2.11 or newer.

`lastgood dags` copies this file and adds the call of `build` at its end. Edits to a copy do not last.
"""

import json
import os
import subprocess
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

try:
    from airflow.sdk import DAG, BaseOperator, CronTriggerTimetable, Param
    from airflow.sdk.exceptions import AirflowException, AirflowFailException
except ImportError:
    if not TYPE_CHECKING:  # Before Airflow 3.2.
        from airflow import DAG
        from airflow.exceptions import AirflowException, AirflowFailException
        from airflow.models.baseoperator import BaseOperator
        from airflow.models.param import Param
        from airflow.timetables.trigger import CronTriggerTimetable

# Before any data, so that every day can be backfilled.
START = datetime(1900, 1, 1, tzinfo=timezone.utc)  # noqa: UP017  Airflow 2 may run on Python 3.10.
RETRY_DELAY = timedelta(minutes=10)
# The exit status of a failure that another try would not mend.
NO_RETRY = 2
# How long a command that is told to stop may take before it is killed.
GRACE_SECONDS = 10
# They would put Airflow's libraries in front of Lastgood's.
NOT_INHERITED = ("PYTHONHOME", "PYTHONPATH")


class LastgoodOperator(BaseOperator):
    """An Airflow operator that runs `lastgood task` in Lastgood's own Python environment, and logs its output."""

    ui_color = "#dbeafe"

    def __init__(self, *, installation: dict[str, Any], plan: dict[str, Any], **options: Any) -> None:
        super().__init__(**options)
        self.installation = installation
        self.plan = plan
        self._process: subprocess.Popen[str] | None = None

    def execute(self, context: Any) -> None:
        self.call(context)

    def call(self, context: Any, failure: str = "") -> None:
        """Run `lastgood task` for this DAG run, and raise if it fails.

        Given a `failure` message, the command does no work, and only sends that to the pipeline's alert channels.
        """
        run = context["dag_run"]
        facts = {
            "plan": self.plan,
            "variables": self.installation["variables"],
            "run_id": run.run_id,
            "run_type": run.run_type,
            "user": getattr(run, "triggering_user_name", None),
            "logical_date": run.logical_date,
            "run_after": getattr(run, "run_after", None) or run.logical_date,
            "params": {name: context["params"].get(name) for name in self.plan["params"]},
            "failure": failure,
        }
        status, last_line = self._run(json.dumps(facts, default=lambda moment: moment.isoformat()))
        if status < 0:
            raise AirflowException(f"Lastgood was ended by signal {-status}. With 9, memory may have run out.")
        if status:
            raise (AirflowFailException if status == NO_RETRY else AirflowException)(last_line)

    def _run(self, facts: str) -> tuple[int, str]:
        """Run `lastgood task` with the JSON `facts` on standard input. Return the exit code and last line printed."""
        python, home = self.installation["python"], self.installation["home"]
        if not os.access(python, os.X_OK):
            raise AirflowException(f"This worker cannot run {python}. Install Lastgood at that path on every worker.")
        left_out = (*NOT_INHERITED, *self.installation["ignored"])
        inherited = {name: value for name, value in os.environ.items() if name not in left_out}
        last_line = ""
        with subprocess.Popen(
            [python, "-P", "-u", "-m", "lastgood.cli", "--home", home, "task"],
            env={**inherited, "LASTGOOD_ENV": self.installation["environment"], "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            self._process = process
            assert process.stdin and process.stdout
            try:
                process.stdin.write(facts)
                process.stdin.close()
                for line in filter(None, map(str.rstrip, process.stdout)):
                    self.log.info("%s", line)
                    last_line = line
                return process.wait(), last_line
            finally:
                self.on_kill()

    def on_kill(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()


def notify_failure(context: Any) -> None:
    """Airflow's failure callback: alert the pipeline's channels once a task has used up its retries.

    A failure that is never retried is left out, since `lastgood task` reports that itself.
    """
    error = context.get("exception")
    if not isinstance(error, AirflowFailException):
        context["task"].call(context, str(error or "") or "Its process ended or stopped answering.")


def build(installation: dict[str, Any], plans: list[dict[str, Any]]) -> None:
    for plan in plans:
        cron = plan["schedules"][plan["kind"]]
        schedule = CronTriggerTimetable(cron[0], timezone=cron[1]) if cron else None
        with DAG(
            plan["dag_id"],
            description=plan["description"],
            schedule=schedule,
            start_date=START,
            catchup=False,
            max_active_runs=1,
            # One that a person triggers must start at once.
            is_paused_upon_creation=None if schedule else False,
            params={name: Param(None, **schema) for name, schema in plan["params"].items()},
            tags=["lastgood", plan["kind"], installation["environment"]],
        ):
            LastgoodOperator(
                task_id=plan["kind"],
                installation=installation,
                plan=plan,
                owner="lastgood",
                retries=plan["retries"],
                retry_delay=RETRY_DELAY,
                execution_timeout=timedelta(hours=plan["hours"]),
                on_failure_callback=notify_failure,
            )
