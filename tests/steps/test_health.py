"""`status`, the report and the channels say what is wrong."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lastgood.steps.daily import health
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, client, sunday, train, version_entry
from tests.support.steps import score


def test_a_pipeline_that_was_never_trained_needs_a_person(bike, tmp_path):
    outcome = bike.run("status", "bike", "--check")
    assert (outcome.code, "lastgood train bike" in outcome.out.split("Needs a person")[1]) == (1, True)
    bike.json("report", "bike", "--out", tmp_path / "page.html")
    assert "Needs a person" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("typo", ["data/ridez.csv", "data/*.cvs"])
def test_a_typo_in_the_path_fails_the_daily_run_and_needs_a_person(bike, typo):
    train(bike, 1)
    bike.pipeline(source={**RIDES_SOURCE, "path": typo}, model=QUICK_MODEL)
    assert f"nothing to read at {typo}" in bike.run("status", "bike").out
    outcome = bike.run("--json", "score", "bike", "--date", sunday(1))
    assert (outcome.code, outcome.json["forecast"]["version"]) == (1, 1)


def test_a_folder_that_is_emptied_after_each_ingest_is_not_missing(bike):
    bike.pipeline(source={**RIDES_SOURCE, "path": "data"}, model=QUICK_MODEL)
    bike.json("ingest", "bike")
    (bike.root / "data" / "rides.csv").unlink()
    assert "nothing to read" not in bike.run("status", "bike").out


def test_scoring_today_by_hand_does_not_hide_that_tomorrows_run_is_overdue(bike):
    train(bike, 3)
    day = sunday(3)
    score(bike.ctx(now=f"{day} 06:00"), sunday(2), day)
    assert "overdue_run" not in health.faults(bike.ctx(now=f"{day} 12:00"))
    assert "overdue_run" in health.faults(bike.ctx(now=f"{day.replace(day=day.day + 1)} 12:00"))


def test_errors_that_mlflow_missed_are_logged_once_it_is_back(bike, monkeypatch):
    train(bike, 1)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        missed = bike.json("score", "bike", "--date", sunday(1))
    for _ in range(2):
        later = bike.json("score", "bike", "--date", sunday(2))
    logged = client(bike).get_metric_history(version_entry(bike, 1).run_id, "daily_mae")
    assert [metric.value for metric in logged] == [missed["mae"], later["mae"]]


@pytest.mark.parametrize("mistake", ["modle: {}", "model: {target: [unclosed"])
def test_a_broken_file_tells_its_channel_once(bike, webhook, mistake):
    bike.pipeline(source=RIDES_SOURCE, alerts={"notify": [webhook.url]})
    file = bike.root / "pipelines" / "bike.yaml"
    file.write_text(f"{mistake}\n{file.read_text()}")
    for _ in range(2):
        assert bike.run("status", "--check").code == 1
    assert webhook.titles == ["bike: the pipeline file is broken"]

    bike.pipeline(source=RIDES_SOURCE, alerts={"notify": [webhook.url]})
    assert bike.run("status", "--check").code == 0


def test_a_rollback_does_not_wait_for_scoring(bike, either_store):
    train(bike, 1, 2)
    scoring, rolled_back = threading.Event(), threading.Event()

    def pause(done, total):
        scoring.set()
        assert rolled_back.wait(60), "the rollback waited for the scoring"

    with ThreadPoolExecutor() as pool:
        running = pool.submit(score, bike.ctx(), sunday(2), sunday(4), progress=pause)
        assert scoring.wait(60)
        bike.json("rollback", "bike")
        rolled_back.set()
    assert (len(running.result()), aliases(bike)) == (15, {"production": 1})
