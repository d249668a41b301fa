import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

from mlflow import MlflowClient

from lastgood.stack.client import direct_session
from tests.support.databases import free_port
from tests.team.engine.bytecode import add_bytecode
from tests.team.engine.checkout import REPOSITORY
from tests.team.engine.images import UV
from tests.team.stack import wait_for

THEIR_DAG = "from airflow.sdk import DAG\n\nwith DAG('theirs'):\n    pass\n"


@contextmanager
def their_mlflow(folder, database):
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [UV.with_name("mlflow"), "server", "--port", str(port), "--workers", "1"]
    settings = {"MLFLOW_BACKEND_STORE_URI": f"sqlite:///{database}", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def answers():
        with suppress(OSError):
            return direct_session().get(f"{url}/health").ok

    with subprocess.Popen(command, cwd=folder, env=os.environ | settings, start_new_session=True) as server:
        try:
            wait_for(answers, "MLflow")
            yield url
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_the_documented_commands_add_lastgood_to_an_installation(bike, postgres, tmp_path):
    theirs = tmp_path / "theirs"
    (theirs / "airflow" / "dags").mkdir(parents=True)
    (theirs / "airflow" / "dags" / "theirs.py").write_text(THEIR_DAG)
    environment = os.environ | {
        "PATH": f"{theirs}/venv/bin:{os.environ['PATH']}",
        "VIRTUAL_ENV": str(theirs / "venv"),
        "UV_CONSTRAINT": str(REPOSITORY / "constraints.txt"),
        "AIRFLOW_HOME": str(theirs / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "LASTGOOD_HOME": str(bike.root),
        "LASTGOOD_DATABASE_URL": postgres.new_database(),
    }

    def shell(script):
        script = f'pip() {{ "{UV}" pip "$@"; }}\n{script}'
        done = subprocess.run(["bash", "-ec", script], cwd=theirs, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shell(f"'{UV}' venv --python '{sys.executable}' venv; pip install apache-airflow mlflow")
    add_bytecode(theirs / "venv")
    shell("airflow db migrate")
    shell(f"'{UV}' build --wheel --out-dir dist '{REPOSITORY}'")
    shell(
        re.search(r"## Beside.*?```sh\n(.*?)```", (REPOSITORY / "docs/existing-airflow.md").read_text(), re.DOTALL)[1]
    )

    with their_mlflow(theirs, bike.home.state / "mlflow.db") as url:
        environment["MLFLOW_TRACKING_URI"] = url
        shell("airflow dags reserialize; airflow dags test bike_train 2024-03-10")
        assert MlflowClient(url, url).get_registered_model("bike").aliases == {"production": "1"}
        assert json.loads(shell("lastgood doctor --json"))["passed"]
    with closing(sqlite3.connect(theirs / "airflow" / "airflow.db")) as database:
        assert {name for (name,) in database.execute("SELECT dag_id FROM dag")} == {
            "bike_score",
            "bike_train",
            "theirs",
        }
        assert database.execute("SELECT * FROM import_error").fetchall() == []
