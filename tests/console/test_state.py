"""The console, the report and `status` show one state, and the actions say what will really follow."""

import re

import pytest

from lastgood.console import report
from tests.support.console import Console, Page
from tests.support.deliveries import HEADER, day, put, take
from tests.support.homes import RIDES_SOURCE, Project, rides
from tests.support.registry import client
from tests.support.scored import MODEL, march, trained


def everywhere(project, console):
    """The headline and its tone, which must be the same in each place."""
    status = project.json("status", "bike")
    pages = console.get("bike"), Page(200, report.render(project.ctx()))
    shown = [re.search(r'class="(\w+)">.*?toned">([^<]*)', page.part("health"), re.DOTALL).groups() for page in pages]
    shown.append(re.search(r'>bike</a></h2><span class="tag (\w+)">([^<]*)', console.get("").html).groups())
    assert shown == [(status["tone"], status["state"])] * 3
    assert status["state"] in project.run("status", "bike").out
    return status["tone"], status["state"]


@pytest.fixture
def ingesting(project):
    project.pipeline(source=RIDES_SOURCE, checks=[{"column": "cnt", "min": 0}])
    project.add_empty_store()
    put(project, "rides.csv", HEADER + day(1))
    take(project)
    return project


@pytest.mark.parametrize("fault", ["ingest halted", "source missing"])
def test_an_acknowledged_fault_is_amber_and_named_with_who_and_why_until_it_is_fixed(ingesting, monkeypatch, fault):
    ingesting.pipeline("another", source={"path": "pipelines/"})
    console = Console(ingesting, monkeypatch)
    if fault == "ingest halted":
        put(ingesting, "rides.csv", HEADER + day(1) + day(2, cnt=-1))
        take(ingesting)
    else:
        (ingesting.root / "data/rides.csv").unlink()
    assert everywhere(ingesting, console) == ("bad", fault.capitalize())

    console.act("acknowledge", "the supplier knows")
    assert everywhere(ingesting, console) == ("watch", f"Acknowledged, not yet fixed: {fault}")
    assert re.search(
        "rides.csv.*Acknowledged by ada on .*: the supplier knows", console.get("bike").text("acknowledged")
    )
    [taken] = ingesting.json("status", "bike")["acknowledged"]
    assert (taken["by"], taken["reason"]) == ("ada", "the supplier knows")
    assert ingesting.run("status", "bike", "--check").code == 0

    put(ingesting, "rides.csv", HEADER + day(1) + day(2))
    take(ingesting)
    assert console.get("bike").text("state") == "All clear"


def test_only_the_console_which_can_ask_airflow_calls_a_pipeline_clear_or_names_its_next_run(ingesting, monkeypatch):
    ingesting.pipeline(source={**RIDES_SOURCE, "schedule": "@hourly"})
    assert "Next runs" in Console(ingesting, monkeypatch).get("bike").text()
    assert Console(ingesting, monkeypatch, paused={"bike_ingest"}).get("bike").text("state") == "Paused"
    for page in (Page(200, report.render(ingesting.ctx())), Console(ingesting, monkeypatch, paused=None).get("bike")):
        assert (page.text("health"), 'id="runs"' in page.html) == ("StateNo fault on record", False)


@pytest.mark.slow
def test_after_a_move_in_mlflow_the_actions_say_that_a_hold_follows_and_a_refused_version_is_red(bike, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    bike.pipeline(source=RIDES_SOURCE, model={**MODEL, "params": {"min_samples_leaf": 5000}})
    assert bike.run("--json", "train", "bike", "--date", march(3)).json["outcome"] == "refused"
    bike.pipeline(source=RIDES_SOURCE, model=MODEL)
    bike.json("ack", "bike")
    console = Console(bike, monkeypatch)

    client(bike).set_registered_model_alias("bike", "production", "3")
    assert everywhere(bike, console) == ("bad", "Moved in MLflow, to a version that may not serve")
    assert "MLflow's alias gives version 3" in console.get("bike").text("serves")
    assert "puts it back on version 2" in console.get("bike/actions/retrain").text("changes")

    client(bike).set_registered_model_alias("bike", "production", "1")
    assert "it waits as the challenger" in console.get("bike/actions/retrain").text("changes")
    assert "stale. Version 2" not in console.get("bike").text()
    assert "outside" not in console.get("bike/versions").text("ledger")
    assert bike.run("--json", "train", "bike", "--date", march(4)).json["outcome"] == "held"
    states = dict(
        re.findall(r'Version (\d)</a></td><td class="short"><span[^>]*>([^<]*)', console.get("bike/versions").html)
    )
    assert states == {"1": "serving, held", "2": "rolled back", "3": "refused", "4": "waiting"}
    assert {one: client(bike).get_model_version("bike", one).tags["state"] for one in states} == states


def test_a_rollback_offers_the_newest_version_that_loads(bike, monkeypatch):
    trained(bike)
    for date in (march(2), march(3)):
        bike.json("train", "bike", "--date", date)
    client(bike).delete_model_version("bike", "2")
    console = Console(bike, monkeypatch)
    assert "no such version" in console.get("bike/actions/rollback?version=2", 409).text()
    said, _ = console.act("rollback")
    assert ("from version 3 to version 1" in said, bike.json("status", "bike")["production"]) == (True, 1)


def test_a_clone_on_the_same_registry_is_red_and_offers_no_action(bike, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", trained(bike).home.tracking_uri)
    clone = Project(tmp_path / "clone")
    clone.deliver(rides())
    clone.pipeline(source=RIDES_SOURCE, model=MODEL)
    console = Console(clone, monkeypatch)
    assert everywhere(clone, console) == ("bad", "The registered model belongs to someone else")
    assert "/actions/" not in console.get("bike").html
    console.get("bike/actions/retrain", 409)


def test_a_version_that_the_gate_leaves_to_a_person_is_not_said_to_have_passed(bike, monkeypatch):
    frame = rides()
    trained(bike, frame.assign(billed=2 * frame["cnt"]))
    bike.pipeline(source=RIDES_SOURCE, model={**MODEL, "features": [*MODEL["features"], "billed"]})
    assert bike.run("--json", "train", "bike", "--date", march(2)).json["outcome"] == "awaiting_approval"
    console = Console(bike, monkeypatch)
    assert re.search(
        "since the gate could not pass it.*Suspect. [^.]*billed", console.get("bike/versions/2").text("gate")
    )
    assert re.search("could not pass it.*billed", console.get("bike/actions/approve").text("changes"))
