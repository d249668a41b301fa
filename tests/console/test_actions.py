import re
from dataclasses import replace

import pandas as pd
import pytest

from lastgood.context import PipelineContext
from lastgood.outputs.relay import relaying
from lastgood.steps.train.retrain import retrain
from tests.support.console import Console
from tests.support.homes import RIDES_SOURCE, rides
from tests.support.registry import client
from tests.support.scored import MODEL, march, recorded, scaled, score, trained
from tests.support.steps import issue


def state(project):
    status = project.json("status", "bike")
    return status["production"], status["held"], status["challenger"]


def test_each_move_says_what_will_change_and_is_recorded_under_the_login(bike, either_store, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    console = Console(bike, monkeypatch)
    said, done = console.act("rollback", "too low")
    assert ("from version 2 to version 1" in said, "Rolled back" in done, state(bike)) == (True, True, (1, True, None))
    console.act("resume", "mended")
    assert "was rolled back" in console.act("promote?version=2", "it was fine")[0]

    bike.pipeline(source=RIDES_SOURCE, model=MODEL, gate={"approval": True})
    bike.json("train", "bike", "--date", march(3))
    read_earlier = console.get("bike/actions/approve").digest
    console.act("reject", "not yet")
    bike.json("train", "bike", "--date", march(4))
    refused = console.post("bike/actions/approve", reason="for 3", digest=read_earlier)
    assert (refused.status, "has changed" in refused.text(), state(bike)) == (409, True, (2, False, 4))

    page = console.get("bike/versions/4")
    assert "Passed. It loads from the registry" in page.text("gate")
    holdout = bike.ctx().registry.holdout(bike.ctx().registry.get(2).run_id)
    errors = (holdout["actual"] - holdout["prediction"]).abs().groupby(holdout["time"].dt.date).mean()
    chart = page.chart("comparison")
    assert len(chart["x"]) == MODEL["holdout_days"] - 2
    assert chart["Version 2"] == pytest.approx([*errors[pd.to_datetime(chart["x"], unit="s").date]], rel=1e-3)

    console.act("approve", "better")
    assert state(bike) == (4, False, None)
    entries = [entry for kind in bike.json("history", "bike").values() for entry in kind if entry["by"] == "ada"]
    assert {entry["kind"]: entry["reason"] for entry in entries} == {
        "rollback": "too low",
        "resume": "mended",
        "promote": "it was fine",
        "reject": "not yet",
        "approve": "better",
    }


def test_a_rollback_rewrites_the_outputs(bike, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    bike.pipeline(source=RIDES_SOURCE, model=MODEL, outputs=[{"path": "plans/{date}.csv"}])
    with relaying(ctx := bike.ctx(now="2024-03-05T07:00")):
        issue(ctx, march(5))
    assert set(pd.read_csv(bike.root / "plans/2024-03-05.csv")["version"]) == {2}
    open_now = PipelineContext.open
    monkeypatch.setattr(PipelineContext, "open", lambda *given: replace(open_now(*given), now=ctx.now))
    Console(bike, monkeypatch).act("rollback")
    assert set(pd.read_csv(bike.root / "plans/2024-03-05.csv")["version"]) == {1}


def test_the_summary_is_no_longer_red_once_acknowledged(bike, monkeypatch):
    score(trained(bike, scaled(rides(), 3, 9, 10)), 2, 10)
    console = Console(bike, monkeypatch)
    assert re.search("tag bad.*An incident is open", console.get("bike").part("state"))
    console.act("acknowledge", "a festival")
    assert re.search("tag watch.*Acknowledged, not yet fixed: level shift", console.get("bike").part("state"))
    assert [(one.acknowledged_by, one.acknowledged_reason) for one in recorded(bike)] == [("ada", "a festival")]


def test_nothing_moves_without_a_reason_the_right_to_edit_and_the_consoles_own_form(bike, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    console, path = Console(bike, monkeypatch), "bike/actions/rollback"
    form = {"reason": "why not", "digest": console.get(path).digest}
    assert console.post(path, **{**form, "reason": " "}).status == 400
    for headers in ({}, {"Origin": "null"}, {"Origin": "http://testserver:5000"}, {"Sec-Fetch-Site": "same-site"}):
        assert console.post(path, headers, **form).status == 403
    partly = Console(bike, monkeypatch, edits="bike_score")
    assert (partly.post(path, **form).status, "/actions/" in partly.get("bike").html) == (403, False)
    assert state(bike) == (2, False, None)
    assert console.post(path, {"Origin": "http://testserver"}, **form).status == 200
    assert console.post(path, **form).status == 409
    assert state(bike) == (1, True, None)


def test_neither_a_reload_nor_the_same_form_again_starts_a_second_retrain(bike, monkeypatch):
    console, path = Console(trained(bike), monkeypatch), "bike/actions/retrain"
    form = {"reason": "new data", "digest": console.get(path).digest}
    result = console.post(path, **form).redirected_to
    assert console.get(result).text("outcome") == "The run is queued."
    assert (console.post(path, **form).status, len(console.person.runs)) == (409, 1)
    assert console.person.closed_forms == []


def test_a_result_can_be_reloaded_and_a_move_closes_airflows_forms(bike, monkeypatch):
    trained(bike).json("train", "bike", "--date", march(2))
    console = Console(bike, monkeypatch)
    console.act("rollback")
    assert "Rolled back from version 2 to 1" in console.get("bike/done").text("outcome")
    assert (state(bike), console.person.closed_forms) == ((1, True, None), ["bike_train"])
    console.client.cookies.clear()
    assert "Version 1, held" in console.get("bike/done").text("serves")


def test_a_versions_checks_and_time_outlast_a_rerun_a_rejection_and_an_edit_in_mlflow(bike, monkeypatch):
    trained(bike).pipeline(source=RIDES_SOURCE, model=MODEL, gate={"approval": True})
    checks = retrain(bike.ctx(now="2024-03-02T09:15"), march(2)).checks
    retrain(bike.ctx(now="2024-03-02T17:40"), march(2))
    bike.json("reject", "bike")
    client(bike).update_model_version("bike", "2", "Ours.")
    page = Console(bike, monkeypatch).get("bike/versions/2")
    assert len(checks) > 2
    assert [one.sentence for one in checks if one.sentence.replace("`", "") not in page.text("gate")] == []
    assert "Trained2024-03-02 09:15" in page.text("comparison")
