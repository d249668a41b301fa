"""What `init` makes of codes, leaks, databases and flags."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from lastgood.init.address import for_the_file
from tests.support.deliveries import HEADER, put, take


def days(count=200):
    rng = np.random.default_rng(0)
    level = 100 + 40 * np.sin(np.arange(count))
    frame = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=count)})
    return frame.assign(temp=(level / 5 + rng.normal(0, 2, count)).round(1), cnt=rng.poisson(level)), level, rng


def test_init_lists_codes_and_keeps_a_likely_value(project):
    frame, _, rng = days()
    frame["price"] = rng.choice([199, 499, 999], len(frame))
    frame.loc[[3, 9], "temp"] = -9999
    project.deliver(frame.assign(cnt=frame["cnt"].astype(str).where(frame.index < 198, "-")))
    assert project.json("init", "data/rides.csv")["missing"] == ["-", "-9999"]
    frame.loc[[3, 9], "temp"] = 999
    project.deliver(frame)
    assert project.json("init", "data/rides.csv", "--force")["missing"] == {"temp": ["999"]}
    assert take(project, "rides").halts == []
    assert list(project.ctx("rides").rows.read()[["temp", "price"]].isna().sum()) == [2, 0]


def test_init_finds_a_sum_that_a_few_rows_break(project):
    frame, _, rng = days()
    frame[["north", "south", "east"]] = rng.uniform(10, 90, (len(frame), 3)).round(1)
    frame["cnt"] = frame[["north", "south", "east"]].sum(axis=1)
    frame.loc[::40, "cnt"] *= 3
    project.deliver(frame)
    proposal = project.json("init", "data/rides.csv")
    assert proposal["features"] == ["temp"]
    assert "worked out from north and south and east" in proposal["left_out"]["east"]


def test_what_is_measured_beside_the_target_is_a_past_feature_unless_rows_to_come_have_it(project):
    def proposed():
        project.deliver(frame)
        proposal = project.json("init", "data/rides.csv", "--force")
        assert list(project.ctx("rides").settings.past_features) == proposal["past_features"]
        return proposal["features"], proposal["past_features"]

    frame, level, rng = days()
    frame = frame.assign(quay=rng.poisson(level), staff=rng.poisson(level), other=rng.poisson(50, len(frame)))
    frame["tarif"] = rng.normal(9, 1, len(frame)).round(2)[np.arange(len(frame)) // 7]
    frame["light"] = (12 + 4 * np.sin(np.arange(len(frame)) / 58)).round(3)
    assert proposed() == (["temp", "tarif", "light"], ["quay", "staff", "other"])
    frame.loc[195:, ["cnt", "quay", "other", "temp"]] = np.nan
    assert proposed() == (["staff", "tarif", "light"], ["temp", "quay", "other"])


def test_a_format_for_the_date_alone_still_finds_the_hours(project):
    hours = pd.date_range("2024-02-01", periods=72, freq="h", tz="UTC")
    project.deliver(pd.DataFrame({"day": hours.strftime("%d/%m/%Y"), "hour": hours.hour + 1, "cnt": range(72)}))
    project.json("init", "data/rides.csv", "--target", "cnt", "--time-format", "%d/%m/%Y")
    assert take(project, "rides").halts == []
    assert list(project.ctx("rides").rows.read()["time"]) == list(hours)


def test_init_reads_a_database(project, monkeypatch):
    with closing(sqlite3.connect(project.root / "data/shop.db")) as connection:
        days(40)[0].to_sql("sales", connection, index=False)
    assert project.json("init", "data/shop.db")["name"] == "sales"
    monkeypatch.setenv("SHOP", "sqlite:///data/shop.db")
    project.json("init", "${SHOP}", "--query", "select date, cnt from sales limit 30", "--name", "some")
    assert project.ctx("some").pipeline.source.url == "${SHOP}"
    assert (take(project, "sales").rows, take(project, "some").rows) == (40, 30)


def test_a_password_stays_out_of_the_pipeline_file(monkeypatch):
    for url in ("postgresql://me:pa/ss@db/shop", "postgresql://db/shop?password=pass"):
        assert for_the_file(url, "my-shop")[0] == "${MY_SHOP_URL}"
        monkeypatch.setenv("WAREHOUSE", url)
        assert for_the_file(url, "my-shop") == ("${WAREHOUSE}", None)
    for url in ("postgresql://me@db:5432/shop", "postgresql://me:${PASSWORD}@db/shop"):
        assert for_the_file(url, "shop") == (url, None)


@pytest.mark.parametrize(
    ("time", "flags", "said"),
    [
        ("day 13 of 2024", ["--timezone", "UTC"], "'day 13 of 2024' is spelled in an unknown way"),
        ("a", ["--time-format", "%d/%m/%Y"], "--time-format needs a time"),
        ("2024-01-13", ["--no-time", "--time-format", "%d"], "--no-time goes with none"),
        ("2024-01-13", ["--sheet", "a"], "--sheet is for a workbook"),
        ("2024-01-13", ["--table", "a"], "--table is for a database"),
        ("2024-01-13", ["--time-marks", "period", "--time", "time"], "counts a day's periods"),
    ],
)
def test_init_refuses_a_flag_that_it_cannot_follow(project, time, flags, said):
    put(project, "rides.csv", f"{HEADER}{time},1,2\n{time},3,5\n")
    outcome = project.run("init", "data/rides.csv", *flags)
    assert (outcome.code, said in outcome.err) == (2, True), outcome.text
