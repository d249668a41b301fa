"""Timed rows that are keyed by `source.key`, and labels in files of their own."""

import random

import pandas as pd
import pytest

from lastgood.ingest.merge import draft
from lastgood.steps.ingest import redo, undo
from tests.support.deliveries import declare, published, put, take

ROWS, LABELS = "id,time,temp\n", "id,cnt\n"


@pytest.fixture(autouse=True)
def one_day_in_each_batch(monkeypatch):
    monkeypatch.setattr(draft, "BATCH_CELLS", 1)


def declared(project, key="id", **more):
    declare(project, "data/in", key=key, model={"recipe": "tabular"}, **more)


def deliver(project, name, content):
    put(project, f"in/{name}.csv", content)
    done = take(project)
    assert done.halts == []
    return done


def table(project):
    rows = published(project)
    assert rows["id"].is_unique
    return {r.id: (r.time.day, r.temp, None if pd.isna(r.cnt) else r.cnt) for r in rows.itertuples()}


def test_a_label_fills_its_row_and_can_be_corrected_blanked_and_undone(project, either_store):
    declared(project, checks=[{"column": "temp", "not_null": True}, {"sql": "temp is not null"}])
    first = deliver(project, "rows", ROWS + "a,2024-01-01,1\nb,2024-01-01,2\nc,2024-01-02,3\n")
    assert "Are its labels still to come" in first.warnings[0]
    before = project.ctx().rows.revisions()

    assert deliver(project, "labels", "id,time,cnt,labelled_at\na,2024-02-09,1,2024-02-09 10:00\n").changed == 1
    assert table(project) == {"a": (1, 1, 1), "b": (1, 2, None), "c": (2, 3, None)}
    assert [after > before[day] for day, after in project.ctx().rows.revisions().items()] == [True, False]
    assert list(published(project)) == ["time", "id", "temp", "cnt"]

    assert deliver(project, "fix", LABELS + "a,0\n").replaced == 1
    undo(project.ctx())
    assert take(project, rebuild=True).changed == 0
    assert table(project)["a"] == (1, 1, 1)
    deliver(project, "labels", LABELS + "a,\n")
    assert table(project)["a"] == (1, 1, None)


def test_a_label_waits_for_its_row_and_follows_it_to_another_day(project, either_store):
    declared(project, changed_features="apply")
    assert deliver(project, "labels", LABELS + "a,1\nb,0\n").rows == 0
    deliver(project, "rows", ROWS + "a,2024-01-01,1\n")
    deliver(project, "fix", ROWS + "a,2024-01-05,7\nb,2024-01-06,2\n")
    assert table(project) == {"a": (5, 7, 1), "b": (6, 2, 0)}
    undo(project.ctx())
    deliver(project, "more", ROWS + "c,2024-01-01,3\nd,2024-01-05,4\n")
    assert table(project) == {"a": (1, 1, 1), "c": (1, 3, None), "d": (5, 4, None)}
    assert min(project.ctx().rows.revisions()).year == 2024


def test_labels_that_still_wait_are_undone_by_themselves(project):
    declared(project)
    deliver(project, "rows", ROWS + "a,2024-01-01,1\n")
    deliver(project, "labels", LABELS + "b,1\n")
    undo(project.ctx())
    deliver(project, "more", ROWS + "b,2024-01-02,2\n")
    assert table(project) == {"a": (1, 1, None), "b": (2, 2, None)}


def test_where_the_time_is_part_of_the_key_labels_carry_it(project):
    declared(project, key=["id", "time"])
    deliver(project, "labels", "id,time,cnt\na,2024-01-02,1\n")
    deliver(project, "rows", ROWS + "a,2024-01-01,1\na,2024-01-02,2\n")
    assert published(project)[["temp", "cnt"]].fillna(-1).to_numpy().tolist() == [[1, -1], [2, 1]]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("id,time,heat,cnt\na,2024-01-01,5,1\n", "has no column temp"),
        (LABELS + "a,1\na,0\n", "two different rows for id 'a'"),
        (LABELS + "a,7\n", "cnt 7 is over 1"),
        (ROWS + "b,2024-01-01,1\nb,2024-01-03,1\n", "two different rows for id 'b'"),
    ],
)
def test_bad_rows_and_labels_halt(project, content, said):
    declared(project, checks=[{"column": "cnt", "max": 1}])
    deliver(project, "rows", ROWS + "a,2024-01-01,1\n")
    put(project, "in/bad.csv", content)
    assert said in take(project).halts[0]
    assert table(project) == {"a": (1, 1, None)}


