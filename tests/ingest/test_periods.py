"""Weekly, monthly and quarterly deliveries."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pandas as pd
import pytest

from lastgood.steps.ingest import ingest
from tests.support.deliveries import declare, published, put, take


def rows(times, cnt=5):
    return "time,cnt\n" + "".join(f"{str(time)[:10]},{cnt}\n" for time in times)


def days(project):
    return published(project)["time"].astype(str).str[:10].tolist()


@pytest.mark.parametrize(
    ("cell", "first_day"),
    [
        *((cell, "2024-04-01") for cell in ("2024-04", "2024/4", "2024M04", "04/2024", "Apr 2024", "April-2024")),
        *((cell, "2024-04-01") for cell in ("2024Q2", "2024-Q2", "Q2 2024", "2024-W14")),
        ("2020-W01", "2019-12-30"),
        ("2024 Mar", "2024-03-01"),
    ],
)
def test_a_period_may_be_spelled_by_name(project, cell, first_day):
    declare(project, features=[])
    put(project, "rides.csv", f"time,cnt\n{cell},1\n")
    assert (take(project).halts, days(project)) == ([], [first_day])


@pytest.mark.parametrize("times", [["2024-01-30", "2024-01-31", "2024-02"], ["2024-11", "2024-12", "2024-13"]])
def test_a_date_cut_short_and_a_thirteenth_month_halt(project, times):
    declare(project, features=[])
    put(project, "rides.csv", rows(times))
    assert f"'{times[-1]}' is not a time" in take(project).halts[0]


@pytest.mark.parametrize("step", ["MS", "ME", "QE"])
def test_the_open_period_may_have_a_running_total_and_the_next_may_not(project, step):
    declare(project, features=[])
    times = pd.date_range("2022-01-01", "2024-12-31", freq=step)
    put(project, "rides.csv", rows(times[times < "2024-10-01"]))
    assert ingest(project.ctx(now="2024-09-15")).halts == []
    put(project, "rides.csv", rows(times))
    assert "which has not come" in ingest(project.ctx(now="2024-09-15")).halts[0]
    assert days(project)[-1].startswith("2024-09")


def test_a_months_final_file_replaces_its_running_totals(project):
    declare(project, "data/in", features=[], series="shop", frequency="1mo")
    for name, cnt, written in (("early", 4, datetime(2024, 9, 15, tzinfo=UTC)), ("final", 9, datetime.now(UTC))):
        content = "time,shop,cnt\n" + "".join(f"2024-09,{shop},{cnt}\n" for shop in "abcdef")
        put(project, f"in/{name}.csv", content, modified=written.timestamp())
        assert take(project).halts == []
    assert published(project)["cnt"].tolist() == [9] * 6


@pytest.mark.parametrize("step", ["W", "MS", "QS"])
@pytest.mark.parametrize("window", [2, 3, 6])
def test_a_rolling_window_of_equal_values_keeps_its_history(project, step, window):
    declare(project, features=[])
    times = pd.date_range("2020-01-01", periods=window + 3, freq=step)
    for start in range(4):
        put(project, "rides.csv", rows(times[start : start + window]))
        take(project)
    assert days(project) == [str(time.date()) for time in times]


def test_since_reaches_back_two_months(project):
    query = "select time, cnt from sales where time >= :since"
    declare(project, path=None, features=[], url="sqlite:///shop.db", query=query)
    with closing(sqlite3.connect(project.root / "shop.db", isolation_level=None)) as shop:
        shop.execute("create table sales (time, cnt)")
        shop.executemany("insert into sales values (?, 1)", [(f"2024-0{month}-01",) for month in range(1, 7)])
        take(project)
        shop.execute("update sales set cnt = 2")
    take(project)
    assert published(project)["cnt"].tolist() == [1, 1, 1, 2, 2, 2]
