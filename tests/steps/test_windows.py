"""`model.windows` and totals, from the pipeline file to exports, outputs, HTTP and the console."""

import io
from datetime import date

import pandas as pd
import pytest

import lastgood
from tests.outputs.test_outputs import warehouse  # noqa: F401
from tests.serve.test_serve import serving
from tests.support import live
from tests.support.console import Console
from tests.support.homes import QUICK_MODEL

SOURCE = {"path": "data/rides.csv", "time": "time", "series": ["store", "item"]}
MODEL = {"target": "units", "horizon": "14d", "quantiles": [0.95], "totals": ["store", "all"], "holdout_days": 28}
MODEL |= {"estimator": "sklearn.linear_model.Ridge", "windows": ["7d", "month"]}
ORIGIN = date(2024, 3, 20)
KEYS = pd.MultiIndex.from_product([pd.date_range("2023-12-01", "2024-03-31"), ["north", "south"], ["mug", "<i>jug"]])
SALES = KEYS.to_frame(index=False, name=["time", "store", "item"])
SALES["units"] = 20 + pd.util.hash_pandas_object(SALES) % 9


def forecasting(project, outputs=(), origin=ORIGIN, **changes):
    project.deliver(SALES)
    project.pipeline(source=SOURCE, model=MODEL | changes, outputs=list(outputs), gate=False)
    project.json("train", "bike", "--date", ORIGIN)
    project.json("forecast", "bike", "--date", origin)


def row_of(table, series, window):
    [row] = table[(table["series"] == series) & (table["window"] == window)].to_dict("records")
    return row


@pytest.mark.parametrize(
    ("changes", "outputs", "words"),
    [
        ({"windows": ["21d"]}, [], "Lengthen `model.horizon`"),
        ({"windows": ["fortnight"]}, [], "neither a duration"),
        ({"windows": ["0d"]}, [], "neither a duration"),
        ({"windows": []}, [{"path": "out/a.csv", "what": "windows"}], "needs `model.windows`"),
        ({"totals": []}, [{"path": "out/a.csv", "what": "totals"}], "needs `model.totals`"),
    ],
)
def test_sums_that_cannot_be_had_are_refused(project, changes, outputs, words):
    project.pipeline(source=SOURCE, model=MODEL | changes, outputs=outputs)
    result = project.run("export", "bike", "windows")
    assert result.code == 2 and words in result.text


@pytest.mark.slow
def test_windows_and_totals_reach_files_and_tables_and_follow_each_forecast(bike, warehouse):  # noqa: F811
    tables = [{"url": "${WAREHOUSE_URL}", "table": f"our_{what}", "what": what} for what in ("totals", "windows")]
    files = [{"path": "out/orders.csv", "what": "windows"}, {"path": "out/{date}.parquet", "what": "windows"}]
    taken = {"url": "${WAREHOUSE_URL}", "table": "our_totals"}
    forecasting(bike, [*tables, taken, *files, {"path": "out/totals.jsonl", "what": "totals"}])
    first = bike.export("windows")
    bike.json("forecast", "bike", "--date", "2024-03-21")
    found, daily = bike.export("windows"), bike.export("forecasts").query("series == 'north/mug'")

    week, days = row_of(found, "north/mug", "7d"), daily[daily["time"].between("2024-03-21", "2024-03-28")]
    assert (week["start"], week["end"], week["store"], week["item"]) == ("2024-03-21", "2024-03-27", "north", "mug")
    assert week["mean"] == pytest.approx(days["mean"].sum())
    assert week["mean"] < week["q95"] < days["q95"].sum()
    month, rest = row_of(found, "north", "month"), bike.export("totals").query("series == 'north'")
    assert month["so_far"] == SALES.query("store == 'north' and '2024-03-01' <= time < '2024-03-21'")["units"].sum()
    rest = rest[rest["time"].between("2024-03-21", "2024-04-01")]
    assert month["mean"] == pytest.approx(month["so_far"] + rest["mean"].sum())

    pd.testing.assert_frame_equal(pd.read_csv(bike.root / "out/orders.csv"), found)
    assert pd.read_parquet(bike.root / f"out/{ORIGIN}.parquet")["q95"].tolist() == pytest.approx(first["q95"].tolist())
    assert sorted(warehouse.read("our_windows")["q95"]) == pytest.approx(sorted(found["q95"]))
    assert sorted(warehouse.read("our_totals")["final"]) == pytest.approx(sorted(bike.export("totals")["mean"]))
    assert len(pd.read_json(bike.root / "out/totals.jsonl", lines=True)) == 14 * 3
    assert "did not make it for these rows" in bike.run("status", "bike").text