def test_a_delivery_merges_only_the_days_of_its_keys(project, monkeypatch):
    declared(project)
    deliver(project, "rows", ROWS + "".join(f"r{day},2024-01-{day:02},1\n" for day in range(1, 29)))
    merged, original = [], draft.MergedBatch
    monkeypatch.setattr(draft, "MergedBatch", lambda days, *tables: merged.extend(days) or original(days, *tables))
    put(project, "in/labels.csv", LABELS + "r3,1\n")
    deliver(project, "today", ROWS + "r29,2024-01-29,1\n")
    assert {pd.Timestamp(day, unit="D").day for day in merged if day > 0} == {3, 29}


@pytest.mark.parametrize("seed", range(4))
def test_the_last_row_and_the_last_label_of_each_key_stand_in_any_order(project, seed):
    declared(project, changed_features="apply")
    chance, rows, labels, history = random.Random(seed), {}, {}, []
    for number in range(12):
        keys = chance.sample("abcdefgh", 3)
        if history and chance.random() < 0.2:
            undo(project.ctx())
            rows, labels = history.pop()
        else:
            history.append((dict(rows), dict(labels)))
            if chance.random() < 0.5:
                rows |= {key: (chance.randint(1, 5), number) for key in keys}
                deliver(project, number, ROWS + "".join(f"{k},2024-01-0{rows[k][0]},{number}\n" for k in keys))
            else:
                labels |= dict.fromkeys(keys, number)
                deliver(project, number, LABELS + "".join(f"{key},{number}\n" for key in keys))
        assert table(project) == {key: (*row, labels.get(key)) for key, row in rows.items()}


def test_a_date_in_the_key_is_read_back_under_its_own_name(project):
    declared(project, key=["id", "Day"], time="Day")
    deliver(project, "rows", "id,day,temp\na,2024-01-02,1\n")
    assert project.ctx().rows.read()["Day"].dt.day.tolist() == [2]


WHOLE = "id,time,temp,cnt\n"


@pytest.mark.parametrize("overwritten", [False, True])
@pytest.mark.parametrize(("setting", "temps"), [(None, [1, 4, 4]), ("ignore", [1, 1, 1]), ("apply", [3, 4, 4])])
def test_features_that_come_with_a_label_are_not_taken_and_corrections_are(project, overwritten, setting, temps):
    declared(project, changed_features=setting)
    found, warned = [], []
    for number, (temp, label) in enumerate([(1, ""), (3, 1), (4, ""), (4, 0)]):
        done = deliver(project, "rows" if overwritten else number, WHOLE + f"a,2024-01-01,{temp},{label}\n")
        found.append(table(project)["a"])
        warned.append(any("temp (1)" in text for text in done.warnings))
    assert [temp for _, temp, _ in found[1:]] == temps
    assert [label for _, _, label in found] == [None, 1, None if overwritten else 1, 0]
    assert warned == [False, setting is None, False, False]


@pytest.mark.parametrize("name", ["1", "2"])
def test_a_target_that_turns_from_no_to_yes_leaves_the_features_as_they_stood(project, name):
    declared(project)
    deliver(project, "1", WHOLE + "a,2024-01-01,1,0\n")
    deliver(project, name, WHOLE + "a,2024-01-01,99,1\n")
    assert table(project) == {"a": (1, 1, 1)}
    assert take(project, rebuild=True).changed == 0


@pytest.mark.parametrize("names", [["1"], ["2", "3"]])
@pytest.mark.parametrize(("setting", "temp"), [("ignore", 1), ("apply", 99)])
def test_an_export_that_changes_beside_a_file_of_labels_halts_until_it_is_explained(project, names, setting, temp):
    declared(project)
    deliver(project, "1", ROWS + "a,2024-01-01,1\n")
    put(project, "in/labels.csv", LABELS + "a,1\n")
    for name in names:
        put(project, f"in/{name}.csv", ROWS + f"a,2024-01-01,99\nb{name},2024-01-02,2\n")
    halts = take(project).halts
    assert len(halts) == len(names) and "temp (1)" in halts[0] and "source.changed_features" in halts[0]
    assert table(project) == {"a": (1, 1, 1)} | {f"b{name}": (2, 2, None) for name in names}
    declared(project, changed_features=setting)
    assert take(project).halts == []
    assert table(project) == {"a": (1, temp, 1)} | {f"b{name}": (2, 2, None) for name in names}


