"""Which row stands after the accidents that happen to deliveries."""

import shutil
import subprocess
from pathlib import Path

import pytest

from lastgood.sources import text
from lastgood.steps.ingest import ingest, undo
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take
from tests.support.homes import Project


def deliver(project, name, *rows, **options):
    put(project, name, HEADER + "".join(rows))
    return take(project, **options)


def test_a_correction_outlasts_appends_copies_clones_and_a_rebuild(project, either_store):
    declare(project, "data/in")
    deliver(project, "in/history.csv", day(1, 9999), day(2, 11))
    put(project, "in/fix.csv", HEADER + day(1, 10), modified=1)
    outcome = project.json("ingest", "bike")
    assert outcome["replaced"] == 2
    assert "2 published actuals were replaced" in outcome["warnings"][0]
    assert deliver(project, "in/history.csv", day(1, 9999), day(2, 11), day(3, 12)).replaced == 0
    deliver(project, "in/backup.csv", day(1, 9999), day(2, 11))
    shutil.copytree(project.root / "data/in", project.root / "data/clone", copy_function=shutil.copyfile)
    declare(project, "data/clone")
    assert (take(project).changed, take(project, rebuild=True).changed) == (0, 0)
    assert counts(project) == {1: 10, 2: 11, 3: 12}


def test_a_new_time_of_export_does_not_make_a_row_new(project):
    declare(project, "data/in", features=[])
    deliver(project, "in/history.csv", day(1, 9999))
    deliver(project, "in/fix.csv", day(1, 10))
    deliver(project, "in/history.csv", day(1, 9999).replace("10.5", "11"))
    assert counts(project) == {1: 10}


def test_the_file_that_the_path_names_stands(project):
    put(project, "real.csv", HEADER + day(1, 500), modified=1)
    put(project, "trial.csv", HEADER + day(1, 1))
    for name, cnt in (("trial", 1), ("real", 500), ("trial", 1), ("real", 500)):
        declare(project, f"data/{name}.csv")
        take(project)
        assert counts(project) == {1: cnt}


def test_a_file_for_each_shop_halts_and_asks(project):
    declare(project, "data/in")
    put(project, "in/north.csv", HEADER + day(1, 0, hours=24) + day(2, 5, hours=12), modified=1)
    put(project, "in/south.csv", HEADER + day(1, 0, hours=24) + day(2, 7, hours=12))
    for _ in range(2):
        [halt] = take(project).halts
        assert "data/in/south.csv disagrees with data/in/north.csv on 12 of the 36 rows" in halt
    assert deliver(project, "in/fix.csv", day(2, 6, hours=12)).replaced == 12
    (project.root / "data/in/north.csv").unlink()
    (project.root / "data/in/fix.csv").unlink()
    assert (take(project).halts, counts(project)) == ([], {1: 0, 2: 7})


def test_with_no_key_each_file_has_its_own_rows(project):
    project.pipeline(source={"path": "data/in"})
    put(project, "in/mon.csv", "item,qty\ncoffee,1\ntea,2\ncoffee,1\n", modified=1)
    put(project, "in/tue.csv", "item,qty\ncoffee,1\ntea,2\ncake,1\n")
    assert take(project).rows == 6
    put(project, "in/tue.csv", "item,qty\ncake,1\n")
    assert take(project).rows == 4
    put(project, "in/tue.csv", "item,qty\ncake,1\ncake,1\n")
    take(project)
    undo(project.ctx())
    put(project, "in/tue.csv", "item,qty\ncake,1\ncake,1\nbun,1\n")
    take(project)
    shutil.copy(project.root / "data/in/mon.csv", project.root / "data/in/monday.csv")
    assert "monday.csv is a copy of data/in/mon.csv" in take(project).halts[0]
    (project.root / "data/in/mon.csv").unlink()
    assert take(project).halts == []
    assert sorted(published(project)["item"]) == ["bun", "cake", "coffee", "coffee", "tea"]


@pytest.mark.parametrize("path", ["data/in", "data/in/a.csv"])
def test_undone_rows_stay_out_until_they_change(project, either_store, path):
    declare(project, path)
    deliver(project, "in/a.csv", day(1, 10), day(2, 11))
    deliver(project, "in/a.csv", day(1, 10), day(2, 8888), day(3, 9999))
    undo(project.ctx())
    deliver(project, "in/a.csv", day(1, 10), day(2, 8888), day(3, 9999), day(4, 13))
    assert take(project, rebuild=True).changed == 0
    assert counts(project) == {1: 10, 2: 11, 4: 13}
    deliver(project, "in/a.csv", day(1, 10), day(2, 8888), day(3, 12), day(4, 13))
    assert counts(project) == {1: 10, 2: 11, 3: 12, 4: 13}


def test_correcting_a_mistyped_date_gives_the_real_day_back(project):
    declare(project, "data/in")
    deliver(project, "in/a.csv", day(1, 10), day(2, 11))
    deliver(project, "in/b.csv", day(3, 12), day(1, 13))
    deliver(project, "in/b.csv", day(3, 12), day(4, 13))
    assert counts(project) == {1: 10, 2: 11, 3: 12, 4: 13}


