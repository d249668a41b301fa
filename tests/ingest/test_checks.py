import itertools

import pytest

from tests.support import crashes
from tests.support.deliveries import HEADER, counts, day, declare, put, take
from tests.support.homes import Project
from tests.support.steps import standing


@pytest.mark.parametrize(
    ("check", "row", "said"),
    [
        ({"column": "cnt", "min": 0}, "1,-1", "cnt -1 is under 0"),
        ({"column": ["temp", "cnt"], "max": 50}, "51,1", "temp 51 is over 50"),
        ({"column": "cnt", "allowed": [1, 2]}, "1,3", "cnt 3 is not one of 1, 2"),
        ({"column": "temp", "not_null": True}, ",1", "temp (empty) must have a value"),
        ({"sql": "cnt < TEMP"}, "1,2", "temp 1, cnt 2 fails `cnt < TEMP`"),
        ({"column": "cnt", "max": 0, "where": "hour(time) = 5"}, "1,1", "cnt 1 is over 0"),
    ],
)
def test_a_failed_check_shows_the_row_and_halts_only_its_delivery(project, check, row, said):
    put(project, "in/bad.csv", HEADER + day(1) + f"2024-01-02 05:00,{row}\n", modified=1)
    put(project, "in/good.csv", HEADER + day(3))
    declare(project, "data/in", checks=[check])
    [halt] = take(project).halts
    assert f"data/in/bad.csv, line 4: 2024-01-02 05:00, {said} (check 1 in pipelines/bike.yaml)" in halt
    assert counts(project) == {3: 1}


def test_uniqueness_holds_against_what_is_published(project):
    declare(project, "data/in", checks=[{"column": "cnt", "unique": True}])
    put(project, "in/a.csv", HEADER + day(5, cnt=1, hours=1))
    take(project)
    put(project, "in/b.csv", HEADER + day(1, cnt=1, hours=1))
    put(project, "in/c.csv", HEADER + day(2, cnt=2, hours=1))
    assert "data/in/b.csv, line 2: cnt 1 is not unique" in take(project).halts[0]
    assert counts(project) == {2: 2, 5: 1}


def test_counts_apply_to_the_table_as_it_would_be(project):
    declare(project, "data/in", checks=[{"min_rows": 4, "max_rows": 6}])
    put(project, "in/1.csv", HEADER + day(1))
    put(project, "in/2.csv", HEADER + day(2))
    assert take(project).rows == 4
    put(project, "in/3.csv", HEADER + day(2) + day(3))
    assert take(project).rows == 6
    put(project, "in/4.csv", HEADER + day(4))
    done = take(project)
    assert done.rows == 6
    assert "would leave the table with 8 rows, over the most of 6" in done.halts[0]


def test_no_check_passes_because_the_table_is_empty(project):
    put(project, "rides.csv", HEADER)
    declare(project, checks=[{"column": "cnt", "min": 0}])
    assert "no check has passed" in take(project).warnings[0]
    put(project, "rides.csv", HEADER + "\n")
    declare(project, checks=[{"min_rows": 1}])
    assert "0 rows, under the least of 1" in take(project).halts[0]


def test_a_warning_publishes_and_tells_once(project):
    declare(project, checks=[{"column": "cnt", "max": 5, "on_failure": "warn"}])
    put(project, "rides.csv", HEADER + day(1, cnt=6))
    done = take(project)
    assert (done.rows, done.halts) == (2, [])
    assert standing(project.ctx()) == done.warnings != []
    put(project, "rides.csv", HEADER + day(1, cnt=6) + day(2))
    assert take(project).warnings == []


def test_a_loosened_check_lets_the_halted_delivery_in(project):
    put(project, "rides.csv", HEADER + day(1, cnt=6))
    declare(project, checks=[{"column": "cnt", "max": 5}])
    assert take(project).rows == 0
    declare(project, checks=[{"column": "cnt", "max": 6}])
    assert take(project).rows == 2


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ({"sql": "cont > 0", "on_failure": "warn"}, "`checks[1].sql` cannot be run"),
        ({"sql": "cnt + 1"}, "must be true or false"),
        ({"sql": "(select count(*) from read_csv('data/rides.csv')) > 0"}, "disabled"),
        ({"column": "tmp", "min": 0}, "`checks[1].column` names the column tmp"),
        ({"min": 0}, "`column` goes with"),
    ],
)
def test_a_check_that_cannot_run_is_the_files_mistake(project, monkeypatch, check, said):
    monkeypatch.chdir(project.root)
    put(project, "rides.csv", HEADER + day(1))
    declare(project, checks=[check])
    outcome = project.run("ingest", "bike")
    assert outcome.code == 2
    assert said in outcome.err
    declare(project)
    assert project.ctx().rows.count() == 0


def test_a_header_alone_stops_halting_when_rows_come(project):
    declare(project, "data/in", checks=[{"min_rows": 1}])
    put(project, "in/a.csv", HEADER)
    assert take(project).halts
    put(project, "in/b.csv", HEADER + day(1))
    assert take(project).halts == []


def test_a_warning_is_told_wherever_the_ingest_was_killed(tmp_path):
    for write in itertools.count(1):
        project = Project(tmp_path / str(write))
        declare(project, checks=[{"column": "cnt", "max": 5, "on_failure": "warn"}])
        put(project, "rides.csv", HEADER + day(1, cnt=6))
        killed = crashes.killed_at(write, project, "ingest", "bike")
        assert take(project).rows == 2
        assert ["cnt 6 is over 5" in text for text in standing(project.ctx())] == [True]
        if not killed:
            break
    assert write > 4
