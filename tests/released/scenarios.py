"""The pipelines of an archived home, on simulated data. Each function runs one through its life so far.

It returns the day that comes next, and leaves in `later/` the deliveries that are still to come.
"""

import mlflow.sklearn
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from lastgood.examples import roses as roses_example
from tests.support.homes import RIDES_SOURCE, rides
from tests.support.signups import signups

SMALL = {"max_iter": 15}
OWN_CODE = """\
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from shared import squash


def prepare(rows):
    return rows.assign(week_ago=rows.groupby("series")["units"].shift(7), cheap=rows["price"] < 2)


def make(alpha=1.0):
    return make_pipeline(FunctionTransformer(squash), Ridge(alpha=alpha))


class WeekdayMean:
    def fit(self, history):
        self.means = history.groupby(history["time"].dt.day_of_week)["units"].mean().to_dict()

    def predict(self, history, future):
        return future["time"].dt.day_of_week.map(self.means).to_numpy()


class Proportional:
    def fit(self, rows):
        self.rate = np.median(rows["spend"] / rows["usage"])

    def predict(self, rows):
        return self.rate * rows["usage"].to_numpy()
"""


def write(project, file, frame):
    (project.root / file).parent.mkdir(parents=True, exist_ok=True)
    project.deliver(frame, file)


def deliver_until(project, file, rows, day, target):
    """One growing file, whose targets from that day on come later."""
    write(project, file, rows.assign(**{target: rows[target].where(rows["time"] < day)}))
    write(project, f"later/{file}", rows)


def units(first, last, step, season, names=("a",)):
    """Sales with a season of so many steps, which fall with the price and rise with a display."""
    random, time = np.random.default_rng(1), pd.date_range(first, last, freq=step)
    each = []
    for name in names:
        price, display = random.uniform(1.5, 2.5, len(time)).round(1), random.choice(["none", "window"], len(time))
        wave = 1 + 0.4 * np.sin(2 * np.pi * np.arange(len(time)) / season)
        mean = random.uniform(200, 600) * wave / price * np.where(display == "window", 1.3, 1)
        columns = {"time": time, "item": name, "price": price, "display": display, "units": random.poisson(mean)}
        each.append(pd.DataFrame(columns))
    return pd.concat(each).sort_values("time", kind="stable", ignore_index=True)


def train(project, name, day=None):
    trained = project.json("train", name, *(["--date", day] if day else []))
    assert all(check["passed"] for check in trained["checks"]), trained


def bike(project):
    """Hourly, `plain` and then `forecast`, with an incident and a rollback."""
    rows = rides(last="2024-03-09", stations=["007", "park"])
    rows["sky"] = rows["temp"].gt(15).map({True: "clear", False: "grey"})
    project.deliver(rows.query("not (time >= '2024-03-05 03:00' and time < '2024-03-06')"))
    source = {**RIDES_SOURCE, "series": "station", "timezone": "Europe/Paris"}
    model = {"target": "cnt", "features": ["hr", "temp", "sky"], "holdout_days": 14, "params": SMALL}
    for recipe, trained_for, scored in (
        ("plain", "2024-02-25", "2024-02-26"),
        ("forecast", "2024-03-03", "2024-03-04"),
    ):
        project.pipeline(source=source, model={**model, "recipe": recipe}, gate=False)
        train(project, "bike", trained_for)
        project.json("score", "bike", "--date", scored)
    project.run("score", "bike", "--date", "2024-03-05")
    project.json("rollback", "bike", "--reason", "kept for the record")
    return "2024-03-08"


def roses(project):
    """Classes in a table without a time."""
    roses_example.write(project.home)
    train(project, "roses")
    project.json("score", "roses")


def load(project):
    """Half-hourly across a change of the clocks, a day ahead, with weather forecasts that are issued daily."""
    random = np.random.default_rng(2)
    time = pd.date_range("2024-02-01", "2024-03-17", freq="30min", tz="America/New_York", inclusive="left")
    days = pd.date_range("2024-02-01", "2024-03-16")
    cold = pd.Series(random.uniform(-4, 4, len(days)).round(1), days)
    mean = 500 + 100 * np.sin(time.hour / 4) + 5 * cold[time.tz_localize(None).normalize()].to_numpy()
    rows = pd.DataFrame({"time": time, "mw": random.normal(mean, 12).round(1)})
    write(project, "data/load/first.csv", rows[rows["time"] < "2024-03-13"])
    write(project, "later/data/load/second.csv", rows[rows["time"] >= "2024-03-13"])
    for ahead in (1, 3):
        known = (cold + random.normal(0, ahead / 5, len(days))).round(1).to_numpy()
        issue = pd.DataFrame({"valid": days, "issued": days - pd.Timedelta(days=ahead), "cold": known})
        write(project, f"data/weather/ahead_{ahead}.csv", issue)
    weather = {"path": "data/weather/", "time": "valid", "issued": "issued"}
    source = {"path": "data/load/", "time": "time", "timezone": "America/New_York", "join": {"weather": weather}}
    model = {"target": "mw", "features": ["cold"], "horizon": "2d", "lead": "1d", "holdout_days": 14, "params": SMALL}
    project.pipeline("load", source=source, model=model)
    train(project, "load", "2024-03-08")
    project.json("score", "load", "--date", "2024-03-09", "--to", "2024-03-11")
    return "2024-03-13"


