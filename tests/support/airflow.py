"""Real Airflows to test on. Starting one takes seconds, so each is shared, and each test has pipelines of its own."""

import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from lastgood.stack.client import Airflow, wait_until
from lastgood.stack.local import airflow_alone
from lastgood.stack.settings import Credentials
from tests.support import sameness
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.receivers import Webhook, running_webhook

LASTGOOD = str(Path(sys.executable).with_name("lastgood"))
# From 3.4 on, a task that waits for a retry has the next try's number already, and the time of that try.
RETRY_IS_A_NEW_ROW = not version("apache-airflow").startswith("3.3.")
ZONES = {"east": "Pacific/Kiritimati", "west": "Pacific/Pago_Pago"}
TEXTBOOK_SOURCE = {"path": "data/hour.csv", "time": ["dteday", "hr"], "timezone": "America/New_York"}
TEXTBOOK_MODEL = {
    "target": "cnt",
    "recipe": "plain",
    "features": "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed".split(),  # noqa: SIM905
}


@dataclass
class Running:
    project: Project
    airflow: Airflow
    servers: "Up | None" = None

    def start(self, dag_id, **options):
        self.airflow.wait_for_dag(dag_id)
        return self.airflow.trigger(dag_id, **options)

    def run(self, dag_id, **options):
        """A finished run, and its tasks' states."""
        run = self.start(dag_id, **options)
        return run, self.airflow.finish(run, retries=False)

    def log(self, run, task_id):
        return "\n".join(str(line.get("event", "")) for line in self.airflow.log(run, task_id))

    def task(self, run, task_id):
        return self.airflow.get(f"{run.path}/taskInstances/{task_id}")

    def clear(self, run, task_id):
        path = f"dags/{run.dag_id}/clearTaskInstances"
        self.airflow.post(path, dag_run_id=run.run_id, task_ids=[task_id], dry_run=False, only_failed=False)
        return self.airflow.finish(run, retries=False)

    def answer(self, run, option, reason):
        """Fill in the run's approval form, once it is open."""
        path = f"{run.path}/taskInstances/awaiting_approval/-1/hitlDetails"
        form = self.form_of(run)
        self.airflow._request(
            "PATCH", f"api/v2/{path}", json={"chosen_options": [option], "params_input": {"reason": reason}}
        )
        return form, self.airflow.finish(run, retries=False)

    def form_of(self, run):
        wait_until(lambda: self.task(run, "awaiting_approval")["state"] == "awaiting_input", "the form", 180)
        # Airflow retries a task that is answered before its scheduler has seen the worker end. No person is so quick.
        ended = re.compile(f"Workload finished.*workload_id={self.task(run, 'awaiting_approval')['id']}")
        wait_until(lambda: ended.search((self.project.home.state / "airflow.log").read_text()), "the worker", 60)
        time.sleep(1)
        return self.airflow.get(f"{run.path}/taskInstances/awaiting_approval/-1/hitlDetails")

    def console(self, path, form=None):
        """A page of the console under the admin's login or, with a form, the page that sending it leads to."""
        from tests.support.console import SAME_ORIGIN, Page

        method, url = "POST" if form else "GET", f"{self.airflow.url}/lastgood/{path}"
        reply = self.airflow._session.request(method, url, data=form, headers=SAME_ORIGIN, timeout=120)
        page = Page(reply.status_code, reply.text)
        assert reply.ok, page.text()
        return page

    def act(self, name, action):
        path = f"{name}/actions/{action}"
        return self.console(path, {"reason": "because", "digest": self.console(path).digest})

    def cancel(self, backfill):
        self.airflow._request("PUT", f"api/v2/backfills/{backfill['id']}/cancel")

    def edit_tasks(self, run, change):
        with closing(sqlite3.connect(self.project.home.state / "airflow" / "airflow.db", timeout=60)) as db, db:
            update = f"UPDATE task_instance SET {change} AND dag_id = ? AND run_id = ?"
            return db.execute(update, (run.dag_id, run.run_id)).rowcount

    def skip_the_wait_for_retries(self, run):
        column = "retry_at" if RETRY_IS_A_NEW_ROW else "end_date"
        change = f"{column} = '2020-01-01 00:00:00.000000' WHERE state = 'up_for_retry' AND {column} IS NOT NULL"
        wait_until(lambda: self.edit_tasks(run, change), "the time of the retry", 60)


