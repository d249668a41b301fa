"""Forecasts from a day to two years ahead: Lastgood, seasonal naive, statsforecast, mlforecast and Chronos-2.

python -m benchmarks.horizons [--tasks m5 walmart] [--forecasters Lastgood Chronos-2] [--cache DIR] [--report-only]

`--tasks` also takes the groups all, fourteen, held-back and tuning. `Ensemble` is Lastgood with `pretrained` as a
second candidate, and runs only if it is named. `--forecasters Lastgood` needs no peer: it is compared with Chronos-2's
recorded MASE.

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
from math import isnan, nan
from pathlib import Path
from statistics import geometric_mean, mean

import pandas as pd

from benchmarks import peers
from benchmarks.horizon_tasks import (
    FIRST_SIX,
    HELD_BACK,
    RECORDED_CHRONOS_MASE,
    VARIANTS,
    Task,
    score,
    tasks,
    totals_coverage,
)
from benchmarks.measure import print_header, print_row
from benchmarks.peers.origins import Job

ROOT = Path(__file__).parents[1]
PEERS = {
    "naive": "naive.py",
    "statsforecast": "statistical.py",
    "mlforecast": "recursive.py",
    "Chronos-2": "pretrained.py",
}
FORECASTERS = [*PEERS, *VARIANTS]
GROUPS = {
    "all": list(RECORDED_CHRONOS_MASE),
    "fourteen": [name for name in RECORDED_CHRONOS_MASE if name not in FIRST_SIX],
    "held-back": list(HELD_BACK),
    "tuning": [name for name in RECORDED_CHRONOS_MASE if name not in HELD_BACK],
}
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
            seasons = list(task.seasons)
            job = Job(
                file, str(folder), task.frequency, task.steps, seasons, task.features, origins, last, task.context
            )
            python = peers.python("requirements-horizons.txt")
            call = [python, peers.HERE / PEERS[forecaster], json.dumps(asdict(job))]
        else:
            call = [sys.executable, "-m", "benchmarks.horizon_lastgood", task.name, forecaster, scratch, folder]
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
            scores = score(task, forecasts)
            if forecaster in VARIANTS and task.has_totals:
                totals = {origin: pd.read_parquet(folder / f"{origin}.totals.parquet") for origin in task.origins}
                scores["totals coverage"] = totals_coverage(task, totals)
            results[forecaster] = Result(scores, costs)
    return results


def cell(value: float, spec: str) -> str:
    return "" if isnan(value) else format(value, spec)


def print_accuracy(results: dict[str, dict[str, Result]]) -> None:
    thirds = [f"In the 90% interval, {third} third" for third in ("first", "second", "last")]
    print_header("Task", "Forecaster", "MASE", "Quantile loss", *thirds)
    formats = {"mase": ".3f", "quantile loss": ".3f"} | dict.fromkeys(THIRDS, ".1%")
    for task, by_forecaster in results.items():
        for forecaster, result in by_forecaster.items():
            print_row(task, forecaster, *(cell(result.scores[measure], spec) for measure, spec in formats.items()))


def print_times(results: dict[str, dict[str, Result]]) -> None:
    print_header("Task", "Forecaster", "Work at the last origin", "CPU s", "Wall s")
    for task, by_forecaster in results.items():
        for forecaster, result in by_forecaster.items():
            for work in ("retrain", "forecast"):
                if cost := result.costs[-1].get(work):
                    print_row(task, forecaster, work, f"{cost['cpu']:.3g}", f"{cost['wall']:.3g}")


def print_peer_ratios(results: dict[str, dict[str, Result]]) -> None:
    compared = {task: found for task, found in results.items() if {"Lastgood", "Chronos-2", "mlforecast"} <= set(found)}
    if compared:
        costs = ["Retrain CPU / mlforecast's", "Chronos-2's forecast CPU / Lastgood's"]
        print_header("Task", "MASE / best peer's", "Quantile loss / Chronos-2's", *costs)
    for task, found in compared.items():
        ours, pretrained = found["Lastgood"], found["Chronos-2"]
        ratios = (
            ours.scores["mase"] / min(found[peer].scores["mase"] for peer in PEERS if peer in found),
            ours.scores["quantile loss"] / pretrained.scores["quantile loss"],
            ours.cpu("retrain") / found["mlforecast"].cpu("retrain"),
            pretrained.cpu("forecast") / ours.cpu("forecast"),
        )
        print_row(task, *(f"{ratio:.3f}" for ratio in ratios))


def print_summary(results: dict[str, dict[str, Result]], variant: str) -> None:
    """One of Lastgood's variants against Chronos-2: a row for each task, and then for each group of tasks."""
    ran = {task: found for task, found in results.items() if variant in found}
    if not ran:
        return
    ratios = {}
    coverages = ["In the 90% interval", "Totals in theirs"]
    print_header(variant, "MASE", "Over Chronos-2's", *coverages, "Mean retrain, CPU s", "Retrains refused")
    for task, found in ran.items():
        scores, costs = found[variant].scores, found[variant].costs
        theirs = found["Chronos-2"].scores["mase"] if "Chronos-2" in found else RECORDED_CHRONOS_MASE[task]
        ratios[task] = scores["mase"] / theirs
        shares = (cell(scores.get(name, nan), ".1%") for name in ("coverage", "totals coverage"))
        cpu = mean(cost["retrain"]["cpu"] for cost in costs)
        refused = f"{sum(not cost['train']['promoted'] for cost in costs)} of {len(costs)}"
        print_row(task, f"{scores['mase']:.3f}", f"{ratios[task]:.3f}", *shares, f"{cpu:.1f}", refused)

    print_header(variant, "Tasks run", "Geometric mean over Chronos-2's", "Worst")
    for group, names in GROUPS.items():
        if run := {name: ratios[name] for name in names if name in ratios}:
            worst, average = max(run, key=run.get), geometric_mean(run.values())
            print_row(group, f"{len(run)} of {len(names)}", f"{average:.3f}", f"{run[worst]:.3f} on {worst}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=[*GROUPS, *GROUPS["all"]], default=["all"])
    parser.add_argument("--forecasters", nargs="+", choices=FORECASTERS, default=[*PEERS, "Lastgood"])
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps forecasts and times for later runs")
    parser.add_argument("--report-only", action="store_true", help="run nothing, and print what the cache holds")
    options = parser.parse_args()
    names = dict.fromkeys(name for word in options.tasks for name in GROUPS.get(word, [word]))
    chosen = [tasks()[name] for name in names]
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        root = (options.cache or Path(scratch)).absolute()
        for forecaster in [] if options.report_only else options.forecasters:
            for task in chosen:
                if not run_missing(task, forecaster, folder_for(root, task, forecaster)):
                    failed.append(f"{forecaster} on {task.name}")
        results = {task.name: read_results(root, task) for task in chosen}
    print_accuracy(results)
    print_times(results)
    print_peer_ratios(results)
    for variant in VARIANTS:
        print_summary(results, variant)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
