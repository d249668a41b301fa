"""`alerts.on_incident`: a retrain or a rollback follows a model's incident, and never a data fault."""

from datetime import timedelta

import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, sunday, train

BOTH = {"on_incident": ["retrain", "rollback"]}
CONSTANT = {**QUICK_MODEL, "estimator": "sklearn.dummy.DummyRegressor", "params": {}}
CHANGE = sunday(5)


def score_days(project, first, count):
    days = [project.run("--json", "score", "bike", "--date", first + timedelta(days=one)) for one in range(count)]
    return [sentence for day in days for sentence in day.json.get("responses", [])]


def deliver(project, change):
    frame = rides()
    change(frame, frame["time"] >= str(CHANGE))
    project.deliver(frame)


def triple(frame, late):
    frame.loc[late, "cnt"] *= 3


def freeze_temperature(frame, late):
    triple(frame, late)
    frame.loc[late, "temp"] = 15.0


def test_a_level_shift_starts_one_retrain_and_no_rollback(bike, either_store):
    deliver(bike, triple)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, alerts=BOTH)
    train(bike, 3, 4)
    said = score_days(bike, CHANGE, 4)
    assert [sentence.split(",")[0] for sentence in said].count("Retraining") == 1
    history = bike.json("history", "bike")
    assert [move["kind"] for move in history["moves"]] == ["retrain"] * 3
    assert "The previous version, 1, would not have done clearly better" in bike.export("incidents")["evidence"][0]


@pytest.mark.parametrize("quiet", [False, True])
def test_a_data_fault_or_a_backfill_starts_nothing(bike, quiet):
    deliver(bike, triple if quiet else freeze_temperature)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, alerts=BOTH)
    train(bike, 4)
    if quiet:
        bike.json("score", "bike", "--date", CHANGE, "--to", CHANGE + timedelta(days=3))
    assert score_days(bike, CHANGE - timedelta(days=20 * quiet), 1 if quiet else 3) == []
    assert (len(bike.export("incidents")) > 0, aliases(bike)) == (True, {"production": 1})


@pytest.mark.parametrize("lacking", ["targets", "source", None])
def test_a_run_that_would_fail_in_airflow_starts_nothing(bike, lacking):
    rows = rides().query(f"time < '{CHANGE + timedelta(days=3)} 02:00'")
    triple(rows, rows["time"] >= str(CHANGE))
    bike.deliver(rows)
    train(bike, 4)
    score_days(bike, CHANGE, 2)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, alerts=BOTH)
    if lacking == "source":
        (bike.root / RIDES_SOURCE["path"]).unlink()
    assert bool(score_days(bike, CHANGE + timedelta(days=3 if lacking == "targets" else 2), 1)) == (lacking is None)


@pytest.mark.parametrize("metric", ["mae", "mase"])
def test_a_version_that_is_clearly_worse_is_rolled_back_once_on_the_figures_of_the_evidence(bike, metric):
    train(bike, 4)
    score_days(bike, sunday(4), 7)
    bike.pipeline(
        source=RIDES_SOURCE, model={**CONSTANT, "metric": metric}, gate=False, alerts={"on_incident": "rollback"}
    )
    train(bike, 5)
    [said] = score_days(bike, CHANGE, 3)
    assert said.startswith("Rolled back to version 1. Incident since")
    figures = said.partition("would have had ")[2].partition(" on the same 24 rows")[0]
    assert figures.startswith(metric.upper())
    assert f"would have done better ({figures}). To go back" in bike.export("incidents")["evidence"].iloc[-1]
    status = bike.json("status", "bike")
    assert (status["production"], status["held"]) == (1, True)
    assert bike.json("history", "bike")["moves"][-1]["by"].startswith("on_incident")


def test_the_replay_retrains_on_the_day_after_the_incident_opens(bike):
    deliver(bike, triple)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, alerts=BOTH)
    summary = bike.json("replay", "bike", "--from", sunday(4), "--to", CHANGE + timedelta(days=5))
    assert [one["action"] for one in summary["responses"]] == ["retrain"]
    opened = summary["incidents"][0]["opened"]
    assert opened < summary["retrains"][-1]["day"] <= str(CHANGE + timedelta(days=3))
