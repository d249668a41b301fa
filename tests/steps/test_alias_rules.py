"""The rules that decide what serves, in cases that take an unusual order of events."""

import sqlalchemy as sa

from lastgood import steps
from tests.support.registry import aliases, client, move_alias, sunday, train
from tests.support.steps import promote


def test_a_move_made_in_mlflow_during_a_rollback_is_not_overwritten(bike):
    train(bike, 1, 2, 3)

    def move_meanwhile(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO ledger"):
            move_alias(bike, 1)

    sa.event.listen(sa.Engine, "before_cursor_execute", move_meanwhile)
    try:
        outcome = bike.run("rollback", "bike")
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", move_meanwhile)
    assert "someone moved `production` just now" in outcome.err
    assert aliases(bike) == {"production": 1}
    assert [move["to"] for move in bike.json("history", "bike")["moves"]] == [1, 2, 3, 1]


def test_a_copy_of_production_does_not_end_a_hold(bike):
    train(bike, 1, 2)
    bike.json("rollback", "bike")
    move_alias(bike, client(bike).copy_model_version("models:/bike/1", "bike").version)
    assert train(bike, 3)["outcome"] == "held"


def test_a_version_that_no_gate_has_judged_is_not_promoted(bike):
    train(bike, 1)
    steps.train.training.train(bike.ctx(), sunday(2))
    assert promote(bike.ctx(), 2).outcome == "refused"
    assert aliases(bike) == {"production": 1}


def test_a_retrain_for_an_older_date_does_not_displace_the_challenger(bike):
    train(bike, 1, 2)
    bike.json("rollback", "bike")
    assert train(bike, 4, 3)["outcome"] == "held"
    assert aliases(bike) == {"production": 1, "challenger": 3}


def test_a_version_that_a_rollback_jumped_over_is_no_way_back(bike):
    train(bike, 1, 2, 3, 4)
    bike.json("rollback", "bike", "--to", 2)
    assert bike.json("rollback", "bike")["production"] == 1


def test_a_rolled_back_version_that_serves_again_is_a_way_back_again(bike):
    train(bike, 1, 2)
    bike.json("rollback", "bike")
    bike.json("promote", "bike", 2)
    train(bike, 3)
    assert bike.json("rollback", "bike")["production"] == 2
