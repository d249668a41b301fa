"""`source.join`."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood.errors import UsageError
from tests.support.deliveries import declare, put, take

COLUMNS = ["time", "temp", "cnt"]


def temps(project, last=None, columns=COLUMNS):
    return project.ctx().rows.read(None, last, columns)["temp"].fillna(-1).tolist()


def test_a_coarser_join_is_spread_by_key_and_a_revision_counts_at_once(project):
    declare(project, series="shop", join={"w": {"path": "data/w", "time": "week", "on": "shop", "frequency": "1w"}})
    put(project, "rides.csv", "time,shop,cnt\n2024-01-07,007,1\n2024-01-07,b,1\n2024-01-08,007,1\n2024-01-15,007,1\n")
    put(project, "w/1.csv", "week,shop,temp\n2024-01-01,007,5\n2024-01-01,b,6\n2024-01-08,007,7\n")
    assert not take(project).halts
    assert temps(project) == [5, 6, 7, -1]
    put(project, "w/2.csv", "week,shop,temp\n2024-01-08,007,9\n")
    take(project)
    assert project.export("data")["temp"].fillna(-1).tolist() == [5, 6, 9, -1]


@pytest.mark.parametrize(
    ("main", "expected"),
    [(["2024-01-01", "2024-01-02"], [2, -1]), ([f"2024-01-01 0{hour}:00" for hour in (1, 2, 3, 6)], [1, 1, 3, -1])],
)
def test_finer_rows_are_averaged_and_coarser_ones_hold_for_their_step(project, main, expected):
    declare(project, timezone="Asia/Tokyo", join={"w": {"path": "data/w.csv", "time": "at"}})
    put(project, "rides.csv", "time,cnt\n" + "".join(f"{time},1\n" for time in main))
    put(project, "w.csv", "at,temp\n2024-01-01 00:00,1\n2024-01-01 03:00,3\n")
    take(project)
    assert temps(project) == expected


def test_times_to_come_keep_to_the_days_that_have_rows_and_get_no_target(project):
    declare(project, join={"w": {"path": "data/w.csv", "time": "time"}})
    project.deliver(pd.DataFrame({"time": pd.bdate_range("2024-01-01", "2024-01-18"), "cnt": 1}))
    days = pd.date_range("2024-01-01", "2024-01-22")
    project.deliver(pd.DataFrame({"time": days, "temp": days.day, "cnt": 9}), "data/w.csv")
    take(project)
    rows = project.ctx().rows.read(date(2024, 1, 18), date(2024, 1, 24), COLUMNS)
    assert rows[["temp", "cnt"]].fillna(-1).to_numpy().tolist() == [[18, 1], [19, -1], [22, -1]]


def test_only_the_issue_that_existed_is_used(project):
    join = {"w": {"path": "data/w.csv", "time": "time", "issued": "made"}}
    put(project, "rides.csv", "time,cnt\n2024-01-05,1\n")
    for made, temp in (("04 05:00", 1), ("05 05:00", 2), ("05 07:00", 3)):
        declare(project, join=join)
        put(project, "w.csv", f"time,made,temp\n2024-01-05,2024-01-{made},{temp}\n")
        take(project)
    assert temps(project) == [2]
    for now, expected in (("2024-01-05 06:00", 2), ("2024-01-05 08:00", 3), ("2024-02-01 08:00", 2)):
        assert project.ctx(now=now).rows_for(date(2024, 1, 5)).read(columns=COLUMNS)["temp"].tolist() == [expected]
    for model, expected in (({"lead": "1d"}, 1), ({"horizon": "2d"}, 1), ({"horizon": "3d"}, -1)):
        declare(project, join=join, model=model)
        assert temps(project) == [expected]


def test_labels_come_from_a_join(project):
    join = {"labels": {"path": "data/labels.csv", "on": "id"}}
    declare(project, path="data", key="id", join=join, model={"task": "classification"})
    put(project, "rides.csv", "id,time,temp\n1,2024-01-01 09:10,5\n2,2024-01-02 11:47,6\n")
    put(project, "labels.csv", "id,cnt\n1,yes\n")
    assert not take(project).halts
    before = project.ctx().revisions()
    assert project.ctx().rows.last_target_day() == date(2024, 1, 1)
    put(project, "labels.csv", "id,cnt\n1,yes\n2,no\n")
    take(project)
    assert project.ctx().rows.read()["cnt"].tolist() == ["yes", "no"]
    assert project.ctx().revisions()[date(2024, 1, 2)] > before[date(2024, 1, 2)]


def test_a_feature_that_no_source_has_is_refused(project):
    declare(project, features=["tmep"], join={"w": {"path": "data/w.csv", "time": "time"}})
    put(project, "rides.csv", "time,cnt\n2024-01-05,1\n")
    put(project, "w.csv", "time,temp\n2024-01-05,1\n")
    with pytest.raises(UsageError, match="tmep"):
        take(project)


def test_the_holdout_and_replay_are_honest_and_a_halted_join_stops_no_forecast(project):
    """Sales follow the weather. The morning's issue is off by about 2 degrees, and the evening's is exact."""
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-07-01")
    temp = random.normal(15, 8, len(days))
    project.deliver(pd.DataFrame({"time": days, "shop": "a", "cnt": 400 + 10 * temp})[:-1])
    morning = pd.DataFrame({"time": days, "made": days, "temp": temp + random.normal(0, 2, len(days))})
    evening = morning.assign(made=days + pd.Timedelta(hours=20), temp=temp)
    project.deliver(pd.concat([morning, evening]), "data/w.csv")
    declare(project, series="shop", join={"w": {"path": "data/w.csv", "time": "time", "issued": "made"}})
    # The morning's error alone costs 16 on average, and knowing nothing of the weather 64.
    assert 10 < project.json("train", "bike", "--date", "2024-07-01")["holdout"] < 50
    assert 8 < project.json("replay", "bike", "--from", "2024-06-23", "--to", "2024-06-29")["mae"] < 55
    (project.root / "data/w.csv").unlink()
    outcome = project.run("forecast", "bike", "--date", "2024-07-01")
    assert "data/w.csv is gone" in outcome.text
    assert project.export("forecasts")["with_features"].tolist() == [True]
