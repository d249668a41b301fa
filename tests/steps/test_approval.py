"""With `gate.approval`, a version that passes waits as the challenger until a person decides."""

from datetime import timedelta

import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, client, move_alias, sunday, train


@pytest.fixture
def waiting(bike, webhook):
    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": True}, alerts={"notify": [webhook.url]})
    assert train(bike, 2)["outcome"] == "awaiting_approval"
    return bike


def test_a_newer_challenger_replaces_the_one_that_waits_and_approval_serves_it(waiting, webhook):
    train(waiting, 3)
    assert (train(waiting, 2)["outcome"], aliases(waiting)) == ("superseded", {"production": 1, "challenger": 3})
    assert webhook.titles == ["bike: a challenger is waiting"] * 2

    status = waiting.json("approve", "bike", "--reason", "looks right")
    assert (status["production"], status["challenger"], status["held"]) == (3, None, False)
    last = waiting.json("history", "bike")["moves"][-1]
    assert (last["kind"], last["from"], last["to"], last["reason"]) == ("approve", 1, 3, "looks right")
    assert waiting.run("approve", "bike").code == 1


def test_a_rejected_version_stays_out_until_it_is_promoted_by_hand(waiting):
    status = waiting.json("reject", "bike", "--reason", "odd peaks")
    assert (status["production"], status["challenger"], status["held"]) == (1, None, False)
    assert not [text for text in status["needs_a_person"] if "waits" in text or "put back" in text]
    assert (train(waiting, 2)["outcome"], aliases(waiting)) == ("superseded", {"production": 1})
    [rejection] = waiting.json("history", "bike")["rejections"]
    assert (rejection["to"], rejection["reason"]) == (2, "odd peaks")
    assert waiting.json("promote", "bike", 2)["production"] == 2


def test_moving_the_alias_to_the_challenger_approves_it(waiting):
    move_alias(waiting, 2)
    status = waiting.json("status", "bike")
    assert (status["production"], status["challenger"], status["held"]) == (2, None, False)
    assert waiting.json("history", "bike")["moves"][-1]["by"] == "outside"


def test_the_first_version_waits_too(bike):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": True})
    train(bike, 1)
    assert aliases(bike) == {"challenger": 1}
    assert bike.json("approve", "bike")["production"] == 1


def test_the_challenger_is_scored_beside_production_and_reaches_no_output(bike, either_store):
    import lastgood

    train(bike, 1)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate={"approval": True})
    train(bike, 2)
    days = [sunday(2), sunday(2) + timedelta(days=1)]
    own = [bike.json("score", "bike", "--date", day)["mae"] for day in days]

    actual, pipeline = rides().set_index("time")["cnt"], lastgood.open_pipeline("bike", bike.root)
    theirs = [
        abs(pipeline.predict(version=2, date=day)["prediction"] - actual[str(day)].to_numpy()).mean() for day in days
    ]
    comparison = bike.json("status", "bike")["comparison"]
    assert (comparison["periods"], comparison["production"], comparison["challenger"]) == pytest.approx(
        (2, sum(own) / 2, sum(theirs) / 2)
    )
    assert set(bike.export("forecasts")["version"]) == {1}
    with bike.ctx().store.read() as connection:
        counts = [
            connection.exec_driver_sql(f"SELECT count(*) FROM {view}").scalar()
            for view in ("forecasts", "forecast_issues")
        ]
    assert counts == [3 * 24, 3]


@pytest.mark.slow
def test_a_move_in_mlflow_to_a_rejected_version_is_put_back(waiting):
    waiting.json("reject", "bike")
    move_alias(waiting, 2)
    assert waiting.json("score", "bike", "--date", sunday(2))["version"] == 1
    assert aliases(waiting) == {"production": 1}
    assert "Version 2 was rejected" in " ".join(waiting.json("status", "bike")["needs_a_person"])


@pytest.mark.slow
def test_a_refused_version_loses_the_challenger_alias_and_is_not_approved(waiting):
    useless = {**QUICK_MODEL, "estimator": "sklearn.dummy.DummyRegressor", "params": {}}
    waiting.pipeline(source=RIDES_SOURCE, model=useless, gate={"approval": True})
    assert "was refused" in waiting.run("train", "bike", "--date", sunday(3)).out
    client(waiting).set_registered_model_alias("bike", "challenger", "3")
    outcome = waiting.run("approve", "bike")
    assert (outcome.code, "The gate refused version 3" in outcome.err) == (1, True)
    assert aliases(waiting) == {"production": 1, "challenger": 2}
    assert [(one["to"], one["by"]) for one in waiting.json("history", "bike")["rejections"]] == [(3, "outside")]
    assert waiting.json("approve", "bike")["production"] == 2
