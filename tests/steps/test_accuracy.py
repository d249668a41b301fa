"""Forecasts beside their actuals: the tables, the replay's rows, and the incident for a lasting bias."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import lastgood
from lastgood import export, steps
from lastgood.steps.daily.accuracy import issue_rows
from lastgood.store.predictions import overrides
from lastgood.store.predictions.overrides import Adjustment, Override
from tests.serve.test_serve import serving
from tests.support.console import Console

pytestmark = pytest.mark.slow
SOURCE = {"path": "data/rides.csv", "time": "time", "series": "shop"}
# It forecasts the price, whatever is sold.
MODEL = {"target": "units", "features": ["price"], "horizon": "3d", "holdout_days": 14, "recipe": "plain"}
MODEL |= {"estimator": "sklearn.linear_model.LinearRegression", "schedule": "0 6 1 1 *"}
START = date(2024, 3, 1)


def day(offset):
    return START + timedelta(days=offset)


def sales(**changes):
    random, times = np.random.default_rng(0), pd.date_range(day(-60), day(45))
    rows = pd.DataFrame({"time": times.repeat(2), "shop": ["a", "b"] * len(times)})
    rows["price"] = random.uniform(80, 120, len(rows)).round()
    return rows.assign(units=(rows["price"] + random.normal(0, 3, len(rows))).round(), **changes)


def table(ctx, name):
    return pd.concat(export.pieces(ctx, name), ignore_index=True)


def by_hand(issues, rows):
    """Series, lead and errors, from the source's own rows."""
    units = rows.set_index([rows["time"].dt.date, "shop"])["units"]
    days = issues["time"].dt.date
    actual = units.reindex(zip(days, issues["series"], strict=True)).to_numpy()
    naive = units.reindex(zip(days - timedelta(days=7), issues["series"], strict=True)).to_numpy()
    errors = {
        "mae": abs(issues["prediction"] - actual),
        "bias": issues["mean"] - actual,
        "naive_mae": abs(naive - actual),
        "coverage": (issues["lower"] <= actual) & (actual <= issues["upper"]),
    }
    return pd.DataFrame(errors).groupby([issues["series"], issues["lead"]]).mean()


def test_every_issue_stands_beside_its_actual_and_an_override_counts_from_when_it_was_made(
    bike, either_store, monkeypatch
):
    rows = sales()
    bike.pipeline(source=SOURCE, model=MODEL)
    for offset in range(5):
        bike.deliver(rows.assign(units=rows["units"].where(rows["time"].dt.date < day(offset))))
        ctx = bike.ctx(now=f"{day(offset)}T06:30")
        if not offset:
            steps.train.retrain.RetrainJob(ctx, START).run()
            assert table(ctx, "issues").empty
            assert {"bias", "final_mae"} <= set(table(ctx, "accuracy"))
        steps.daily.job.DailyJob(ctx).run()
        if offset == 2:
            change = Adjustment({"series": "a"}, day(3), day(3), value=500)
            made = Override(change, ctx.settings.predicts, "a fair", "ada", ctx.now() + timedelta(hours=1))
            overrides.append(ctx.store, "bike", [made])
    issues, accuracy = table(ctx, "issues"), table(ctx, "accuracy").set_index(["series", "lead"])
    assert len(issues) == (1 + 5 * 3) * 2  # The first run also forecast the day that it scored.
    assert issues["current"].sum() == 8 * 2
    assert issues["scored"].tolist() == (issues["time"].dt.date < day(4)).tolist() == issues["actual"].notna().tolist()
    expected = by_hand(issues[issues["scored"]], rows)
    pd.testing.assert_frame_equal(accuracy[list(expected)], expected, check_index_type=False)
    overridden = issues[issues["final"] != issues["mean"]]
    assert overridden[["series", "lead", "final"]].to_numpy().tolist() == [["a", 2, 500], ["a", 1, 500]]
    assert accuracy.index[accuracy["final_mae"] > accuracy["mean_mae"]].tolist() == [("a", 1), ("a", 2)]

    with serving(bike) as server:
        answer = server.get(f"/bike/accuracy?series=a&from={day(-1)}").json()["rows"]
        assert [row["bias"] for row in answer] == pytest.approx(expected.loc["a", "bias"].tolist())
        assert len(server.get(f"/bike/issues?from={day(3)}&to={day(3)}").json()["rows"]) == 3 * 2
        assert server.get("/bike/issues?to=1").status_code == 422
    console = Console(bike, monkeypatch)
    page = console.get("bike/accuracy", series="b")
    assert page.chart("errors")["MAE"] == pytest.approx(expected.loc["b", "mae"].tolist())
    assert "Did not help" in console.get("bike/accuracy").text("overall")
    assert len(console.get("bike/accuracy.csv", issues=1).html.splitlines()) == 1 + (1 + 1 + 2 + 3 + 3) * 2

    # One series is read alone, unless a value for all series has to be shared out among them.
    for shared in ([], [Override(Adjustment({}, day(5), day(5), value=300), made.predicts, "rain", "ada", ctx.now())]):
        overrides.append(ctx.store, "bike", shared)
        whole, alone = (pd.concat(issue_rows(ctx, series=names), ignore_index=True) for names in ([], ["b"]))
        pd.testing.assert_frame_equal(alone, whole[whole["series"] == "b"].reset_index(drop=True))
    assert whole[whole["current"] & (whole["time"].dt.date == day(5))]["final"].sum() == pytest.approx(300)
    assert pd.concat(issue_rows(ctx, series=["c"])).empty


def test_a_replay_writes_its_rows_and_finds_a_bias_that_lead_1_does_not_show(bike):
    rows, file = sales(), bike.root / "rows.parquet"
    bike.deliver(rows.drop(columns="price"))
    # From the replay on, the prices that are planned more than a day ahead are a fifth too high.
    plans = [
        rows.assign(issued=rows["time"] - timedelta(days=ahead), price=rows["price"] * factor)
        for ahead, factor in [(0, 1), (5, np.where(rows["time"].dt.date > day(2), 1.2, 1))]
    ]
    bike.deliver(pd.concat(plans).drop(columns="units"), "data/plan.csv")
    join = {"plan": {"path": "data/plan.csv", "time": "time", "on": ["shop"], "issued": "issued"}}
    bike.pipeline(source=SOURCE | {"join": join}, model=MODEL)
    span = "--from", day(0), "--to", day(33)
    assert bike.run("replay", "bike", *span, "--rows", bike.root / "rows.txt").code == 2
    result = bike.json("replay", "bike", *span, "--rows", file)
    assert [one["cause"] for one in result["incidents"]] == ["lasting_bias"]
    assert "too high" in result["incidents"][0]["evidence"]
    first = pd.read_parquet(file).query("scored and lead == 1")
    assert (first["prediction"] - first["actual"]).abs().mean() == pytest.approx(result["mae"])
    assert result["mae"] < 4
    assert lastgood.open_pipeline("bike", bike.root).table("issues").empty
