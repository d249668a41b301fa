"""The features beyond a plain forecast, through the command line, the Python API and HTTP, on simulated data.

python -m benchmarks.commands_features [--cases shapes horizon own rows] [--scales 1 20] [--keep FOLDER]

A command is a new process. The API's calls share one that has its imports, as a notebook does. A request's CPU time is
the server's. Each is run once. At scale 1 there are 50 series for 400 days, or 15,000 rows to classify.
"""

import argparse
import http.client
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import lastgood as library
from benchmarks import chain, serve
from benchmarks.measure import NAME, lastgood, print_header, print_row, write_pipeline

SERIES, DAYS, ROWS = 50, 400, 15_000
SALES = {"time": "date", "series": ["store", "item"]}
MODEL = {"target": "units", "features": ["price", "promotion"]}
OWN_CODE = """
def prepare(rows):
    return rows.assign(discount=rows["price"] * rows["promotion"])

class Average:
    def fit(self, history):
        self.means = history.groupby("series")["units"].mean()

    def predict(self, history, future):
        return future["series"].map(self.means).fillna(0)
"""


@dataclass(frozen=True)
class Timer:
    """Runs something in its home, and prints a row of the table."""

    home: Path

    def command(self, words: str, label: str = "") -> None:
        cost = lastgood(self.home, words.replace("NAME", NAME))
        self._print(label or f"`{words}`", "command", cost.seconds, cost.cpu_seconds, f"{cost.megabytes:,.0f}")

    def call(self, method: str, *arguments: object, label: str = "", **options: object) -> object:
        with self._timing(label or f"`{method}`", "Python", time.process_time):
            return getattr(library.open_pipeline(NAME, self.home), method)(*arguments, **options)

    @contextmanager
    def serving(self) -> Iterator[Callable[..., None]]:
        with serve.running("lastgood serve", self.home, "/health") as port:
            [server] = psutil.Process().children()

            def request(label: str, route: str, rows: pd.DataFrame | None = None) -> None:
                body = None if rows is None else f'{{"rows": {rows.to_json(orient="records", date_format="iso")}}}'
                with (
                    closing(http.client.HTTPConnection("127.0.0.1", port)) as connection,
                    self._timing(label, "HTTP", lambda: sum(server.cpu_times()[:2])),
                ):
                    connection.request("POST" if body else "GET", f"/{NAME}/{route}", body)
                    content = connection.getresponse().read()
                if not json.loads(content).get("rows"):
                    raise SystemExit(f"{route} answered {content[:500]!r}")

            yield request

    @contextmanager
    def _timing(self, label: str, through: str, cpu: Callable[[], float]) -> Iterator[None]:
        wall, used = time.perf_counter(), cpu()
        yield
        self._print(label, through, time.perf_counter() - wall, cpu() - used, "")

    def _print(self, label: str, through: str, seconds: float, cpu_seconds: float, megabytes: str) -> None:
        print_row(label, through, f"{seconds:.2f}", f"{cpu_seconds:.2f}", megabytes)


def sales(scale: int) -> list[pd.DataFrame]:
    return list(chain.simulate(SERIES * scale, DAYS + 2 * chain.HORIZON, seed=scale))