def test_a_later_correction_is_applied_to_its_column_and_the_others_stay_as_they_stood(project):
    model = {"recipe": "tabular", "features": ["size", "temp"]}
    declare(project, "data/rows.csv", key="id", model=model)
    for row in ("3,a,2024-01-01,1,\n", "3,a,2024-01-01,99,1\n", "4,a,2024-01-01,99,1\n5,b,2024-01-02,2,\n"):
        put(project, "rows.csv", "size," + WHOLE + row)
        halts = take(project).halts
    assert len(halts) == 1 and "`source.changed_features: {size: apply}`" in halts[0]
    assert published(project)[["size", "temp"]].to_numpy().tolist() == [[3, 1], [5, 2]]
    declare(project, "data/rows.csv", key="id", model=model, changed_features={"Size": "apply"})
    assert take(project).halts == []
    assert published(project)[["size", "temp"]].to_numpy().tolist() == [[4, 1], [5, 2]]


def test_a_row_whose_day_has_not_come_may_change(project):
    declared(project)
    for temp in (1, 2):
        deliver(project, "rows", ROWS + f"a,2037-01-01,{temp}\n")
    assert table(project) == {"a": (1, 2, None)}


@pytest.mark.parametrize("setting", [None, "ignore"])
def test_the_due_date_goes_with_the_label(project, setting):
    declared(project, label_due="due", changed_features=setting)
    for name, content, day in [
        ("rows", "id,time,temp,cnt,due\na,2024-01-01,1,,2024-01-05\n", 5),
        ("rows", "id,time,temp,cnt,due\na,2024-01-01,1,,2024-01-06\n", 6),
        ("rows", "id,time,temp,cnt,due\na,2024-01-01,2,1,2024-01-07\n", 7),
        ("labels", "id,cnt,due\na,1,2024-01-08\n", 8),
    ]:
        deliver(project, name, content)
        assert [(row.temp, row.due.day) for row in project.ctx().rows.read().itertuples()] == [(1, day)]


def test_a_correction_without_the_label_moves_the_row_and_keeps_its_label(project):
    declared(project)
    deliver(project, "1", WHOLE + "a,2024-01-01,9999,1\nb,2024-01-04,2,0\n")
    deliver(project, "2", ROWS + "a,2024-01-03,7\n")
    assert table(project) == {"a": (3, 7, 1), "b": (4, 2, 0)}
    undo(project.ctx())
    assert table(project)["a"] == (1, 9999, 1)


def test_a_corrected_time_wins_over_an_earlier_delivery_of_the_row(project):
    declared(project)
    for name, time in (("1", "01"), ("2", "01"), ("1", "02")):
        deliver(project, name, WHOLE + f"a,2024-01-{time},1,0\nb{name},2024-01-01,1,0\n")
    assert table(project)["a"] == (2, 1, 0)


def test_a_row_that_moves_to_a_halted_day_stays_as_it_was(project):
    declare(project, key="id", model={"recipe": "tabular"})
    first = WHOLE + "a,2024-01-01,1,0\n"
    put(project, "rides.csv", first + "b,2024-01-02,2,0\n")
    take(project)
    put(project, "rides.csv", first + "b,2024-01-03,2,0\nc,2024-01-03,x,0\n")
    assert take(project).halts
    assert table(project) == {"a": (1, 1, 0), "b": (2, 2, 0)}


def test_features_as_they_stood_survive_a_rebuild_an_undo_and_a_redo(project):
    declared(project)
    for row in ("a,2024-01-01,1,\n", "a,2024-01-01,5,1\n"):
        deliver(project, "rows", WHOLE + row)
    undo(project.ctx())
    assert table(project) == {"a": (1, 1, None)}
    redo(project.ctx())
    assert table(project) == {"a": (1, 1, 1)}
    assert take(project, rebuild=True).changed == 0