@pytest.mark.slow
def test_windows_that_are_added_to_the_file_go_out_at_once_and_are_calibrated_by_the_next_retrain(bike):
    forecasting(bike, windows=[])
    assert "has no `model.windows`" in bike.run("export", "bike", "windows").text
    bike.pipeline(source=SOURCE, model=MODEL, outputs=[{"path": "out/orders.csv", "what": "windows"}], gate=False)
    before = row_of(bike.export("windows"), "all", "7d")
    forecasting(bike, [{"path": "out/orders.csv", "what": "windows"}], origin="2024-03-21")
    after = row_of(pd.read_csv(bike.root / "out/orders.csv"), "all", "7d")
    # These errors are independent.
    assert (before["version"], after["version"]) == (1, 2)
    assert 0 < after["q95"] - after["mean"] < 0.9 * (before["q95"] - before["mean"])


@pytest.mark.slow
def test_python_http_and_the_console_give_the_same_sums(bike, monkeypatch):
    forecasting(bike)
    found, totals = (lastgood.open_pipeline("bike", bike.root).table(name) for name in ("windows", "totals"))
    with serving(bike) as server:
        [served] = server.get("/bike/windows", series="north/mug", window="7d").json()["rows"]
        sums = server.get("/bike/totals", level="all", to="2024-03-21").json()["rows"]
        assert server.get("/bike/windows", series="nort/mug").status_code == 404
        assert server.get("/bike/accuracy", series="nort/mug").status_code == 404
        assert server.get("/bike/issues", series="north/mug", to="2020-01-01").json() == {"rows": []}
        assert server.get("/bike/windows", window="8d").status_code == 404
    assert served["q95"] == pytest.approx(row_of(found, "north/mug", "7d")["q95"])
    assert [row["mean"] for row in sums] == pytest.approx(totals.query("level == 'all'")["mean"][:2].tolist())

    console = Console(bike, monkeypatch)
    page = console.get("bike/windows", window="month", q="jug")
    assert "from 2024-03-01 to 2024-03-31" in page.text("windows") and "mug" not in page.text("windows")
    assert "95% quantile is enough 95 times in 100" in page.text("windows")
    assert f"north/<i>jug {row_of(found, 'north/<i>jug', 'month')['so_far']:.0f}" in page.text("windows")
    assert len(pd.read_csv(io.StringIO(console.get("bike/windows.csv").html))) == len(found)


@pytest.mark.slow
def test_sums_follow_an_override_and_a_rollback(bike):
    outputs = [{"path": f"out/{what}.csv", "what": what} for what in ("windows", "totals")]
    model = QUICK_MODEL | {"horizon": "2d", "totals": ["all"], "windows": ["2d"], "quantiles": [0.95]}
    bike.pipeline(source=live.SOURCE, model=model, outputs=outputs)
    live.train_two_versions(bike)
    bike.json("forecast", "bike", "--date", live.today())
    tomorrow = str(live.today() + live.DAY)
    bike.json("override", "bike", "--series", "north", "--from", tomorrow, "--factor", 3, "--reason", "a fair")
    for version in 2, 1:
        windows, totals = (pd.read_csv(bike.root / output["path"]) for output in outputs)
        added = 2 * bike.export("forecasts").query("series == 'north' and time >= @tomorrow")["mean"].sum()
        windows = windows.set_index("series")
        assert (windows["final"] - windows["mean"]).to_dict() == pytest.approx(
            {"north": added, "south": 0, "all": added}
        )
        assert windows.loc["north", "final_q95"] > windows.loc["north", "q95"] + added
        assert (totals["final"] - totals["mean"]).sum() == pytest.approx(added)
        assert {*windows["version"], *totals["version"]} == {version}
        bike.run("rollback", "bike")
