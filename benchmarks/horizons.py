"""Forecasts from 2 days to 24 months ahead: Lastgood, seasonal naive, statsforecast, mlforecast and Chronos-2.

python -m benchmarks.horizons [--tasks m5 walmart] [--forecasters Lastgood Chronos-2] [--cache DIR] [--report-only]

At each origin a forecaster sees the targets before it, and the features throughout. Each runs on one thread, and its
times leave out imports and loading. With --cache, only what the folder lacks is run; Lastgood's results are kept for
each state of its source code. The tables show all that the folder holds for the chosen tasks.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from math import isnan
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

from benchmarks import peers
from benchmarks.horizon_tasks import TASKS, Task, score
from benchmarks.measure import print_header, print_row
from benchmarks.peers.origins import Job

ROOT = Path(__file__).parents[1]
PEERS = {
    "naive": "naive.py",
    "statsforecast": "statistical.py",
    "mlforecast": "recursive.py",
    "Chronos-2": "pretrained.py",
}
FORECASTERS = [*PEERS, "Lastgood"]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
THIRDS = ["coverage 1", "coverage 2", "coverage 3"]


@dataclass(frozen=True)
class Result:
    scores: dict[str, float]
    costs: list[dict]  # for each origin, in order

    def cpu(self, work: str) -> float:
        """Seconds at the last origin."""
        return self.costs[-1][work]["cpu"]


@cache
def source_digest() -> str:
    """Changes with the product's code, so that no cached result outlives the code that made it."""
    files = sorted(
        file for package in ("core", "lastgood", "scoring", "training") for file in (ROOT / package).rglob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def folder_for(root: Path, task: Task, forecaster: str) -> Path:
    return root / task.name / (forecaster if forecaster in PEERS else f"{forecaster}-{source_digest()}")


def missing_origins(task: Task, folder: Path) -> list[str]:
    return [origin for origin in task.origins if not (folder / f"{origin}.json").exists()]


def run_missing(task: Task, forecaster: str, folder: Path) -> bool:
    """Runs the forecaster in a process of its own, if the folder lacks any origin. Returns whether that went well."""
    origins = missing_origins(task, folder)
    if not origins:
        return True
    print(f"{task.name}: running {forecaster}", file=sys.stderr, flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if forecaster in PEERS:
            file, last = f"{scratch}/table.parquet", task.origins[-1]
            task.table.to_parquet(file, index=False)
            job = Job(file, str(folder), task.frequency, task.steps, list(task.seasons), task.features, origins, last)
            python = peers.python("requirements-horizons.txt")
            call = [python, peers.HERE / PEERS[forecaster], json.dumps(asdict(job))]
        else:
            call = [sys.executable, "-m", "benchmarks.horizon_lastgood", task.name, scratch, folder]
        environment = os.environ | ONE_THREAD | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        return subprocess.run(call, cwd=ROOT, env=environment, stdout=sys.stderr, check=False).returncode == 0


def read_results(root: Path, task: Task) -> dict[str, Result]:
    """Those of the forecasters that have finished every origin."""
    results = {}
    for forecaster in FORECASTERS:
        folder = folder_for(root, task, forecaster)
        if not missing_origins(task, folder):
            forecasts = {origin: pd.read_parquet(folder / f"{origin}.parquet") for origin in task.origins}
            costs = [json.loads((folder / f"{origin}.json").read_text()) for origin in task.origins]
            results[forecaster] = Result(score(task, forecasts), costs)
    return results


def print_accuracy(results: dict[str, dict[str, Result]]) -> None:
    thirds = [f"In the 90% interval, {third} third" for third in ("first", "second", "last")]
    print_header("Task", "Forecaster", "MASE", "Quantile loss", *thirds)
    formats = {"mase": ".3f", "quantile loss": ".3f"} | dict.fromkeys(THIRDS, ".1%")
    for task, by_forecaster in results.items():
        for forecaster, result in by_forecaster.items():
            figures = ((result.scores[measure], spec) for measure, spec in formats.items())
            print_row(task, forecaster, *("" if isnan(value) else format(value, spec) for value, spec in figures))


def print_times(results: dict[str, dict[str, Result]]) -> None:
    print_header("Task", "Forecaster", "Work at the last origin", "CPU s", "Wall s")
    for task, by_forecaster in results.items():
        for forecaster, result in by_forecaster.items():
            for work in ("retrain", "forecast"):
                if cost := result.costs[-1].get(work):
                    print_row(task, forecaster, work, f"{cost['cpu']:.3g}", f"{cost['wall']:.3g}")


def ratios_to_peers(results: dict[str, Result]) -> dict[str, float]:
    ours, pretrained = results["Lastgood"], results["Chronos-2"]
    return {
        "MASE / best peer's": ours.scores["mase"] / min(results[p].scores["mase"] for p in PEERS if p in results),
        "Quantile loss / Chronos-2's": ours.scores["quantile loss"] / pretrained.scores["quantile loss"],
        "Retrain CPU / mlforecast's": ours.cpu("retrain") / results["mlforecast"].cpu("retrain"),
        "Chronos-2's forecast CPU / Lastgood's": pretrained.cpu("forecast") / ours.cpu("forecast"),
    }


def print_targets(results: dict[str, dict[str, Result]]) -> None:
    compared = {task: found for task, found in results.items() if {"Lastgood", "Chronos-2", "mlforecast"} <= set(found)}
    if not compared:
        return
    ratios = pd.DataFrame({task: ratios_to_peers(found) for task, found in compared.items()}).T
    print_header("Task", *ratios.columns, "Retrains promoted", "Peers not run")
    for task, found in compared.items():
        promoted = [cost["train"]["promoted"] for cost in found["Lastgood"].costs]
        absent = ", ".join(peer for peer in PEERS if peer not in found)
        print_row(task, *ratios.loc[task].map("{:.3f}".format), f"{sum(promoted)} of {len(promoted)}", absent)

    mase, loss, retrain, speedup = (ratios[name] for name in ratios)
    coverage = pd.Series([found["Lastgood"].scores[third] for found in compared.values() for third in THIRDS])
    mean, wins, held = geometric_mean(mase), (loss < 1).sum(), coverage.between(0.85, 0.95)
    print_header(f"Target, on {len(compared)} of {len(TASKS)} tasks", "Result", "Met")
    for target, figure, met in (
        ("MASE ratio at most 0.90 as a geometric mean", f"{mean:.3f}", mean <= 0.9),
        ("MASE ratio at most 1.03 on every task", f"{mase.max():.3f}", mase.max() <= 1.03),
        ("85 to 95% in the interval in every third", f"{coverage.min():.1%} to {coverage.max():.1%}", held.all()),
        ("Quantile loss under Chronos-2's on four tasks", wins, wins >= 4),
        ("Retrain ratio at most 1 on every task", f"{retrain.max():.2f}", retrain.max() <= 1),
        ("Forecast at least 20 times as fast on every task", f"{speedup.min():.1f}", speedup.min() >= 20),
    ):
        print_row(target, figure, "yes" if met else "no")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--forecasters", nargs="+", choices=FORECASTERS, default=FORECASTERS)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps forecasts and times for later runs")
    parser.add_argument("--report-only", action="store_true", help="run nothing, and print what the cache holds")
    options = parser.parse_args()
    tasks, failed = [TASKS[name] for name in options.tasks], []
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.cache or Path(scratch)).absolute()
        for forecaster in [] if options.report_only else options.forecasters:
            for task in tasks:
                if not run_missing(task, forecaster, folder_for(root, task, forecaster)):
                    failed.append(f"{forecaster} on {task.name}")
        results = {task.name: read_results(root, task) for task in tasks}
    print_accuracy(results)
    print_times(results)
    print_targets(results)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
