"""What the benchmarks share: running a command in a process of its own, and printing what it cost."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import yaml

BIN = Path(sys.executable).parent
NAME = "case"
# A process's peak memory counts from its parent's size, so a small parent stands between it and the benchmark.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss / 1024} {usage.ru_utime + usage.ru_stime}", end="")
sys.exit(status != 0)
"""

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", AWS_EC2_METADATA_DISABLED="true")
# A benchmark's versions and rows must never reach a team's servers.
for _name in ("LASTGOOD_DATABASE_URL", "LASTGOOD_ENV", "MLFLOW_TRACKING_URI"):
    os.environ.pop(_name, None)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    output: str = ""
    cpu_seconds: float = 0.0

    @property
    def json(self) -> dict[str, Any]:
        return json.loads(self.output)


def run(*command: object, folder: Path | None = None, **environment: str) -> Cost:
    call = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(call, cwd=folder, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed.\n{done.stdout[-1000:]}\n{done.stderr[-2000:]}")
    output, _, figures = done.stdout.rpartition("\n")
    seconds, megabytes, cpu_seconds = map(float, figures.split())
    return Cost(seconds, megabytes, output, cpu_seconds)


def lastgood(home: Path, words: str, **environment: str) -> Cost:
    return run(BIN / "lastgood", "--home", home, "--json", *words.split(), folder=home, **environment)


def write_pipeline(home: Path, document: dict[str, Any]) -> None:
    (home / "pipelines").mkdir(parents=True, exist_ok=True)
    (home / "pipelines" / f"{NAME}.yaml").write_text(yaml.safe_dump(document))


def typical(costs: Sequence[Cost]) -> Cost:
    """The median time, and the highest peak."""
    seconds, cpu_seconds = median(cost.seconds for cost in costs), median(cost.cpu_seconds for cost in costs)
    return Cost(seconds, max(cost.megabytes for cost in costs), costs[0].output, cpu_seconds)


def parser_for(usage: str | None, runs: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=runs)
    return parser


def print_header(*cells: object) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_side_by_side(title: str, costs: Mapping[str, Sequence[Cost]]) -> None:
    """Each one's median, and its ratio to the first one's."""
    print_header(title, "Median s", "Ratio", "Each run, s", "CPU s", "Peak MB")
    first = typical(next(iter(costs.values()))).seconds
    for label, runs in costs.items():
        cost, each = typical(runs), ", ".join(f"{one.seconds:.3g}" for one in runs)
        cpu = f"{cost.cpu_seconds:.3g}" if cost.cpu_seconds else ""
        print_row(label, f"{cost.seconds:.3g}", f"{cost.seconds / first:.2f}", each, cpu, f"{cost.megabytes:,.0f}")
