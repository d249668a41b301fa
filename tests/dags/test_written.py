"""`lastgood dags`: the file that it writes, and what its tasks do. tests/compat runs it on other Airflows."""

import ast
import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.written import do_task, write

HOSTILE = "{{ 6 * 7 }} $(touch pwned) \"quoted\" 'too' \\ é"
RUN_ON_AIRFLOW = """
import json, sys
sys.modules["lastgood"] = None
from airflow.dag_processing.dagbag import DagBag
from airflow.utils.db import initdb

initdb()
dags = DagBag().dags
states = [dags[name].test(run_conf=conf).state for name, conf in json.loads(sys.argv[1])]
print(json.dumps({"dags": sorted(dags), "states": states}))
"""


@pytest.fixture
def task(bike):
    return lambda kind, *arguments, **options: do_task(bike, f"bike_{kind}", *arguments, **options)


def needs_a_person(project):
    return " ".join(project.json("status", "bike")["needs_a_person"])


def test_the_file_imports_only_airflow_and_holds_no_secret(project, monkeypatch):
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", "postgresql://ops:s3cr3t@127.0.0.1/store")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1/s3cr3t")
    source = {"url": "postgresql://ops:s3cr3t@127.0.0.1/rides", "table": "rides", "time": "time"}
    monkeypatch.setenv("ZONE", "Asia/Seoul")
    source |= {"timezone": "${ZONE:-UTC}", "ready_by": "07:30", "schedule": "5 * * * *"}
    project.pipeline(source=source, model=QUICK_MODEL, alerts={"notify": ["json://127.0.0.1/s3cr3t"]})
    installation, plans = write(project)
    text = (project.root.parent / "dags" / "lastgood_production.py").read_text()
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {getattr(node, "module", node.names[0].name).partition(".")[0] for node in imports}
    assert names - sys.stdlib_module_names == {"airflow"}
    assert "s3cr3t" not in text
    assert installation["variables"] == ["LASTGOOD_DATABASE_URL", "MLFLOW_TRACKING_URI", "ZONE"]
    assert {plan["dag_id"]: plan["schedules"][plan["kind"]] for plan in plans} == {
        "bike_ingest": ("5 * * * *", "Asia/Seoul"),
        "bike_train": ("30 7 * * 0", "Asia/Seoul"),
        "bike_score": ("30 7 * * *", "Asia/Seoul"),
        "bike_rollback": None,
        "bike_resume": None,
    }


def test_environments_share_a_folder_and_homes_do_not(project, monkeypatch):
    other, folder = type(project)(project.root.with_name("other")), project.root.parent / "dags"
    for home in (project, other):
        home.pipeline(source=RIDES_SOURCE)
    assert project.json("dags", "--out", folder)["dags"] == ["bike_ingest"]
    before = (folder / "lastgood_production.py").read_text()
    refused = other.run("dags", "--out", folder)
    assert refused.code == 2 and "was not written for the home" in refused.err
    monkeypatch.setenv("LASTGOOD_ENV", "staging")
    assert project.json("dags", "--out", folder)["dags"] == ["staging.bike_ingest"]
    assert write(project)[0]["environment"] == "staging"
    assert (folder / "lastgood_production.py").read_text() == before
    assert len(list(folder.iterdir())) == 2


def test_a_broken_pipeline_leaves_the_dags_as_they_are(project):
    project.pipeline(source=RIDES_SOURCE)
    write(project)
    file = project.root.parent / "dags" / "lastgood_production.py"
    before = file.read_text()
    project.pipeline("second", source=RIDES_SOURCE)
    project.pipeline(sorce=RIDES_SOURCE)
    outcome = project.run("dags", "--out", file.parent)
    assert outcome.code == 2 and "`sorce` is not a key" in outcome.err and file.read_text() == before


