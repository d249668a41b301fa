"""`explain`, `model.reasons` and the what-if, as users meet them."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import lastgood
from lastgood.errors import UsageError
from lastgood.serve.follower import Followers
from lastgood.serve.recorder import Recorder
from lastgood.serve.server import new_app
from tests.support import planted
from tests.support.console import Console
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

pytestmark = pytest.mark.slow
TODAY = datetime.now(UTC).date()
# It reads the newest actual, knows the true effects, and has no lead past its horizon.
OWN_MODEL = """
class Own:
    def fit(self, history):
        return self

    def predict(self, history, future):
        if future["time"].nunique() > 7:
            raise ValueError("no such lead")
        def effects(rows):
            return 40 * rows["promotion"] - 8 * rows["price"]
        levels = (history["units"] - effects(history)).groupby(history["series"]).last()
        return future["series"].map(levels) + effects(future)
"""


def day(ahead):
    return TODAY + timedelta(days=ahead)


def cell(rows, ahead, shop="north"):
    return (rows["time"].dt.date == day(ahead)) & (rows["shop"] == shop)


def serving(project):
    followers = Followers(project.home)
    followers.start()
    followers.stop()
    return TestClient(new_app(followers, Recorder(), ""), "http://127.0.0.1")


@pytest.fixture
def shops(bike):
    """A forecast from today, with a promotion at a price of 12 planned for `north` in two days."""
    rows = planted.sales(day(-120), day(10))
    rows.loc[rows["time"].dt.date >= TODAY, ["price", "promotion", "units"]] = 10, 0, None
    rows.loc[cell(rows, 2), ["price", "promotion"]] = 12, 1
    (bike.root / "pipelines" / "own.py").write_text(OWN_MODEL)
    model = {"target": "units", "features": ["price", "promotion"], "recipe": "own.py:Own", "horizon": "7d"}
    source = {"path": "data/rides.csv", "time": "time", "series": "shop"}
    bike.pipeline(source=source, model=model | {"totals": ["region"], "holdout_days": 20})
    bike.deliver(rows)
    client = lastgood.open_pipeline("bike", bike.root)
    client.promote(bike.json("train", "bike")["version"])
    client.forecast(TODAY)
    return bike, client, rows


def test_an_issued_forecast_is_explained_whatever_came_after_it(shops, monkeypatch):
    project, client, rows = shops
    issued = client.table("forecasts").assign(shop=lambda frame: frame["series"])
    value = issued.loc[cell(issued, 2), "prediction"].item()
    rows.loc[cell(rows, 2), "promotion"] = 0
    rows.loc[cell(rows, -1), "units"] += 7
    project.deliver(rows)
    client.ingest()

    found = project.json("explain", "bike", "--series", "north", "--date", day(2))
    assert found["value"] == value == pytest.approx(found["base"] + sum(found["contributions"].values()))
    assert found["contributions"] == pytest.approx({"promotion": 40, "price": -16})
    served = serving(project).get("/bike/explain", params={"series": "north", "date": day(2)}).json()
    assert served["contributions"] == found["contributions"]
    total = client.explain("east", day(2))
    totals = client.table("totals").assign(shop=lambda frame: frame["series"])
    assert total.value == pytest.approx(totals.loc[cell(totals, 2, "east"), "mean"].item())
    assert total.contributions == pytest.approx(found["contributions"])

    client.forecast(TODAY)
    previous = client.explain("north", day(2)).previous
    assert previous.value == value
    assert previous.changes == pytest.approx({"new actuals": 7, "changed features": -40, "new version": 0})
    page = Console(project, monkeypatch).get("bike/explain", q="north", date=day(2))
    assert "price 12, usually 10-16" in page.text("why") and "changed features -40" in page.text("since")

    for arguments, message in [
        (("--series", "nort"), "Did you mean `north`?"),
        (("--date", day(30)), "has no forecast for"),
        (("--date", "soon"), "is not a date"),
        (("--date", "2014-09"), "has no forecast for 2014-09-01"),
        (("--date", "04/05/2024"), "may be 5 April 2024 or 4 May"),
        (("--key", "1"), "has no `key`"),
    ]:
        refused = project.run("explain", "bike", *arguments)
        assert refused.code == 2 and message in refused.err


def test_what_an_undo_took_from_an_issue_is_unexplained_and_says_why(shops):
    project, client, rows = shops
    rows.loc[cell(rows, -1), "units"] += 7
    project.deliver(rows)
    client.forecast(TODAY)
    project.json("ingest", "bike", "--undo")
    found = client.explain("north", day(2))
    assert found.contributions == pytest.approx({"promotion": 40, "price": -16, "unexplained": 7})
    assert "`ingest --undo`" in str(found)


def test_the_issue_before_is_the_one_that_was_in_force_and_has_its_own_series(shops):
    project, client, rows = shops
    (project.root / "pipelines" / "own.py").write_text(OWN_MODEL.replace("40 *", "50 *"))
    client.promote(project.json("train", "bike", "--date", day(-1))["version"])
    second = client.explain("north", day(2))
    client.rollback()
    first = client.explain("north", day(2))
    assert (first.version, first.previous.version, first.previous.value) == (1, 2, second.value)

    total = client.explain(date=day(2)).value
    project.deliver(pd.concat([rows, rows[rows["shop"] == "north"].assign(shop="new")]))
    client.forecast(TODAY)
    previous = client.explain(date=day(2)).previous
    assert (previous.version, previous.value) == (1, pytest.approx(total))
    changes = {name: size for name, size in previous.changes.items() if size}
    assert changes == pytest.approx({"series that began or ended": first.value})


def test_a_new_series_whose_level_rests_on_its_later_prices_leaves_nothing_unexplained(bike):
    rows = pd.MultiIndex.from_product([pd.date_range(day(-60), day(6)), range(1, 7)], names=["time", "shop"])
    rows = rows.to_frame(index=False).assign(price=lambda one: 10 * one["shop"] + one["time"].dt.day_of_week / 2)
    is_past = rows["time"].dt.date < TODAY
    rows["units"] = (1000 / rows["price"]).where(is_past)
    bike.deliver(rows[(rows["shop"] != 3) | ~is_past])
    model = {"target": "units", "features": ["price"], "horizon": "7d", "estimator": "sklearn.linear_model.Ridge"}
    bike.pipeline(source={"path": "data/rides.csv", "time": "time", "series": "shop"}, model=model, gate=False)
    client = lastgood.open_pipeline("bike", bike.root)
    client.train()
    assert client.forecast(TODAY)["cold_start"].any()
    assert "unexplained" not in client.explain(date=TODAY).contributions


def test_a_what_if_answers_only_what_training_supports(shops, monkeypatch):
    project, client, _ = shops
    cut = client.what_if({"price": "-10%", "promotion": 1}, "south", day(1), day(2))
    assert (cut.rows["what_if"] - cut.rows["mean"]).tolist() == pytest.approx([0, 48, 48, 0, 0, 0, 0])
    assert not cut.warnings
    assert "outside all that training saw for south, 8 to 12" in client.what_if({"price": 20}, "south").warnings[0]
    assert "leaves it as it is planned" in client.what_if({"promotion": "+10%"}, "south").warnings[0]
    for unclear in "+2", "10%":
        with pytest.raises(UsageError, match="a value or a rise"):
            client.what_if({"price": unclear})
    with pytest.raises(UsageError, match="takes a number"):
        client.what_if({"price": "1,5"})

    console = Console(project, monkeypatch)
    assert "Difference+56" in console.get("bike/what-if", q="south", **{"set.price": "9"}).text("outcome")
    page = console.get("bike/what-if", q="fixed", **{"set.price": "-10%"})
    assert "never varied for fixed" in page.text("warnings") and "What if" not in page.chart("both")

    asked = [{"time": str(TODAY), "shop": "fixed", "price": price} for price in (10, 9)]
    planned, changed = (serving(project).post("/bike/predict", json={"rows": [one]}).json() for one in asked)
    assert planned["rows"] == changed["rows"]
    assert not planned["warnings"] and "never varied for fixed" in changed["warnings"][0]


def test_timed_rows_have_the_reasons_that_explain_gives(bike, monkeypatch):
    rows = signups(day(-30), days=30, per_day=40)
    rows.loc[len(rows) - 1, ["usage", "plan", "shoe_size"]] = 0.5, "plus", 41
    bike.deliver(rows.assign(left=rows["left"].where(rows["time"].dt.date < day(-3))), "data/signups.csv")
    model = QUICK_CLASSIFIER | {"estimator": "sklearn.linear_model.LogisticRegression", "reasons": 2}
    bike.pipeline(source=SIGNUPS_SOURCE, model=model, outputs=[{"path": "out.csv"}])
    bike.json("train", "bike")
    bike.run("score", "bike")

    row, found = bike.export("forecasts").iloc[-1], bike.json("explain", "bike", "--key", len(rows) - 1)
    assert (found["output"], found["value"]) == ("probability_1", pytest.approx(row["probability_1"]))
    assert found["base"] + sum(found["contributions"].values()) == pytest.approx(found["value"])
    assert abs(found["contributions"]["shoe_size"]) < 0.02 and "unexplained" not in found["contributions"]
    assert row["reason_1"] == f"usage = 0.5 (+{found['contributions']['usage']:.3g})"
    assert pd.read_csv(bike.root / "out.csv")["reason_1"].iloc[-1] == row["reason_1"]
    sent = rows.tail(1).drop(columns="left").astype({"time": str})
    [answer] = serving(bike).post("/bike/predict", json={"rows": sent.to_dict("records")}).json()["rows"]
    assert answer["reason_1"] == row["reason_1"]
    assert lastgood.open_pipeline("bike", bike.root).predict(sent)["reason_1"].item() == row["reason_1"]
    assert "usage 0.5" in Console(bike, monkeypatch).get("bike/explain", key=row["id"]).text("why")


def test_a_table_gets_reasons_without_a_retrain_and_says_what_changed(bike):
    rows = planted.accounts(300).assign(spend=lambda rows: 100 + 10 * rows["usage"].where(rows["id"] >= 5))
    model = {
        "target": "spend",
        "features": ["usage", "plan"],
        "recipe": "plain",
        "estimator": "sklearn.linear_model.Ridge",
    }
    source = {"path": "data/rides.csv", "key": "id"}
    bike.deliver(rows)
    bike.pipeline(source=source, model=model)
    client = lastgood.open_pipeline("bike", bike.root)
    client.promote(bike.json("train", "bike")["version"])
    bike.json("score", "bike")
    rows.loc[3, "usage"] += 2
    bike.deliver(rows)
    bike.pipeline(source=source, model=model | {"reasons": 3})
    bike.json("score", "bike")

    exported = bike.export("forecasts")
    assert exported["reason_1"].str.startswith("usage = ").tolist() == [True] * 5 and exported["reason_3"].isna().all()
    changes = client.explain(key=3).previous.changes
    assert changes == pytest.approx({"changed features": 20, "new version": 0}, abs=0.2)
    with pytest.raises(UsageError, match="no current prediction for the key `77`"):
        client.explain(key=77)


def test_reasons_are_refused_for_a_forecast(bike):
    bike.pipeline(source={"path": "data/rides.csv", "time": "time"}, model={"target": "cnt", "reasons": 3})
    assert "lastgood explain" in bike.run("train", "bike").err


def test_a_what_if_names_a_feature_that_only_moved_with_the_changed_one(bike):
    rows = planted.sales(day(-120), day(10))
    rows.loc[rows["time"].dt.date >= TODAY, ["promotion", "units"]] = 0, None
    bike.deliver(rows.assign(price=10 - 2 * rows["promotion"]))
    model = {"target": "units", "features": ["price", "promotion", "noise"], "holdout_days": 20}
    bike.pipeline(source={"path": "data/rides.csv", "time": "time", "series": "shop"}, model=model)
    client = lastgood.open_pipeline("bike", bike.root)
    client.promote(bike.json("train", "bike")["version"])
    client.forecast(TODAY)
    [warning] = client.what_if({"price": "-10%"}, "south").warnings
    assert "`price` has moved only together with `promotion`" in warning
    assert not client.what_if({"price": 8, "promotion": 1}, "south").warnings
    assert not client.what_if({"noise": 0.1}, "south").warnings
