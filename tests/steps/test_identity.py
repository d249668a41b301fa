"""A version is its run, whatever happens to its number in MLflow."""

import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE
from tests.support.registry import aliases, client, move_alias, sunday, train, version_entry

USELESS = {
    **QUICK_MODEL,
    "estimator": "sklearn.dummy.DummyRegressor",
    "params": {"strategy": "constant", "constant": 0},
}
LOSSES = {
    "deleted": lambda project: client(project).delete_registered_model("bike"),
    "renamed": lambda project: client(project).rename_registered_model("bike", "old-bike"),
}


def copy_of(project, version):
    return int(client(project).copy_model_version(f"models:/bike/{version}", "bike").version)


def train_useless(project, week):
    project.pipeline(source=RIDES_SOURCE, model=USELESS)
    outcome = project.run("train", "bike", "--date", sunday(week))
    project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    return outcome


def waiting(project):
    return " ".join(project.json("status", "bike")["needs_a_person"])


@pytest.mark.parametrize("loss", LOSSES)
def test_a_reused_number_is_not_the_version_that_served(bike, either_store, loss):
    train(bike, 1, 2)
    LOSSES[loss](bike)
    outcome = train_useless(bike, 3)
    assert (outcome.code, version_entry(bike, 1).tags["verdict"]) == (1, "refused")
    assert "rollback" not in outcome.err
    for command in (("rollback", "bike"), ("rollback", "bike", "--to", 1)):
        assert bike.run(*command).code == 1
    assert aliases(bike) == {}


def test_after_the_model_is_deleted_retrains_meet_the_gate_under_their_reused_numbers(bike):
    train(bike, 1, 2)
    before = bike.json("score", "bike", "--date", sunday(2))
    LOSSES["deleted"](bike)
    assert bike.run("train", "bike", "--date", sunday(3)).code == 1
    bike.json("promote", "bike", 1)
    assert "was refused" in train_useless(bike, 4).out
    assert aliases(bike) == {"production": 1}
    third = train(bike, 4)
    assert (third["version"], third["promoted"], len(third["checks"]) > 2) == (3, True, True)
    again = bike.json("score", "bike", "--date", sunday(2))
    assert (again["mae"], again["limit"]) == (before["mae"], before["limit"])


def test_a_model_that_gets_its_name_back_goes_on(bike):
    train(bike, 1, 2)
    LOSSES["renamed"](bike)
    assert "renamed" in waiting(bike)
    client(bike).rename_registered_model("old-bike", "bike")
    assert "renamed" not in waiting(bike)
    assert bike.json("rollback", "bike")["production"] == 1


def test_a_copy_that_is_given_production_serves_as_a_rollback(bike, either_store):
    first, _ = train(bike, 1), train(bike, 2)
    move_alias(bike, copy_of(bike, 1))
    client(bike).delete_model_version("bike", "1")
    score = bike.json("score", "bike", "--date", sunday(3))
    assert (score["version"], score["limit"]) == (3, pytest.approx(1.25 * first["holdout_mae"]))
    assert train(bike, 3)["outcome"] == "held"
    assert bike.run("rollback", "bike", "--to", 2).code == 1
    assert bike.json("promote", "bike", 4)["production"] == 4
    assert bike.json("rollback", "bike")["production"] == 3


def test_a_copy_of_production_changes_only_the_number(bike):
    train(bike, 1, 2)
    move_alias(bike, copy_of(bike, 2))
    status = bike.json("status", "bike")
    assert (status["production"], status["held"]) == (3, False)
    assert bike.json("rollback", "bike")["production"] == 1


@pytest.mark.parametrize("as_copy", [False, True])
def test_a_move_to_a_refused_version_is_put_back_every_time(bike, either_store, as_copy):
    train(bike, 1)
    train_useless(bike, 2)
    refused = copy_of(bike, 2) if as_copy else 2
    for _ in range(2):
        move_alias(bike, refused)
        assert bike.json("score", "bike", "--date", sunday(3))["version"] == 1
        assert aliases(bike) == {"production": 1}
        assert f"The gate refused version {refused}" in waiting(bike)
    assert bike.run("rollback", "bike", "--to", refused).code == 1

    assert bike.json("promote", "bike", refused)["production"] == refused
    assert "refused" not in waiting(bike)
    bike.json("rollback", "bike")
    move_alias(bike, refused)
    assert bike.json("status", "bike")["production"] == refused, "it has served by now"


def test_a_refused_first_version_loses_the_alias_again(bike):
    train_useless(bike, 1)
    move_alias(bike, 1)
    assert "The gate refused version 1" in waiting(bike)
    bike.run("forecast", "bike")
    assert aliases(bike) == {}
    assert train(bike, 1)["promoted"]
    assert "put back" not in waiting(bike)


def test_only_the_present_hold_is_shown(bike):
    train(bike, 1, 2, 3)
    bike.json("rollback", "bike")
    bike.json("rollback", "bike")
    holds = [text for text in bike.json("status", "bike")["needs_a_person"] if "is held" in text]
    assert len(holds) == 1
    assert "held on version 1" in holds[0]


def test_the_order_of_params_makes_no_new_version(bike):
    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "params": dict(reversed(QUICK_MODEL["params"].items()))})
    assert train(bike, 1)["version"] == 1
