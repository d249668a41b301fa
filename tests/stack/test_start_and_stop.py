import json
import os
import shutil
import signal
import socket
import subprocess
from urllib.parse import quote

import psutil
import psycopg
import pytest

from lastgood.errors import LastgoodError
from lastgood.stack import mlflow_login
from lastgood.stack.client import Airflow, direct_session
from lastgood.stack.local import airflow_alone
from lastgood.stack.settings import Credentials, Login
from tests.support.airflow import LASTGOOD, Up, up
from tests.support.homes import RIDES_SOURCE, rides

DATABASE_PASSWORD = "s3cr3t$HOME@100%"


@pytest.fixture
def airflow_database(postgres):
    """The address of an empty database, for a user who needs a password."""
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute(f"CREATE USER airflow PASSWORD '{DATABASE_PASSWORD}'")
        connection.execute("CREATE DATABASE airflow OWNER airflow")
        rules = postgres.folder / "data" / "pg_hba.conf"
        rules.write_text("host all airflow 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
        connection.execute("SELECT pg_reload_conf()")
    return f"postgresql://airflow:{quote(DATABASE_PASSWORD)}@127.0.0.1:{postgres.port}/airflow"


def test_it_runs_on_postgres_with_edited_logins_keeps_off_another_airflow_and_stops_on_ctrl_c(
    project, empty_registry, airflow_database
):
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.deliver(rides(last="2024-01-05"))
    project.pipeline(source=RIDES_SOURCE)
    # What an earlier start leaves, with the login of that time.
    before = Login(username="ops", password="the password before")
    mlflow_login.configure(project.home, before)
    (project.home.state / "mlflow-logins.db").touch()
    login = Login(username="ops", password="100% of $HOME typed")
    project.home.credentials.write_text(json.dumps({"airflow": dict(login), "mlflow": dict(login)}))
    other = project.root / "other-airflow.db"
    databases = {
        "LASTGOOD_AIRFLOW_DATABASE_URL": airflow_database,
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{other}",
    }

    with up(project, {**os.environ, **databases}) as servers:
        airflow, mlflow = Airflow(servers.addresses["airflow"], login), servers.addresses["mlflow"]

        def mlflow_takes(login):
            return direct_session().get(mlflow, auth=(login.username, login.password)).ok

        assert (mlflow_takes(login), mlflow_takes(before)) == (True, False)
        renamed = Login(username="night-shift", password="another password")
        mlflow_login.apply(project.home, mlflow, renamed)
        assert mlflow_takes(renamed)
        assert airflow.finish(airflow.first_run("bike_ingest"), retries=False)["publish"] == "success"
        shown = " ".join(word for process in servers.processes() for word in command_line(process))
        servers.assert_stops_on(signal.SIGINT, code=0)

    with psycopg.connect(airflow_database) as connection:
        assert connection.execute("SELECT dag_id, state FROM dag_run").fetchall() == [("bike_ingest", "success")]
    assert "s3cr3t" not in shown + "".join(log.read_text() for log in project.home.state.rglob("*.log"))
    assert not other.exists()
    assert not (project.home.state / "airflow" / "airflow.db").exists()
    assert project.home.credentials.stat().st_mode & 0o777 == 0o600


def command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


@pytest.mark.parametrize(
    "address",
    [
        "s3cr3t",
        "mysql://ops:s3cr3t@127.0.0.1/airflow",
        "postgresql://ops:s3cr3t@127.0.0.1",
        "postgresql://ops:a@s3cr3t@127.0.0.1/airflow",
        "postgresql://ops@127.0.0.1/airflow?password=s3cr3t",
    ],
)
def test_a_wrong_address_for_airflows_database_is_refused_without_its_password(project, monkeypatch, address):
    monkeypatch.setenv("LASTGOOD_AIRFLOW_DATABASE_URL", address)
    outcome = project.run("up", "--airflow-port", 0, "--mlflow-port", 0)
    assert outcome.code == 2
    assert "LASTGOOD_AIRFLOW_DATABASE_URL must be" in outcome.err
    assert "s3cr3t" not in outcome.text


def test_no_server_outlives_a_killed_up(project):
    command = [LASTGOOD, "--home", project.root, "up", "--airflow-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        Up(process, {}).assert_stops_on(signal.SIGKILL, code=-signal.SIGKILL)


def test_an_airflow_that_cannot_start_is_given_up_with_the_cause(project, monkeypatch):
    monkeypatch.setattr("lastgood.stack.server.MAX_FAILURES_AT_START", 1)
    (project.home.state / "airflow").mkdir()
    (project.home.state / "airflow" / "airflow.db").write_text("Not a database. " * 100)
    cause = r"Airflow cannot start: its set-up failed with DatabaseError: .*file is not a database.*airflow\.log"
    with pytest.raises(LastgoodError, match=cause), airflow_alone(project.home) as stack:
        stack.wait_until_ready()


@pytest.mark.compat
def test_spawned_as_on_macos_it_runs_a_dag_and_names_the_part_that_fails(project, monkeypatch):
    monkeypatch.setenv("LASTGOOD_START_METHOD", "spawn")
    project.deliver(rides(last="2024-01-05"))
    project.pipeline(source=RIDES_SOURCE)
    # One task is enough, and each spawned worker imports Airflow anew.
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "1")
    with airflow_alone(project.home) as stack:
        airflow = stack.client()
        airflow.wait_for_dag("bike_ingest")
        assert airflow.finish(airflow.trigger("bike_ingest"), retries=False)["publish"] == "success"
        parts = psutil.Process(stack.servers["Airflow"].process.pid).children()
        assert parts and not any("lastgood.stack.airflow_server" in command_line(part) for part in parts)
    assert len(project.export("data")) == 5 * 24

    monkeypatch.setattr("lastgood.stack.server.MAX_FAILURES_AT_START", 1)
    (project.home.state / "airflow" / "airflow.db").write_text("Not a database. " * 100)
    for journal in (project.home.state / "airflow").glob("airflow.db-*"):
        journal.unlink()
    with pytest.raises(LastgoodError, match="its set-up failed with Data"), airflow_alone(project.home) as stack:
        stack.wait_until_ready()


@pytest.mark.parametrize(("taken", "free"), [("--airflow-port", "--mlflow-port"), ("--mlflow-port", "--airflow-port")])
def test_a_taken_port_is_named_with_its_option(project, taken, free):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        outcome = project.run("up", taken, port, free, 0)
    assert outcome.code == 1
    assert f"Port {port} is taken" in outcome.err
    assert taken in outcome.err


def test_logins_are_generated_once(project):
    assert Credentials.of(project.home) == Credentials.of(project.home)


@pytest.mark.parametrize("text", ["", "{", '{"airflow": {"username": "admin", "password": "hunter2"}}'])
def test_spoilt_credentials_say_how_to_mend_them_and_show_no_password(project, text):
    project.home.credentials.write_text(text)
    outcome = project.run("up", "--airflow-port", 0, "--mlflow-port", 0)
    assert outcome.code == 2
    assert "delete it to get new logins" in outcome.err
    assert "hunter2" not in outcome.text