def shapes(folder: Path, scale: int) -> None:
    """The first ingest of each, and for a growing file the next day's."""
    days = sales(scale)[:DAYS]
    rows = pd.concat(days, ignore_index=True)

    def home(name: str, source: dict, model: dict = MODEL) -> Timer:
        write_pipeline(folder / name, {"source": SALES | {"path": "data"} | source, "model": model})
        (folder / name / "data").mkdir()
        return Timer(folder / name)

    def daily_files(label: str, ending: str, write: Callable[[pd.DataFrame, Path], object]) -> None:
        timer = home(label, {})
        for number, day in enumerate(days):
            write(day, timer.home / f"data/{number:03}.{ending}")
        timer.command("ingest NAME", f"`ingest`, {DAYS} files: {label}")

    daily_files("CSV", "csv", lambda day, file: day.to_csv(file, index=False))
    daily_files("decimal commas", "csv", lambda day, file: day.to_csv(file, index=False, sep=";", decimal=","))
    daily_files("NA cells", "csv", lambda day, file: day.replace({"units": {3: None}}).to_csv(file, na_rep="NA"))
    daily_files("Parquet", "parquet", lambda day, file: day.to_parquet(file))
    for ending, write in {
        "csv": lambda some, file: some.to_csv(file, index=False),
        "parquet": lambda some, file: some.to_parquet(file, row_group_size=100_000),
        "jsonl": lambda some, file: some.to_json(file, orient="records", lines=True, date_format="iso"),
    }.items():
        timer = home(f"one {ending}", {"path": f"data/sales.{ending}"})
        for label, some in (("first", rows[: -len(days[-1])]), ("a day more", rows)):
            write(some, timer.home / f"data/sales.{ending}")
            timer.command("ingest NAME", f"`ingest`, one .{ending} file, {label}")
    timer.command("ingest NAME --undo")

    timer = home("wide", {"layout": "wide", "series": "series"}, {"target": "units"})
    wide = rows.pivot(index=["store", "item"], columns="date", values="units").rename(columns=lambda day: day.date())
    wide.set_axis(wide.index.map("-".join)).rename_axis("series").to_csv(timer.home / "data/wide.csv")
    timer.command("init data/wide.csv --name other --target units", "`init`, a column for each date")
    timer.command("ingest NAME", "`ingest`, a column for each date")

    timer = home("events", {"frequency": "1d", "aggregate": {"orders": "count"}}, {"target": "orders"})
    events = rows.loc[rows.index.repeat(rows["units"].astype(int)), ["date", "store", "item", "price"]]
    events["date"] += pd.to_timedelta(np.random.default_rng(0).integers(86_400, size=len(events)), unit="s")
    events.sort_values("date").to_csv(timer.home / "data/log.csv", index=False)
    timer.command("ingest NAME", "`ingest`, a log of events")


def horizon(home: Path, scale: int) -> None:
    """Four weeks ahead, with a join, quantiles, holidays, totals, slices and two outputs."""
    days, first, timer = sales(scale), chain.day(DAYS), Timer(home)
    join = {"plan": {"path": "plan.parquet", "time": "date", "on": ["store", "item"]}}
    model = MODEL | {"horizon": "28d", "quantiles": [0.1, 0.9], "holidays": "US", "totals": ["store", "all"]}
    outputs = [{"path": "out/{date}.parquet"}, {"url": "sqlite:///warehouse.db", "table": "forecast"}]
    source = SALES | {"path": "sales", "join": join}
    write_pipeline(home, {"source": source, "model": model, "gate": {"slices": ["store"]}, "outputs": outputs})
    chain.deliver([day.drop(columns="units") for day in days], home / "plan.parquet")
    sold = [day.drop(columns=["price", "promotion"]) for day in days]
    chain.deliver(sold[: DAYS + 8], home / "sales/sold.parquet")
    timer.command("ingest NAME")
    timer.command(f"train NAME --date {first}")
    timer.command(f"forecast NAME --date {first}")
    timer.command(f"score NAME --date {first}")
    timer.call("status", label="`status`, with the imports")
    timer.call("score", chain.day(DAYS + 1), chain.day(DAYS + 7), label="`score`, a week")
    timer.call("forecast", chain.day(DAYS + 8))
    timer.call("predict", date=chain.day(DAYS + 8))
    for table in ("data", "forecasts", "totals", "leads"):
        timer.call("table", table, label=f"`table`, {table}")
    timer.call("status")
    timer.command("export NAME forecasts --out forecasts.csv")
    timer.command("report NAME")
    with timer.serving() as request:
        for attempt in ("first", "again"):
            request(f"one series' forecast, {attempt}", "forecast?series=S0/I00000")
            request(f"all forecasts, {attempt}", "forecast")
            what_if = days[DAYS + 8].rename(columns={"date": "time"}).drop(columns="units").assign(promotion=1)
            request(f"what if, one series, {attempt}", "predict", what_if[:1])
        request("what if, all series", "predict", what_if)


