"""`lastgood up` beside `airflow standalone` with `mlflow server`, and the time to parse 100 pipelines beside one.

python -m benchmarks.up [--runs 3] [--idle 60] [--only up|parsing]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.tutorial import stacks
from lastgood.home import bundled

SETTLE_SECONDS = 30
PARSE = """
import json, resource, sys, time
from airflow.dag_processing.dagbag import DagBag

started = time.perf_counter()
bag = DagBag(sys.argv[1])
seconds = time.perf_counter() - started
assert len(bag.dags) == int(sys.argv[2]) and not bag.import_errors
print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3]))
"""


def serving(start, runs: int, idle_seconds: int) -> dict[str, float]:
    """The first start makes the databases. The later ones, and the idle figures, are on a home that has them."""
    with tempfile.TemporaryDirectory() as name:
        folder, later = Path(name), []
        stacks.deliver(folder, "2012-06-30")
        with start(folder) as stack:
            first = stack.seconds_to_answer
            airflow = stack.client()
            time.sleep(SETTLE_SECONDS)
            for run in (*airflow.runs("bike_train"), *airflow.runs("bike_score")):
                airflow.finish(run)
            before = stack.cpu_seconds()
            time.sleep(idle_seconds)
            cpu, memory = (stack.cpu_seconds() - before) / idle_seconds, stack.megabytes()
        for _ in range(runs):
            with start(folder) as stack:
                later.append(stack.seconds_to_answer)
    return {
        "First start, s": first,
        "Later starts, s": median(later),
        "Idle, MB": memory,
        "Idle, % of a core": 100 * cpu,
    }


def parsing(pipelines: int, runs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "pipelines").mkdir()
        for number in range(pipelines):
            shutil.copy(bundled("pipelines") / "bike.yaml", Path(name) / "pipelines" / f"city{number}.yaml")
        environment = {**os.environ, "LASTGOOD_HOME": name, "AIRFLOW_HOME": name}
        command, samples = [sys.executable, "-c", PARSE, str(bundled("dags")), str(2 * pipelines)], []
        for _ in range(runs):
            started = time.perf_counter()
            output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
            samples.append([time.perf_counter() - started, *json.loads(output.splitlines()[-1])])
    labels = ("Whole process, s", "Filling the DagBag, s", "Peak, MB")
    return dict(zip(labels, map(median, zip(*samples, strict=True)), strict=True))


def table(names: tuple[str, str], first: dict[str, float], second: dict[str, float]) -> None:
    print(f"\n| | {names[0]} | {names[1]} | Ratio |\n|---|---|---|---|")
    for label in first:
        print(
            f"| {label} | {first[label]:.2f} | {second[label]:.2f} | {second[label] / first[label]:.2f} |", flush=True
        )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--idle", type=int, default=60, help="seconds over which idle CPU is measured")
    parser.add_argument("--only", choices=["up", "parsing"])
    options = parser.parse_args(arguments)
    if options.only != "up":
        table(("1 pipeline", "100 pipelines"), parsing(1, options.runs), parsing(100, options.runs))
    if options.only != "parsing":
        ours, theirs = (serving(start, options.runs, options.idle) for start in (stacks.lastgood, stacks.tutorial))
        table(("lastgood up", "Tutorial stack"), ours, theirs)


if __name__ == "__main__":
    main()
