"""Whatever `gate.approval` says, a version that the gate cannot vouch for waits for a person."""

import shutil

import pytest

from lastgood.steps.train.retrain import retrain
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, sunday, train, version_entry
from tests.support.simulated import failing_fit


def with_model(bike, **changes):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | changes)


@pytest.mark.slow
def test_a_leaking_first_version_waits_and_its_column_is_asked_about_once(bike, webhook):
    bike.deliver(rides().assign(fares=lambda rows: 2.5 * rows["cnt"], helmets=lambda rows: rows["cnt"] + 1))
    model = QUICK_MODEL | {"features": ["hr", "fares"]}
    bike.pipeline(source=RIDES_SOURCE, model=model, alerts={"notify": [webhook.url]})
    first = train(bike, 1)
    assert (first["outcome"], aliases(bike)) == ("awaiting_approval", {"challenger": 1})
    assert [(one["name"], one["columns"]) for one in first["checks"] if not one["passed"]] == [("leakage", ["fares"])]
    assert webhook.titles == ["bike: a challenger is waiting"]
    assert any("`fares`" in text for text in bike.json("status", "bike")["needs_a_person"])

    bike.json("approve", "bike")
    assert train(bike, 2)["promoted"]
    with_model(bike, features=["hr", "fares", "helmets"])
    assert (train(bike, 3)["outcome"], aliases(bike)) == ("awaiting_approval", {"production": 2, "challenger": 3})


@pytest.mark.slow
def test_a_version_that_served_is_judged_again_before_it_replaces_a_better_one(bike):
    with_model(bike, features=["hr"])
    train(bike, 1)
    with_model(bike)
    assert train(bike, 1)["promoted"]
    with_model(bike, features=["hr"])
    again = train(bike, 1)
    assert (again["version"], again["outcome"], aliases(bike)) == (1, "refused", {"production": 2})
    assert bike.json("rollback", "bike")["production"] == 1


@pytest.mark.slow
def test_when_production_is_broken_the_version_that_serves_in_its_place_must_be_matched(bike):
    train(bike, 1, 2)
    shutil.rmtree(version_entry(bike, 2).source)
    shutil.rmtree(bike.home.state / "copies")
    with_model(bike, features=["hr"])
    assert bike.json("train", "bike", "--date", sunday(3))["outcome"] == "refused"


@pytest.mark.slow
def test_seasonal_naive_is_registered_and_serves_until_the_learned_model_is_better(bike):
    bike.pipeline(source=RIDES_SOURCE, model={"target": "cnt", "features": ["temp"], "holdout_days": 14})
    bike.json("ingest", "bike")
    assert retrain(bike.ctx(), sunday(1), failing_fit).promoted
    bike.json("score", "bike", "--date", sunday(1))
    issued = bike.export("forecasts").head(24)
    a_week_before = rides().set_index("time").loc[str(sunday(0)), "cnt"]
    assert issued["prediction"].tolist() == a_week_before.tolist()
    assert (issued["lower"] < issued["upper"]).all()
    learned = bike.json("train", "bike", "--date", sunday(2))
    assert learned["promoted"]
    assert not any("seasonal naive" in note for note in learned["notes"])


@pytest.mark.slow
def test_a_worse_version_waits_after_an_edit_of_the_time_zone_and_a_sound_one_serves(bike):
    train(bike, 1)
    source = RIDES_SOURCE | {"timezone": "Asia/Seoul"}
    bike.pipeline(source=source, model=QUICK_MODEL | {"features": ["hr"]})
    waiting = bike.run("train", "bike", "--date", sunday(1)).out
    assert aliases(bike) == {"production": 1, "challenger": 2}
    assert "Version 1 cannot serve" in " ".join(waiting.split())
    bike.pipeline(source=source, model=QUICK_MODEL)
    assert train(bike, 1)["promoted"]