def own(home: Path, scale: int) -> None:
    """Candidates with the user's estimator, features and recipe, a trial, and approval."""
    candidates = [
        {"name": "ridge", "estimator": "sklearn.linear_model.Ridge", "prepare": "mine.py:prepare"},
        {"name": "average", "recipe": "mine.py:Average"},
    ]
    model, timer = MODEL | {"horizon": "7d"}, Timer(home)
    document = {"source": SALES | {"path": "sales.parquet"}, "gate": {"approval": True}}
    write_pipeline(home, document | {"model": model | {"candidates": candidates}})
    (home / "pipelines/mine.py").write_text(OWN_CODE)
    chain.deliver(sales(scale), home / "sales.parquet")
    timer.command(f"train NAME --date {chain.day(DAYS)}", "`train`, two candidates")
    timer.command("approve NAME")
    timer.command(f"score NAME --date {chain.day(DAYS)}")
    timer.call("status", label="`status`, with the imports")
    timer.call("predict", date=chain.day(DAYS + 1))
    write_pipeline(home, document | {"model": model | {"estimator": "sklearn.linear_model.Ridge"}})
    timer.call("try_settings", {"model.params.alpha": 30}, chain.day(DAYS + 7))
    timer.call("train", chain.day(DAYS + 7), label="`train`, Ridge, against production")
    timer.call("score", chain.day(DAYS + 7), label="`score`, beside any challenger")


def rows(home: Path, scale: int) -> None:
    """A classifier whose labels come a week late, in files of their own."""
    table, timer = serve.simulate("2024-01-01", 120, ROWS * scale, seed=scale), Timer(home)
    model = {"target": "left", "task": "classification", "features": [*serve.NUMBERS, "plan", "region"]}
    write_pipeline(home, {"source": {"path": "data", "time": "time", "key": "id", "delay": "7d"}, "model": model})
    (home / "data").mkdir()

    def deliver(some: pd.DataFrame) -> None:
        for day, part in some.groupby(some["time"].str[:10]):
            part.drop(columns="left").to_csv(home / f"data/{day}.csv", index=False)
            part[["id", "left"]].to_csv(home / f"data/{day}-labels.csv", index=False)

    deliver(table[table["time"] < "2024-04-29"])
    timer.command("ingest NAME", "`ingest`, 238 files")
    deliver(last := table[table["time"] >= "2024-04-29"])
    timer.command("ingest NAME", "`ingest`, a day more")
    timer.command("train NAME --date 2024-04-07")
    timer.command("score NAME --date 2024-04-08")
    timer.call("status", label="`status`, with the imports")
    timer.call("score", "2024-04-09", "2024-04-22", label="`score`, two weeks")
    timer.call("predict", table.drop(columns="left"), label="`predict`, all rows")
    for name in ("forecasts", "drift"):
        timer.call("table", name, label=f"`table`, {name}")
    timer.command("report NAME")
    with timer.serving() as request:
        for label, some in (("one row, first", last[:1]), ("one row, again", last[1:2]), ("a day's rows", last)):
            request(label, "predict", some.drop(columns="left"))


CASES = {case.__name__: case for case in (shapes, horizon, own, rows)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 20])
    parser.add_argument("--keep", type=Path, help="build the homes here, and keep them")
    chosen = parser.parse_args()
    with nullcontext(chosen.keep.resolve()) if chosen.keep else tempfile.TemporaryDirectory() as root:
        for case in chosen.cases:
            for times in chosen.scales:
                print_header(f"{case}, scale {times}", "Through", "Seconds", "CPU seconds", "Peak MB")
                CASES[case](Path(root, f"{case}-{times}"), times)
