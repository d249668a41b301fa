import json
import os
import shutil
import signal
import socket
import subprocess

import pytest

from lastgood.errors import LastgoodError
from lastgood.stack.client import Airflow, direct_session
from lastgood.stack.local import airflow_alone
from lastgood.stack.settings import Credentials, Login
from tests.support.airflow import LASTGOOD, Up, up


def test_it_starts_with_the_logins_on_file_keeps_off_another_airflow_and_stops_on_ctrl_c(project, empty_registry):
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    login = {"username": "ops", "password": "100% of $HOME typed"}
    project.home.credentials.write_text(json.dumps({"airflow": login, "mlflow": login}))
    other = project.root / "other-airflow.db"

    with up(project, {**os.environ, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{other}"}) as servers:
        assert Airflow(servers.addresses["airflow"], Login(**login)).get("dags")["dags"] == []
        assert direct_session().get(servers.addresses["mlflow"], auth=tuple(login.values())).ok
        servers.assert_stops_on(signal.SIGINT, code=0)
    assert not other.exists()
    assert project.home.credentials.stat().st_mode & 0o777 == 0o600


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
