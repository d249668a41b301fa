"""Checks a running Airflow through its REST API: the doctor's checks, and the smoke test that runs `rehearsal`."""

import os
from collections.abc import Callable
from functools import cache
from importlib import metadata

from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.pipeline.file import Pipeline
from lastgood.stack.client import Airflow, Run, wait_until
from lastgood.stack.settings import Login

SETTINGS = ("LASTGOOD_AIRFLOW_API", "LASTGOOD_AIRFLOW_USERNAME", "LASTGOOD_AIRFLOW_PASSWORD")
DAG_ID = "lastgood_smoke"
TASK_ID = "rehearse"
MARK = "smoke: "
DONE = "Everything that the rehearsal made is removed."
WAIT_SECONDS = 180
RUN_SECONDS = 660

NAMED = f"{SETTINGS[0]}, {SETTINGS[1]} and {SETTINGS[2]}"
PARTS = ("metadatabase", "scheduler", "dag_processor")


def is_configured() -> bool:
    return bool(os.environ.get(SETTINGS[0]))


def connect() -> Airflow:
    url, username, password = (os.environ.get(name, "") for name in SETTINGS)
    if not (url and username and password):
        raise UsageError(f"Set {NAMED} to Airflow's address and a login.")
    return _logged_in(url.rstrip("/"), username, password)


@cache
def _logged_in(url: str, username: str, password: str) -> Airflow:
    try:
        return Airflow(url, Login.model_construct(username=username, password=password))
    except UnavailableError as error:
        raise UnavailableError(f"{error}. Check that its API server runs, and {NAMED}.") from None


def server() -> str:
    if not is_configured():
        return f"Not tried: set {NAMED} to check it too."
    airflow = connect()
    health = airflow.get("monitor/health")
    if down := [part for part in PARTS if health[part]["status"] != "healthy"]:
        raise LastgoodError(f"Airflow's {' and '.join(down)} gives no sign of life. Start it, or read its log.")
    theirs, ours = airflow.get("version")["version"], metadata.version("apache-airflow")
    if theirs.split(".")[:2] != ours.split(".")[:2]:
        raise LastgoodError(f"Airflow at {airflow.url} is {theirs}, and {ours} here. Install the same on both.")
    return f"Airflow {theirs} at {airflow.url} is scheduling."


def dags(pipeline: Pipeline) -> str:
    kinds = [*(["train", "score"] if pipeline.model else []), *(["ingest"] if pipeline.has_ingest_dag else [])]
    kinds += ["outputs"] if pipeline.outputs or pipeline.overrides else []
    wanted = [pipeline.dag_id(kind) for kind in kinds]
    found = {dag["dag_id"]: dag for dag in connect().get("dags", tags=pipeline.qualified_name)["dags"]}
    if missing := [dag_id for dag_id in wanted if dag_id not in found]:
        raise LastgoodError(
            f"Airflow has no {' or '.join(missing)}. A new file takes a minute; after that, "
            f"check Airflow's import errors, and that its LASTGOOD_HOME holds {pipeline.file}."
        )
    if paused := [dag_id for dag_id in wanted if found[dag_id]["is_paused"]]:
        raise LastgoodError(f"Paused, and so never run: {', '.join(paused)}. Unpause in Airflow's list of DAGs.")
    return f"Active: {', '.join(wanted)}."


def smoke(say: Callable[[str], None]) -> list[str]:
    """Run the smoke test's DAG in Airflow, and return its sentences on what it did. Raises if any of it failed."""
    say(server())
    airflow = connect()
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