def test_a_worker_without_the_stores_address_does_nothing(bike, task, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LASTGOOD_DATABASE_URL", "postgresql://127.0.0.1/store")
        written = write(bike)
    outcome = task("train", written=written)
    assert outcome.code == 2 and "lacks LASTGOOD_DATABASE_URL" in outcome.err
    assert bike.json("status", "bike")["production"] is None


@pytest.mark.slow
def test_a_run_keeps_its_day_and_only_a_scheduled_one_tells_of_failure(bike, task):
    assert "trained through 2024-03-09" in task("train").out
    assert task("score", "2024-03-12T06:00Z").code == 0
    assert task("score", run_type="manual", date="2024-03-13", to="2024-03-14").code == 0
    assert task("score", "2024-03-16T06:00Z", "backfill").code == 0
    assert list(bike.export("scores")["day"].str[-2:]) == ["11", "13", "14", "15"]
    assert task("score", run_type="backfill", date="2024-03-13").code == 2

    task("score", "2024-03-17T06:00Z", "backfill", failure="It was killed.")
    assert "killed" not in needs_a_person(bike)
    task("score", "2024-03-17T06:00Z", failure="It was killed.")
    assert "The task `score` failed: It was killed." in needs_a_person(bike)
    assert task("score", "2024-03-17T06:00Z").code == 0
    assert "killed" not in needs_a_person(bike)


@pytest.mark.slow
def test_todays_run_does_its_work_and_then_tells_of_a_changed_schedule(bike, task):
    today = datetime.now(UTC).date()
    bike.deliver(rides(today - timedelta(days=60), today - timedelta(days=1)))
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | {"features": ["hr"]}, outputs=[{"path": "out/next.csv"}])
    bike.json("train", "bike", "--date", today - timedelta(days=3))
    written = write(bike)
    assert "up to date" in task("outputs").out
    bike.pipeline(source=RIDES_SOURCE | {"ready_by": "09:15"}, model=QUICK_MODEL | {"features": ["hr"]})
    outcome = task("score", f"{today}T00:00:01Z", written=written)
    assert outcome.code == 2 and "Run `lastgood dags --out DIR` again" in needs_a_person(bike)
    assert date.fromisoformat(bike.export("scores")["day"].iloc[-1]) == today - timedelta(days=1)


@pytest.mark.slow
def test_a_cleared_rollback_does_not_go_back_twice(bike, task):
    for day in ("2024-03-03", "2024-03-10", "2024-03-17"):
        bike.json("promote", "bike", bike.json("train", "bike", "--date", day)["version"])
    assert [task("rollback", run_type="manual").code for _ in range(2)] == [0, 0]
    assert bike.json("status", "bike")["production"] == 2
    assert task("resume", run_type="manual").code == 0 and not bike.json("status", "bike")["held"]


@pytest.mark.slow
def test_a_table_without_a_time_has_no_days_and_is_predicted(bike, task):
    rows = rides(last="2024-01-20").drop(columns="time").reset_index(names="id")
    bike.deliver(rows.assign(cnt=rows["cnt"].where(rows["id"] >= 7)))
    model = {name: value for name, value in QUICK_MODEL.items() if name != "holdout_days"}
    bike.pipeline(source={"path": "data/rides.csv", "key": "id"}, model=model)
    assert task("train").code == 0
    assert "predicted 7 rows" in task("score").out


def test_an_outage_is_retried_and_bad_data_is_not(bike, task, monkeypatch):
    bike.pipeline(source=RIDES_SOURCE | {"path": "data/gone.csv"}, model=QUICK_MODEL)
    assert task("train").code == 2 and "nothing to read at data/gone.csv" in needs_a_person(bike)
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", f"postgresql:///store?host={bike.root}")
    assert task("train").code == 1


@pytest.mark.slow
def test_airflow_rolls_back_with_lastgood_blocked_and_text_stays_text(bike, tmp_path):
    for day in ("2024-03-03", "2024-03-10"):
        bike.json("promote", "bike", bike.json("train", "bike", "--date", day)["version"])
    home = type(bike)(bike.root.rename(tmp_path / HOSTILE))
    write(home)
    # Libraries on Airflow's path must not reach Lastgood.
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "typer.py").write_text("raise ImportError")
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "LASTGOOD_ENV": "theirs",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/theirs.db",
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path / 'theirs'}",
    }
    runs = json.dumps([["bike_rollback", {"reason": HOSTILE}], ["bike_rollback", {"to": 9}]])
    command = [sys.executable, "-c", RUN_ON_AIRFLOW, runs]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "dags": ["bike_resume", "bike_rollback", "bike_score", "bike_train"],
        "states": ["success", "failed"],
    }
    assert "Rolled back from version 2 to 1." in done.stdout + done.stderr
    assert home.json("history", "bike")["moves"][-1]["reason"] == HOSTILE
    assert not list(tmp_path.rglob("pwned"))
