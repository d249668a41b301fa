"""The daily limit and `cold_start`, on simulated shops whose Mondays are forty times as busy as their Sundays."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

SOURCE = {"path": "data/rides.csv", "time": "day", "series": "shop"}


def shops():
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-04-21")
    mean = np.array([4000, 1000, 1000, 1000, 1000, 1000, 100])[days.day_of_week]
    sales = {f"s{number}": (mean * random.normal(1, 0.1, len(days))).round() for number in range(30)}
    return pd.DataFrame(sales).assign(day=days).melt("day", var_name="shop", value_name="sales")


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["mae", "wape"])
def test_a_busy_day_is_no_warning_and_a_halved_quiet_one_is(bike, metric):
    rows = shops()
    rows.loc[rows["day"] == "2024-04-21", "sales"] //= 2
    bike.deliver(rows)
    bike.pipeline(
        source=SOURCE, model={"target": "sales", "metric": metric, "holdout_days": 28}, alerts={"factor": 1.5}
    )
    bike.json("train", "bike", "--date", "2024-04-08")
    bike.json("score", "bike", "--date", "2024-04-08", "--to", "2024-04-21")
    scores = bike.export("scores").set_index("day")
    over = scores["value"] > scores["limit"]
    assert not over[["2024-04-08", "2024-04-14", "2024-04-15"]].any()
    assert over["2024-04-21"]


@pytest.mark.slow
def test_few_sound_days_of_a_few_noisy_series_warn_and_a_day_with_thrice_the_errors_does(bike):
    days = pd.date_range("2023-09-01", "2024-04-21")
    noise = np.random.default_rng(0).normal(0, 10, (len(days), 6))
    noise[-1] = [24, -24] * 3
    bike.deliver(pd.DataFrame(100 + noise).assign(day=days).melt("day", var_name="shop", value_name="sales"))
    bike.pipeline(source=SOURCE, model={"target": "sales"}, gate=False)
    bike.json("train", "bike", "--date", "2024-02-21")
    *sound, last = bike.json("score", "bike", "--date", "2024-02-21", "--to", "2024-04-21")["days"]
    assert (len(sound), last["status"]) == (60, "warning")
    assert sum(day["status"] != "all_clear" for day in sound) <= 3


@pytest.mark.slow
def test_a_new_series_is_marked_in_the_export_and_in_a_table_that_lacked_the_column(bike):
    rows = shops()
    bike.deliver(rows[(rows["shop"] != "s0") | (rows["day"] >= "2024-04-09")])
    bike.pipeline(source=SOURCE, model={"target": "sales"}, outputs=[{"url": "sqlite:///plan.db", "table": "plan"}])
    bike.json("train", "bike", "--date", "2024-04-08")
    bike.json("forecast", "bike", "--date", "2024-04-08")
    with closing(sqlite3.connect(bike.root / "plan.db", isolation_level=None)) as plan:
        plan.execute("ALTER TABLE plan DROP COLUMN cold_start")
        bike.json("forecast", "bike", "--date", "2024-04-09")
        assert plan.execute("SELECT series, day FROM plan WHERE cold_start").fetchall() == [("s0", "2024-04-09")]
    exported = bike.export("forecasts")
    assert exported.loc[exported["cold_start"], "series"].tolist() == ["s0"]


@pytest.mark.slow
def test_a_new_series_wide_interval_does_not_hide_the_others_errors(bike):
    rows = shops().query("day <= '2024-04-09'")
    random, size = np.random.default_rng(1), rows["shop"].str[1:].astype(int)
    # Rare spikes make the holdout's MAE many times its intervals' width, which says nothing of a cold start's.
    spikes = (random.random(len(rows)) < 0.02) & (rows["day"] < "2024-04-08")
    rows["sales"] = 100 + 10 * size + random.normal(0, 0.1, len(rows)) + 100 * spikes
    rows.loc[(rows["day"] == "2024-04-09") & (size != 15), "sales"] += 20
    bike.deliver(rows[(size != 15) | (rows["day"] >= "2024-04-09")])
    bike.pipeline(source=SOURCE, model={"target": "sales", "holdout_days": 28})
    bike.json("train", "bike", "--date", "2024-04-08")
    day = bike.json("score", "bike", "--date", "2024-04-09")
    assert day["limit"] < day["mae"]
