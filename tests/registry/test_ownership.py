"""A registered model belongs to the store that made it, and what only shows things writes nothing to MLflow."""

import shutil
import sqlite3
from contextlib import closing

import pytest

import lastgood
from lastgood import steps
from lastgood.registry.connection import Connection
from lastgood.registry.interface import ForeignModelError
from lastgood_training.fitting import fit
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project
from tests.support.registry import aliases, client, move_alias, sunday, train

pytestmark = pytest.mark.slow


@pytest.fixture
def prod(bike, monkeypatch, tmp_path):
    """A home whose MLflow database others can use too."""
    shutil.move(bike.home.mlflow_database, tmp_path / "team.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'team.db'}")
    return bike


def everything_in_mlflow(project):
    with closing(sqlite3.connect(project.home.tracking_uri.partition(":///")[2])) as database:
        return list(database.iterdump())


def clone_of(project):
    root = project.root.with_name("clone")
    clone = Project(shutil.copytree(project.root, root, ignore=shutil.ignore_patterns(".lastgood")))
    clone.add_empty_store()
    return clone


def remove_owner_tags(project):
    """As 0.2.0 left it."""
    mlflow = client(project)
    for key in ("lastgood.owner_run", "lastgood.owner_store"):
        mlflow.delete_registered_model_tag("bike", key)
        mlflow.delete_experiment_tag(mlflow.get_experiment_by_name("bike").experiment_id, key)


def assert_is_kept_out(project):
    before, moves = everything_in_mlflow(project), project.json("history", "bike")
    assert "lastgood adopt bike" in " ".join(project.json("status", "bike")["needs_a_person"])
    for command in ("doctor", "train", "score", "rollback", "prune"):
        outcome = project.run(command, "bike", *(["--date", sunday(3)] if command in ("train", "score") else []))
        assert (outcome.code, "lastgood adopt bike" in outcome.text) == (1, True), outcome.text
    assert everything_in_mlflow(project) == before
    assert project.json("history", "bike") == moves


def test_a_clone_changes_nothing_until_it_adopts_the_model(prod):
    train(prod, 1)
    clone = clone_of(prod)
    assert_is_kept_out(clone)
    before = everything_in_mlflow(prod)
    assert clone.run("try", "bike", "--date", sunday(2)).code == 0
    assert everything_in_mlflow(prod) == before

    assert clone.json("adopt", "bike")["production"] == 1
    assert "lastgood adopt" not in clone.run("status", "bike").text
    assert clone.json("score", "bike", "--date", sunday(1))["version"] == 1
    assert train(clone, 2)["promoted"]
    assert_is_kept_out(prod)


def test_a_refused_version_is_not_adopted_unless_a_person_had_promoted_it(prod):
    train(prod, 1)
    clone = clone_of(prod)
    prod.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "params": {"max_depth": 1}})
    assert prod.run("--json", "train", "bike", "--date", sunday(2)).json["outcome"] == "refused"
    move_alias(prod, 2)
    before = everything_in_mlflow(prod)
    assert "version 2, which did not pass the gate" in clone.run("adopt", "bike").err
    assert everything_in_mlflow(prod) == before

    prod.json("promote", "bike", 2)
    assert clone.json("adopt", "bike")["production"] == 2


@pytest.mark.parametrize("with_model", [True, False])
def test_another_teams_model_or_experiment_is_left_alone(prod, with_model):
    mlflow = client(prod)
    run = mlflow.create_run(mlflow.create_experiment("legacy" if with_model else "bike")).info
    if with_model:
        mlflow.create_registered_model("bike")
        mlflow.create_model_version("bike", run.artifact_uri, run.run_id)
        move_alias(prod, 1)
        before = everything_in_mlflow(prod)
        assert "Version 1 of bike cannot be used: it has no MLmodel" in prod.run("adopt", "bike").err
        assert everything_in_mlflow(prod) == before
    assert_is_kept_out(prod)


def test_of_two_homes_that_race_for_a_name_the_first_to_register_has_it(prod):
    clone = clone_of(prod)
    clone.json("ingest", "bike")

    def slow_fit(rows, settings):
        train(prod, 1)
        return fit(rows, settings)

    with pytest.raises(ForeignModelError):
        steps.train.training.train(clone.ctx(), sunday(1), slow_fit)
    assert [int(one.version) for one in client(prod).search_model_versions("name = 'bike'")] == [1]
    assert train(prod, 2)["promoted"]


def test_an_untagged_model_goes_to_the_store_that_trained_its_first_version(prod):
    train(prod, 1)
    clone = clone_of(prod)
    clone.json("adopt", "bike")
    train(clone, 2)
    # Under 0.2.0 a clone could train there, but had no digest of the team's versions.
    with clone.ctx().store.write() as connection:
        connection.exec_driver_sql(
            "DELETE FROM version_digests WHERE run_id = (SELECT run_id FROM versions WHERE version = 1)"
        )
    remove_owner_tags(prod)
    assert_is_kept_out(clone)
    assert prod.json("score", "bike", "--date", sunday(1))["version"] == 1
    assert "lastgood.owner_run" in client(prod).get_registered_model("bike").tags


def test_a_copy_is_kept_out_while_its_original_is_there_and_an_old_backup_is_not(prod):
    train(prod, 1)
    backup = Project(shutil.copytree(prod.root, prod.root.with_name("backup")))
    remove_owner_tags(prod)
    train(prod, 2)
    assert_is_kept_out(backup)

    shutil.move(prod.root, prod.root.with_name("gone"))
    shutil.copytree(prod.root.with_name("gone") / ".lastgood" / "artifacts", prod.home.root / ".lastgood" / "artifacts")
    assert backup.json("score", "bike", "--date", sunday(1))["version"] == 1


def test_a_deleted_model_is_made_again_only_by_its_owner(prod):
    train(prod, 1)
    client(prod).delete_registered_model("bike")
    assert_is_kept_out(clone_of(prod))
    client(prod).create_registered_model("bike")
    assert_is_kept_out(prod)


def test_what_only_shows_things_writes_nothing_and_says_what_the_next_run_will_do(bike, tmp_path):
    train(bike, 1)
    steps.train.training.train(bike.ctx(), sunday(2))
    move_alias(bike, 2)
    remove_owner_tags(bike)
    before, pipeline = everything_in_mlflow(bike), lastgood.open_pipeline("bike", bike.root)
    follows = "The next run puts it back on version 1, and holds it there"
    assert follows in bike.run("status", "bike").out
    assert follows in bike.run("doctor", "bike").out
    assert follows in str(pipeline.status())
    assert set(pipeline.predict(date=sunday(2))["version"]) == {1}
    for command in (
        ("history", "bike"),
        ("export", "bike", "scores"),
        ("report", "bike", "--out", tmp_path / "r.html"),
    ):
        assert bike.run(*command).code == 0
    assert everything_in_mlflow(bike) == before

    assert bike.json("score", "bike", "--date", sunday(2))["version"] == 1
    assert (aliases(bike), bike.json("status", "bike")["held"]) == ({"production": 1}, True)


def test_the_client_outside_the_guard_cannot_write(bike):
    with Connection(bike.home)() as mlflow, pytest.raises(AttributeError):
        mlflow.set_tag("any", "key", "value")
