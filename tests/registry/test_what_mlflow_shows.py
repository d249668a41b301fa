"""MLflow's own pages tell what has become of each version."""

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import client, move_alias, train, version_entry


def states(project, count):
    return [version_entry(project, number).tags.get("state") for number in range(1, count + 1)]


def test_each_version_shows_its_state_and_the_model_shows_a_hold(bike, caplog):
    train(bike, 1, 2, 3)
    client(bike).update_registered_model("bike", "Ours.")
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "params": {"min_samples_leaf": 5000}})
    train(bike, 4)
    assert states(bike, 4) == ["superseded", "superseded", "serving", "refused"]

    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    move_alias(bike, 2)
    train(bike, 5)
    assert "moved to version 2 in MLflow" in caplog.text
    assert states(bike, 5) == ["superseded", "serving, held", "rolled back", "refused", "waiting"]
    assert version_entry(bike, 3).description.startswith("Now: Rolled back")
    assert "lastgood resume bike" in client(bike).get_registered_model("bike").description

    bike.json("promote", "bike", 5)
    assert states(bike, 5) == ["superseded", "superseded", "rolled back", "refused", "serving"]
    assert client(bike).get_registered_model("bike").description == "Ours."


def test_the_experiment_opens_on_its_runs_and_their_names_differ(bike):
    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "holdout_days": 7})
    train(bike, 1)
    experiment = client(bike).get_experiment_by_name("bike")
    names = {run.info.run_name for run in client(bike).search_runs([experiment.experiment_id])}
    assert names == {"bike 2024-02-11", "bike 2024-02-11 (2)"}
    assert experiment.tags["mlflow.experimentKind"] == "custom_model_development"
    link = f"(#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning)"
    assert link in client(bike).get_registered_model("bike").description