def sales(project):
    """Daily in two shards, with totals, a join, outputs, a halt that was acknowledged and a challenger that waits."""
    rows = units("2023-10-01", "2024-03-24", "D", 7, ["tea", "jam", "007", "oil", "rye", "egg"])
    rows["store"] = np.where(rows["item"].isin(["tea", "jam", "007"]), "north", "south")
    deliver_until(project, "data/sales/all.csv", rows, "2024-03-13", "units")
    items = pd.DataFrame({"item": rows["item"].unique(), "aisle": ["dry", "cool"] * 3})
    write(project, "data/items.csv", items)
    join = {"items": {"path": "data/items.csv", "on": ["item"]}}
    model = {"target": "units", "features": ["price", "display", "aisle"], "horizon": "7d", "holdout_days": 28}
    model |= {"quantiles": [0.1, 0.9], "holidays": "US", "totals": ["store", "all"], "shards": 2, "params": SMALL}
    project.pipeline(
        "sales",
        source={"path": "data/sales/", "time": "time", "series": ["store", "item"], "join": join},
        checks=[{"column": "units", "min": 0}],
        model=model,
        gate={"approval": True},
        outputs=[
            {"path": "out/sales/{date}.csv"},
            {"path": "out/sales.parquet"},
            {"url": "sqlite:///warehouse.db", "table": "sales"},
        ],
    )
    train(project, "sales", "2024-03-03")
    project.json("approve", "sales", "--reason", "the first")
    project.json("score", "sales", "--date", "2024-03-04", "--to", "2024-03-08")
    train(project, "sales", "2024-03-10")
    for day in ("2024-03-09", "2024-03-10", "2024-03-11"):
        project.json("score", "sales", "--date", day)
    write(project, "data/sales/returns.csv", rows.head(2).assign(units=-1))
    assert project.run("ingest", "sales").code == 1
    project.json("ack", "sales", "--reason", "returns are no sales")
    return "2024-03-13"


def _coarse(project, name, rows, days, **model):
    trained_for, following = days
    deliver_until(project, f"data/{name}.csv", rows, following, "units")
    source = {"path": f"data/{name}.csv", "time": "time", "series": "item"}
    model = {"target": "units", "features": ["price", "display"], "params": SMALL, **model}
    project.pipeline(name, source=source, model=model)
    train(project, name, trained_for)
    project.json("score", name, "--date", trained_for)
    return following


def weekly(project):
    rows = units("2021-01-04", "2024-04-29", "W-MON", 52.18, "abc")
    return _coarse(project, "weekly", rows, ("2024-03-04", "2024-03-11"), horizon="4w", holidays="DE")


def monthly(project):
    rows = units("2018-01-01", "2024-12-01", "MS", 12, "abc")
    return _coarse(project, "monthly", rows, ("2024-02-01", "2024-03-01"), horizon="6mo", totals=["all"])


def quarterly(project):
    rows = units("2014-01-01", "2025-01-01", "QS", 4, "abc")
    return _coarse(project, "quarterly", rows, ("2023-10-01", "2024-01-01"), horizon="2q", quantiles=[0.25])


