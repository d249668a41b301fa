"""Overrides by command, Python, HTTP and the console, on real outputs."""

import sqlite3
from contextlib import closing
from datetime import timedelta

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import lastgood
from lastgood.errors import UsageError
from lastgood.serve.follower import Followers
from lastgood.serve.recorder import Recorder
from lastgood.serve.server import new_app
from tests.overrides.conftest import MODEL, OUTPUTS, SOURCE, finals, sales
from tests.support.console import Console

pytestmark = pytest.mark.slow
SUNDAY = ("--from", "2024-03-31")


def override(home, *arguments):
    return home.json("override", "bike", *arguments, "--reason", "a fair")


def table(home):
    with closing(sqlite3.connect(home.root / "plan.db")) as plan:
        return pd.read_sql("SELECT * FROM plan", plan)


def everywhere(home, day="2024-03-31"):
    files = [pd.read_csv(home.root / "out" / name) for name in ("now.csv", "2024-03-30.csv")]
    return [finals(rows, day) for rows in (home.export("forecasts"), table(home), *files)]


def test_an_override_and_its_withdrawal_reach_every_output_at_once(shops):
    made = override(shops, "--series", "shop=North", *SUNDAY, "--value", 100, "--by", "ana")
    assert "adds up to 100, where the model says 40" in made["note"]
    assert everywhere(shops) == [[25, 75, 60]] * 4
    assert everywhere(shops, "2024-04-01") == [[10, 30, 60]] * 4
    assert sorted(set(table(shops)["mean"])) == [10, 30, 60]

    override(shops, "--withdraw", made["id"], "--by", "bo")
    assert everywhere(shops) == [[10, 30, 60]] * 4
    [listed] = shops.json("override", "bike", "--list")["overrides"]
    assert [listed[name] for name in ("state", "series", "by", "withdrawn_by")] == [
        "withdrawn",
        "shop=north",
        "ana",
        "bo",
    ]
    assert listed["at"].startswith("2024-03-30T10:0")


def test_it_outlasts_a_retrain_and_a_rollback_and_leaves_the_score_and_an_ended_day_alone(either_store, shops, clock):
    made = override(shops, "--series", "north/tea", "--from", "2024-03-30", "--to", "2024-04-02", "--factor", 10)
    assert "no forecast yet" in made["note"]
    clock.shift(timedelta(days=1))
    shops.deliver(sales().assign(sold=lambda rows: rows["size"].where(rows["day"] < "2024-03-31")))
    assert shops.json("score", "bike")["mae"] == 0
    for command in ("train", "rollback"):
        shops.json(command, "bike")
        assert finals(table(shops), "2024-04-02") == [10, 300, 60]
    override(shops, "--withdraw", made["id"])
    for rows in table(shops), shops.export("forecasts"):
        assert [finals(rows, "2024-03-30"), finals(rows, "2024-03-31")] == [[10, 300, 60], [10, 30, 60]]


def test_a_mistake_is_refused_in_plain_words_and_records_nothing(shops):
    client = lastgood.open_pipeline("bike", shops.root)
    sound = {"series": "north/tea", "first": "2024-03-31", "value": 5, "reason": "a fair"}
    for change, message in [
        ({"series": "north/tee"}, "Did you mean `north/tea`"),
        ({"series": "north"}, "Did you mean `shop=north`"),
        ({"series": ""}, "empty text"),
        ({"series": {"shop": "Süd", "item": "tea"}}, "no series has"),
        ({"series": {"region": "x"}}, "not a column"),
        ({"first": "2024-03-29"}, "has ended"),
        ({"first": "04/05/2024"}, "may be 5 April 2024 or 4 May"),
        ({"first": "soon"}, "not a date"),
        ({"last": "2024-03-30"}, "before `from`"),
        ({"factor": 2}, "either a `value` or a `factor`"),
        ({"value": float("nan")}, "either a `value` or a `factor`"),
        ({"value": float("inf")}, "not a number"),
        ({"value": -5}, "never been under 0"),
        ({"value": None, "factor": -1}, "20% less"),
        ({"reason": " "}, "needs a `reason`"),
    ]:
        with pytest.raises(UsageError, match=message):
            client.override(**sound | change)
    assert client.overrides().empty
    number = client.override(**sound)["id"]
    assert finals(client.forecast("2024-03-30")) == [10, 5, 60]
    assert client.withdraw_override(number)["state"] == "withdrawn"
    with pytest.raises(UsageError, match="withdrawn already"):
        client.withdraw_override(number)


