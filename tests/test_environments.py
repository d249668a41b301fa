"""Staging runs beside production, on the same home, MLflow and database, and shares nothing with it."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

from lastgood.home import Home, split_dag_id
from lastgood.pipeline.load import load
from lastgood.store.database import Store
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE

pytestmark = pytest.mark.slow
TRAIN, SCORE = ("train", "bike", "--date", "2024-03-24"), ("score", "bike", "--date", "2024-03-25")
OUTPUTS = [{"path": "out/plan.csv"}, {"path": "out/{name}.csv"}, {"url": "sqlite:///out/plans.db", "table": "plan"}]


def test_staging_shares_no_state_model_or_output_with_production(bike, either_store, monkeypatch):
    staging = {"model": {"params": {"min_samples_leaf": 40}}}
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, outputs=OUTPUTS, environments={"staging": staging})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := bike.home.tracking_uri)
    monkeypatch.setenv("LASTGOOD_ENV", "staging")
    assert "run its commands with LASTGOOD_ENV=staging" in bike.run(*TRAIN).err
    staged = bike.json(*SCORE)
    assert [file.name for file in (bike.root / "out").iterdir()] == ["staging.bike.csv"]
    needs = bike.json("status", "bike")["needs_a_person"]
    assert sum("Production's bike writes there" in text for text in needs) == 2
    with Store.open(Home.find(bike.root).database_url).read() as connection:
        bodies = connection.exec_driver_sql("SELECT body FROM messages").scalars().all()
    assert bodies and all("run its commands with LASTGOOD_ENV=staging" in body for body in bodies)

    monkeypatch.setenv("LASTGOOD_ENV", "production")
    assert bike.json("status", "bike")["production"] is None
    assert bike.export("data").empty
    assert bike.json(*TRAIN)["version"] == 1
    assert bike.json(*SCORE)["mae"] != staged["mae"]
    written = (bike.root / "out/plan.csv").read_bytes()

    monkeypatch.setenv("LASTGOOD_ENV", "staging")
    bike.json("train", "bike", "--date", "2024-03-26")
    bike.json("promote", "bike", "2")
    bike.json("score", "bike", "--date", "2024-03-27")
    assert {one["version"] for one in bike.json("prune", "bike", "--keep", "1", "--yes")["kept"]} == {1, 2}
    assert (bike.root / "out/plan.csv").read_bytes() == written
    with sqlite3.connect(bike.root / "out/plans.db") as plans:
        assert plans.execute("SELECT DISTINCT version FROM plan").fetchall() == [(1,)]
    client = MlflowClient(uri, uri)
    aliases = {model.name: int(model.aliases["production"]) for model in client.search_registered_models()}
    assert aliases == {"bike": 1, "staging.bike": 2}
    assert {one.name for one in client.search_experiments()} == {"Default", "bike", "staging.bike"}


@pytest.mark.parametrize("is_file_given", [False, True])
def test_a_lock_of_productions_does_not_hold_up_staging(project, either_store, is_file_given, monkeypatch, tmp_path):
    if is_file_given and either_store == "sqlite":
        monkeypatch.setenv("LASTGOOD_DATABASE_URL", f"sqlite:///{tmp_path}/shared.db")
    ours, theirs = (Store.open(Home(project.root, name).database_url) for name in (None, "pre-prod"))

    def take():
        with theirs.lock("train:bike"):
            return True

    with ThreadPoolExecutor() as pool, ours.lock("train:bike"):
        assert pool.submit(take).result(timeout=10)


def test_an_environment_has_its_own_dag_ids(bike):
    dag_id = load(bike.home.in_environment("staging"), "bike").dag_id("train")
    assert (dag_id, split_dag_id(dag_id)) == ("staging.bike_train", ("bike", "train"))


def test_a_moved_home_keeps_its_environments(bike, empty_registry, monkeypatch, tmp_path):
    monkeypatch.setenv("LASTGOOD_ENV", "staging")
    shutil.copy(empty_registry, (state := Home.find(bike.root).state) / "mlflow.db")
    bike.json(*TRAIN)
    shutil.rmtree(state / "copies")
    bike.root = bike.root.rename(tmp_path / "moved")
    assert bike.json(*SCORE)["version"] == 1


def test_two_threads_may_be_the_first_to_use_a_moved_homes_registry(bike, empty_registry, tmp_path):
    shutil.copy(empty_registry, bike.home.mlflow_database)
    bike.home.remember_artifact_place()
    moved = bike.root.rename(tmp_path / "moved")
    # MLflow loads its plugins once, so this needs a new process.
    script = """
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from lastgood.home import Home
from lastgood.registry.connection import Connection

def count_models(_):
    with connection() as client:
        return len(client.search_registered_models())

connection = Connection(Home.find(Path.cwd()))
print(connection.uri.partition(":")[0], *ThreadPoolExecutor(2).map(count_models, range(2)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=moved, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["lastgood", "0", "0"], done.stderr


@pytest.mark.parametrize("name", ["Staging", "staging ", "../x", "a.b"])
def test_a_name_that_no_environment_can_have_is_refused(bike, monkeypatch, name):
    monkeypatch.setenv("LASTGOOD_ENV", name)
    outcome = bike.run("status", "bike")
    assert (outcome.code, "LASTGOOD_ENV" in outcome.err) == (2, True)