def orders(project):
    """A log of events, one file of which is gone, forecast with an estimator of scikit-learn's."""
    random, days = np.random.default_rng(3), pd.date_range("2024-01-01", "2024-03-14")
    midnights = days.repeat(random.poisson(np.where(days.day_of_week < 5, 30, 10)))
    time = (midnights + pd.to_timedelta(random.integers(8 * 60, 20 * 60, len(midnights)), unit="min")).sort_values()
    events = pd.DataFrame({"time": time, "shop": random.choice(["east", "west"], len(time))})
    events["units"] = random.integers(1, 4, len(time))
    for month, some in events[time < "2024-03-13"].groupby(events["time"].dt.month):
        write(project, f"data/orders/2024-{month:02}.csv", some)
    late = pd.DataFrame({"time": [pd.Timestamp("2024-01-10 21:00")], "shop": "east", "units": 50})
    write(project, "later/data/orders/late.csv", late)
    write(project, "later/data/orders/2024-03.csv", events[time >= "2024-03-01"])
    source = {"path": "data/orders/", "time": "time", "series": "shop", "frequency": "1d"}
    model = {"target": "units", "estimator": "sklearn.linear_model.Ridge", "holdout_days": 21}
    project.pipeline("orders", source={**source, "aggregate": {"units": "sum", "orders": "count"}}, model=model)
    train(project, "orders", "2024-03-10")
    (project.root / "data/orders/2024-01.csv").unlink()
    project.json("score", "orders", "--date", "2024-03-11")
    return "2024-03-13"


def own(project):
    """A recipe of the user's, and then their estimator and features, from a file that imports another."""
    (project.root / "pipelines/mine.py").write_text(OWN_CODE)
    (project.root / "pipelines/shared.py").write_text("def squash(table):\n    return table / (1 + abs(table))\n")
    deliver_until(project, "data/own.csv", units("2023-11-01", "2024-03-16", "D", 7), "2024-03-13", "units")
    source, model = {"path": "data/own.csv", "time": "time"}, {"target": "units", "features": ["price"]}
    for code, trained_for, scored in (
        ({"recipe": "mine.py:WeekdayMean"}, "2024-03-03", "2024-03-04"),
        (
            {"estimator": "mine.py:make", "prepare": "mine.py:prepare", "params": {"alpha": 3}},
            "2024-03-10",
            "2024-03-11",
        ),
    ):
        project.pipeline("own", source=source, model={**model, **code, "holdout_days": 28})
        train(project, "own", trained_for)
        project.json("score", "own", "--date", scored)
    return "2024-03-13"


def _signups():
    rows = signups(days=44, per_day=30)
    words = np.random.default_rng(4).choice([f"word{number}" for number in range(40)], (len(rows), 3))
    note = pd.Series(map(" ".join, words)) + np.where(rows["tier"] == "high", " unhappy", " content")
    return rows.assign(note=note, paying=rows["plan"] != "free", left=rows["left"].astype(bool))


def churn(project):
    """Timed rows with free text, True and False in a feature and in late labels, an output and a challenger."""
    rows = _signups()
    features = ["usage", "plan", "paying", "note"]
    for folder, given, labelled in (
        ("data", rows["time"] < "2024-03-14", rows["time"] < "2024-03-10"),
        ("later/data", rows["time"] >= "2024-03-14", rows["time"] >= "2024-03-10"),
    ):
        part = folder.split("/")[0]
        write(project, f"{folder}/churn/rows_{part}.csv", rows.loc[given, ["id", "time", *features]])
        write(project, f"{folder}/churn/labels_{part}.csv", rows.loc[labelled, ["id", "left"]])
    source = {"path": "data/churn/", "time": "time", "key": "id", "delay": "3d"}
    model = {"target": "left", "task": "classification", "features": features, "holdout_days": 10}
    outputs = [{"path": "out/churn.csv"}, {"url": "sqlite:///warehouse.db", "table": "churn"}]
    project.pipeline("churn", source=source, model=model, outputs=outputs)
    train(project, "churn", "2024-03-06")
    model["estimator"] = "sklearn.linear_model.LogisticRegression"
    project.pipeline("churn", source=source, model=model, outputs=outputs, gate={"approval": True})
    train(project, "churn", "2024-03-08")
    project.json("score", "churn", "--date", "2024-03-06", "--to", "2024-03-09")
    return "2024-03-13"


def spend(project):
    """A number for timed rows, with quantiles."""
    rows = _signups()[["id", "time", "usage", "plan", "spend"]]
    deliver_until(project, "data/spend.csv", rows, "2024-03-13", "spend")
    model = {"target": "spend", "recipe": "tabular", "features": ["usage", "plan"], "holdout_days": 10}
    source = {"path": "data/spend.csv", "time": "time", "key": "id"}
    project.pipeline("spend", source=source, model={**model, "quantiles": [0.1, 0.9]})
    train(project, "spend", "2024-03-10")
    project.json("score", "spend", "--date", "2024-03-10", "--to", "2024-03-11")
    return "2024-03-13"


