"""A first ingest against pandas' `read_csv` and `to_sql`, and one more day on a long history against a short one.

python -m benchmarks.ingest [--stations 1000] [--repeats 3] [--stores sqlite postgres] [--parts first day]

Every run is a new process, imports included. The stations are simulated.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

LONG, SHORT = 730, 91
PIPELINE = """
source: {{path: {path}, time: time, series: station}}
checks: [{{column: cnt, min: 0}}]
model: {{target: cnt, features: [temp, rain]}}
"""
PANDAS = """
import sqlite3, sys
import pandas as pd
file, url, connect = sys.argv[1:]
if connect == "sqlite3":
    connection = sqlite3.connect(url.removeprefix("sqlite:///"))
else:
    import sqlalchemy
    connection = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
frame = pd.read_csv(file, parse_dates=["time"], dtype={"station": str})
frame.to_sql("rides", connection, index=False, chunksize=100_000)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(command: list[str], url: str) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"LASTGOOD_DATABASE_URL": url}, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def deliver(file: Path, stations: int, days: range) -> None:
    """In a process of its own: a child's peak memory counts from its parent's, so this one must stay small."""
    writer = multiprocessing.Process(target=_append_days, args=(file, stations, days))
    writer.start()
    writer.join()


def _append_days(file: Path, stations: int, days: range) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    size = np.random.default_rng(0).lognormal(1.5, 0.8, stations)
    names = pa.array([f"S{number:04}" for number in range(stations)] * 24)
    hour = np.repeat(np.arange(24), stations)
    shape = 0.2 + np.exp(-((hour - 8) ** 2) / 4) + np.exp(-((hour - 17) ** 2) / 6)
    with file.open("ab") as stream:
        stream.write(b"" if stream.tell() else b"time,station,temp,rain,cnt\n")
        for day in days:
            random = np.random.default_rng(day)
            temp = (12 - 9 * np.cos(day / 58) + random.normal(0, 2, len(hour))).round(1)
            rain = (random.random(24) < 0.1)[hour] * random.exponential(1, len(hour)).round(1)
            moments = np.datetime64("2022-01-01", "s") + (day * 24 + hour) * 3600
            columns = [moments, names, temp, rain, random.poisson(np.tile(size, 24) * shape / (1 + rain))]
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, list("abcde")), stream, options)


def new_home(home: Path, path: str) -> list[str]:
    """Returns the command that ingests in it."""
    (home / "pipelines").mkdir(parents=True)
    (home / "data").mkdir()
    (home / "pipelines/city.yaml").write_text(PIPELINE.format(path=path))
    return [str(Path(sys.executable).with_name("lastgood")), "--home", str(home), "ingest", "city"]


def report(title: str, costs: dict[str, list[Cost]]) -> None:
    """Medians, and each one's ratio to the first."""
    print(f"\n| {title} | Seconds | Ratio | CPU seconds | Ratio | Peak MB |\n|---|---|---|---|---|---|")
    medians = {
        name: (median(c.seconds for c in runs), median(c.cpu_seconds for c in runs)) for name, runs in costs.items()
    }
    first = next(iter(medians.values()))
    for name, (seconds, cpu) in medians.items():
        peak = max(cost.megabytes for cost in costs[name])
        print(f"| {name} | {seconds:.2f} | {seconds / first[0]:.2f} | {cpu:.2f} | {cpu / first[1]:.2f} | {peak:,.0f} |")
    sys.stdout.flush()


def first_ingest(folder: Path, store: str, new_url: Callable[[Path], str], stations: int, repeats: int) -> None:
    ours = new_home(folder, "data/rides.csv")
    deliver(file := folder / "data/rides.csv", stations, range(LONG))
    costs: dict[str, list[Cost]] = {}
    for _ in range(repeats):
        for connect in ["", "SQLAlchemy", *(["sqlite3"] if store == "sqlite" else [])]:
            with tempfile.TemporaryDirectory(dir=folder) as place:
                url = new_url(Path(place))
                command = [sys.executable, "-c", PANDAS, str(file), url, connect] if connect else ours
                costs.setdefault(f"pandas on {connect}" if connect else "Lastgood", []).append(measure(command, url))
    report(f"First ingest of {stations * LONG * 24:,} rows, {store}", costs)


def one_more_day(folder: Path, store: str, new_url: Callable[[Path], str], stations: int, repeats: int) -> None:
    for layout, path in (("a new file", "data"), ("a growing file", "data/rides.csv")):
        homes = {days: folder / f"{days} days" for days in (SHORT, LONG)}
        runs = {days: (new_home(home, path), new_url(home)) for days, home in homes.items()}
        for days, home in homes.items():
            deliver(home / "data/rides.csv", stations, range(days))
            measure(*runs[days])
        costs: dict[str, list[Cost]] = {}
        for more in range(repeats):
            for days, home in homes.items():
                file = home / (f"data/{more}.csv" if path == "data" else path)
                deliver(file, stations, range(days + more, days + more + 1))
                costs.setdefault(f"After {days} days", []).append(measure(*runs[days]))
        report(f"One more day in {layout}, {store}", costs)
        shutil.rmtree(folder)


def main(arguments: list[str] | None = None) -> None:
    parts = {"first": first_ingest, "day": one_more_day}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stations", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args(arguments)
    for store in options.stores:
        for part in options.parts:
            with ExitStack() as cleanup:
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / part
                parts[part](folder, store, _databases(store, cleanup), options.stations, options.repeats)


def _databases(store: str, cleanup: ExitStack) -> Callable[[Path], str]:
    """Something that makes an empty database, in the given folder if it is a file."""
    if store == "sqlite":
        return lambda place: f"sqlite:///{place}/store.db"
    from tests.support.databases import running_postgres

    server = cleanup.enter_context(running_postgres())
    return lambda place: server.new_database()


if __name__ == "__main__":
    main()