def test_correcting_a_mistyped_year_or_series_leaves_nothing_behind(project):
    declare(project, series="shop", features=[])
    start = "time,shop,cnt\n2024-01-01,a,1\n"
    for rest in ("2023-01-02,a,2\n2024-01-03,A,3\n", "2024-01-02,a,2\n2024-01-03,a,3\n2024-01-04,a,4\n"):
        put(project, "rides.csv", start + rest)
        take(project)
    assert published(project)["cnt"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("source", [{}, {"key": "cnt"}, {"key": "cnt", "time": None}])
def test_a_row_removed_at_its_source_leaves_the_table(project, source):
    project.pipeline(source={k: v for k, v in {"path": "data/a.csv", "time": "time", **source}.items() if v})
    deliver(project, "a.csv", day(1, 1, 1), day(2, 9999, 1), day(3, 3, 1))
    deliver(project, "a.csv", day(1, 1, 1), day(3, 3, 1))
    deliver(project, "a.csv", day(3, 3, 1), day(4, 4, 1))
    assert published(project)["cnt"].astype(float).tolist() == [1, 3, 4]


@pytest.mark.parametrize(("second", "published_ids"), [("bc", "bc"), ("ac", "ac"), ("bcd", "abcd")])
def test_a_row_removed_from_a_file_of_one_time_leaves_unless_the_file_is_a_window(project, second, published_ids):
    project.pipeline(source={"path": "data/a.csv", "time": "time", "key": "id"})
    for ids in ("abc", second):
        put(project, "a.csv", "time,id,cnt\n" + "".join(f"2024-01-01,{one},1\n" for one in ids))
        take(project)
    assert "".join(sorted(published(project)["id"])) == published_ids


def test_a_large_file_may_lose_its_last_block_and_change_nowhere_else(project, monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 10)
    declare(project)
    deliver(project, "rides.csv", day(1, 1, 1), day(2, 2, 1), day(3, 9999, 1))
    deliver(project, "rides.csv", day(1, 1, 1), day(2, 2, 1))
    assert counts(project) == {1: 1, 2: 2}


def test_a_value_blanked_at_its_source_is_blanked(project):
    declare(project)
    deliver(project, "rides.csv", day(1, 10), day(2, 9999))
    assert deliver(project, "rides.csv", day(1, 10), day(2, "")).replaced == 2
    assert project.ctx().rows.last_target_day().day == 1


@pytest.mark.parametrize(
    "versions",
    [
        [[20, 21, 22], [21, 22, 23], [23], [], [24, 25]],
        [[20, 21], [10, 11], [22]],
        [[2, 20], [1, 21], [3, 22]],
        [[18, 19, 20], [19, 20, 1], [20, 1, 22], [1, 22, 23]],
    ],
    ids=["rolling", "backfill", "changes only", "a mistyped date stays"],
)
def test_a_file_that_is_overwritten_loses_no_history(project, versions):
    declare(project)
    for days in versions:
        deliver(project, "rides.csv", *(day(number, number) for number in days))
    assert counts(project) == {number: number for days in versions for number in days}


def test_each_series_may_have_a_window_of_its_own(project):
    declare(project, series="shop", features=[])
    for first in (2, 3):
        put(project, "rides.csv", f"time,shop,cnt\n2024-01-01,a,0\n2024-01-0{first},b,0\n2024-01-0{first + 1},b,0\n")
        take(project)
    assert len(published(project)) == 4


def test_an_actual_waits_for_its_day_and_an_outlook_does_not(project):
    declare(project)
    put(project, "rides.csv", HEADER + day(1) + day(2, "") + day(3, 7))
    [halt] = ingest(project.ctx(now="2024-01-01T12:00")).halts
    assert "line 6: cnt 7 is an actual for 2024-01-03, which has not come" in halt
    assert len(published(project)) == 4
    assert ingest(project.ctx(now="2024-01-03T12:00")).halts == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_growing_file_cut_in_its_last_cell_waits(project, encoding):
    declare(project)
    whole = HEADER + day(1) + "2024-01-02 00:00,1,584\n"
    for end, expected in ((whole.index("2024-01-02"), {1: 1}), (-3, {1: 1}), (-2, {1: 1}), (None, {1: 1, 2: 584})):
        put(project, "rides.csv", whole[:end].encode(encoding))
        for _ in range(2):
            warnings = take(project).warnings
            assert counts(project) == expected
            assert ["line 4 has no line end" in warning for warning in warnings] == [True] * (end in (-3, -2))


def test_a_last_line_without_its_end_is_not_lost(project):
    declare(project)
    deliver(project, "rides.csv", day(1).rstrip())
    assert deliver(project, "rides.csv", day(1), day(2).rstrip()).rows == 4
    deliver(project, "rides.csv", day(1), day(2))
    put(project, "rides.csv", HEADER + day(1) + day(2) + day(3).rstrip(), modified=1)
    assert [take(project).rows for _ in range(2)] == [5, 6]


def test_a_released_store_keeps_its_rows_and_takes_corrections(tmp_path):
    subprocess.run(["tar", "-xf", Path(__file__).parents[1] / "released/0.1.0.tar.xz", "-C", tmp_path], check=True)
    project = Project(tmp_path / "home")
    for name in ("bike", "roses"):
        before = project.ctx(name).rows.read()
        done = take(project, name)
        assert (done.changed, done.halts) == (0, [])
        assert project.ctx(name).rows.read().equals(before)
    file, rows = project.root / project.ctx().pipeline.source.path, project.ctx().rows.count()
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:100] + lines[101:]))
    assert (take(project).rows, undo(project.ctx()).rows) == (rows - 1, rows)
