"""The DAGs of `lastgood dags` under the schedulers of Airflows that have no Lastgood. `make test-compat` runs this."""

import json
import os
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from lastgood.stack.client import answers
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.team.stack import wait_for

pytestmark = pytest.mark.compat
# The virtual environments, which the Makefile makes.
ENVIRONMENTS = os.environ.get("LASTGOOD_TEST_AIRFLOWS", "").split()
REASON = "{{ 6 * 7 }} $(exit 1) 'peaks' are \"low\""


class Airflow:
    def __init__(self, venv, home):
        self.venv, self.home, self.port = Path(venv).resolve(), home, free_port()
        self.environment = os.environ | {
            "PATH": f"{self.venv}/bin:/usr/bin:/bin",
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "1",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{self.port}/execution/",
            "AIRFLOW__API_AUTH__JWT_SECRET": "for this test alone " * 4,
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "200",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "3600",
        }

    def command(self, *words):
        done = subprocess.run(["airflow", *words], env=self.environment, cwd=self.home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextmanager
    def running(self):
        servers = [["scheduler", "--skip-serve-logs"]]
        has_task_api = any(self.venv.glob("lib/*/site-packages/airflow/sdk"))
        if has_task_api:
            servers += [["api-server", "--host=127.0.0.1", f"--port={self.port}", "--workers=1"], ["dag-processor"]]
        self.command("db", "migrate")
        with ExitStack() as stack:
            log = stack.enter_context((self.home / "servers.log").open("w"))
            for words in servers:
                options = {"env": self.environment, "cwd": self.home, "stdout": log, "stderr": log}
                stack.callback(_kill, stack.enter_context(subprocess.Popen(["airflow", *words], **options)))
            if has_task_api:
                wait_for(lambda: answers(f"http://127.0.0.1:{self.port}/execution/health"), "the API server")
            yield

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database, database:
            return database.execute(statement, values).fetchall()

    def unpause(self, dag_id):
        """Its first scheduled run."""
        self.sql("UPDATE dag SET is_paused = 0 WHERE dag_id = ?", dag_id)
        return self._finished(dag_id, "scheduled__%")

    def trigger(self, dag_id, run_id, **params):
        self.command("dags", "trigger", dag_id, "--run-id", run_id, "--conf", json.dumps(params))
        return self._finished(dag_id, run_id)

    def _finished(self, dag_id, run_id):
        """The run's state, and the log of each try."""
        query = (
            "SELECT run_id, state FROM dag_run WHERE dag_id = ? AND run_id LIKE ? AND state IN ('success', 'failed')"
        )
        [(run_id, state)] = wait_for(lambda: self.sql(query, dag_id, run_id), dag_id)
        logs = sorted((self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}").glob("*/attempt=*.log"))
        return state, [log.read_text() for log in logs]


def _kill(server):
    for process in [*psutil.Process(server.pid).children(recursive=True), server]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)


@pytest.mark.parametrize("venv", ENVIRONMENTS, ids=lambda venv: Path(venv).name)
def test_it_retrains_scores_retries_and_rolls_back_beside_staging(bike, tmp_path, monkeypatch, venv):
    airflow, today = Airflow(venv, tmp_path / "airflow"), datetime.now(UTC).date()
    assert subprocess.run([airflow.venv / "bin/python", "-I", "-c", "import lastgood"], capture_output=True).returncode
    rows = rides(today - timedelta(days=70), today + timedelta(days=1))
    bike.deliver(rows.assign(cnt=rows["cnt"].where(rows["time"].dt.date < today)))
    first = bike.json("train", "bike", "--date", today - timedelta(days=20))["version"]
    offline = {"url": f"postgresql:///rides?host={tmp_path}", "table": "rides", "time": "time"}
    bike.pipeline("offline", source=offline)
    bike.pipeline("gone", source=RIDES_SOURCE | {"path": "data/gone.csv"}, model=QUICK_MODEL)
    for environment in ("staging", "production"):
        monkeypatch.setenv("LASTGOOD_ENV", environment)
        file = Path(bike.json("dags", "--out", airflow.home / "dags")["files"][0])
        file.write_text(file.read_text().replace("RETRY_DELAY = timedelta(minutes=10)", "RETRY_DELAY = timedelta(0)"))

    with airflow.running():
        wait_for(lambda: len(airflow.sql("SELECT * FROM serialized_dag")) == 18, "the DAGs")
        assert airflow.sql("SELECT * FROM import_error") == []

        state, [log] = airflow.unpause("bike_train")
        assert state == "success" and "bike version 2: holdout MAE" in log
        bike.json("promote", "bike", 2)
        state, [log] = airflow.trigger("bike_rollback", "back", reason=REASON)
        assert state == "success" and "Rolled back from version 2 to 1." in log
        state, [log] = airflow.unpause("bike_score")
        assert state == "success" and "24 rows from version 1." in log
        state, [log] = airflow.unpause("staging.bike_train")
        assert state == "success" and "bike version 1: holdout MAE" in log

        state, [log] = airflow.unpause("gone_train")
        assert state == "failed" and "there is nothing to read at data/gone.csv" in log
        state, logs = airflow.unpause("offline_ingest")
        assert (state, len(logs)) == ("failed", 3)
        wait_for(lambda: "offline_ingest for" in str(bike.json("status", "offline")["needs_a_person"]), "the notice")

    status, move = bike.json("status", "bike"), bike.json("history", "bike")["moves"][-1]
    assert (status["production"], status["held"], move["reason"]) == (first, True, REASON)
    assert move["by"].startswith("bike_rollback back")
    monkeypatch.setenv("LASTGOOD_ENV", "staging")
    assert [move["to"] for move in bike.json("history", "bike")["moves"]] == [1]