@pytest.mark.parametrize(("setting", "label", "name"), [(None, "", "2"), ("ignore", 0, "2"), ("ignore", 0, "1")])
def test_features_as_they_stood_outlast_their_delivery_in_a_rebuild(project, setting, label, name):
    declared(project, changed_features=setting)
    deliver(project, "1", WHOLE + f"a,2024-01-01,1,{label}\n")
    (project.root / "data/in/1.csv").unlink()
    deliver(project, name, WHOLE + "a,2024-01-01,5,1\n")
    take(project, rebuild=True)
    assert table(project) == {"a": (1, 1, 1)}


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_column_that_changed_with_the_label_is_as_it_stood_when_it_becomes_a_feature(project, rebuild):
    declare(project, "data/in", key="id", model={"recipe": "tabular", "features": ["size"]})
    for row in ("3,a,2024-01-01,1,\n", "3,a,2024-01-01,5,1\n"):
        deliver(project, "rows", "size," + WHOLE + row)
    declared(project)
    take(project, rebuild=rebuild)
    assert table(project) == {"a": (1, 1, 1)}


@pytest.mark.parametrize("change", [{"encoding": "cp1252"}, {"timezone": "Etc/GMT-1"}])
@pytest.mark.parametrize("later", [1, 5])
def test_new_settings_do_not_swap_features_as_they_stood_for_later_ones(project, change, later):
    declared(project)
    for row in ("a,2024-01-01,1,\n", f"a,2024-01-01,{later},1\n"):
        deliver(project, "rows", WHOLE + row)
    declared(project, **change)
    outcome = project.run("ingest", "bike")
    assert (outcome.code, "as they stood" in outcome.text) == ((0, False) if later == 1 else (2, True))
    assert published(project)["temp"].tolist() == [1]
    take(project, rebuild=True)
    assert published(project)["temp"].tolist() == [later]


def test_rows_that_come_while_an_export_is_halted_keep_their_first_features(project):
    declared(project)
    for newest in (1, 2, 3):
        put(project, "in/1.csv", ROWS + "".join(f"r{n},2024-01-0{n},{newest - n}\n" for n in range(1, newest + 1)))
        assert len(take(project).halts) == (newest > 1)
    assert sum("changed_features" in text for text in project.json("status", "bike")["needs_a_person"]) == 1
    declared(project, changed_features="ignore")
    assert take(project).halts == []
    assert table(project) == {f"r{n}": (n, 0, None) for n in (1, 2, 3)}


def test_a_row_deleted_from_its_file_does_not_come_back_as_it_first_stood(project):
    declared(project)
    others = "a,2024-01-01,1,0\n", "c,2024-01-03,1,0\n"
    for middle in ("b,2024-01-02,1,\n", "b,2024-01-02,5,1\n", ""):
        deliver(project, "rows", WHOLE + middle.join(others))
    assert set(table(project)) == {"a", "c"}


@pytest.mark.parametrize("key", ["id", ["id", "time"]])
def test_each_file_of_labels_says_how_many_matched(project, key):
    declared(project, key=key)
    deliver(project, "rows", ROWS + "1,2024-01-01,1\n2,2024-01-01,2\n")
    put(project, "in/floats.csv", "id,time,cnt\n1.0,2024-01-01,1\n2.0,2024-01-01,0\n3.0,2024-01-01,0\n")
    done = deliver(project, "other", "id,time,cnt\nA-1,2024-01-01,1\n")
    assert table(project) == {"1": (1, 1, 1), "2": (1, 2, 0)}
    assert sorted((one["rows"], one["matched"]) for one in done.matches) == [(1, 0), (3, 2)]
    assert len(done.warnings) == 1 and "A-1" in done.warnings[0]
    assert "floats.csv matched 2 of 3" in project.run("status", "bike").out
    assert deliver(project, "late", ROWS + "A-1,2024-01-01,1\n").warnings == []


def test_notes_in_a_file_of_labels_are_left_out(project):
    declared(project)
    deliver(project, "rows", ROWS + "a,2024-01-01,1\n")
    deliver(project, "labels", "id,cnt,reason\na,1,too small\n")
    assert table(project) == {"a": (1, 1, 1)}
