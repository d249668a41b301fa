"""Horizons, leads, delays and coarse periods, through the command line."""

from datetime import date, timedelta

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from lastgood import steps
from tests.support.registry import version_entry
from tests.support.steps import issue, score

SOURCE = {"path": "data/rides.csv", "time": "time", "series": "shop"}
MODEL = {"target": "units", "horizon": "14d"}
ORIGIN = date(2024, 9, 1)


def sales(times, shops=("a", "b", "c", "d"), seed=0):
    """Simulated: a weekly and a yearly season on a level that wanders."""
    random, season = (
        np.random.default_rng(seed),
        1 + 0.3 * np.sin(times.day_of_year / 58) + 0.3 * (times.day_of_week == 5),
    )
    level = 100 * np.exp(random.normal(0, 0.02, (len(shops), len(times))).cumsum(axis=1))
    each = [
        pd.DataFrame(
            {"time": times, "shop": shop, "region": "ns"[place % 2], "units": random.poisson(level[place] * season)}
        )
        for place, shop in enumerate(shops)
    ]
    return pd.concat(each).sort_values("time", kind="stable", ignore_index=True)


DAILY = sales(pd.date_range("2023-09-01", "2024-10-31"))


def trained(project, rows=DAILY, day=ORIGIN, source=(), **model):
    project.deliver(rows)
    project.pipeline(source={**SOURCE, **dict(source)}, model={**MODEL, **model})
    result = project.json("train", "bike", "--date", day)
    assert result["promoted"], result["reason"]
    return result


def days_of(table):
    return sorted(set(table["time"].str[:10]))


def test_a_forecast_covers_the_horizon_with_quantiles_and_totals_that_add_up(bike, either_store):
    trained(bike, quantiles=[0.9, 0.1, 0.5], totals=["region", "all"])
    assert bike.json("forecast", "bike", "--date", ORIGIN)["rows"] == 14 * 4
    table, totals = bike.export("forecasts"), bike.export("totals")

    assert days_of(table) == [str(ORIGIN + timedelta(days=offset)) for offset in range(14)]
    assert table["lead"].tolist() == np.repeat(np.arange(1, 15), 4).tolist()
    assert (np.diff(table[["lower", "q10", "q50", "q90", "upper"]], axis=1) >= 0).all()
    assert table["q50"].tolist() == table["prediction"].tolist()
    width = (table["upper"] - table["lower"]).groupby(table["lead"] > 7).mean()
    assert width[True] > width[False]

    north = table[table["series"].isin(["a", "c"])].groupby("time")["mean"].sum()
    assert totals.query("series == 'n'")["mean"].tolist() == pytest.approx(north.tolist())
    everything = totals.query("level == 'all'")
    assert everything["mean"].tolist() == pytest.approx(table.groupby("time")["mean"].sum().tolist())
    assert 0 < (everything["upper"] - everything["lower"]).sum() < (table["upper"] - table["lower"]).sum()


def test_a_period_is_scored_on_its_last_forecast_and_every_earlier_one_by_lead(bike):
    trained(bike, horizon="3d")
    issued = []
    for offset in range(3):
        bike.json("forecast", "bike", "--date", ORIGIN + timedelta(days=offset))
        issued.append(bike.export("forecasts").query("time.str.startswith('2024-09-03')")["prediction"].to_numpy())
    result = bike.json("score", "bike", "--date", "2024-09-03")

    actual = DAILY[DAILY["time"] == "2024-09-03"]["units"].to_numpy()
    errors = [np.abs(predicted - actual).mean() for predicted in reversed(issued)]
    assert (result["lead"], result["mae"]) == (1, pytest.approx(errors[0]))
    leads = bike.export("leads")
    assert (leads["lead"].tolist(), leads["mae"].tolist()) == ([1, 2, 3], pytest.approx(errors))


def test_a_forecast_uses_no_target_that_lead_and_delay_withhold(bike):
    trained(bike, source={"delay": "36h"}, lead="1d", horizon="2d")
    day, ctx = date(2024, 9, 10), lambda: bike.ctx(now="2024-09-09 06:00")
    assert bike.json("status", "bike")["trained_through"] == "2024-08-29"
    before = issue(ctx(), day)
    assert before.details["late"] == 0

    for first_changed, same in (("2024-09-07", True), ("2024-09-06", False)):
        bike.deliver(DAILY.assign(units=DAILY["units"].mask(DAILY["time"] >= first_changed, 400)))
        bike.json("ingest", "bike")
        assert issue(ctx(), day).rows["prediction"].equals(before.rows["prediction"]) == same


def test_nothing_is_missing_before_its_delay_has_passed(bike):
    trained(bike, DAILY[DAILY["time"] < "2024-09-05"], source={"delay": "2d"})
    day = date(2024, 9, 5)
    assert steps.daily.runs.run_of(bike.ctx(now="2024-09-08 06:00")).periods() == [day]
    for now, incidents in (("2024-09-08 05:59", 0), ("2024-09-08 06:00", 1)):
        assert score(bike.ctx(now=now), day, day)[0].status == "awaiting_actuals"
        assert len(bike.export("incidents")) == incidents


