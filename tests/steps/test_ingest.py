import json
import subprocess
import sys
from dataclasses import asdict

import pytest
import sqlalchemy as sa

from lastgood.steps import ingest as step
from lastgood.store.data.staging import staged_rows
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take
from tests.support.steps import standing


def staged(project):
    with project.ctx().store.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(staged_rows))


def in_new_process(project, code):
    start = "from tests.support.deliveries import *\nfrom tests.support.homes import Project\nimport pathlib\n"
    start += f"project = Project(pathlib.Path({str(project.root)!r}))\n"
    run = subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_a_halt_stands_and_is_told_once_until_the_delivery_changes(project, either_store):
    declare(project, "data/in")
    put(project, "in/bad.csv", HEADER + day(1) + day(2, cnt="x", hours=1))
    assert project.run("ingest", "bike").code == 1
    put(project, "in/good.csv", HEADER + day(3))
    outcome = project.run("--json", "ingest", "bike")
    assert (outcome.code, outcome.json["rows"]) == (1, 2)
    assert standing(project.ctx()) == take(project).halts == outcome.json["halts"]
    put(project, "in/bad.csv", HEADER + day(1) + day(2))
    assert project.json("ingest", "bike")["rows"] == 6
    assert (standing(project.ctx()), staged(project)) == ([], 0)


def test_a_missing_column_is_a_mistake_at_first_and_a_halt_later(project):
    put(project, "in/a.csv", HEADER + day(1))
    declare(project, "data/in", features=["tmp"])
    outcome = project.run("ingest", "bike")
    assert outcome.code == 2
    assert "pipelines/bike.yaml: `model.features` names the column tmp" in outcome.err
    assert "Did you mean `temp`?" in outcome.err
    declare(project, "data/in")
    take(project)
    put(project, "in/b.csv", "time,cnt\n2024-01-02,1\n")
    assert "data/in/b.csv has no column temp" in take(project).halts[0]
    (project.root / "data/in/b.csv").unlink()
    assert take(project).halts == []


def test_a_text_target_or_a_missing_file_is_a_mistake(project):
    put(project, "ride.csv", HEADER + day(1, cnt="many"))
    for path, said in (("data/rides.csv", "Did you mean ride.csv?"), ("data/ride.csv", "holds text")):
        declare(project, path)
        outcome = project.run("ingest", "bike")
        assert outcome.code == 2
        assert said in outcome.err


def test_before_anything_is_published_the_frame_is_empty_and_typed(project):
    declare(project, series="Station", timezone="Asia/Seoul")
    rows = project.ctx().rows
    frame = rows.read()
    assert (list(frame), len(frame), str(frame["time"].dt.tz)) == (["time", "Station", "temp", "cnt"], 0, "Asia/Seoul")
    assert (rows.last_target_day(), rows.revisions(), rows.count()) == (None, {}, 0)


def test_undo_takes_back_a_publish_and_keeps_its_delivery_out(project, either_store):
    declare(project, "data/in")
    put(project, "in/a.csv", HEADER + day(1), modified=1)
    take(project)
    put(project, "in/b.csv", HEADER + day(1, cnt=9) + day(2, cnt=9))
    take(project)
    before = project.ctx().rows.revisions()
    assert project.json("ingest", "bike", "--undo")["rows"] == 2
    assert all(revision > before[date] for date, revision in project.ctx().rows.revisions().items())
    put(project, "in/b.csv", HEADER + day(1, cnt=9) + day(2, cnt=9))
    assert (take(project).halts, counts(project)) == ([], {1: 1})
    put(project, "in/b.csv", HEADER + day(2, cnt=8))
    take(project)
    assert counts(project) == {1: 1, 2: 8}
    assert [project.json("ingest", "bike", "--undo")["rows"] for _ in range(2)] == [2, 0]
    assert "no publish to undo" in project.run("ingest", "bike", "--undo").err


