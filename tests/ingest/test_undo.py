"""Undo, redo and rebuild, across the main source and its joins."""

import numpy as np
import pytest

from lastgood.errors import LastgoodError
from lastgood.steps import ingest
from lastgood.steps.ingest import redo, undo
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take

WEATHER = {"w": {"path": "data/w.csv", "time": "time"}}


def temps(project):
    return project.ctx().rows.read()["temp"].fillna(-1).tolist()


def test_undo_takes_back_the_last_ingest_whichever_tables_it_changed(project):
    declare(project, join=WEATHER)
    put(project, "rides.csv", "time,cnt\n2024-01-01,1\n")
    for temp in (15, 9999):
        put(project, "w.csv", f"time,temp\n2024-01-01,{temp}\n")
        take(project)
    said = project.run("ingest", "bike", "--undo").text
    assert "took back 1 new or changed rows of the join w." in said
    assert "--redo" in said
    take(project, rebuild=True)
    assert temps(project) == [15]
    assert undo(project.ctx()).rows == 0
    assert project.json("ingest", "bike", "--redo")["joins"] == {"w": 1}
    assert temps(project) == [15]
    redo(project.ctx())
    assert temps(project) == [9999]
    with pytest.raises(LastgoodError, match="no undo to redo"):
        redo(project.ctx())


def test_a_rebuild_keeps_past_issues_and_can_be_undone_in_every_table(either_store, project):
    issued = {"path": "data/i.csv", "time": "time", "issued": "made"}
    declare(project, features=["temp", "wind"], join=WEATHER | {"i": issued})
    for number in (1, 2):
        put(project, "rides.csv", f"time,cnt\n2024-01-0{number},1\n2024-01-0{number + 1},1\n")
        put(project, "w.csv", f"time,temp\n2024-01-0{number + 1},{number}\n")
        put(project, "i.csv", f"time,made,wind\n2024-01-0{number + 1},2024-01-0{number},{number}\n")
        take(project)
    assert take(project, rebuild=True).joins == {"w": 1}
    assert project.ctx().rows.read()["wind"].tolist() == [1, 2]
    assert temps(project) == [-1, 2]
    undo(project.ctx())
    assert temps(project) == [-1, 1, 2]
    redo(project.ctx())
    assert temps(project) == [-1, 2]


def test_redo_needs_no_file_and_leaves_what_came_since(project):
    declare(project, path="data")
    put(project, "1.csv", HEADER + day(1) + day(2))
    take(project)
    undo(project.ctx())
    (project.root / "data/1.csv").unlink()
    put(project, "2.csv", HEADER + day(2, cnt=5) + day(3, cnt=5))
    take(project)
    redo(project.ctx())
    assert counts(project) == {1: 1, 2: 5, 3: 5}
    undo(project.ctx())
    assert counts(project) == {2: 5, 3: 5}


@pytest.mark.parametrize(
    "source",
    [{}, {"time": None}, {"time": None, "key": "id"}, {"key": "id", "model": {"task": "classification"}}],
    ids=["series", "no key", "key", "rows that move"],
)
def test_redo_retraces_every_undo(project, source):
    """Random corrections, removals and labels are undone to the start, redone to the end, and undone again."""
    random, states = np.random.default_rng(0), []
    declare(project, path="data", duplicates="last", **source)

    def state():
        return sorted(map(repr, published(project).sort_index(axis=1).to_numpy().tolist()))

    for number in range(6):
        ids = np.sort(random.choice(np.arange(1, 9), 5, replace=False))
        moved = number % 2 if "model" in source else 0
        rows = "".join(f"{one},2024-01-{one + moved:02},{random.integers(2)},{number}\n" for one in ids)
        put(project, f"{number % 2}.csv", "id,time,temp,cnt\n" + rows)
        if "model" in source and number % 3 == 1:
            put(project, "labels.csv", f"id,cnt\n{ids[0]},7\n{number + 4},8\n")
        assert not take(project).halts
        states.append(state())
    for _ in range(2):
        for expected in [*states[-2::-1], []]:
            undo(project.ctx())
            assert state() == expected
        for expected in states:
            redo(project.ctx())
            assert state() == expected
    assert not take(project).changed


@pytest.mark.parametrize("ingests_between", [False, True])
@pytest.mark.parametrize("kept", [(0, 9), (2, 9), (6, 9)], ids=["grown", "rolling", "overwritten"])
def test_redone_events_go_on_counting_once(project, kept, ingests_between):
    declare(project, path="data", features=[], frequency="1d", aggregate={"cnt": "sum"}, strategy="append")
    events = [f"2024-01-0{number + 1} {hour}:00,1\n" for number in range(9) for hour in (10, 20)]
    for first, last in ((0, 6), kept):
        put(project, "log.csv", "time,cnt\n" + "".join(events[2 * first : 2 * last]))
        take(project)
    undo(project.ctx())
    if ingests_between:
        put(project, "early.csv", "time,cnt\n2024-01-01 09:00,0\n")
        take(project)
    assert counts(project) == dict.fromkeys(range(1, 7), 2)
    redo(project.ctx())
    assert counts(project) == dict.fromkeys(range(1, 10), 2)
    undo(project.ctx())
    assert counts(project) == dict.fromkeys(range(1, 7), 2)
    redo(project.ctx())
    assert counts(project) == dict.fromkeys(range(1, 10), 2)
    put(project, "late.csv", "time,cnt\n2024-01-08 11:00,5\n")
    assert not take(project).halts
    assert counts(project) == dict.fromkeys(range(1, 10), 2) | {8: 7}