def test_a_period_within_the_lead_can_be_overridden_only_if_it_has_a_forecast(shops, clock):
    shops.pipeline(source=SOURCE, model=MODEL | {"lead": "2d"})
    clock.shift(timedelta(days=2))
    refused = shops.run("override", "bike", "--from", "2024-04-02", "--value", 1, "--reason", "x")
    assert "has no row for all, 2024-04-02" in refused.err
    assert "`final` adds up to 1" in override(shops, "--from", "2024-04-01", "--value", 1)["note"]
    assert "no forecast yet" in override(shops, "--from", "2024-04-03", "--value", 1)["note"]


def test_a_table_without_final_gains_it_in_all_its_rows(shops):
    shops.json("override", "bike")
    with closing(sqlite3.connect(shops.root / "plan.db", isolation_level=None)) as plan:
        plan.execute("ALTER TABLE plan DROP COLUMN final")
    override(shops, *SUNDAY, "--factor", 2)
    assert [finals(table(shops), day) for day in ("2024-03-30", "2024-03-31")] == [[10, 30, 60], [20, 60, 120]]


def test_people_are_told_of_an_override_whose_series_has_ended_or_whose_quantity_has_changed(shops):
    rows = sales()
    shops.deliver(pd.concat([rows, rows[(rows["item"] == "tea") & (rows["day"] < "2024-01-20")].assign(item="old")]))
    shops.json("ingest", "bike")
    assert (
        "has no row"
        in shops.run("override", "bike", "--series", "north/old", *SUNDAY, "--value", 1, "--reason", "x").err
    )
    override(shops, "--series", "north/old", "--from", "2024-04-02", "--value", 1)
    shops.deliver(rows.assign(sold=rows["size"].where(rows["day"] < "2024-03-31"), euros=rows["sold"] * 2))
    shops.json("forecast", "bike")
    assert "no row for override 1" in str(shops.run("--json", "status", "bike").json["needs_a_person"])

    shops.pipeline(source=SOURCE, model=MODEL | {"target": "euros"}, outputs=OUTPUTS)
    shops.json("train", "bike")
    assert shops.json("override", "bike")["overrides"][0]["state"] == "withdrawn"
    assert "made for `sold`" in str(shops.run("--json", "status", "bike").json["needs_a_person"])


def test_serve_records_withdraws_and_answers_with_final_at_once(shops):
    followers = Followers(shops.home)
    followers.start()
    followers.stop()
    with Recorder() as recorder, TestClient(new_app(followers, recorder, ""), "http://127.0.0.1") as server:

        def served():
            return finals(pd.DataFrame(server.get("/bike/forecast").json()["rows"]))

        assert served() == [10, 30, 60]
        body = {"series": {"item": 7}, "from": "2024-03-31", "factor": 2, "reason": "a fair", "by": "ana"}
        made = server.post("/bike/overrides", json=body)
        assert (made.status_code, served(), finals(table(shops))) == (201, [20, 30, 120], [20, 30, 120])
        for wrong in {"factor": "x"}, {"serie": "a"}, {"series": "west"}:
            assert server.post("/bike/overrides", json=body | wrong).status_code == 422
        assert [one["by"] for one in server.get("/bike/overrides").json()["overrides"]] == ["ana"]
        assert server.delete(f"/bike/overrides/{made.json()['id']}").json()["state"] == "withdrawn"
        assert served() == [10, 30, 60]


def test_the_console_records_under_the_login_of_someone_who_may_act(shops, monkeypatch):
    form = {"of_shop": "north", "of_item": "", "from": "2024-03-31", "to": "", "value": "", "factor": "2"}
    form["reason"] = "<b>a fair</b>"
    viewer = Console(shops, monkeypatch, edits="")
    assert "<form" not in viewer.get("bike/overrides").html
    assert viewer.post("bike/overrides", **form).status == 403
    console = Console(shops, monkeypatch)
    assert console.post("bike/overrides", headers={}, **form).status == 403
    assert 'name="of_item" value="tea"' in console.get("bike/overrides", series="north/tea").html
    refused = console.post("bike/overrides", **form | {"of_shop": "nort"})
    assert (refused.status, "Did you mean north?" in refused.text(), 'value="2"' in refused.html) == (400, True, True)
    for name in "shop", "series", "of_store":
        refused = console.post("bike/overrides", **form | {"of_shop": "", name: "north"})
        assert refused.status == 400 and "was not recorded" in refused.text()

    assert "Override 1 is recorded" in console.post("bike/overrides", **form).text("outcome")
    assert finals(table(shops)) == [20, 60, 60]
    assert "<b>a fair</b> ada, 2024-03-30 11:0" in viewer.get("bike/overrides").text("overrides")
    assert viewer.post("bike/overrides/1/withdraw", reason="off").status == 403
    assert "is withdrawn" in console.post("bike/overrides/1/withdraw", reason="off").text("outcome")
    assert finals(table(shops)) == [10, 30, 60]
