import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.ingest import reading
from lastgood.sources import text
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take
from tests.support.homes import Project


def test_the_later_delivery_wins_whatever_the_order_of_arrival(project, either_store):
    declare(project, "data/in")
    put(project, "in/b.csv", HEADER + day(1, cnt=2), modified=200)
    take(project)
    put(project, "in/z.csv", HEADER + day(1, cnt=1) + day(2, cnt=1), modified=100)
    put(project, "in/c.csv", HEADER + day(2, cnt=3), modified=100)
    assert take(project).changed == 2
    assert counts(project) == {1: 2, 2: 1}


def test_a_correction_replaces_its_rows_and_history_is_kept(project, either_store):
    declare(project)
    put(project, "rides.csv", HEADER + day(1) + day(2) + day(3), modified=100)
    take(project)
    before = project.site().rows.revisions()
    put(project, "rides.csv", HEADER + day(2) + day(3, cnt=5) + day(4), modified=100)
    assert take(project).changed == 4
    assert counts(project) == {1: 1, 2: 1, 3: 5, 4: 1}
    after = project.site().rows.revisions()
    assert [date.day for date in after if after[date] > before.get(date, 0)] == [3, 4]


def test_an_empty_target_never_overwrites_an_actual(project):
    declare(project, "data/in/*.csv")
    put(project, "in/actuals.csv", HEADER + day(1, cnt=4), modified=100)
    put(project, "in/outlook.csv", HEADER + day(1, cnt="") + day(2, cnt=""), modified=200)
    take(project)
    assert published(project)["cnt"].fillna(-1).tolist() == [4, 4, -1, -1]
    assert project.site().rows.last_target_day().day == 1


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
    put(project, "in/cumulative.csv", "temp,cnt\n5,1\n5,1\n4,3\n2,4\n")
    take(project)
    assert published(project)["cnt"].tolist() == [1, 1, 3, 4]


def test_a_grown_file_is_read_only_where_it_changed(project, monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 100)
    history = HEADER + "".join(day(number, hours=3) for number in range(1, 29))
    put(project, "rides.csv", history)
    declare(project)
    take(project)
    lines, typed = [], reading.typed
    monkeypatch.setattr(reading, "typed", lambda cells, *rest: lines.extend(cells.lines) or typed(cells, *rest))
    put(project, "rides.csv", history + day(29))
    assert take(project).changed == 2
    assert len(lines) < 12
    put(project, "rides.csv", history + day(29) + day(3, cnt=7, hours=1))
    assert "(lines 8 and 88)" in take(project).halts[0]
    put(project, "rides.csv", history + day(29))
    assert take(project).halts == []


ROWS = st.dictionaries(st.tuples(st.integers(1, 3), st.sampled_from("ab")), st.sampled_from(["", "1", "2"]), min_size=1)


@given(st.lists(st.tuples(ROWS, st.integers(1, 3), st.booleans()), min_size=1, max_size=4))
def test_any_order_of_arrival_gives_the_table_that_the_rules_say(deliveries):
    expected = {}
    for _, _, rows in sorted((modified, number, rows) for number, (rows, modified, _) in enumerate(deliveries)):
        expected |= {key: cnt for key, cnt in rows.items() if cnt or not expected.get(key)}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "STRETCH_BYTES", 30)
        project = Project(Path(folder))
        declare(project, "data/in", series="station", features=[])
        for number, (rows, modified, ingest_now) in enumerate(deliveries):
            lines = "".join(f"2024-01-0{date},{station},{cnt}\n" for (date, station), cnt in rows.items())
            put(project, f"in/{number}.csv", "time,station,cnt\n" + lines, modified)
            if ingest_now:
                take(project)
        take(project)
        frame = published(project).fillna({"cnt": 0})
    found = [((row.time.day, row.station), row.cnt) for row in frame.itertuples()]
    assert found == sorted((key, int(cnt or 0)) for key, cnt in expected.items())
