"""Times in `data_NAME` on SQLite say that they are UTC, and SQL still works on them."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pandas as pd

from tests.support.deliveries import HEADER, day, declare, put, take
from tests.support.homes import Project


def ask(project, query):
    with closing(sqlite3.connect(project.home.state / "store.db")) as connection:
        return [value for (value,) in connection.execute(query)]


def test_date_functions_ranges_and_corrections_work_on_times_with_offsets(project):
    declare(project, timezone="Asia/Seoul")
    for cnt in (1, 20):
        put(project, "rides.csv", HEADER + day(2) + day(3, cnt) + day(4))
        take(project)
    assert ask(project, "SELECT min(time) FROM data_bike") == ["2024-01-01 15:00:00+00:00"]
    assert ask(project, "SELECT datetime(min(time), '+9 hours') FROM data_bike") == ["2024-01-02 00:00:00"]
    for condition in (
        "date(time) = '2024-01-02'",
        "time >= '2024-01-02' AND time < '2024-01-03'",
        "time >= '2024-01-02 15:00:00' AND time < '2024-01-03 15:00:00'",
        "time BETWEEN '2024-01-02 15:00:00+00:00' AND '2024-01-02 16:00:00+00:00'",
        "datetime(time) BETWEEN '2024-01-02 15:00:00' AND '2024-01-02 16:00:00'",
    ):
        assert ask(project, f"SELECT cnt FROM data_bike WHERE {condition}") == [20, 20]


def test_a_released_store_gains_the_offsets(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).parents[1] / "released/0.1.0.tar.xz", "-C", tmp_path], check=True)
    released = Project(tmp_path / "home")
    released.ctx()
    times = ask(released, "SELECT time FROM data_bike")
    assert {time[19:] for time in times} == {"+00:00"}
    exported = pd.read_csv(released.root / "expected/bike-data.csv")["time"]
    assert sorted(pd.to_datetime(times)) == sorted(pd.to_datetime(exported, utc=True))