@dataclass
class Up:
    process: subprocess.Popen
    addresses: dict

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def server(self, name):
        """The process of "mlflow", or the scheduler of "airflow"."""
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if f"lastgood.stack.{name}_server" in child.cmdline())

    def assert_stops_on(self, number, code):
        processes = self.processes()
        assert processes
        self.process.send_signal(number)
        assert self.process.wait(60) == code
        wait_until(lambda: not any(map(_is_alive, processes)), "the servers to stop", 60)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def up(project, environment=None):
    """`lastgood up`, as a process, once both UIs answer."""
    command = [LASTGOOD, "--home", project.root, "--json", "up", "--airflow-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Up(process, json.loads(process.stdout.readline()))
        finally:
            process.terminate()


class Pager(Webhook):
    """One receiver for the messages and heartbeats of several pipelines."""

    def alerts(self, name):
        return {"notify": [self.url], "heartbeat": f"http://{self.address}/{name}"}

    def messages_of(self, name):
        return [message for message in self.messages if message["title"].startswith(f"{name}:")]

    def beats(self, name):
        return self.visits.count(f"/{name}")


@pytest.fixture(scope="session")
def pager():
    with running_webhook(Pager) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def dags(tmp_path_factory, empty_registry, pager):
    """An Airflow that runs only what a test triggers."""
    from lastgood.examples import bookings, roses

    project = Project(tmp_path_factory.mktemp("dags") / "home")
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.deliver(rides())
    for name in ("weekly", "daily", "careless", "future", "mistyped"):
        project.pipeline(name, source=RIDES_SOURCE, model=QUICK_MODEL)
    for name in ("backfilled", "killed"):
        project.pipeline(name, source=RIDES_SOURCE, model=QUICK_MODEL, alerts=pager.alerts(name))
    project.deliver(rides(stations=list("abcd")), "data/stations.csv")
    stations = {"path": "data/stations.csv", "time": "time", "series": "station"}
    project.pipeline("sharded", source=stations, model={**QUICK_MODEL, "shards": 2})
    candidates = [{"name": "tree"}, {"name": "broken", "params": {"max_depth": -3}}]
    project.pipeline(
        "approved", source=RIDES_SOURCE, model={**QUICK_MODEL, "candidates": candidates}, gate={"approval": True}
    )
    project.pipeline(
        "reviewed", source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": {"prevent_self_review": True}}
    )
    project.pipeline("outdated", source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": True})
    project.pipeline("textbook", source=TEXTBOOK_SOURCE, model=TEXTBOOK_MODEL)
    project.pipeline("unreadable", source={"path": "data/missing.csv", "schedule": "@hourly"})
    sameness.declare(project, "by_dag", pager)
    bookings.write(project.home)
    roses.write(project.home)
    # Bound, and so nobody else's, but not listening.
    with socket.socket() as closed, ExitStack() as running:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://127.0.0.1:{closed.getsockname()[1]}/rides"
        source = {"url": url, "table": "rides", "time": "time"}
        project.pipeline("offline", source=source, model=QUICK_MODEL, alerts=pager.alerts("offline"))
        with pytest.MonkeyPatch.context() as patch:
            # No test changes the shape of a DAG, and each task reads its pipeline's file anew.
            patch.setenv("AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL", "3600")
            stack = running.enter_context(airflow_alone(project.home))
        yield Running(project, stack.client())


@pytest.fixture(scope="module")
def live(tmp_path_factory, empty_registry):
    """`lastgood up` on a home that was moved, with a space in its path. `west` has a version, and `east` has none."""
    folder = tmp_path_factory.mktemp("live")
    project = Project(folder / "before")
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    today = datetime.now(UTC).date()
    rows = rides(today - timedelta(days=90), today + timedelta(days=2))
    # Actuals may not be dated after today, in any of the zones.
    rows["cnt"] = rows["cnt"].where(rows["time"].dt.date < today)
    project.deliver(rows)
    surge = 1 + 4 * (rows["time"].dt.date >= today - timedelta(days=2))
    project.deliver(rows.assign(cnt=rows["cnt"] * surge), "data/surge.csv")
    responses = {"on_incident": ["retrain", "rollback"]}
    project.pipeline("surge", source={**RIDES_SOURCE, "path": "data/surge.csv"}, model=QUICK_MODEL, alerts=responses)
    project.json("train", "surge", "--date", today - timedelta(days=10))
    for name, zone in ZONES.items():
        project.pipeline(name, source={**RIDES_SOURCE, "timezone": zone}, model=QUICK_MODEL)
    project.json("train", "west", "--date", today - timedelta(days=30))
    project.pipeline("broken", source=RIDES_SOURCE, model={"targett": "cnt"})
    project = Project(project.root.rename(folder / "my home"))
    with up(project) as servers:
        yield Running(project, Airflow(servers.addresses["airflow"], Credentials.of(project.home).airflow), servers)
        servers.assert_stops_on(signal.SIGTERM, code=0)
