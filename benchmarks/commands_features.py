"""The features beyond a plain forecast, through the DAGs' steps, the command line, Python and HTTP, on simulated data.

python -m benchmarks.commands_features [--cases horizon own rows] [--scales 1 20] [--keep FOLDER]

At scale 1 there are 50 series for 400 days, or 15,000 rows to classify.
"""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import write_deltalake

from benchmarks import chain, serve
from benchmarks.measure import write_pipeline
from benchmarks.timer import Timer, run_cases

SERIES, DAYS, ROWS = 50, 400, 15_000
TODAY = datetime.now(UTC).date()
SALES = {"time": "date", "series": ["store", "item"]}
MODEL = {"target": "units", "features": ["price", "promotion"]}
ONE = "S0/I00000"
OWN_CODE = """
def prepare(rows):
    return rows.assign(discount=rows["price"] * rows["promotion"])

class Average:
    def fit(self, history):
        self.means = history.groupby("series")["units"].mean()

    def predict(self, history, future):
        return future["series"].map(self.means).fillna(0)
"""


def day(after: int) -> date:
    return TODAY + timedelta(after)


def sales(scale: int) -> pd.DataFrame:
    """The rows of `DAYS` days before today and of two horizons from today on, since only those can be overridden."""
    rows = pd.concat(chain.simulate(SERIES * scale, DAYS + 2 * chain.HORIZON, seed=scale), ignore_index=True)
    return rows.assign(date=rows["date"] + (TODAY - chain.day(DAYS))).astype({"store": str, "item": str})


def horizon(home: Path, scale: int) -> None:
    """Four weeks ahead from a Delta table, with stock-outs, a past feature, new series, sums, overrides and outputs."""
    rows, random, timer = sales(scale), np.random.default_rng(scale), Timer(home)
    join = {"plan": {"path": "plan.parquet", "time": "date", "on": ["store", "item"]}}
    model = MODEL | {"horizon": "28d", "quantiles": [0.1, 0.9], "holidays": "US", "totals": ["store", "all"]}
    model |= {"windows": ["7d", "month"], "available": "in_stock", "past_features": ["views"]}
    outputs = [{"path": "out/{date}.parquet"}, {"url": "sqlite:///warehouse.db", "table": "forecast"}]
    outputs += [{"path": f"out/{what}.csv", "what": what} for what in ("windows", "totals")]
    document = {"source": SALES | {"path": "sales", "join": join}, "model": model, "gate": {"slices": ["store"]}}
    write_pipeline(home, document | {"outputs": outputs, "overrides": {"path": "overrides.csv"}})
    is_new = rows["item"].str.endswith("4")
    rows = rows[~is_new | (rows["date"] >= str(day(-8)))]
    chain.deliver([rows.drop(columns="units")], home / "plan.parquet")
    planned = rows.loc[rows["date"].between(str(day(1)), str(day(28))), ["date", "store", "item"]]
    planned.sample(frac=0.05, random_state=scale).assign(factor=1.2, reason="Fair").to_csv(home / "overrides.csv")
    sold = rows.drop(columns=["price", "promotion"])
    sold = sold.assign(in_stock=random.random(len(sold)) > 0.03, views=random.poisson(5 + 3 * sold["units"]))

    def deliver(first: int, last: int) -> None:
        some = sold[sold["date"].between(str(day(first)), str(day(last)))]
        write_deltalake(home / "sales", some.reset_index(drop=True), mode="append")

    deliver(-DAYS, -5)
    timer.command("validate --all")
    timer.command("ingest NAME")
    timer.retrain(day(-4))
    for after, attempt in {-4: "first", -3: "again"}.items():
        deliver(after, after)
        timer.daily(day(after), attempt)
    deliver(-2, -2)
    timer.call("score", day(-2))
    deliver(-1, -1)
    timer.command("score --all")
    timer.call("forecast")
    timer.call("predict")
    timer.command(f"explain NAME --series {ONE}")
    timer.command(f"override NAME --series store=S1 --from {day(2)} --factor 1.1 --reason Fair")
    timer.command("export NAME issues --out issues.csv")
    timer.command("report NAME")
    timer.call("override", ONE, day(3), value=9, reason="Order")
    timer.call("overrides")
    for label, series in {"a series": ONE, "a new series": "S0/I00004", "all series": ""}.items():
        timer.call("explain", series, label=label)
        timer.call("what_if", {"price": "-10%"}, series, label=label)
    for table in ("data", "forecasts", "totals", "windows", "issues", "accuracy", "leads"):
        timer.call("table", table, label=table)
    timer.call("status")
    with timer.serving() as request:
        what_if = rows[rows["date"] == str(day(1))].drop(columns="units").assign(promotion=1)
        for attempt in ("first", "again"):
            for route in ("forecast", "windows", "issues", "accuracy", "explain"):
                request(f"{route}?series={ONE}", attempt)
            request("predict", f"one series, {attempt}", what_if[:1])
        for route in ("forecast", "totals", "windows", "accuracy", "overrides"):
            request(route)
        request("predict", "all series", what_if)
        request("overrides", "a new one", {"series": ONE, "from": str(day(4)), "value": 9, "reason": "Order"})


