"""Times a pipeline's work through each interface: the DAGs' steps, the command line, the Python API and HTTP.

A command is a new process. Steps and the API's calls share one that has its imports, as a worker or a notebook does.
A request's CPU time is the server's. Each is run once.
"""

import argparse
import http.client
import importlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks import serve
from benchmarks.measure import NAME, lastgood, print_header, print_row
from lastgood import open_pipeline, steps
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.outputs.relay import relaying
from lastgood.pipeline.load import load


@dataclass(frozen=True)
class Timer:
    """Runs something in its home, and prints a row of the table."""

    home: Path

    def command(self, words: str, label: str = "") -> None:
        cost = lastgood(self.home, words.replace("NAME", NAME))
        self._print(label or f"`{words}`", "command", cost.seconds, cost.cpu_seconds, f"{cost.megabytes:,.0f}")

    def call(self, method: str, *arguments: object, label: str = "", **options: object) -> Any:
        with self._timing(f"`{method}`{label and ', '}{label}", "Python"):
            return getattr(open_pipeline(NAME, self.home), method)(*arguments, **options)

    def retrain(self, day: date, label: str = "") -> None:
        with self._steps(f"retrain{label and ', '}{label}") as ctx:
            steps.train.retrain.RetrainJob(ctx, day).run()

    def daily(self, day: date, label: str = "") -> None:
        with self._steps(f"daily run{label and ', '}{label}") as ctx:
            (job := steps.daily.job.DailyJob(ctx, day)).run()
        if job.halts or job.issue_failure:
            raise SystemExit(job.issue_failure or job.halts[0])

    @contextmanager
    def serving(self) -> Iterator[Callable[..., None]]:
        """Start `lastgood serve`, and yield a function that times a GET or, given a body, a POST."""
        with serve.running("lastgood serve", self.home, "/health") as port:
            [server] = psutil.Process().children()

            def request(route: str, label: str = "", body: pd.DataFrame | dict | None = None) -> None:
                if isinstance(body, pd.DataFrame):
                    body = {"rows": json.loads(body.to_json(orient="records", date_format="iso"))}
                text = body and json.dumps(body)
                with (
                    closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
                    self._timing(f"`/{route}`{label and ', '}{label}", "HTTP", lambda: sum(server.cpu_times()[:2])),
                ):
                    connection.request("POST" if body else "GET", f"/{NAME}/{route}", text)
                    content = (answer := connection.getresponse()).read()
                if answer.status >= 300 or json.loads(content).get("rows") == []:
                    raise SystemExit(f"{route} answered {content[:500]!r}")

            yield request

    @contextmanager
    def _steps(self, label: str) -> Iterator[PipelineContext]:
        ctx = PipelineContext.open(Home(self.home), load(Home(self.home), NAME))
        with self._timing(label, "steps"), relaying(ctx):
            yield ctx

    @contextmanager
    def _timing(self, label: str, through: str, cpu: Callable[[], float] = time.process_time) -> Iterator[None]:
        wall, used = time.perf_counter(), cpu()
        yield
        self._print(label, through, time.perf_counter() - wall, cpu() - used, "")

    def _print(self, label: str, through: str, seconds: float, cpu_seconds: float, megabytes: str) -> None:
        print_row(label, through, f"{seconds:.2f}", f"{cpu_seconds:.2f}", megabytes)


def run_cases(usage: str | None, cases: Sequence[Callable[[Path, int], None]]) -> None:
    """Print a table for each case and scale that the command line chooses. A case gets a folder and the scale."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 20])
    parser.add_argument("--keep", type=Path, help="build the homes here, and keep them")
    chosen = parser.parse_args()
    for module in ("lastgood.api", "lastgood.registry.tracking", "lightgbm"):
        importlib.import_module(module)
    with nullcontext(chosen.keep.resolve()) if chosen.keep else tempfile.TemporaryDirectory() as root:
        for name in chosen.cases:
            for scale in chosen.scales:
                print_header(f"{name}, scale {scale}", "Through", "Seconds", "CPU seconds", "Peak MB")
                by_name[name](Path(root, f"{name}-{scale}"), scale)
