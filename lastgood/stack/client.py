"""The few calls to Airflow's REST API that `up` and `demo` make."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests

from lastgood.errors import UnavailableError
from lastgood.stack.settings import Login

START_SECONDS = 300
REQUEST_SECONDS = 120
POLL_SECONDS = 0.2
POLLS_PER_LOOK = 10
ENDED = ("success", "failed")


@dataclass(frozen=True)
class Run:
    dag_id: str
    run_id: str

    @property
    def path(self) -> str:
        return f"dags/{self.dag_id}/dagRuns/{quote(self.run_id, safe='')}"


def direct_session() -> requests.Session:
    """A `requests` session that ignores the environment's proxies, so that no login is handed to one."""
    session = requests.Session()
    session.trust_env = False
    return session


def answers(url: str, seconds: float = 2) -> bool:
    try:
        return direct_session().get(url, timeout=seconds).ok
    except requests.RequestException:
        return False


def wait_until(condition: Callable[[], object], what: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise UnavailableError(f"Gave up waiting for {what} after {seconds:.0f} seconds.")
        time.sleep(POLL_SECONDS)


class Airflow:
    def __init__(self, url: str, login: Login) -> None:
        self.url = url
        self._session = direct_session()
        token = self._request("POST", "auth/token", json=login.model_dump())["access_token"]
        self._session.headers["Authorization"] = f"Bearer {token}"

    def get(self, path: str, **query: Any) -> Any:
        return self._request("GET", f"api/v2/{path}", params=query)

    def post(self, path: str, **body: Any) -> Any:
        return self._request("POST", f"api/v2/{path}", json=body)

    def wait_for_dag(self, dag_id: str, seconds: float = 300) -> None:
        wait_until(lambda: self.get("dags", dag_id_pattern=dag_id)["dags"], f"Airflow to find {dag_id}", seconds)

    def trigger(self, dag_id: str, logical_date: str | None = None, **params: str) -> Run:
        created = self.post(f"dags/{dag_id}/dagRuns", logical_date=logical_date, conf=params)
        return Run(dag_id, created["dag_run_id"])

    def runs(self, dag_id: str) -> list[Run]:
        listed = self.get(f"dags/{dag_id}/dagRuns", order_by="id", limit=100)["dag_runs"]
        return [Run(dag_id, run["dag_run_id"]) for run in listed]

    def first_run(self, dag_id: str, seconds: float = 300) -> Run:
        self.wait_for_dag(dag_id, seconds)
        wait_until(lambda: self.runs(dag_id), f"Airflow to start {dag_id}", seconds)
        return self.runs(dag_id)[0]

    def finish(self, run: Run, seconds: float = 300, *, retries: bool = True) -> dict[str, str]:
        """Wait for the run to end or, without `retries`, for a task to need one. Gives each task's state."""
        polls = itertools.count(1)

        def over() -> bool:
            look_closer = not retries and next(polls) % POLLS_PER_LOOK == 0
            return self.state(run) in ENDED or (look_closer and "up_for_retry" in self.states(run).values())

        wait_until(over, f"a run of {run.dag_id}", seconds)
        return self.states(run)

    def states(self, run: Run) -> dict[str, str]:
        return {task["task_id"]: task["state"] for task in self.get(f"{run.path}/taskInstances")["task_instances"]}

    def log(self, run: Run, task_id: str, attempt: int = 1) -> list[dict[str, Any]]:
        return list(self.get(f"{run.path}/taskInstances/{task_id}/logs/{attempt}", full_content=True)["content"])

    def failure(self, run: Run, task_id: str) -> str:
        """The message of the error that ended the task's first try."""
        errors = [line["error_detail"][0] for line in self.log(run, task_id) if line.get("error_detail")]
        return str(errors[0]["exc_value"]) if errors else "Its log names no cause."

    def state(self, run: Run) -> str:
        return str(self.get(run.path)["state"])

    def result(self, run: Run, task_id: str, key: str = "return_value") -> Any:
        return self.get(f"{run.path}/taskInstances/{task_id}/xcomEntries/{key}", deserialize=True)["value"]

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._session.request(method, f"{self.url}/{path}", timeout=REQUEST_SECONDS, **options)
            response.raise_for_status()
        except requests.RequestException as error:
            raise UnavailableError(f"Airflow failed to answer {method} /{path}: {error}") from None
        return response.json()
