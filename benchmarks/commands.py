"""Each command in a new process, and the loaded model's `predict`: on Washington, and at 10 and 100 times its size.

python -m benchmarks.commands [--runs 3] [--stations 10 100] [--only daily|predict]

The commands run in order in a new home, as a user would type them. Each simulated size is run once. `--only daily`
times just `score` and `forecast` on Washington, and `--only predict` just the loaded model of 100 simulated stations.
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
from benchmarks.measure import (
    NAME,
    Cost,
    lastgood,
    parser_for,
    print_header,
    print_row,
    print_side_by_side,
    run,
    typical,
    write_pipeline,
)
from tests.support.receivers import running_webhook

DAYS = 731
IMPORT_MLFLOW = "import mlflow"
# What any program pays that reads an alias from the home's registry, and then loads trees.
READ_ALIAS = 'import mlflow; mlflow.MlflowClient("sqlite:///.lastgood/mlflow.db").get_registered_model("case")'
LIBRARIES = {"MLflow reads an alias": READ_ALIAS, "the same, and import lightgbm": f"{READ_ALIAS}; import lightgbm"}
# Ours, what it is held against, and the most that ours divided by that should be.
PAIRS = [("--help", IMPORT_MLFLOW, 0.25), ("status", IMPORT_MLFLOW, 1.5), ("score, 366 days", "score, one day", 4)]
PAIRS += [("score, one day", IMPORT_MLFLOW, 1.3), ("forecast", IMPORT_MLFLOW, 1.3)]
PREDICT = """
import statistics, sys, time, timeit
import mlflow.pyfunc, pandas

mlflow.set_tracking_uri("sqlite:///.lastgood/mlflow.db")
model, rows = mlflow.pyfunc.load_model(sys.argv[1]), pandas.read_parquet("recent.parquet")
for clock in (time.perf_counter, time.process_time):
    print(statistics.median(timeit.repeat(lambda: model.predict(rows), timer=clock, number=1, repeat=5)))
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
    seconds, cpu_seconds = map(float, cost.output.split())
    return replace(cost, seconds=seconds, cpu_seconds=cpu_seconds)


def only_daily(home: Path, runs: int) -> None:
    case, costs = washington(home), defaultdict(list)
    write_pipeline(home, case.document)
    lastgood(home, f"train {NAME} --date {case.first}")
    for number in range(runs):
        for label, code in {IMPORT_MLFLOW: IMPORT_MLFLOW, **LIBRARIES}.items():
            costs[label].append(run(sys.executable, "-c", code, folder=home))
        costs["score"].append(lastgood(home, f"score {NAME} --date {case.first + timedelta(2 * number)}"))
        costs["forecast"].append(lastgood(home, f"forecast {NAME} --date {case.first + timedelta(2 * number + 2)}"))
    print_side_by_side("On Washington", costs)


def only_predict(home: Path, stations: int = 100, days: int = 120) -> None:
    write_pipeline(home, city.document("rides.csv"))
    city.deliver(city.simulate(stations, days + 1), range(days + 1), home / "rides.csv")
    lastgood(home, f"train {NAME} --date {city.day(days)}")
    lastgood(home, f"export {NAME} data --out data.parquet")
    cost = predict(home, "rides", city.day(days))
    print(f"`predict` for {stations} stations takes {cost.seconds:.3f} s, and {cost.cpu_seconds:.3f} s of CPU.")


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
    parser.add_argument("--only", choices=["daily", "predict"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.only == "daily":
            return only_daily(Path(folder), options.runs)
        if options.only == "predict":
            return only_predict(Path(folder))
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
    return None


if __name__ == "__main__":
    main()
