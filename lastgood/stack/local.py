"""Starts and stops the servers of a home."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from filelock import FileLock, Timeout

from lastgood.errors import LastgoodError
from lastgood.home import Home, Links
from lastgood.redaction import without_secrets
from lastgood.stack import mlflow_login, old_logs, server, settings
from lastgood.stack.client import START_SECONDS, Airflow, answers, wait_until
from lastgood.stack.server import Server
from lastgood.stack.settings import Credentials, Login


@dataclass(frozen=True)
class Stack:
    home: Home
    links: Links
    credentials: Credentials
    servers: dict[str, Server]

    def supervise(self) -> None:
        """Restart a server that has died, and say why on standard error. Raises if one cannot be kept running."""
        for each in self.servers.values():
            each.supervise(_report)

    def wait_until_ready(self) -> None:
        health = {"Airflow": f"{self.links.airflow}/api/v2/version", "MLflow": f"{self.links.mlflow}/health"}
        for name, each in self.servers.items():
            self._wait_for(health[name])
            each.has_answered = True
        if "MLflow" in self.servers:
            mlflow_login.apply(self.home, self.links.mlflow, self.credentials.mlflow)

    def describe(self) -> str:
        def line(name: str, url: str, login: Login) -> str:
            ours = f"login: {login.username}  password: {login.password}"
            return f"  {name:<8} {url:<23} {ours if name in self.servers else 'from MLFLOW_TRACKING_URI'}"

        airflow = line("Airflow", self.links.airflow, self.credentials.airflow)
        return f"{airflow}\n{line('MLflow', self.links.mlflow, self.credentials.mlflow)}"

    def client(self) -> Airflow:
        self.wait_until_ready()
        return Airflow(self.links.airflow, self.credentials.airflow)

    def _wait_for(self, url: str) -> None:
        def is_ready() -> bool:
            self.supervise()
            return answers(url)

        wait_until(is_ready, url, START_SECONDS)


@contextmanager
def sole_use(home: Home) -> Iterator[None]:
    try:
        held = FileLock(home.state / "stack.lock").acquire(blocking=False)
    except Timeout:
        raise LastgoodError(f"`lastgood up` or `demo` is running on {home.root} already. Stop it first.") from None
    with held:
        yield


@contextmanager
def up(home: Home, airflow_port: int, mlflow_port: int) -> Iterator[Stack]:
    """Run Airflow, with the DAGs on their schedules, and MLflow, unless the environment names a server for that."""
    log_days = old_logs.days_to_keep(os.environ.get(old_logs.VARIABLE))
    with sole_use(home):
        if home.has_mlflow_server:
            [airflow_port] = _free_ports(Airflow=airflow_port)
            mlflow_url = without_secrets(home.tracking_uri).replace("***@", "")
        else:
            airflow_port, mlflow_port = _free_ports(Airflow=airflow_port, MLflow=mlflow_port)
            mlflow_url = _url(mlflow_port)
        credentials, links = Credentials.of(home), Links(_url(airflow_port), mlflow_url)
        airflow = settings.airflow_environment(home, credentials.airflow, airflow_port, on_schedule=True)
        environments = {"Airflow": airflow | {settings.WITH_TRIGGERER: "true"}}
        if not home.has_mlflow_server:
            logins = mlflow_login.configure(home, credentials.mlflow)
            environments["MLflow"] = settings.mlflow_environment(home, mlflow_port) | logins
        links.remember(home)
        logs = home.state / "airflow" / "logs"
        threading.Thread(target=old_logs.keep_removing, args=(logs, log_days), daemon=True).start()
        with _running(home, environments) as servers:
            yield Stack(home, links, credentials, servers)


@contextmanager
def airflow_alone(home: Home, *, on_schedule: bool = False) -> Iterator[Stack]:
    """Run only Airflow, on a free port. Unless `on_schedule`, it starts no run by itself, even for an asset event."""
    with sole_use(home):
        [port], credentials = _free_ports(Airflow=0), Credentials.of(home)
        environment = settings.airflow_environment(home, credentials.airflow, port, on_schedule=on_schedule)
        with _running(home, {"Airflow": environment}) as servers:
            yield Stack(home, Links(airflow=_url(port)), credentials, servers)


@contextmanager
def _running(home: Home, environments: dict[str, dict[str, str]]) -> Iterator[dict[str, Server]]:
    with ExitStack() as exits:
        yield {name: exits.enter_context(Server(name, each, home.state)) for name, each in environments.items()}


def _free_ports(**wanted: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(server.reserve_port(name, port)).getsockname()[1] for name, port in wanted.items()]


def _report(message: str) -> None:
    # Under nohup, the terminal may be gone.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _url(port: int) -> str:
    return f"http://{settings.LOOPBACK}:{port}"
