import pytest

from lastgood.ingest.stage import reader
from lastgood.sources import text
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take


def test_the_delivery_seen_later_wins_and_then_the_one_modified_later(project, either_store):
    declare(project, "data/in")
    put(project, "in/b.csv", HEADER + day(1, cnt=2), modified=200)
    take(project)
    put(project, "in/z.csv", HEADER + day(1, cnt=1) + day(2, cnt=1), modified=100)
    put(project, "in/c.csv", HEADER + day(2, cnt=3), modified=100)
    assert take(project).changed == 4
    assert counts(project) == {1: 1, 2: 1}


def test_a_correction_replaces_its_rows_and_history_is_kept(project, either_store):
    declare(project)
    put(project, "rides.csv", HEADER + day(1) + day(2) + day(3), modified=100)
    take(project)
    before = project.ctx().rows.revisions()
    put(project, "rides.csv", HEADER + day(2) + day(3, cnt=5) + day(4), modified=100)
    assert take(project).changed == 4
    assert counts(project) == {1: 1, 2: 1, 3: 5, 4: 1}
    after = project.ctx().rows.revisions()
    assert [date.day for date in after if after[date] > before.get(date, 0)] == [3, 4]


def test_an_empty_target_never_overwrites_an_actual(project):
    declare(project, "data/in/*.csv")
    put(project, "in/actuals.csv", HEADER + day(1, cnt=4), modified=100)
    put(project, "in/outlook.csv", HEADER + day(1, cnt="") + day(2, cnt=""), modified=200)
    take(project)
    assert published(project)["cnt"].fillna(-1).tolist() == [4, 4, -1, -1]
    assert project.ctx().rows.last_target_day().day == 1


@pytest.mark.parametrize(("rule", "kept"), [("first", 1), ("last", 9)])
def test_rows_that_disagree_halt_until_a_rule_is_set(project, rule, kept):
    put(project, "rides.csv", HEADER + day(1) + day(2) + day(2, cnt=9, hours=1) + day(1))
    declare(project)
    [halt] = take(project).halts
    assert "data/rides.csv has two different rows for 2024-01-02 00:00 (lines 4 and 6)" in halt
    assert "`source.duplicates: last` in pipelines/bike.yaml" in halt
    declare(project, duplicates=rule)
    assert take(project).halts == []
    assert counts(project) == {1: 1, 2: kept}


def test_a_row_with_a_key_may_move_to_another_day(project):
    project.pipeline(source={"path": "data/in", "time": "time", "key": "id"})
    put(project, "in/a.csv", "id,time,cnt\nx,2024-01-01,1\ny,2024-01-01,2\n", modified=1)
    take(project)
    put(project, "in/b.csv", "id,time,cnt\nx,2024-01-05,3\n")
    take(project)
    assert counts(project) == {1: 2, 5: 3}


def test_without_a_key_a_delivery_stands_for_its_own_rows(project):
    declare(project, "data/in", time=None)
    put(project, "in/a.csv", "temp,cnt\n5,1\n5,1\n4,2\n3,9\n", modified=1)
    take(project)
    put(project, "in/a.csv", "temp,cnt\n5,1\n5,1\n4,3\n", modified=1)
    assert "no longer holds" in take(project).warnings[0]
    put(project, "in/b.csv", "temp,cnt\n5,1\n2,4\n")
    take(project)
    assert published(project)["cnt"].tolist() == [1, 1, 3, 1, 4]


def test_a_grown_file_is_read_only_where_it_changed(project, monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 100)
    history = HEADER + "".join(day(number, hours=3) for number in range(1, 29))
    put(project, "rides.csv", history)
    declare(project)
    take(project)
    lines, typed = [], reader.typed
    monkeypatch.setattr(reader, "typed", lambda cells, *rest: lines.extend(cells.lines) or typed(cells, *rest))
    put(project, "rides.csv", history + day(29))
    assert take(project).changed == 2
    assert len(lines) < 12
    put(project, "rides.csv", history + day(29) + day(3, cnt=7, hours=1))
    assert "(lines 8 and 88)" in take(project).halts[0]
    put(project, "rides.csv", history + day(29))
    assert take(project).halts == []
