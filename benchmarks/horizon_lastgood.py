"""Lastgood's side of `benchmarks.horizons`: one task through the command line, with the defaults and the gate.

python -m benchmarks.horizon_lastgood TASK VARIANT HOME OUT

All commands run in this process, so that their times leave out start-up, as the peers' do. It writes what a peer
writes. A retrain that the gate refuses leaves the version before it to forecast.
"""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import mlflow
import numpy as np
import pandas as pd
import yaml

from benchmarks.horizon_tasks import DECILES, KEY, VARIANTS, Task, tasks
from benchmarks.measure import NAME, write_pipeline
from benchmarks.peers.origins import QUANTILES, timed
from lastgood.cli.main import run


def command(home: Path, *words: object) -> dict[str, Any]:
    with redirect_stdout(io.StringIO()) as output:
        try:
            run(["--home", str(home), "--json", *map(str, words)])
        except SystemExit as ended:
            if ended.code:
                sys.exit(f"lastgood {' '.join(map(str, words))} failed.")
    return json.loads(output.getvalue())


def warm_up(home: Path) -> None:
    """Trains another, small pipeline, so that no timed retrain pays for imports or for creating the registry."""
    days = pd.date_range("2024-01-01", periods=70)
    sales = np.random.default_rng(0).poisson(50 + 20 * days.day_of_week)
    pd.DataFrame({"time": days, "sales": sales}).to_csv(home / "warm-up.csv", index=False)
    document = {"source": {"path": "warm-up.csv", "time": "time"}, "model": {"target": "sales"}}
    (home / "pipelines" / "warm-up.yaml").write_text(yaml.safe_dump(document))
    command(home, "train", "warm-up", "--date", "2024-03-11")


def exported(home: Path, table: str) -> pd.DataFrame:
    command(home, "export", NAME, table, "--out", home / f"{table}.parquet")
    return pd.read_parquet(home / f"{table}.parquet")


def issued(task: Task, home: Path, table: str, origin: str) -> pd.DataFrame:
    rows = exported(home, table)
    rows = rows.assign(time=pd.to_datetime(rows["time"], utc=True).dt.tz_localize(None))
    return rows[rows["time"].isin(task.times(origin))].filter([*KEY, "prediction", *QUANTILES])


def time_loaded_version(task: Task, home: Path, origin: str, costs: dict) -> None:
    """Times production's answer to the history that it asks for and the horizon's rows, whose targets are empty."""
    mlflow.set_tracking_uri(command(home, "status", NAME)["tracking_uri"])
    folder = Path(mlflow.artifacts.download_artifacts(f"models:/{NAME}@production", dst_path=str(home / "version")))
    model = mlflow.pyfunc.load_model(str(folder))
    lookback = pd.Timedelta(days=json.loads((folder / "description.json").read_text())["lookback_days"])
    times, rows = task.times(origin).tz_localize("UTC"), exported(home, "data")
    rows = rows[rows["time"].between(times[0] - lookback, times[-1])]
    rows = rows.assign(target=rows["target"].where(rows["time"] < times[0]))
    with timed(costs, "forecast"):
        answer = model.predict(rows)
    if len(answer) < (due := (rows["time"] >= times[0]).sum()):
        sys.exit(f"The loaded version forecast {len(answer):,} of {due:,} rows.")


def main(task: Task, variant: str, home: Path, out: Path) -> None:
    model = {"target": "target", "features": task.features, "horizon": task.horizon, "quantiles": [*DECILES.values()]}
    model |= VARIANTS[variant] | ({"totals": ["all"]} if task.has_totals else {})
    write_pipeline(home, {"source": {"path": task.file, "time": "time", "series": "series"}, "model": model})
    warm_up(home)
    command(home, "ingest", NAME)
    for origin in task.origins:
        costs = {}
        with timed(costs, "retrain"):
            costs["train"] = command(home, "train", NAME, "--date", origin)
        print(f"{origin}: {costs['retrain']['cpu']:.1f} s of CPU. {costs['train']['reason']}", flush=True)
        command(home, "forecast", NAME, "--date", origin)
        issued(task, home, "forecasts", origin).to_parquet(out / f"{origin}.parquet", index=False)
        if task.has_totals:
            issued(task, home, "totals", origin).to_parquet(out / f"{origin}.totals.parquet", index=False)
        if origin == task.origins[-1]:
            time_loaded_version(task, home, origin, costs)
        (out / f"{origin}.json").write_text(json.dumps(costs))


if __name__ == "__main__":
    main(tasks()[sys.argv[1]], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
