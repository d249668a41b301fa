import pytest

from lastgood.errors import UsageError
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take


def test_a_feature_named_later_has_its_history(project):
    put(project, "rides.csv", "time,Wind Speed,cnt\n2024-01-01,3,1\n")
    declare(project, features=[])
    take(project)
    put(project, "rides.csv", "time,Wind Speed,cnt\n2024-01-02,4,1\n")
    declare(project, features=["wind speed"])
    take(project)
    assert published(project)["wind speed"].tolist() == [3, 4]
    assert list(project.ctx().rows.read(columns=["WIND SPEED", "gone"])) == ["WIND SPEED"]


def test_a_bad_cell_in_an_unused_column_warns_until_the_column_is_used(project):
    put(project, "rides.csv", HEADER + day(1) + "2024-01-02,warm,1\n")
    declare(project, features=[])
    done = take(project)
    assert (done.rows, done.halts) == (3, [])
    assert "line 4, column temp" in done.warnings[0]
    declare(project)
    assert "line 4, column temp" in take(project).halts[0]


def test_old_deliveries_may_lack_a_feature_that_came_later(project, either_store):
    put(project, "in/old.csv", "time,cnt\n2024-01-01,1\n")
    declare(project, "data/in", features=[])
    take(project)
    put(project, "in/new.csv", HEADER + day(2, hours=1))
    declare(project, "data/in")
    assert take(project).halts == []
    assert published(project)["temp"].isna().tolist() == [True, False]


def test_a_new_time_zone_leaves_no_row_at_its_old_time(project, either_store):
    put(project, "rides.csv", HEADER + day(1) + day(2))
    declare(project)
    take(project)
    declare(project, timezone="Asia/Seoul")
    take(project)
    assert published(project)["time"].dt.strftime("%d %H").tolist() == ["01 00", "01 01", "02 00", "02 01"]


def test_a_new_key_never_drops_history_unasked(project):
    declare(project)
    for rows in (day(1), day(5)):
        put(project, "rides.csv", HEADER + rows)
        take(project)
    declare(project, timezone="Asia/Seoul")
    with pytest.raises(UsageError, match="--rebuild"):
        take(project)
    assert project.json("ingest", "bike", "--rebuild")["rows"] == 2
    assert project.json("ingest", "bike", "--undo")["rows"] == 4


def test_a_new_format_keeps_the_history_that_it_cannot_read_again(project):
    declare(project)
    put(project, "rides.csv", HEADER + day(1))
    take(project)
    put(project, "rides.csv", HEADER + "05.01.2024,1,1\n")
    declare(project, time_format="%d.%m.%Y")
    assert "2 rows stay as earlier settings read them" in take(project).warnings[0]
    assert counts(project) == {1: 1, 5: 1}


def test_columns_may_be_called_time_or_anything_else(project, either_store):
    odd = ["xmin", 'a "b" 5%s :c', "é" * 40]
    put(project, "rides.csv", f"day\thr\ttime\tcnt\t{chr(9).join(odd)}\n2024-01-01\t5\t2.5\t1\t1\t\\.\t3\n")
    declare(project, time=["day", "hr"], features=["hr", *odd])
    take(project)
    [row] = published(project).to_dict("records")
    assert (row["time"].hour, row["hr"], row["source_time"], row[odd[1]]) == (5, 5, 2.5, "\\.")
