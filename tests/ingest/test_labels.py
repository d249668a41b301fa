"""Timed rows that are keyed by `source.key`, and labels in files of their own."""

import random

import pandas as pd
import pytest

from lastgood.ingest.merge import draft
from lastgood.steps.ingest import undo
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
    declared(project)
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
    assert [pd.Timestamp(day, unit="D").day for day in merged if day > 0] == [3, 29]


@pytest.mark.parametrize("seed", range(4))
def test_the_last_row_and_the_last_label_of_each_key_stand_in_any_order(project, seed):
    declared(project)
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
