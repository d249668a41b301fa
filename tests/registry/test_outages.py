import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lastgood.errors import UnavailableError
from lastgood.registry.client_settings import DEFAULTS, client_settings
from lastgood.registry.connection import Connection
from tests.support.databases import free_port
from tests.support.registry import sunday, train


@pytest.fixture
def outage(bike, monkeypatch):
    """Two versions have served, and now the registry's address leads to a closed port."""
    train(bike, 1, 2)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://lastgood:hunter2@127.0.0.1:{free_port()}")
        yield bike


def test_with_mlflow_down_scoring_goes_on_from_the_copy_and_says_so(outage):
    outcome = outage.run("--json", "score", "bike", "--date", sunday(3))
    assert (outcome.code, outcome.json["version"]) == (0, 2)
    assert "copy" in outcome.json["note"]
    status = outage.run("status", "bike", "--check")
    assert status.code == 1
    assert "not reachable" in status.out
    assert "hunter2" not in outcome.text + status.text + outage.run("--json", "status", "bike").text


def test_without_a_copy_of_production_the_newest_good_version_scores(outage):
    shutil.rmtree(next((outage.home.state / "copies" / "bike").glob("2-*")))
    assert outage.json("score", "bike", "--date", sunday(3))["version"] == 1


def test_with_mlflow_down_training_fails_and_names_the_cause(outage):
    outcome = outage.run("train", "bike", "--date", sunday(3))
    assert outcome.code == 1
    assert "is not reachable" in outcome.err


def test_a_rolled_back_version_never_stands_in(bike, monkeypatch):
    train(bike, 1, 2)
    bike.json("rollback", "bike")
    shutil.rmtree(next((bike.home.state / "copies" / "bike").glob("1-*")))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert bike.run("score", "bike", "--date", sunday(3)).code == 1


@contextmanager
def silent_server():
    with socket.create_server(("127.0.0.1", 0), backlog=50) as server:
        yield server


def test_a_silent_mlflow_is_waited_for_only_once(bike, monkeypatch):
    train(bike, 1)
    monkeypatch.setattr("lastgood.registry.connection.SLOW_FAILURE_SECONDS", 1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with silent_server() as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        assert "did not answer in time" in bike.json("score", "bike", "--date", sunday(2))["note"]
        server.setblocking(False)
        tries = 0
        with pytest.raises(BlockingIOError):
            while True:
                server.accept()[0].close()
                tries += 1
    assert tries * int(DEFAULTS["MLFLOW_HTTP_REQUEST_TIMEOUT"]) == 20


class SlowBucket(BaseHTTPRequestHandler):
    """Answers API calls at once, and is silent before each file, as MLflow is while it waits for its bucket."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_file = self.path.endswith("/model.bin")
        time.sleep(1.3 if is_file else 0)
        body = b"weights" if is_file else b"{}"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer


def test_a_transfer_may_be_silent_for_longer_than_other_calls(project, monkeypatch, tmp_path):
    monkeypatch.setitem(DEFAULTS, "MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    file = tmp_path / "model.bin"
    file.write_bytes(b"old")
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowBucket) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        try:
            with Connection(project.home)(transfer=True):
                from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

                files = get_artifact_repository("mlflow-artifacts:/1", uri)
                files.log_artifact(str(file))
                files.download_artifacts(file.name, str(tmp_path))
        finally:
            server.shutdown()
    assert file.read_bytes() == b"weights"


def test_no_transfer_starts_with_a_silent_mlflow(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with silent_server() as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(UnavailableError, match="did not answer in time"), Connection(project.home)(transfer=True):
            pytest.fail("The transfer began.")


@pytest.mark.parametrize("users_own", [None, "7"])
def test_calls_that_overlap_keep_their_settings_until_the_last_one_ends(monkeypatch, users_own):
    name = "MLFLOW_HTTP_REQUEST_TIMEOUT"
    if users_own:
        monkeypatch.setenv(name, users_own)
    transfer, call = client_settings(transfer=True), client_settings()
    transfer.__enter__()
    with call:
        during_both = os.environ[name]
        transfer.__exit__(None, None, None)
        assert (during_both, os.environ[name]) == ("300", users_own or "10")
    assert os.environ.get(name) == users_own


def test_preloading_leaves_other_dags_the_mlflow_settings_they_had(project):
    script = """
import logging, os
from lastgood.airflow.preload import preload_tasks
preload_tasks()
print([name for name in os.environ if "MLFLOW" in name], logging.getLevelName(logging.getLogger("mlflow").level))
"""
    environment = {name: value for name, value in os.environ.items() if "MLFLOW" not in name}
    environment.update(AIRFLOW_HOME=str(project.root / "airflow"), DO_NOT_TRACK="true")
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[] INFO"
