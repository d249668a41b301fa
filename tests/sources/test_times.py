from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest

from lastgood.sources import text, times
from lastgood.sources.cells import Column
from tests.support.deliveries import HEADER, day, declare, published, put, take

PARIS = "Europe/Paris"


def moment(*parts, time_format=None):
    column = times.joined([Column.of(pa.array([part])) for part in parts])
    [found] = times.parse(column, ZoneInfo(PARIS), time_format).moments
    return None if found == times.NEVER else pd.Timestamp(found, unit="us", tz="UTC")


@pytest.mark.parametrize(
    "parts",
    [
        ["2024-01-13 17:00"],
        ["2024-01-13T16:00:00Z"],
        ["2024-01-13 11:00:00.000-05:00"],
        ["2024-01-13 21:30 +0530"],
        ["2024/1/13 17:00 "],
        ["13.01.2024 17:00"],
        ["1/13/24 5:00 PM"],
        ["Sat, 13 Jan 2024 16:00:00 GMT"],
        ["January 13th, 2024 5pm"],
        ["13-Jan-24 17:00"],
        ["20240113T170000"],
        ["1705161600"],
        ["2024-01-13 00:00:00", "17.0"],
        ["2024", "1", "13", "17"],
    ],
    ids=" ".join,
)
def test_ordinary_spellings_are_one_moment(parts):
    assert moment(*parts) == pd.Timestamp("2024-01-13 17:00", tz=PARIS)


@pytest.mark.parametrize("parts", [["2024-02-30"], ["2024-01-13 25:00"], ["2024-01-13-05"], ["2024-01-13", ""], ["17"]])
def test_what_is_no_time_is_not_made_one(parts):
    assert moment(*parts) is None


def test_a_format_settles_the_spelling():
    assert moment("02/01/2024", "5", time_format="%d/%m/%Y %H") == pd.Timestamp("2024-01-02 05:00", tz=PARIS)
    assert moment("45304.708333", time_format="excel") == pd.Timestamp("2024-01-13 17:00", tz=PARIS)


def test_a_date_that_reads_two_ways_asks_for_a_format(project):
    put(project, "rides.csv", HEADER + "01/02/2024,1,1\n")
    declare(project)
    done = take(project)
    assert done.rows == 0
    assert "2 January 2024 or 1 February 2024. Set `source.time_format`" in done.halts[0]
    declare(project, time_format="%d/%m/%Y")
    assert take(project).halts == []
    assert published(project)["time"].dt.month.tolist() == [2]


def test_other_deliveries_settle_the_order_of_day_and_month(project):
    put(project, "in/a.csv", HEADER + "12/01/2024,1,1\n", modified=1)
    put(project, "in/b.csv", HEADER + "13/01/2024,1,1\n", modified=2)
    declare(project, "data/in")
    take(project)
    put(project, "in/c.csv", HEADER + "01/02/2024,1,1\n")
    assert take(project).halts == []
    assert published(project)["time"].dt.strftime("%m-%d").tolist() == ["01-12", "01-13", "02-01"]


def test_a_late_block_settles_the_order_for_the_early_ones(project, monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 40)
    put(project, "rides.csv", HEADER + "".join(f"1/{number}/2024,1,1\n" for number in range(1, 15)))
    declare(project)
    take(project)
    assert published(project)["time"].dt.day.tolist() == list(range(1, 15))


def test_two_rows_in_the_repeated_hour_are_its_occurrences_and_one_is_the_first(project):
    rows = [("a", 1), ("b", 5), ("a", 1)]
    put(project, "rides.csv", "time,station,cnt\n" + "".join(f"2024-10-27 02:00,{s},{n}\n" for s, n in rows))
    declare(project, timezone=PARIS, series="station", features=[])
    assert take(project).halts == []
    frame = published(project)
    assert list(zip(frame["time"].dt.strftime("%z"), frame["station"], strict=True)) == [
        ("+0200", "a"),
        ("+0200", "b"),
        ("+0100", "a"),
    ]


def test_a_time_that_the_clocks_skipped_is_named(project):
    put(project, "rides.csv", HEADER + "2024-03-31 02:00,1,1\n")
    declare(project, timezone=PARIS)
    assert "line 2, column time: '2024-03-31 02:00' never came in Europe/Paris" in take(project).halts[0]


def test_days_are_the_pipelines_own(project):
    put(project, "rides.csv", HEADER + "2024-01-01T23:30Z,1,1\n")
    declare(project, timezone=PARIS)
    take(project)
    assert str(project.ctx().rows.last_target_day()) == "2024-01-02"


@pytest.mark.parametrize("year", ["0024", "1924", "2014", "2204", "9024"])
def test_a_mistyped_year_is_kept_out(project, year):
    put(project, "rides.csv", HEADER + day(1) + f"{year}-01-01 05:00,1,1\n" + day(2))
    declare(project)
    assert "line 4, column time" in take(project).halts[0]
    assert published(project)["time"].dt.year.tolist() == [2024] * 4