@pytest.mark.parametrize("source", [{}, {"time": None}, {"time": None, "key": "id"}], ids=["series", "no key", "key"])
@pytest.mark.parametrize("last_row", ["2,2024-01-02,7,9\n", ""], ids=["corrected", "removed"])
def test_an_undo_holds_although_the_settings_changed_with_the_file(project, source, last_row):
    first = "id,time,temp,cnt\n1,2024-01-01,7,1\n"
    declare(project, **source)
    put(project, "rides.csv", first + "2,2024-01-02,7,2\n")
    take(project)
    declare(project, missing=[-9999], **source)
    put(project, "rides.csv", first + last_row)
    take(project)
    assert 2 not in list(published(project)["cnt"])
    undo(project.ctx())
    take(project)
    assert sorted(published(project)["cnt"]) == [1, 2]
    redo(project.ctx())
    take(project)
    assert sorted(published(project)["cnt"]) == ([1, 9] if last_row else [1])


def test_a_rebuild_under_new_settings_can_be_undone_and_redone(project):
    declare(project, path="data")
    put(project, "1.csv", HEADER + day(1))
    put(project, "2.csv", HEADER + day(2))
    take(project)
    (project.root / "data/1.csv").unlink()
    declare(project, path="data", missing=[-9999])
    take(project, rebuild=True)
    undo(project.ctx())
    assert counts(project) == {1: 1, 2: 1}
    redo(project.ctx())
    assert counts(project) == {2: 1}


def test_a_rebuild_does_not_take_a_bad_number_for_text(project):
    declare(project, path="data")
    put(project, "2.csv", HEADER + day(2), modified=2e9)
    take(project)
    put(project, "1.csv", HEADER + "2024-01-01 00:00,12..5x,1\n", modified=1e9)
    assert take(project).halts
    assert "is not a number" in take(project, rebuild=True).halts[0]
    assert temps(project) == [10.5, 10.5]


def test_undone_rows_stay_out_through_a_halt_and_a_rebuild(project):
    declare(project, path="data")
    for number in (1, 2):
        put(project, f"{number}.csv", HEADER + day(number))
        take(project)
    undo(project.ctx())
    put(project, "2.csv", HEADER + day(2) + day(3, cnt="x"))
    assert take(project, rebuild=True).halts
    put(project, "2.csv", HEADER + day(2) + day(3))
    take(project)
    assert counts(project) == {1: 1, 3: 1}


def test_an_undo_after_an_ingest_that_only_halted_is_refused_once(project):
    declare(project, path="data")
    for number in (1, 2):
        put(project, f"{number}.csv", HEADER + day(number))
        take(project)
    put(project, "3.csv", HEADER + day(3, cnt="4o"))
    assert take(project).halts
    with pytest.raises(LastgoodError, match=r"(?s)published nothing.*from data/2\.csv.*again"):
        undo(project.ctx())
    assert counts(project) == {1: 1, 2: 1}
    undo(project.ctx())
    assert counts(project) == {1: 1}
    put(project, "4.csv", HEADER + day(4))
    assert take(project).halts
    undo(project.ctx())
    assert counts(project) == {1: 1}


def test_the_phases_of_a_dag_are_undone_as_one_ingest(project):
    declare(project, join=WEATHER)
    put(project, "rides.csv", "time,cnt\n2024-01-01,1\n")
    put(project, "w.csv", "time,temp\n2024-01-01,15\n")
    staging = ingest.set_up(project.ctx())
    for phase in (ingest.stage, ingest.halting_checks, ingest.publish, ingest.tear_down):
        phase(project.ctx(), staging)
    undone = undo(project.ctx())
    assert (undone.changed, undone.joins) == (1, {"w": 1})


def test_a_row_that_was_undone_and_mended_can_be_withdrawn(project):
    declare(project, path="data")
    for cnt in (1, 9):
        put(project, "all.csv", HEADER + day(1) + day(2, cnt=cnt) + day(3))
        take(project)
    undo(project.ctx())
    for middle in (day(2), ""):
        put(project, "all.csv", HEADER + day(1) + middle + day(3))
        take(project)
    assert counts(project) == {1: 1, 3: 1}


@pytest.mark.parametrize("is_redone", [False, True])
def test_the_main_source_goes_on_after_an_undo_of_a_joins_new_column(project, is_redone):
    put(project, "rides.csv", "time,cnt\n2024-01-01,1\n")
    for feature in ("temp", "heat"):
        declare(project, features=[feature], join=WEATHER)
        put(project, "w.csv", f"time,{feature}\n2024-01-01,15\n")
        take(project)
    undo(project.ctx())
    if is_redone:
        redo(project.ctx())
    put(project, "rides.csv", "time,cnt\n2024-01-01,1\n2024-01-02,2\n")
    assert take(project).rows == 2
    assert not is_redone or project.ctx().rows.read()["heat"].iloc[0] == 15
