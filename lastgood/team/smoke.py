"""Runs the rehearsal as an Airflow task, and reads its log back as the UI would."""

from collections.abc import Callable

from lastgood.errors import LastgoodError
from lastgood.stack.client import Airflow, Run, wait_until
from lastgood.team import airflow_checks

DAG_ID = "lastgood_smoke"
MARK = "smoke: "
DONE = "Everything that the rehearsal made is removed."
RUN_SECONDS = 900
LOG_SECONDS = 60


def smoke(say: Callable[[str], None]) -> list[str]:
    """What the rehearsal did. Raises if any of it failed."""
    say(airflow_checks.server())
    airflow = airflow_checks.connect()
    airflow.wait_for_dag(DAG_ID, 120)
    if airflow.get(f"dags/{DAG_ID}")["is_paused"]:
        raise LastgoodError(f"{DAG_ID} is paused. Unpause it in Airflow's list of DAGs.")
    run = airflow.trigger(DAG_ID)
    say(f"Waiting for {DAG_ID}. If it stays queued, no worker is running.")
    if airflow.finish(run, RUN_SECONDS)["rehearse"] != "success":
        told = "\n".join(_told(airflow, run))
        raise LastgoodError(
            f"{told}\nThe smoke test failed. See the log of {DAG_ID}, and run `lastgood doctor`.".strip()
        )
    # The log reaches S3 just after the task ends.
    wait_until(lambda: DONE in _told(airflow, run), "the task's log, which Airflow reads from S3,", LOG_SECONDS)
    return _told(airflow, run)


def _told(airflow: Airflow, run: Run) -> list[str]:
    events = [str(line.get("event")) for line in airflow.get(f"{run.path}/taskInstances/rehearse/logs/1")["content"]]
    return [event.removeprefix(MARK) for event in events if event.startswith(MARK)]
