from datetime import date

import pytest

from lastgood.steps.release.operate import rollback
from lastgood.steps.train.retrain import retrain
from lastgood.store.predictions import prediction_log
from tests.support.registry import aliases, client, damage, move_alias, sunday, train
from tests.support.steps import issue, promote


def moves(project):
    return [(move["from"], move["to"]) for move in project.json("history", "bike")["moves"]]


def test_rollback_survives_the_next_retrain(bike, either_store):
    train(bike, 1, 2)
    status = bike.json("rollback", "bike", "--reason", "odd peaks")
    assert (status["production"], status["held"]) == (1, True)
    assert not train(bike, 3)["promoted"]
    assert aliases(bike) == {"production": 1, "challenger": 3}
    assert any("promote bike 3" in text for text in bike.json("status", "bike")["needs_a_person"])

    assert bike.json("resume", "bike")["production"] == 1
    assert train(bike, 3)["promoted"]
    assert aliases(bike) == {"production": 3}
    assert moves(bike) == [(None, 1), (1, 2), (2, 1), (1, 3)]
    assert bike.json("history", "bike")["moves"][2]["reason"] == "odd peaks"


def test_only_promote_brings_back_a_rolled_back_version(bike, either_store):
    train(bike, 1, 2)
    bike.json("rollback", "bike")
    bike.json("resume", "bike")
    assert not train(bike, 2)["promoted"]
    assert promote(bike.ctx(), 2).outcome == "superseded"
    assert bike.run("rollback", "bike", "--to", 2).code == 1
    assert aliases(bike) == {"production": 1}
    assert bike.json("promote", "bike", 2)["production"] == 2


def test_rollbacks_walk_back_through_what_served(bike):
    train(bike, 1, 3, 2, 4)  # The third retrain was for an older date, so version 3 never served.
    assert [bike.json("rollback", "bike")["production"] for _ in range(2)] == [2, 1]
    outcome = bike.run("rollback", "bike")
    assert outcome.code == 1
    assert "no sound version served before" in outcome.err


def test_moving_the_alias_back_in_mlflow_is_a_rollback(bike, either_store):
    train(bike, 1, 2)
    move_alias(bike, 1)
    assert not train(bike, 3)["promoted"]
    assert bike.json("history", "bike")["moves"][-1]["by"] == "outside"

    move_alias(bike, 3)
    assert not bike.json("status", "bike")["held"]
    assert bike.json("rollback", "bike")["production"] == 1
    assert aliases(bike) == {"production": 1}
    assert moves(bike)[-2:] == [(1, 3), (3, 1)]


def test_an_outside_move_to_a_version_that_does_not_load_leaves_the_previous_one_serving(bike):
    train(bike, 1, 2)
    damage(bike, 1)
    move_alias(bike, 1)
    assert bike.json("score", "bike", "--date", sunday(3))["version"] == 2
    assert aliases(bike) == {"production": 2}
    assert any("does not load" in text for text in bike.json("status", "bike")["needs_a_person"])


@pytest.mark.parametrize("command", [("rollback", "bike"), ("rollback", "bike", "--to", 1), ("promote", "bike", 1)])
def test_no_move_goes_to_a_version_that_does_not_load(bike, command):
    train(bike, 1, 2)
    damage(bike, 1)
    outcome = bike.run(*command)
    assert (outcome.code, aliases(bike)) == (1, {"production": 2})
    assert "does not load" in outcome.err


def test_when_production_stops_loading_the_last_good_version_scores(bike):
    train(bike, 1, 2)
    damage(bike, 2)
    score = bike.json("score", "bike", "--date", sunday(3))
    assert score["version"] == 1
    assert "does not load" in score["note"]


def test_a_deleted_alias_is_an_error_that_names_its_mend(bike):
    train(bike, 2)
    client(bike).delete_registered_model_alias("bike", "production")
    for command in (("train", "bike", "--date", sunday(1)), ("score", "bike", "--date", sunday(3))):
        outcome = bike.run(*command)
        assert outcome.code == 1
        assert "lastgood promote bike 1" in outcome.text
    assert aliases(bike) == {}
    assert bike.json("promote", "bike", 1)["production"] == 1


def test_a_deleted_version_is_mended_by_a_rollback(bike):
    train(bike, 1, 2)
    client(bike).delete_model_version("bike", "2")
    assert "lastgood rollback bike" in bike.run("score", "bike", "--date", sunday(3)).text
    assert bike.json("rollback", "bike")["production"] == 1


@pytest.mark.parametrize("how", ["command", "outside"])
def test_a_rollback_reissues_the_days_that_have_not_ended_and_no_others(bike, either_store, how):
    train(bike, 1, 2)
    days = [date(2024, 3, day) for day in (4, 5, 6)]
    for day in days:
        issue(bike.ctx(now=f"{min(day, days[1])} 06:00"), day)
    ctx = bike.ctx(now="2024-03-05 12:00")
    rollback(ctx) if how == "command" else move_alias(bike, 1)
    assert issue(ctx, days[0]).version == 2
    issued = prediction_log.last_issues(ctx.store, ctx.pipeline)
    assert [issued[day].version for day in days] == [2, 1, 1]


def test_a_promotion_reissues_todays_forecast(bike):
    train(bike, 1)
    ctx = bike.ctx(now=f"{sunday(2)} 06:00")
    assert issue(ctx, sunday(2)).version == 1
    retrain(ctx, sunday(2))
    assert bike.json("score", "bike", "--date", sunday(2))["version"] == 2
