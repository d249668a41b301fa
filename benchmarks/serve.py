"""Requests a second of `lastgood serve` and of `mlflow models serve`, on one classifier of simulated timed rows.

python -m benchmarks.serve [--runs 3] [--seconds 5]

Each server is one process on loopback, with its default settings. Every request is a POST of JSON records on a
connection that is kept alive. Lastgood records every prediction, and MLflow none.
"""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import psutil

from benchmarks.measure import BIN, NAME, lastgood, parser_for, print_header, print_row, write_pipeline

CASES = ((1, 1), (1, 8), (1000, 1), (1000, 8))  # rows in a request, and clients
NUMBERS = [f"x{number}" for number in range(8)]


def simulate(first: str, days: int, count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.normal(size=(count, len(NUMBERS))).round(4), columns=NUMBERS)
    rows["plan"], rows["region"] = random.choice(["free", "plus", "pro"], count), random.choice(list("nesw"), count)
    times = pd.Timestamp(first) + pd.to_timedelta(np.sort(random.integers(days * 86400, size=count)), unit="s")
    odds = rows["x0"] * rows["x1"] + np.sin(2 * rows["x2"]) + (rows["plan"] == "free") - rows["x3"]
    labels = np.where(odds > random.logistic(size=count), "yes", "no")
    return rows.assign(id=[f"c{seed}-{number}" for number in range(count)], time=times.astype(str), left=labels)


@contextmanager
def running(command: str, home: Path, health: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"PATH": f"{BIN}:{os.environ['PATH']}", "MLFLOW_TRACKING_URI": f"sqlite:///{home}/.lastgood/mlflow.db"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = [*command.split(), "--host", "127.0.0.1", "--port", str(port)]
    process = subprocess.Popen(words, cwd=home, env=os.environ | settings, **quiet)
    try:
        while process.poll() is None:
            with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", health)
                connection.getresponse()
                break
            time.sleep(0.5)
        yield port
    finally:
        for one in [*psutil.Process(process.pid).children(recursive=True), process]:
            one.terminate()
        process.wait()


def post(connection: http.client.HTTPConnection, path: str, body: bytes) -> bytes:
    connection.request("POST", path, body, {"Content-Type": "application/json"})
    content = (answer := connection.getresponse()).read()
    if answer.status != 200:
        raise SystemExit(f"{path} answered {answer.status}: {content[:500]!r}")
    return content


def rate(port: int, path: str, body: bytes, clients: int, seconds: float) -> float:
    started = time.perf_counter()

    def client(_: int) -> int:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            done = 0
            while time.perf_counter() < started + seconds:
                post(connection, path, body)
                done += 1
        return done

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(client, range(clients))) / (time.perf_counter() - started)


def main(home: Path, runs: int, seconds: float) -> None:
    model = {"target": "left", "task": "classification", "features": [*NUMBERS, "plan", "region"]}
    write_pipeline(home, {"source": {"path": "rows.csv", "time": "time", "key": "id"}, "model": model})
    simulate("2024-01-01", 90, 20_000, seed=0).to_csv(home / "rows.csv", index=False)
    lastgood(home, f"train {NAME} --date 2024-04-01")
    new = simulate("2024-04-01", 1, 1000, seed=1).drop(columns="left").to_dict("records")
    mlflow = f"mlflow models serve -m models:/{NAME}@production --env-manager local"
    with running("lastgood serve", home, "/health") as ours, running(mlflow, home, "/ping") as theirs:
        print_header("Rows", "Clients", "Lastgood, requests/s", "MLflow, requests/s", "Ratio")
        for rows, clients in CASES:
            calls = [
                (ours, f"/{NAME}/predict", json.dumps({"rows": new[:rows]}).encode()),
                (theirs, "/invocations", json.dumps({"dataframe_records": new[:rows]}).encode()),
            ]
            first, second = (json.loads(post(http.client.HTTPConnection("127.0.0.1", p), *rest)) for p, *rest in calls)
            chances = [[row["probability_yes"] for row in some] for some in (first["rows"], second["predictions"])]
            if not np.allclose(*chances) or first["recorded"] != rows:
                raise SystemExit("The two servers disagree, or Lastgood did not record.")
            rates = [[rate(*call, clients, seconds) for call in calls] for _ in range(runs)]
            own, other = map(median, zip(*rates, strict=True))
            print_row(f"{rows:,}", clients, f"{own:.0f}", f"{other:.0f}", f"{own / other:.1f}")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder).resolve(), options.runs, options.seconds)
