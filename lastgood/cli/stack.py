"""Commands that run Airflow and MLflow on this machine."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call
from lastgood.errors import UsageError

app = typer.Typer()


class Example(StrEnum):
    BIKE = "bike"
    BOOKINGS = "bookings"
    CHURN = "churn"
    RETAIL = "retail"
    ROSES = "roses"


def _port(flag: str, name: str) -> Any:
    return typer.Option(flag, min=0, max=65535, metavar="N", help=f"{name}'s port on 127.0.0.1; 0 takes a free one.")


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """Make SIGINT, SIGTERM and SIGHUP raise KeyboardInterrupt in the block. Under nohup, SIGHUP stays ignored."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
            restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@app.command()
def demo(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="With --uci: a copy of its hour.csv.")] = None,
    uci: Annotated[bool, typer.Option("--uci", help="Use the real Washington data, downloaded unless given.")] = False,
    example: Annotated[Example, typer.Option(help="The example pipeline to run.")] = Example.BIKE,
) -> None:
    """Run an example from start to end, through the real DAGs.

    It runs in a home of its own, under lastgood-demo/. See docs/airflow.md.
    """
    if file and not uci:
        raise UsageError(f"`demo` takes a file only after --uci. For your own data, run `lastgood init {file}`.")
    if uci and example != Example.BIKE:
        raise UsageError(f"--uci is data for the bike example, not for --example {example}. Give one or the other.")
    call = Call.of(context)
    with _interrupted_by_signals():
        home = lazy.run.run(call.home, call.say, "washington" if uci else example.value, file)
    call.finish({"home": str(home.root)}, "")


@app.command()
def up(
    context: typer.Context,
    airflow_port: Annotated[int, _port("--airflow-port", "Airflow")] = 8080,
    mlflow_port: Annotated[int, _port("--mlflow-port", "MLflow")] = 5001,
) -> None:
    """Run Airflow and MLflow on this machine, until Ctrl-C.

    The DAGs run on their schedules. A server that dies is restarted. Both listen on loopback, and their logins are in
    `HOME/credentials.json`. See docs/airflow.md.
    """
    call = Call.of(context)
    home = call.home
    lazy.run.isolate_demo_home(home)
    lazy.bike.follow(home)
    with (
        suppress(KeyboardInterrupt),
        _interrupted_by_signals(),
        lazy.local.up(home, airflow_port, mlflow_port) as stack,
    ):
        call.say(f"Starting Airflow and MLflow on {home.root}")
        sound, broken = lazy.load.load_all(home)
        for problem in broken.values():
            call.say(problem)
        if not sound and not broken:
            call.say("There is no pipeline file in pipelines/ yet. `lastgood init FILE` writes one.")
        stack.wait_until_ready()
        addresses = {"airflow": stack.links.airflow, "mlflow": stack.links.mlflow, "credentials": str(home.credentials)}
        call.finish(addresses, f"{stack.describe()}\nThe logins are kept in {home.credentials}. Ctrl-C stops both.")
        while True:
            time.sleep(1)
            stack.supervise()
            lazy.bike.follow(home)
