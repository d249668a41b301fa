"""Back-off and logs, on a server that dies at once because no module has its name."""

import os
import re
import time

import pytest

from lastgood.errors import LastgoodError
from lastgood.stack import server


@pytest.fixture
def doomed(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "FIRST_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(server, "MAX_DELAY_SECONDS", 0.05)
    with server.Server("Absent", dict(os.environ), tmp_path) as it:
        yield it


def delays_of(doomed, delays, limit):
    while len(delays) < limit:
        doomed.supervise(lambda message: delays.append(float(re.search(r"Restarting it in (\S+) s", message)[1])))
        time.sleep(0.01)
    return delays


def test_a_server_that_never_answered_gets_three_tries_and_its_log_keeps_each(doomed):
    with pytest.raises(LastgoodError, match=r"Absent cannot start: .*code 1.*No module named.*Gave up after 3 tries"):
        delays_of(doomed, [], 20)
    assert doomed.log.read_text().count("Starting Absent.") == 3


def test_a_server_that_keeps_dying_waits_longer_each_time_and_is_given_up(doomed):
    doomed.has_answered = True
    delays = []
    with pytest.raises(LastgoodError, match=r"Absent keeps stopping: .*Gave up after 10 tries"):
        delays_of(doomed, delays, 20)
    assert delays == [0.01, 0.02, 0.04, *[0.05] * 6]


def test_failures_that_are_far_apart_do_not_add_up(doomed, monkeypatch):
    monkeypatch.setattr(server, "STABLE_SECONDS", 0)
    assert delays_of(doomed, [], 4) == [0.01] * 4


def test_a_log_that_stays_open_is_rotated_and_the_oldest_lines_go(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_LOG_BYTES", 10)
    log = tmp_path / "airflow.log"
    with log.open("ab", buffering=0) as output:
        for text in (b"a" * 10, b"b" * 6, b"c" * 6, b"d" * 1000, b"e" * 10, b"f"):
            output.write(text)
            server.rotate(log)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "airflow.log": "f",
        "airflow.log.1": "e" * 10,
        "airflow.log.2": "d" * 20,
        "airflow.log.3": "b" * 6 + "c" * 6,
    }
