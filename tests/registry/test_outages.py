import shutil
import socket
from contextlib import contextmanager

import pytest

from lastgood.registry.connection import CLIENT_SETTINGS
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
    assert tries * int(CLIENT_SETTINGS["MLFLOW_HTTP_REQUEST_TIMEOUT"]) == 20