def own(home: Path, scale: int) -> None:
    """An ensemble of the user's estimator, features and recipe, then approval, a trial and a challenger."""
    candidates = [
        {"name": "ridge", "estimator": "sklearn.linear_model.Ridge", "prepare": "mine.py:prepare"},
        {"name": "average", "recipe": "mine.py:Average"},
    ]
    model, timer = MODEL | {"horizon": "7d"}, Timer(home)
    document = {"source": SALES | {"path": "sales.parquet"}, "gate": {"approval": True}}
    write_pipeline(home, document | {"model": model | {"candidates": candidates, "ensemble": True}})
    (home / "pipelines/mine.py").write_text(OWN_CODE)
    chain.deliver([sales(scale).head(DAYS * SERIES * scale)], home / "sales.parquet")
    timer.command(f"train --all --date {day(-8)}", "`train --all`, an ensemble")
    timer.call("approve")
    timer.daily(day(-8), "an ensemble")
    timer.call("explain", ONE, label="an ensemble")
    write_pipeline(home, document | {"model": model | {"estimator": "sklearn.linear_model.Ridge"}})
    timer.call("train", day(-1), label="Ridge, against production")
    timer.call("try_settings", {"model.params.alpha": 30}, day(-1))
    timer.daily(day(-1), "beside any challenger")


def rows(home: Path, scale: int) -> None:
    """A classifier with reasons and a decision, whose labels come three days late, in files of their own."""
    table, timer = serve.simulate("2024-01-01", 120, ROWS * scale, seed=scale), Timer(home)
    model = {"target": "left", "task": "classification", "features": [*serve.NUMBERS, "plan", "region"]}
    model |= {"reasons": 3, "decision": {"top": 20 * scale}}
    source = {"path": "data", "time": "time", "key": "id", "delay": "3d"}
    outputs = [{"url": "duckdb:///warehouse.duckdb", "table": "calls"}]
    write_pipeline(home, {"source": source, "model": model, "outputs": outputs})
    (home / "data").mkdir()
    for name, part in table.groupby(table["time"].str[:10]):
        part.drop(columns="left").to_csv(home / f"data/{name}.csv", index=False)
        part[["id", "left"]].to_csv(home / f"data/{name}-labels.csv", index=False)
    timer.call("ingest", label="240 files")
    timer.retrain(date(2024, 4, 7))
    timer.daily(date(2024, 4, 8), "with nine days to predict")
    timer.command("score NAME --date 2024-04-09")
    timer.call("score", "2024-04-10", "2024-04-16", label="a week")
    timer.call("predict", table.drop(columns="left"), label="all rows")
    for name in ("forecasts", "drift", "selected"):
        selected = timer.call("table", name, label=name)
    timer.call("explain", key=(key := selected["id"].iloc[0]))
    timer.command(f"explain NAME --key {key}")
    timer.command("export NAME selected --out calls.csv")
    timer.command("report NAME")
    with timer.serving() as request:
        last = table[table["time"] >= "2024-04-29"].drop(columns="left")
        for label, some in (("one row, first", last[:1]), ("one row, again", last[1:2]), ("a day's rows", last)):
            request("predict", label, some)
        request("selected")
        request(f"explain?key={key}")


if __name__ == "__main__":
    run_cases(__doc__, [horizon, own, rows])
