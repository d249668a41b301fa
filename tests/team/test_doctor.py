import subprocess
import sys
from importlib import metadata

import psycopg
import pytest

from lastgood.store.database import Store
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, client, damage, train


def faults(project, *arguments):
    outcome = project.run("--json", "doctor", *arguments)
    found = {check["check"]: check["sentence"] for check in outcome.json["checks"] if not check["passed"]}
    assert outcome.code == bool(found)
    assert "s3cr3t" not in outcome.text
    return found


def test_a_sound_home_has_nothing_to_mend_and_is_left_as_it_was(bike, either_store):
    assert faults(bike) == {}
    train(bike, 1)
    files = {file for file in bike.home.artifacts.rglob("*") if file.is_file()}
    assert "Version 1 loads" in bike.run("doctor", "bike").out
    assert faults(bike) == {}
    assert aliases(bike) == {"production": 1}
    assert {file for file in bike.home.artifacts.rglob("*") if file.is_file()} == files


def test_each_pipelines_faults_are_named_with_their_remedy(bike):
    bike.pipeline("typo", source=RIDES_SOURCE, modle={})
    bike.pipeline("lost", source={**RIDES_SOURCE, "path": "data/ride.csv"})
    bike.pipeline("mute", source=RIDES_SOURCE, model=QUICK_MODEL, alerts={"notify": ["${UNSET_URL}", "nope://s3cr3t"]})
    found = faults(bike)
    assert set(found) == {"typo: file", "lost: source", "mute: alerts"}
    assert "Did you mean rides.csv?" in found["lost: source"]
    assert "UNSET_URL" in found["mute: alerts"] and "channel 2" in found["mute: alerts"]
    assert faults(bike, "bike") == {}


def test_an_output_that_is_behind_or_lacks_its_variable_is_found(bike):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, outputs=[{"url": "${UNSET_URL}", "table": "plan"}])
    assert "UNSET_URL" in faults(bike)["bike: outputs"]
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, outputs=[{"url": "nope://u:s3cr3t@/db", "table": "plan"}])
    train(bike, 1)
    bike.json("forecast", "bike", "--date", "2024-03-20")
    assert "driver for nope is not installed" in faults(bike)["bike: outputs"]


def test_a_production_version_that_is_damaged_or_unaliased_is_found(bike):
    train(bike, 1)
    damage(bike, 1)
    assert "lastgood rollback bike" in faults(bike)["bike: production"]
    client(bike).delete_registered_model_alias("bike", "production")
    assert "lastgood promote bike 1" in faults(bike)["bike: production"]


@pytest.mark.parametrize(
    ("check", "setting", "value"),
    [
        ("store", "LASTGOOD_DATABASE_URL", "postgresql://lastgood:s3cr3t@127.0.0.1:{}/lastgood"),
        ("MLflow", "MLFLOW_TRACKING_URI", "http://pipelines:s3cr3t@127.0.0.1:{}"),
        ("Airflow", "LASTGOOD_AIRFLOW_API", "http://127.0.0.1:{}"),
    ],
)
def test_a_server_that_is_down_is_one_fault_that_names_its_setting(bike, monkeypatch, check, setting, value):
    monkeypatch.setenv(setting, value.format(free_port()))
    monkeypatch.setenv("LASTGOOD_AIRFLOW_USERNAME", "admin")
    monkeypatch.setenv("LASTGOOD_AIRFLOW_PASSWORD", "s3cr3t")
    found = faults(bike)
    assert list(found) == [check] and setting in found[check]


def test_a_store_that_can_only_be_read_is_found(bike, postgres, monkeypatch):
    url = postgres.new_database()
    Store.open(url)
    with psycopg.connect(url) as connection:
        connection.execute("CREATE ROLE analyst LOGIN IN ROLE pg_read_all_data")
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", url.replace("postgres@", "analyst@"))
    assert "permission denied" in faults(bike)["store"]


def test_sqlite_under_remote_workers_is_a_fault(bike, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    assert "Set LASTGOOD_DATABASE_URL and MLFLOW_TRACKING_URI" in faults(bike)["workers"]


def test_a_library_of_the_wrong_version_is_named(bike, monkeypatch):
    monkeypatch.setattr(metadata, "requires", lambda _: ["pandas<1", "absent-library", "other; extra == 'dev'"])
    sentence = faults(bike)["libraries"]
    assert "pip install 'pandas<1'" in sentence and "absent-library is missing" in sentence and "other" not in sentence


@pytest.mark.parametrize(
    ("address", "content", "words"),
    [("s3://data/rides.csv", "", "No file came"), ("s3://data/", "a,b", "not the address of one file")],
)
def test_upload_refuses_an_empty_file_and_a_folders_address(address, content, words):
    command = [sys.executable, "-c", "from lastgood.cli.main import main; main()", "upload", address]
    done = subprocess.run(command, input=content, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and words in done.stderr
