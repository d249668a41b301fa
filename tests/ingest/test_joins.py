"""`source.join`."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood.errors import UsageError
from tests.support.console import Console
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


def test_a_renamed_column_halts_a_join_until_the_pipeline_file_follows(project):
    join = {"w": {"path": "data/w.csv", "time": "time"}}
    declare(project, join=join)
    put(project, "rides.csv", "time,cnt\n2024-01-01,1\n2024-01-02,1\n")
    put(project, "w.csv", "time,temp\n2024-01-01,5\n")
    take(project)
    put(project, "w.csv", "time,heat\n2024-01-01,5\n2024-01-02,6\n")
    assert "has no column temp" in take(project).halts[0]
    declare(project, join=join, features=["heat"])
    assert not take(project).halts
    assert project.export("data")["heat"].tolist() == [5, 6]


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


def _with_join(project, rows, days=200, **join):
    declare(project, series="shop", join={"w": {"path": "data/w.csv", "time": "time", **join}})
    days = pd.date_range("2024-01-01", periods=days)
    project.deliver(pd.concat(pd.DataFrame({"time": days, "shop": shop, "cnt": 1}) for shop in "12"))
    project.deliver(pd.DataFrame(rows), "data/w.csv")
    return take(project)


def test_a_join_that_matches_almost_nothing_needs_a_person_until_it_does(project):
    days = pd.date_range("2024-01-01", periods=100)
    [warning] = _with_join(project, {"time": days, "shop": "001", "temp": 3}, on="shop").warnings
    assert "w matched 0 of 400 rows (0.0%). The main source has shop '1', and the join has '001'" in warning
    assert warning in project.json("status", "bike")["needs_a_person"]
    assert not _with_join(project, {"time": days, "shop": "1", "temp": 3}, on="shop").warnings
    status = project.json("status", "bike")
    assert [match["share"] for match in status["matches"]] == [0.25]
    assert not any("matched" in text for text in status["needs_a_person"])
    assert "w matched 100 of 400 rows (25.0%)" in project.run("ingest", "bike").text


@pytest.mark.parametrize("most_rows", [1000, 10])
@pytest.mark.parametrize(
    ("rows", "join", "cause"),
    [
        ({"time": ["2024-01-01", "2024-05-01", "2030-01-01"]}, {}, None),
        ({"time": ["2024-02-02"]}, {}, None),
        ({"time": ["2023-01-01", "2023-01-02"]}, {}, "run from 2023-01-01 to 2023-01-02"),
        ({"time": pd.date_range("2024-01-01", periods=200), "made": "2025-01-01"}, {"issued": "made"}, "too late"),
    ],
)
def test_a_sparse_list_tells_nobody_and_other_times_do(project, monkeypatch, most_rows, rows, join, cause):
    monkeypatch.setattr("lastgood.ingest.publish.join_matches.SAMPLED_ROWS", most_rows)
    done = _with_join(project, rows | {"temp": 1}, max_gap_days=9999, **join)
    assert not done.halts
    assert [cause in warning for warning in done.warnings] == [True] * bool(cause)


SATURDAYS = pd.date_range("2024-01-06", periods=20, freq="7D")


@pytest.mark.parametrize(
    "rows", [{"time": SATURDAYS, "temp": 1}, {"time": SATURDAYS[SATURDAYS.day < 22], "temp": range(15)}]
)
def test_a_list_of_days_is_not_spread_until_frequency_says_so(project, rows):
    [halt] = _with_join(project, rows).halts
    assert "`source.join.w.frequency` to 1d or 1w" in halt
    assert sum(temp >= 0 for temp in temps(project)) == 2 * len(rows["time"])
    assert not _with_join(project, rows, frequency="1w").halts
    assert sum(temp >= 0 for temp in temps(project)) == 14 * len(rows["time"])


def test_a_regular_weekly_feed_is_spread_and_says_so(project):
    done = _with_join(project, {"time": SATURDAYS.delete(9), "temp": range(19)})
    assert not done.halts
    assert done.matches[0]["text"].startswith(
        "w matched 266 of 400 rows (66.5%), with each of its rows holding for a week"
    )


def test_checks_run_on_the_source_that_has_their_columns(project):
    checks = [{"column": ["temp", "cnt"], "max": 50, "not_null": True}, {"column": "shop", "allowed": ["a"]}]
    checks += [{"sql": "temp >= dew"}, {"sql": "cnt > 0"}, {"column": "dew", "min": 0, "on_failure": "warn"}]
    declare(project, checks=checks, series="shop", join={"w": {"path": "data/w.csv", "time": "time", "on": "shop"}})
    put(project, "rides.csv", "time,shop,cnt\n" + "".join(f"2024-01-0{day},a,1\n" for day in range(1, 6)))
    weather = "time,shop,temp,dew\n2024-01-01,a,9999,1\n2024-01-02,a,5,6\n2024-01-03,a,5,-1\n2024-01-03,b,5,1\n"
    put(project, "w.csv", weather)
    done = take(project)
    assert ["temp 9999 is over 50" in done.halts[0], "fails `temp >= dew`" in done.halts[1]] == [True, True]
    assert temps(project) == [-1, -1, 5, -1, -1]
    assert any("dew -1 is under 0" in text for text in project.json("status", "bike")["needs_a_person"])
    put(project, "w.csv", weather.replace("9999", "9").replace("5,6", "7,6").replace(",-1", ",1"))
    assert not take(project).halts
    assert temps(project) == [9, 7, 5, -1, -1]
    assert not any("dew" in text for text in project.json("status", "bike")["needs_a_person"])


def test_a_check_across_two_sources_is_refused(project):
    declare(project, checks=[{"sql": "cnt < temp"}], join={"w": {"path": "data/w.csv", "time": "time"}})
    put(project, "rides.csv", "time,cnt\n2024-01-05,1\n")
    put(project, "w.csv", "time,temp\n2024-01-05,1\n")
    with pytest.raises(UsageError, match="names temp, which comes from a join"):
        take(project)


def test_the_console_shows_the_share_matched_and_a_joins_halt(project, monkeypatch):
    declare(project, checks=[{"column": "temp", "max": 50}], join={"w": {"path": "data/w.csv", "time": "time"}})
    put(project, "rides.csv", "time,cnt\n2024-01-05,1\n2024-01-06,1\n")
    put(project, "w.csv", "time,temp\n2024-01-05,1\n2024-01-06,99\n")
    take(project)
    page = Console(project, monkeypatch).get("bike/data")
    assert "w matched 1 of 2 rows (50.0%)" in page.text("matches")
    assert "temp 99 is over 50" in page.text("halts")
    assert "1 row" in page.text("checks")


@pytest.mark.parametrize(("shops", "is_told"), [(["S-a", "S-b"], True), (["a", "b", "x", "y", "z"], False)])
def test_a_plan_that_is_overwritten_with_other_keys_needs_a_person(project, shops, is_told):
    def table(column, names):
        return f"time,shop,{column}\n" + "".join(f"2024-01-0{day},{name},1\n" for day in (1, 2, 3) for name in names)

    declare(project, series="shop", join={"w": {"path": "data/w.csv", "time": "time", "on": "shop"}})
    put(project, "rides.csv", table("cnt", "ab"))
    for names in ("ab", shops):
        put(project, "w.csv", table("temp", names))
        take(project)
    assert any("spell them alike" in text for text in project.json("status", "bike")["needs_a_person"]) == is_told


@pytest.mark.parametrize(
    ("days", "step", "expected"),
    [
        (["2024-09-05", "2024-09-06", "2024-09-07", "2024-09-01"], "1d", "2024-09-08"),
        (["2024-08-30", "2024-09-30", "2024-10-31", "2024-11-29"], "1mo", "2024-12-31"),
    ],
    ids=["a day without a midnight", "months stamped with their last working day"],
)
def test_a_plan_reaches_the_time_that_is_forecast_next(project, days, step, expected):
    join = {"w": {"path": "data/w.csv", "time": "time", "frequency": step}}
    declare(project, timezone="America/Santiago", frequency=step if step == "1d" else None, join=join)
    project.deliver(pd.DataFrame({"time": days, "cnt": 1}))
    project.deliver(pd.DataFrame({"time": [*days, expected], "temp": 7}), "data/w.csv")
    take(project)
    rows = project.ctx().rows.read(date.fromisoformat(days[0]), date.fromisoformat(expected), COLUMNS)
    ahead = rows[rows["cnt"].isna()]
    assert [(str(row.time.date()), row.temp) for row in ahead.itertuples()] == [(expected, 7)]
