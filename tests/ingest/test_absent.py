"""`source.absent`: tables that have no row where nothing happened."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood.steps.ingest import undo
from lastgood_core.settings import Settings
from lastgood_training.absent import is_sparse
from tests.support.deliveries import declare, put, take

ZONE = "Europe/Berlin"


def sales(times, seed=0):
    """Every time of three items, of which two sell seldom and one starts late."""
    random = np.random.default_rng(seed)
    rates = {"fast": 30 + 20 * (times.day_of_week > 4), "late": 0.7, "slow": 0.4}
    rows = [
        pd.DataFrame({"time": times, "item": item, "cnt": random.poisson(r, len(times))}) for item, r in rates.items()
    ]
    rows[1].loc[: len(times) // 3, "cnt"] = 0
    return pd.concat(rows).sort_values(["time", "item"], ignore_index=True)


def cells(rows):
    return list(zip(rows["time"], rows["item"], rows["cnt"], strict=True))


def by_day(project, item):
    rows = project.ctx().rows.read()
    rows = rows[rows["item"] == item]
    return dict(zip(rows["time"].dt.day, rows["cnt"], strict=True))


@pytest.mark.parametrize("rule", ["30min", "h", "D", "W-WED", "MS", "ME", "QS"])
def test_the_rows_that_a_group_by_leaves_out_come_back_and_follow_the_setting(project, rule):
    full = sales(pd.date_range(end="2024-03-31 12:00", periods=40, freq=rule, tz=ZONE, normalize=rule not in "30minh"))
    sold = full[full["cnt"] > 0]
    project.deliver(sold, "data/rides.csv")
    declare(project, series="item", timezone=ZONE, absent="zero", features=())
    take(project)
    rows, expected = project.ctx().rows, full[full.groupby("item")["cnt"].cumsum() > 0]
    assert cells(rows.read()) == cells(expected)
    assert rows.counts() == expected["time"].dt.date.value_counts().to_dict()
    last = expected["time"].max().date()
    assert cells(rows.read(last, last, ["time", "item", "cnt"])) == cells(expected[expected["time"].dt.date == last])
    declare(project, series="item", timezone=ZONE, absent="unknown", features=())
    assert cells(project.ctx().rows.read()) == cells(sold)


@pytest.mark.parametrize(("next_days", "fourth"), [((1, 3, 5, 6), {4: 0}), ((5, 6), {})], ids=["deleted", "rolled out"])
def test_an_undone_row_is_not_zero_unless_its_file_deletes_it(project, next_days, fourth):
    def deliver(*days):
        put(project, "log.csv", "time,item,cnt\n" + "".join(f"2024-01-0{day},tea,2\n" for day in days))
        take(project)

    declare(project, path="data", series="item", frequency="1d", absent="zero", features=())
    deliver(1, 3)
    deliver(1, 3, 4)
    undo(project.ctx())
    deliver(1, 3, 4, 5)
    assert by_day(project, "tea") == {1: 2, 2: 0, 3: 2, 5: 2}
    deliver(*next_days)
    assert by_day(project, "tea") == {1: 2, 2: 0, 3: 2, 5: 2, 6: 2} | fourth


def test_a_day_or_a_shop_whose_file_has_not_come_is_not_zero_until_it_does(project):
    def deliver(shop, day, *items):
        put(project, f"{shop}{day}.csv", "time,item,cnt\n" + "".join(f"2024-01-0{day},{shop}/{i},2\n" for i in items))

    declare(project, path="data", series="item", absent="zero", features=())
    for shop in "ab":
        deliver(shop, 1, "tea", "jam")
        deliver(shop, 2, "tea")
    deliver("a", 4, "tea")
    take(project)
    assert by_day(project, "a/jam") == {1: 2, 2: 0, 4: 0}
    assert by_day(project, "b/jam") == {1: 2, 2: 0}
    before = project.ctx().rows.revisions()
    deliver("b", 4, "tea")
    take(project)
    assert by_day(project, "b/jam") == {1: 2, 2: 0, 4: 0}
    assert project.ctx().rows.revisions()[date(2024, 1, 4)] > before[date(2024, 1, 4)]


def test_a_day_that_an_overwritten_file_skipped_is_not_zero(project):
    declare(project, series="item", absent="zero", features=())
    for day in (1, 2, 4):
        put(project, "rides.csv", f"time,item,cnt\n2024-01-0{day},tea,2\n" + "2024-01-01,jam,1\n" * (day == 1))
        take(project)
    assert by_day(project, "jam") == {1: 1, 2: 0, 4: 0}


def test_a_zero_has_the_last_features_of_its_series_whichever_days_are_read(project):
    rows = "01,jam,5,1", "01,tea,9,1", "03,jam,6,1", "04,tea,8,1", "06,tea,8,"
    put(project, "rides.csv", "time,item,temp,cnt\n" + "".join(f"2024-01-{row}\n" for row in rows))
    declare(project, series="item", absent="zero", frequency="1d")
    take(project)
    read = project.ctx().rows.read(date(2024, 1, 2), None, ["temp", "cnt"]).fillna(-1)
    assert read.to_numpy().tolist() == [[5, 0], [9, 0], [6, 1], [9, 0], [6, 0], [8, 1], [8, -1]]


def test_a_zero_gets_the_joined_features_of_its_own_day(project):
    put(project, "rides.csv", "time,cnt\n2024-01-01,4\n2024-01-03,5\n2024-01-04,6\n")
    put(project, "weather.csv", "time,temp\n" + "".join(f"2024-01-0{day},{day}\n" for day in range(1, 5)))
    declare(project, absent="zero", join={"weather": {"path": "data/weather.csv", "time": "time"}})
    take(project)
    assert project.ctx().rows.read(columns=["temp", "cnt"]).to_numpy().tolist() == [[1, 4], [2, 0], [3, 5], [4, 6]]


@pytest.mark.slow
def test_a_sparse_table_trains_once_it_is_told_and_slow_items_are_not_overrated(project):
    full = sales(pd.date_range("2024-01-01", "2024-05-31"))
    project.deliver(full[full["cnt"] > 0], "data/rides.csv")
    model = {"horizon": "14d"}
    declare(project, series="item", features=(), model=model)
    assert "source.absent" in project.run("train", "bike", "--date", "2024-06-01").text
    declare(project, series="item", features=(), model=model, absent="zero")
    project.json("train", "bike", "--date", "2024-06-01")
    project.json("forecast", "bike", "--date", "2024-06-01")
    forecast = project.export("forecasts")
    assert len(forecast) == 3 * 14
    assert 0.2 < forecast[forecast["series"] == "slow"]["mean"].mean() < 0.7
    replayed = project.json("replay", "bike", "--from", "2024-05-28", "--to", "2024-05-31")
    assert [day["rows"] for day in replayed["days"]] == [3] * 4


def test_closed_days_holidays_and_outages_do_not_make_a_table_sparse():
    settings = Settings(target="cnt", series="item", timed=True)
    random, days = np.random.default_rng(0), pd.date_range("2023-01-01", "2023-12-31", tz="UTC")
    shops = sales(days).assign(cnt=5)
    shut = (shops["time"].dt.day_of_week == 6) & (shops["time"].dt.month != 12) | shops["time"].isin(days[::30])
    assert not is_sparse(shops[~shut & ~((shops["item"] == "slow") & shops["time"].isin(days[50:230]))], settings)
    hours = sales(pd.date_range("2023-01-01", periods=2000, freq="h", tz="UTC")).assign(cnt=5)
    assert not is_sparse(hours[hours["time"].dt.hour.between(8, 18) & (random.random(6000) > 0.02)], settings)
    for rule in ("D", "h"):
        slow = sales(pd.date_range("2023-01-01", periods=900, freq=rule, tz="UTC"))
        assert is_sparse(slow[slow["cnt"] > 0], settings)
        assert not is_sparse(slow[(slow["cnt"] > 0) | (slow.index == 2) | (slow.index == 1)], settings)
