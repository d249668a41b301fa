"""Wide layouts, series that a file's path names, and JSON arrays."""

import json

import pytest

from tests.support.deliveries import declare, published, put, take


def values(project, series="series", when="%m-%d"):
    frame = published(project)
    return {(time.strftime(when), name): cnt for time, name, cnt in frame[["time", series, "cnt"]].to_numpy()}


def test_each_column_is_a_series_and_an_empty_cell_is_no_row(project):
    declare(project, time="Date", layout="wide", features=())
    put(project, "rides.csv", "Date;Day;Mill Road;Quay\n2025-04-01;Tue;1,5;\n2025-04-02;Wed;3;4\n")
    assert not take(project).halts
    assert values(project) == {("04-01", "Mill Road"): 1.5, ("04-02", "Mill Road"): 3, ("04-02", "Quay"): 4}


def test_a_feature_is_repeated_for_each_series_and_a_bad_cell_halts_its_day(project):
    declare(project, layout="wide", series="counter")
    put(project, "rides.csv", "time,temp,a,b\n2025-04-01,9,1,2\n2025-04-02,8,x,4\n2025-04-03,7,,\n")
    [halt] = take(project).halts
    assert "line 3, column a: 'x'" in halt
    rows = published(project)[["counter", "temp", "cnt"]].fillna(-1).to_numpy().tolist()
    assert rows == [["a", 9, 1], ["b", 9, 2], ["a", 7, -1], ["b", 7, -1]]


def test_each_column_is_a_date_and_a_new_column_is_a_new_day(project):
    declare(project, time=None, series="item", layout="wide", features=())
    put(project, "rides.csv", "item,note,2025-04-01,2025-04-02,Total\ntea,hot,1,2,3\njam,,3,4,7\n")
    assert take(project).rows == 4
    put(project, "rides.csv", "item,2025-04-02,2025-04-03\ntea,2,5\njam,9,6\n")
    take(project)
    expected = {"tea": [1, 2, 5], "jam": [3, 9, 6]}
    assert values(project, "item") == {(f"04-0{d + 1}", k): v[d] for k, v in expected.items() for d in range(3)}


@pytest.mark.parametrize("headers", ["0,1", "00:00,01:00", "H00,H01"])
def test_each_column_is_an_hour(project, headers):
    declare(project, time=["date", "hour"], series="meter", layout="wide", features=())
    put(project, "rides.csv", f"meter,date,{headers}\nm,2025-04-01,5,6\n")
    take(project)
    assert values(project, "meter", "%d %H") == {("01 00", "m"): 5, ("01 01", "m"): 6}


def test_no_cell_of_a_line_that_is_cut_off_is_published(project):
    declare(project, time=None, series="item", layout="wide", features=())
    put(project, "rides.csv", "item,2025-04-01,2025-04-02,2025-04-03\ntea,100,200,300\njam,100,2\n")
    assert take(project).halts
    assert published(project).empty


def test_a_wide_file_without_its_time_is_refused(project):
    declare(project, time="Date", layout="wide", features=())
    put(project, "rides.csv", "Day,a,b\n2025-04-01,1,2\n")
    assert "has no column Date" in take(project).halts[0]


@pytest.mark.parametrize(
    ("series", "pattern"), [("filename", "{}.csv"), ("store", "store={}/part.csv"), ("folder", "{}/2025.csv")]
)
def test_the_path_names_the_series_even_of_equal_files(project, series, pattern):
    declare(project, path="data", series=series, features=())
    for name in ("a", "b.c"):
        put(project, pattern.format(name), "time,cnt\n2025-04-01,1\n")
        take(project)
    assert values(project, series) == {("04-01", "a"): 1, ("04-01", "b.c"): 1}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"total": 2, "data": rows}])
def test_a_json_array_of_records(project, indent, wrap):
    declare(project, path="data/rides.json", series="shop", features=())
    rows = [{"time": "2025-04-01", "shop": "a", "cnt": 1.5}, {"cnt": 2, "shop": 7, "time": "2025-04-02"}]
    put(project, "rides.json", json.dumps(wrap(rows), indent=indent))
    take(project)
    assert values(project, "shop") == {("04-01", "a"): 1.5, ("04-02", "7"): 2}


def test_a_json_array_that_is_cut_off_halts(project):
    declare(project, path="data/rides.json", features=())
    put(project, "rides.json", '[{"time": "2025-04-01", "cnt": 1}, {"ti')
    assert "cut off" in take(project).halts[0]