def accounts(project):
    """A number in a table without a time, by a recipe of the user's and then by `tabular`."""
    rows = _signups()[["id", "usage", "paying", "spend"]].head(400)
    write(project, "data/accounts.csv", rows.assign(spend=rows["spend"].where(rows["id"] < 360)))
    write(project, "later/data/accounts.csv", rows.assign(spend=rows["spend"].where(rows["id"] < 380)))
    for recipe in ("mine.py:Proportional", "tabular"):
        model = {"target": "spend", "features": ["usage", "paying"], "recipe": recipe}
        project.pipeline("accounts", source={"path": "data/accounts.csv", "key": "id"}, model=model, gate=False)
        train(project, "accounts")
        project.json("score", "accounts")


def stock(project):
    """An ensemble, with stock-outs, a past feature, windows, and two overrides of which one is withdrawn."""
    rows, random = units("2023-11-01", "2024-03-31", "D", 7, "ab"), np.random.default_rng(5)
    rows["in_stock"] = (random.random(len(rows)) > 0.05) | (rows["time"] >= "2024-03-10")
    rows["visits"] = random.poisson(3 * rows["units"])
    deliver_until(project, "data/stock.csv", rows.assign(units=rows["units"] * rows["in_stock"]), "2024-03-13", "units")
    model = {"target": "units", "features": ["price"], "past_features": ["visits"], "available": "in_stock"}
    model |= {"horizon": "14d", "holdout_days": 28, "quantiles": [0.95], "totals": ["all"], "windows": ["7d", "week"]}
    candidates = [{"name": "trees", "params": SMALL}, {"name": "ridge", "estimator": "sklearn.linear_model.Ridge"}]
    source = {"path": "data/stock.csv", "time": "time", "series": "item"}
    project.pipeline("stock", source=source, model={**model, "candidates": candidates, "ensemble": True})
    train(project, "stock", "2024-03-10")
    project.json("score", "stock", "--date", "2024-03-10", "--to", "2024-03-11")
    for change in (["--series", "a", "--factor", 1.5], ["--series", "b", "--value", 0]):
        project.json("override", "stock", *change, "--from", "2024-03-14", "--to", "2030-01-01", "--reason", "a fair")
    project.json("override", "stock", "--withdraw", 2)
    return "2024-03-13"


def calls(project):
    """Timed rows with a decision and reasons, of which one was deleted and some were undone."""
    rows = _signups()[["id", "time", "usage", "plan", "left"]]
    rows["left"] = rows["left"].where(rows["time"] < "2024-03-12")
    first, wrong = rows[rows["time"] < "2024-03-13"], rows[rows["time"] >= "2024-03-13"].head(5)
    write(project, "data/calls/first.csv", first)
    model = {"target": "left", "task": "classification", "features": ["usage", "plan"], "holdout_days": 10}
    source = {"path": "data/calls/", "time": "time", "key": "id", "delay": "3d"}
    project.pipeline("calls", source=source, model={**model, "decision": {"top": 5}, "reasons": 2})
    train(project, "calls", "2024-03-06")
    project.json("score", "calls", "--date", "2024-03-06", "--to", "2024-03-08")
    write(project, "data/calls/first.csv", first.drop(first.index[-2]))
    project.json("ingest", "calls")
    write(project, "data/calls/wrong.csv", wrong.assign(time=wrong["time"] - pd.Timedelta(days=1)))
    project.json("forecast", "calls", "--date", "2024-03-12")
    project.json("ingest", "calls", "--undo")
    return "2024-03-09"


def adopted(project):
    """A model that was registered with stock MLflow."""
    rows = _signups()[["id", "time", "usage", "spend"]]
    deliver_until(project, "data/adopted.csv", rows, "2024-03-13", "spend")
    source = {"path": "data/adopted.csv", "time": "time", "key": "id"}
    model = {"target": "spend", "recipe": "tabular", "features": ["usage"], "holdout_days": 10}
    project.pipeline("adopted", source=source, model=model)
    mlflow.set_tracking_uri(project.json("status", "bike")["tracking_uri"])
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("by hand", str(project.home.artifacts / "by hand")))
    early = rows[rows["time"] < "2024-02-20"]
    theirs = LinearRegression().fit(early[["usage"]], early["spend"])
    options = {"input_example": early[["usage"]].head(3), "pip_requirements": ["scikit-learn"]}
    mlflow.sklearn.log_model(theirs, name="model", registered_model_name="adopted", **options)
    project.json("adopt", "adopted", 1, "--trained-through", "2024-02-19")
    project.json("score", "adopted", "--date", "2024-03-10", "--to", "2024-03-11")
    return "2024-03-13"


FORECASTS = (bike, load, sales, weekly, monthly, quarterly, orders, own, stock)
SCENARIOS = (*FORECASTS, roses, churn, spend, accounts, calls, adopted)
