"""`lastgood up` beside `airflow standalone` with `mlflow server`.

python -m benchmarks.up [--runs 3] [--idle 30]
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.measure import parser_for, print_header, print_row
from benchmarks.tutorial import stacks

SETTLE_SECONDS = 30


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


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--idle", type=int, default=30, help="seconds over which idle CPU is measured")
    options = parser.parse_args()
    ours, theirs = (serving(start, options.runs, options.idle) for start in (stacks.lastgood, stacks.tutorial))
    print_header("", "lastgood up", "Tutorial stack", "Ratio")
    for label in ours:
        print_row(label, f"{ours[label]:.2f}", f"{theirs[label]:.2f}", f"{theirs[label] / ours[label]:.2f}")


if __name__ == "__main__":
    main()
