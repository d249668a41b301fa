"""Each command in a new process, and the loaded model's `predict`: on Washington, and at 10 and 100 times its size.

python -m benchmarks.commands [--runs 3] [--stations 10 100]

The commands run in order in a new home, as a user would type them. Each simulated size is run once.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks import city
from benchmarks.cases import washington
from benchmarks.measure import NAME, Cost, lastgood, parser_for, print_header, print_row, run, typical, write_pipeline
from tests.support.receivers import running_webhook

DAYS = 731
IMPORT_MLFLOW = "import mlflow"
# Ours, what it is held against, and the most that ours divided by that should be.
PAIRS = [("--help", IMPORT_MLFLOW, 0.25), ("status", IMPORT_MLFLOW, 1.5), ("score, 366 days", "score, one day", 4)]
PREDICT = """
import statistics, sys, timeit
import mlflow.pyfunc, pandas

mlflow.set_tracking_uri("sqlite:///.lastgood/mlflow.db")
model, rows = mlflow.pyfunc.load_model(sys.argv[1]), pandas.read_parquet("recent.parquet")
print(statistics.median(timeit.repeat(lambda: model.predict(rows), number=1, repeat=11)))
"""


def commands(document: dict, first: date) -> Iterator[tuple[str, str]]:
    """The year before `first` is learned from, and the 366 days from it are scored."""

    def day(offset: int) -> date:
        return first + timedelta(offset)

    yield "--help", "--help"
    yield "ingest, first", f"ingest {NAME}"
    yield "ingest, nothing new", f"ingest {NAME}"
    yield "train, first", f"train {NAME} --date {day(-7)}"
    yield "train", f"train {NAME} --date {first}"
    yield "score, one day", f"score {NAME} --date {day(-1)}"
    yield "forecast", f"forecast {NAME} --date {day(366)}"
    yield "score, 366 days", f"score {NAME} --date {first} --to {day(365)}"
    yield from ((name, f"{name} {NAME}") for name in ("status", "history", "report", "ack", "rollback", "resume"))
    yield "promote", f"promote {NAME} 2"
    yield "notify --test", f"notify {NAME} --test"
    yield "replay, a week", f"replay {NAME} --from {first} --to {day(6)}"
    yield from ((f"export {table}", f"export {NAME} {table} --out {table}.csv") for table in ("data", "forecasts"))
    yield "export data as Parquet", f"export {NAME} data --out data.parquet"
    yield "doctor", "doctor"
    yield "prune", f"prune {NAME} --yes"
    yield "ingest --undo", f"ingest {NAME} --undo"
    yield "init", f"init {document['source']['path']} --name other --target {document['model']['target']}"


def predict(home: Path, target: str, day: date) -> Cost:
    """One day, behind 42 of history."""
    rows = pd.read_parquet(home / "data.parquet")
    days = rows["time"].dt.tz_localize(None).dt.normalize() - pd.Timestamp(day)
    rows[target] = rows[target].where(days < timedelta(0))
    rows[days.between(timedelta(-42), timedelta(0))].to_parquet(home / "recent.parquet")
    cost = run(sys.executable, "-c", PREDICT, f"models:/{NAME}@production", folder=home)
    return replace(cost, seconds=float(cost.output))


def measure(document: dict, first: date, runs: int) -> dict[str, Cost]:
    costs = defaultdict(list)
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder, running_webhook() as webhook:
            home = Path(folder)
            write_pipeline(home, document | {"alerts": {"notify": [webhook.url]}})
            costs[IMPORT_MLFLOW].append(run(sys.executable, "-c", IMPORT_MLFLOW))
            for label, words in commands(document, first):
                costs[label].append(lastgood(home, words))
            costs["predict, one day"].append(predict(home, document["model"]["target"], first))
    return {label: typical(each) for label, each in costs.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--stations", type=int, nargs="*", default=[10, 100])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        case = washington(Path(folder))
        sizes = {"Washington": (real := measure(case.document, case.first, options.runs))}
        for stations in options.stations:
            file = Path(folder) / f"{stations}.csv"
            city.deliver(city.simulate(stations, DAYS, seed=stations), range(DAYS), file)
            sizes[f"{stations} simulated stations"] = measure(city.document(str(file)), city.day(DAYS - 366), 1)
    print_header("Command", *sizes)
    for label in real:
        print_row(label, *(f"{one[label].seconds:.2f} s, {one[label].megabytes:,.0f} MB" for one in sizes.values()))
    print_header("On Washington", "Against", "Ratio", "Target")
    for ours, theirs, target in PAIRS:
        print_row(ours, theirs, f"{real[ours].seconds / real[theirs].seconds:.2f}", target)


if __name__ == "__main__":
    main()
