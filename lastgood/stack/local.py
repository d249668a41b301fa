"""Starts and stops the servers of a home."""

import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import requests
from filelock import FileLock, Timeout

from lastgood.errors import LastgoodError
from lastgood.home import Home, Links
from lastgood.redaction import without_secrets
from lastgood.stack import server, settings
from lastgood.stack.client import Airflow, direct_session, wait_until
from lastgood.stack.server import Server
from lastgood.stack.settings import Credentials, Login

START_SECONDS = 300


@dataclass(frozen=True)
class Stack:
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
        def answers() -> bool:
            self.supervise()
            try:
                return direct_session().get(url, timeout=2).ok
            except requests.RequestException:
                return False

        wait_until(answers, url, START_SECONDS)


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
    """Both UIs, with the DAGs on their schedules. An MLflow server named by the environment is used, not started."""
    with sole_use(home), ExitStack() as exits:
        listeners = {"Airflow": exits.enter_context(server.listen("Airflow", airflow_port))}
        if home.has_mlflow_server:
            mlflow_url = without_secrets(home.tracking_uri).replace("***@", "")
        else:
            listeners["MLflow"] = exits.enter_context(server.listen("MLflow", mlflow_port))
            mlflow_url = _url(listeners["MLflow"])
        links = Links(_url(listeners["Airflow"]), mlflow_url)
        links.remember(home)
        yield _start(home, links, listeners, exits, on_schedule=True)


@contextmanager
def airflow_alone(home: Home, *, on_schedule: bool = False) -> Iterator[Stack]:
    """Airflow on a free port. Off schedule it starts no run by itself, not even for an asset event."""
    with sole_use(home), ExitStack() as exits:
        listener = exits.enter_context(server.listen("Airflow", 0))
        yield _start(home, Links(airflow=_url(listener)), {"Airflow": listener}, exits, on_schedule=on_schedule)


def _start(
    home: Home, links: Links, listeners: dict[str, socket.socket], exits: ExitStack, *, on_schedule: bool
) -> Stack:
    credentials = Credentials.of(home)
    servers = {}
    for name, listener in listeners.items():
        if name == "Airflow":
            port = listener.getsockname()[1]
            environment = settings.airflow_environment(home, credentials.airflow, port, on_schedule=on_schedule)
        else:
            environment = settings.mlflow_environment(home, credentials.mlflow)
        servers[name] = exits.enter_context(Server(name, listener, environment, home.state))
    return Stack(links, credentials, servers)


def _report(message: str) -> None:
    # Under nohup, the terminal may be gone.
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _url(listener: socket.socket) -> str:
    return "http://{}:{}".format(*listener.getsockname())
