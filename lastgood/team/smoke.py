"""Runs the rehearsal as an Airflow task, and reads its log back as the UI would."""

from collections.abc import Callable

from lastgood.errors import LastgoodError
from lastgood.stack.client import Airflow, Run, wait_until
from lastgood.team import airflow_checks

DAG_ID = "lastgood_smoke"
TASK_ID = "rehearse"
MARK = "smoke: "
DONE = "Everything that the rehearsal made is removed."
WAIT_SECONDS = 180
RUN_SECONDS = 660


def smoke(say: Callable[[str], None]) -> list[str]:
    """What the rehearsal did. Raises if any of it failed."""
    say(airflow_checks.server())
    airflow = airflow_checks.connect()
    airflow.wait_for_dag(DAG_ID, WAIT_SECONDS)
    if airflow.get(f"dags/{DAG_ID}")["is_paused"]:
        raise LastgoodError(f"{DAG_ID} is paused. Unpause it in Airflow's list of DAGs.")
    run = airflow.trigger(DAG_ID)
    say(f"Running {DAG_ID}.")
    waiting = (None, "scheduled", "queued")
    wait_until(lambda: airflow.states(run).get(TASK_ID) not in waiting, "a worker that is up and free", WAIT_SECONDS)
    if airflow.finish(run, RUN_SECONDS)[TASK_ID] != "success":
        verdict = f"The smoke test failed. See the log of {DAG_ID}, and run `lastgood doctor`."
        raise LastgoodError("\n".join([*_told(airflow, run), verdict]))
    # The log reaches S3 just after the task ends.
    wait_until(lambda: DONE in _told(airflow, run), "the task's log to reach S3", WAIT_SECONDS)
    return _told(airflow, run)


def _told(airflow: Airflow, run: Run) -> list[str]:
    events = [str(line.get("event")) for line in airflow.log(run, TASK_ID)]
    return [event.removeprefix(MARK) for event in events if event.startswith(MARK)]
