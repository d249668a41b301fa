"""Every command on Washington, each in a new process, and the loaded model's `predict`.

python -m benchmarks.commands [--runs 3]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from statistics import median

from benchmarks.accuracy_runs import NAME, print_row, write_pipeline
from benchmarks.tutorial.stacks import BIN, washington

FEATURES = ["season", "holiday", "workingday", "weathersit", "temp", "atemp", "hum", "windspeed"]
IMPORT_MLFLOW = "import mlflow"
COMMANDS = {
    "--help": "--help",
    "status": "status",
    "history": f"history {NAME}",
    "ingest, nothing new": f"ingest {NAME}",
    "train": f"train {NAME} --date 2012-01-08",
    "score, one day": f"score {NAME} --date 2012-06-01",
    "score, 366 days": f"score {NAME} --date 2012-01-01 --to 2012-12-31",
    "forecast": f"forecast {NAME} --date 2012-06-01",
    "rollback": f"rollback {NAME}",
    "export data": f"export {NAME} data",
    "report": f"report {NAME}",
}
# Ours, what it is held against, and the most that ours divided by that should be.
PAIRS = [("--help", IMPORT_MLFLOW, 0.25), ("status", IMPORT_MLFLOW, 1.5), ("score, 366 days", "score, one day", 4)]


def cost(call: list[str | Path], folder: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    start = time.perf_counter()
    with subprocess.Popen(call, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{call} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def lastgood(words: str) -> list[str | Path]:
    return [BIN / "lastgood", "--home", ".", *words.split()]


def prepare(home: Path) -> None:
    """Two versions, and a month of scores."""
    source = {"path": str(washington()), "time": ["dteday", "hr"]}
    write_pipeline(home, {"source": source, "model": {"target": "cnt", "features": FEATURES}, "gate": False})
    cost(lastgood(f"train {NAME} --date 2011-12-01"), home)
    cost(lastgood(f"score {NAME} --date 2011-12-01 --to 2011-12-30"), home)
    cost(lastgood(f"train {NAME} --date 2012-01-01"), home)


def predict_seconds(home: Path) -> float:
    import mlflow.pyfunc
    import pandas as pd

    cost(lastgood(f"export {NAME} data --out rows.parquet"), home)
    rows = pd.read_parquet(home / "rows.parquet", columns=["time", *FEATURES, "cnt"])
    rows = rows[rows["time"].between("2012-04-20", "2012-06-02", inclusive="left")]
    rows = rows.assign(cnt=rows["cnt"].where(rows["time"] < "2012-06-01"))
    mlflow.set_tracking_uri(f"sqlite:///{home}/.lastgood/mlflow.db")
    model = mlflow.pyfunc.load_model(f"models:/{NAME}@production")
    return median(timeit.repeat(lambda: model.predict(rows), number=1, repeat=21))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args(arguments).runs
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    calls = {IMPORT_MLFLOW: [sys.executable, "-c", IMPORT_MLFLOW]}
    calls |= {label: lastgood(words) for label, words in COMMANDS.items()}
    seconds = {}
    print("| Command | Median s | Peak MB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        home, saved = Path(folder) / "home", Path(folder) / "saved"
        home.mkdir()
        prepare(home)
        shutil.copytree(home, saved)
        for label, call in calls.items():
            costs = []
            for _ in range(runs):
                costs.append(cost(call, home))
                shutil.rmtree(home)
                shutil.copytree(saved, home)
            seconds[label] = median(one[0] for one in costs)
            print_row(label, f"{seconds[label]:.2f}", f"{max(one[1] for one in costs):.0f}")
        print_row("predict, one day from the loaded model", f"{predict_seconds(home):.3f}", "")
    print("\n| Ours | Against | Share of its time | Target |\n|---|---|---|---|")
    for ours, theirs, target in PAIRS:
        print_row(ours, theirs, f"{seconds[ours] / seconds[theirs]:.2f}", target)


if __name__ == "__main__":
    main()