def test_the_phases_pass_only_small_json_and_may_be_retried(project, either_store):
    declare(project, "data/in", checks=[{"column": "cnt", "max": 5}, {"min_rows": 9, "on_failure": "warn"}])
    put(project, "in/good.csv", HEADER + day(1))
    put(project, "in/bad.csv", HEADER + day(2, cnt=6))
    staging = step.set_up(project.ctx())
    for _ in range(2):
        assert step.stage(project.ctx(), staging) == {"deliveries": 2, "rows": 4}
    halts = step.halting_checks(project.ctx(), staging)
    assert (len(halts), len(published(project))) == (1, 0)
    for _ in range(2):
        result = json.loads(json.dumps(asdict(step.publish(project.ctx(), staging))))
        no_joins = {"joins": {}, "matches": []}
        assert result == {"rows": 2, "changed": 2, "warnings": [], "halts": halts, "replaced": 0, **no_joins}
    assert "the table has 2 rows" in step.warning_checks(project.ctx(), staging)[0]
    step.tear_down(project.ctx(), staging)
    assert staged(project) == 0


def test_rows_staged_before_another_ingest_do_not_overwrite_it(project):
    declare(project)
    put(project, "rides.csv", HEADER + day(1, cnt=1))
    staging = step.set_up(project.ctx())
    step.stage(project.ctx(), staging)
    step.halting_checks(project.ctx(), staging)
    put(project, "rides.csv", HEADER + day(1, cnt=2))
    take(project)
    assert step.publish(project.ctx(), staging).changed == 0
    assert counts(project) == {1: 2}


def test_eight_at_once_publish_once(project, either_store):
    declare(project)
    (project.home.state / "store.db").unlink()  # They also race to create it.
    put(project, "rides.csv", HEADER + day(1))
    code = """
import multiprocessing, lastgood.ingest.phases, lastgood.context
def one(_):
    return take(project).changed
print(sorted(multiprocessing.get_context("fork").Pool(8).map(one, range(8), 1)))
"""
    assert json.loads(in_new_process(project, code)) == [0] * 7 + [2]
    assert len(published(project)) == 2


KILLS = """
import itertools, os, signal, sqlalchemy as sa, lastgood.ingest.phases, lastgood.context

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    return os.waitpid(child, 0)[1]

def ingest_and_die(at):
    writes = itertools.count()
    def die(connection, cursor, statement, *rest):
        if statement.startswith(("INSERT", "UPDATE", "DELETE", "ALTER")) and next(writes) == at:
            os.kill(os.getpid(), signal.SIGKILL)
    sa.event.listen(sa.Engine, "after_cursor_execute", die)
    take(project)

for at in itertools.count():
    killed = in_child(lambda: ingest_and_die(at))
    print(sorted(counts(project).values()), flush=True)
    if not killed:
        break
"""


def test_a_kill_after_any_write_leaves_the_old_table_or_the_new(project, either_store):
    declare(project)
    put(project, "rides.csv", HEADER + day(1) + day(2))
    take(project)
    put(
        project, "rides.csv", (HEADER.replace("\n", ",x\n")) + (day(1, 5) + day(2, 5) + day(3, 5)).replace("\n", ",1\n")
    )
    tables = [json.loads(line) for line in in_new_process(project, KILLS).splitlines()]
    old = tables.count([1, 1])
    assert old > 8
    assert tables[old:] == [[5, 5, 5]] * (len(tables) - old) != []


@pytest.mark.parametrize("module", ["duckdb", "lastgood.ingest.phases", "boto3"])
def test_with_nothing_new_nothing_heavy_is_needed(project, monkeypatch, module):
    declare(project, checks=[{"sql": "cnt > 0"}])
    put(project, "rides.csv", HEADER + day(1))
    take(project)
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delattr("lastgood.ingest.phases")
    assert take(project) == step.Ingested(rows=2)


def test_a_table_of_someone_elses_is_never_replaced(project):
    declare(project)
    put(project, "rides.csv", HEADER + day(1))
    with project.ctx().store.write() as connection:
        connection.exec_driver_sql("CREATE TABLE data_bike (mine)")
    outcome = project.run("ingest", "bike")
    assert outcome.code == 1
    assert "not Lastgood's" in outcome.err
