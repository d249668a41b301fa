"""Weekly and daily runs under the real scheduler, from trigger to finish, beside the tutorial stack.

    python -m benchmarks.dags [--runs 3] [--stacks forecast tuned ...] [--no-busy]

Before each run the source file grows by that week or day. Every daily run writes its predictions to a CSV
file. Each stack's first runs warm it, and are not counted.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.measure import parser_for, print_header, print_row
from benchmarks.tutorial import stacks
from lastgood_core.calendar import DAY

STACKS = {
    "plain": stacks.lastgood,
    "forecast": partial(stacks.lastgood, recipe="forecast"),
    "tutorial": stacks.tutorial,
    "tuned": partial(stacks.tutorial, tuned=True),
}
FIRST_SUNDAY = date(2012, 7, 1)
# The work, ours, what it is held against, and the least that their time divided by ours should be.
PAIRS = [
    ("weekly", "plain", "tutorial", 3),
    ("weekly", "plain", "tuned", None),
    ("daily", "plain", "tutorial", 4),
    ("daily", "plain", "tuned", 4),
    ("weekly", "forecast", "tuned", 2),
    ("daily", "forecast", "tuned", 6),
    ("weekly", "forecast", "tutorial", 1),
    ("daily", "forecast", "tutorial", None),
    ("weekly", "plain, busy core", "plain", 0.5),
    ("daily", "plain, busy core", "plain", 0.5),
    ("weekly", "forecast, busy core", "forecast", 0.5),
    ("daily", "forecast, busy core", "forecast", 0.5),
]


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float = 0


class Calendar:
    """Triggers one stack's runs on ever later days."""

    def __init__(self, stack: stacks.Stack) -> None:
        self.stack, self.airflow, self.today = stack, stack.client(), FIRST_SUNDAY - 7 * DAY
        time.sleep(5)
        for dag_id in ("bike_train", "bike_score"):
            for scheduled in self.airflow.runs(dag_id):
                self.airflow.finish(scheduled)

    def run(self, work: str, *, watch_memory: bool = False) -> Cost:
        self.today += 7 * DAY if work == "weekly" else DAY
        stacks.deliver(self.stack.folder, str(self.today - DAY))
        dag_id, day = ("bike_train", self.today) if work == "weekly" else ("bike_score", self.today - DAY)
        output = self.stack.folder / stacks.OUTPUT
        written_before = output.read_bytes() if output.exists() else b""
        time.sleep(2.3)
        cpu, peak, started = self.stack.cpu_seconds(), 0.0, datetime.now(UTC)
        run = self.airflow.trigger(dag_id, date=str(day))
        while (described := self.airflow.get(run.path))["state"] not in ("success", "failed"):
            peak = max(peak, self.stack.megabytes()) if watch_memory else 0
            time.sleep(0.1 if watch_memory else 0.5)
        states = self.airflow.states(run)
        if described["state"] != "success" or states["train" if work == "weekly" else "check"] != "success":
            causes = [self.airflow.failure(run, task) for task, state in states.items() if state == "failed"]
            sys.exit(f"{dag_id} for {day} did not do its work: {states} {' '.join(causes)}")
        if work == "daily" and output.read_bytes() == written_before:
            sys.exit(f"{dag_id} for {day} did not write {output.name}.")
        seconds = (datetime.fromisoformat(described["end_date"]) - started).total_seconds()
        return Cost(seconds, self.stack.cpu_seconds() - cpu, peak)

    def typical(self, work: str, runs: int) -> Cost:
        # Reading memory slows a run down, so it is done on the one that is not counted.
        peak = self.run(work, watch_memory=True).megabytes
        costs = [self.run(work) for _ in range(runs)]
        return Cost(median(cost.seconds for cost in costs), median(cost.cpu_seconds for cost in costs), peak)


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(name: str, runs: int, busy: bool) -> dict[tuple[str, str], Cost]:
    with tempfile.TemporaryDirectory() as folder:
        stacks.deliver(Path(folder), str(FIRST_SUNDAY - 8 * DAY))
        with STACKS[name](Path(folder)) as stack:
            calendar = Calendar(stack)
            costs = {(work, name): calendar.typical(work, runs) for work in ("weekly", "daily")}
            if busy and name in ("plain", "forecast"):
                with busy_core():
                    costs |= {
                        (work, f"{name}, busy core"): calendar.typical(work, runs) for work in ("weekly", "daily")
                    }
    return costs


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--stacks", nargs="+", choices=STACKS, default=list(STACKS))
    parser.add_argument("--busy", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    costs: dict[tuple[str, str], Cost] = {}
    print_header("Run", "Stack", "Median s", "CPU s", "Peak MB")
    for name in options.stacks:
        for (work, label), cost in measure(name, options.runs, options.busy).items():
            costs[work, label] = cost
            print_row(work, label, f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.megabytes:.0f}")
    print_header("Run", "Ours", "Against", "Times as fast", "Target")
    for work, ours, theirs, target in PAIRS:
        if (work, ours) in costs and (work, theirs) in costs:
            ratio = costs[work, theirs].seconds / costs[work, ours].seconds
            print_row(work, ours, theirs, f"{ratio:.2f}", target or "")


if __name__ == "__main__":
    main()
