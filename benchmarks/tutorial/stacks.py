"""Starts the tutorial stack, its hand-tuned form or `lastgood up`, and measures what their processes use."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from benchmarks.cases import real_data
from benchmarks.measure import BIN
from lastgood.home import Home, bundled
from lastgood.stack.client import Airflow, answers, wait_until
from lastgood.stack.settings import Credentials, Login

HERE = Path(__file__).parent
OUTPUT = "predictions.csv"
TEXTBOOK_FEATURES = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed"


@dataclass(frozen=True)
class Stack:
    folder: Path
    leaders: list[psutil.Process]
    airflow_url: str
    login: Login
    seconds_to_answer: float

    def client(self) -> Airflow:
        airflow = Airflow(self.airflow_url, self.login)
        for dag_id in ("bike_train", "bike_score"):
            airflow.wait_for_dag(dag_id)
        return airflow

    def megabytes(self) -> float:
        """Proportional set size, which counts a shared page once."""
        return sum(_each(_family(self.leaders), lambda process: process.memory_full_info().pss)) / 1e6

    def cpu_seconds(self) -> float:
        return sum(_each(_family(self.leaders), lambda process: sum(process.cpu_times()[:4])))


def deliver(folder: Path, last_day: str) -> None:
    """The source is one growing file, and this is how it stands once that day has ended."""
    header, *rows = Path(real_data("washington/hour.csv")).read_text().splitlines(keepends=True)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "data" / "hour.csv").write_text("".join([header, *(r for r in rows if r.split(",")[1] <= last_day)]))


@contextmanager
def lastgood(folder: Path, recipe: str = "plain"):
    pipeline = yaml.safe_load((bundled("pipelines") / "bike.yaml").read_text())
    if recipe == "plain":
        pipeline["model"].update(recipe="plain", features=TEXTBOOK_FEATURES.split())
    pipeline["outputs"] = [{"path": OUTPUT}]
    (folder / "pipelines").mkdir(parents=True, exist_ok=True)
    (folder / "pipelines" / "bike.yaml").write_text(yaml.safe_dump(pipeline))
    ports = _free_ports()
    command = [BIN / "lastgood", "--home", folder, "up", "--airflow-port", ports[0], "--mlflow-port", ports[1]]
    with _running(folder, [command], {}, ports, Credentials.of(Home(folder)).airflow) as stack:
        yield stack


@contextmanager
def tutorial(folder: Path, tuned: bool = False):
    ports = airflow_port, mlflow_port = _free_ports()
    login = Credentials.of(Home(folder)).airflow
    (folder / "passwords.json").write_text(json.dumps({login.username: login.password}))
    settings = {
        "TUTORIAL_HOME": folder,
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{mlflow_port}",
        "AIRFLOW_HOME": folder / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": HERE / "dags",
        "AIRFLOW__CORE__LOAD_EXAMPLES": False,
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": folder / "passwords.json",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{airflow_port}/execution/",
        "AIRFLOW__API_AUTH__JWT_SECRET": login.password * 3,
        # As under `up`. On a busy machine the first call outlasts the default, and its task fails.
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": 60,
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": airflow_port,
    }
    mlflow = [BIN / "mlflow", "server", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--port", mlflow_port]
    if tuned:
        mlflow += ["--workers", 1]
        settings |= {
            "TUTORIAL_TUNED": 1,
            "OMP_NUM_THREADS": 1,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": False,
            "AIRFLOW__CORE__PARALLELISM": 4,
            "AIRFLOW__CORE__PLUGINS_FOLDER": HERE / "plugins",
            "AIRFLOW__CORE__LAZY_LOAD_PLUGINS": False,
        }
    with _running(folder, [[sys.executable, "-P", HERE / "standalone.py"], mlflow], settings, ports, login) as stack:
        yield stack


@contextmanager
def _running(folder: Path, commands: list[list], settings: dict, ports: tuple[int, int], login: Login):
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "MLFLOW", "LASTGOOD"))},
        **{name: str(value) for name, value in settings.items()},
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    airflow_url, mlflow_url = (f"http://127.0.0.1:{port}" for port in ports)
    started = time.monotonic()
    with (folder / "servers.log").open("ab") as log:
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
        leaders = [psutil.Popen(list(map(str, command)), **options) for command in commands]
    try:
        for url in (f"{airflow_url}/api/v2/version", f"{mlflow_url}/health"):
            wait_until(lambda url=url: answers(url, 30), f"{url} (see {folder}/servers.log)", 600)
        yield Stack(folder, leaders, airflow_url, login, time.monotonic() - started)
    finally:
        family = _family(leaders)
        _each(family, psutil.Process.kill)
        psutil.wait_procs(leaders, 30)


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def _family(leaders: list[psutil.Process]) -> list[psutil.Process]:
    return [process for family in _each(leaders, lambda one: [one, *one.children(True)]) for process in family]


def _each(processes: list[psutil.Process], call) -> list:
    results = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            results.append(call(process))
    return results