def test_late_targets_widen_a_forecast_and_a_date_out_of_reach_is_refused(bike):
    trained(bike, DAILY[DAILY["time"] < str(ORIGIN)], horizon="1d")
    on_time, late = (bike.json("forecast", "bike", "--date", ORIGIN + timedelta(days=days)) for days in (0, 4))
    assert (on_time["late"], late["late"]) == (0, 4)
    table = bike.export("forecasts")
    width = ((table["upper"] - table["lower"]) / table["prediction"]).groupby(table["lead"]).mean()
    assert width[5] > width[1]

    outcome = bike.run("forecast", "bike", "--date", ORIGIN + timedelta(days=28))
    assert (outcome.code, "the targets end on 2024-08-31" in outcome.out) == (1, True)
    assert "out of reach" in issue(bike.ctx(now=f"{ORIGIN} 06:00"), ORIGIN + timedelta(days=3)).note
    assert len(bike.export("forecasts")) == len(table)


def test_a_rollback_issues_the_whole_horizon_from_today(bike):
    trained(bike, day=ORIGIN - timedelta(days=7))
    trained(bike)
    issue(bike.ctx(now=f"{ORIGIN} 06:00"), ORIGIN)
    steps.release.operate.rollback(bike.ctx(now="2024-09-03 12:00"))
    by_day = bike.export("forecasts").query("series == 'a'")
    assert by_day["version"].tolist() == [2] * 2 + [1] * 14
    assert by_day["lead"].tolist() == [1, 2, *range(1, 15)]


@pytest.mark.parametrize(
    ("step", "horizon", "expected"),
    [
        ("W-FRI", "3w", ["2024-08-30", "2024-09-06", "2024-09-13"]),
        ("MS", "3mo", ["2024-09-01", "2024-10-01", "2024-11-01"]),
        ("ME", "90d", ["2024-09-30", "2024-10-31", "2024-11-30"]),
        ("QS", "3q", ["2024-07-01", "2024-10-01", "2025-01-01"]),
    ],
)
def test_weeks_months_and_quarters_are_forecast_and_scored_on_their_own_dates(bike, tmp_path, step, horizon, expected):
    rows = sales(pd.date_range("2021-01-01" if step == "W-FRI" else "2012-01-01", "2025-03-31", freq=step))
    trained(bike, rows[rows["time"] < expected[0]], horizon=horizon)
    bike.json("forecast", "bike", "--date", ORIGIN)
    table = bike.export("forecasts")
    assert days_of(table) == expected

    bike.deliver(rows)
    result = bike.json("score", "bike", "--date", expected[1])
    errors = table.query("lead == 2")["prediction"] - rows[rows["time"] == expected[1]]["units"].to_numpy()
    assert (result["lead"], result["mae"]) == (2, pytest.approx(errors.abs().mean()))
    bike.json("report", "bike", "--out", tmp_path / "page.html")
    assert "Error by lead" in (tmp_path / "page.html").read_text()


def test_the_loaded_model_gives_the_issued_forecast_with_time_and_series(bike):
    trained(bike, quantiles=[0.8])
    bike.json("forecast", "bike", "--date", ORIGIN)
    model = mlflow.pyfunc.load_model(version_entry(bike, 1).source)
    asked = DAILY.assign(units=DAILY["units"].where(DAILY["time"] < str(ORIGIN)))

    answer, table = model.predict(asked[asked["time"] < "2024-09-15"]), bike.export("forecasts")
    assert (answer["time"].astype(str).tolist(), answer["series"].tolist()) == (
        table["time"].tolist(),
        table["series"].tolist(),
    )
    values = ["prediction", "lower", "upper", "mean", "q80"]
    np.testing.assert_allclose(answer[values], table[values])
    with pytest.raises(mlflow.MlflowException, match="reaches no further"):
        model.predict(asked)


@pytest.mark.parametrize(("step", "horizon", "last"), [("D", "4d", "2024-09-10"), ("MS", "4mo", "2025-06-01")])
def test_a_replay_reports_each_lead(bike, step, horizon, last):
    bike.deliver(sales(pd.date_range("2024-01-01" if step == "D" else "2015-01-01", "2025-12-31", freq=step)))
    bike.pipeline(source=SOURCE, model={**MODEL, "horizon": horizon})
    result = bike.json("replay", "bike", "--from", ORIGIN, "--to", last)
    assert [(one["lead"], one["rows"]) for one in result["by_lead"]] == [(1, 40), (2, 36), (3, 32), (4, 28)]
    assert result["mae"] == pytest.approx(result["by_lead"][0]["mae"])


def test_a_weekday_without_rows_is_not_forecast_and_a_moving_stamp_is_forecast_once(bike):
    rows = DAILY[(DAILY["time"].dt.day_of_week < 6) | (DAILY["shop"] == "a")]
    trained(bike, rows.assign(time=rows["time"] + pd.to_timedelta(4 + (rows["time"] > "2024-09-04"), unit="h")))
    bike.json("forecast", "bike", "--date", ORIGIN)
    assert bike.export("forecasts").groupby("series").size().to_dict() == {"a": 14, "b": 12, "c": 12, "d": 12}
