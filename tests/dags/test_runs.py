"""The three DAGs under a real scheduler, in one file so that they share it."""

import json
import re
import shutil
from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote

import psutil
import pytest

import lastgood
from lastgood.examples import bookings
from lastgood.stack.client import Run, wait_until
from tests.support import sameness
from tests.support.airflow import RETRY_IS_A_NEW_ROW
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.written import do_task

OK, SKIPPED, BLOCKED = "success", "skipped", "upstream_failed"


def retrained(fate):
    outcomes = "promote", "refused", "held", "superseded", "awaiting_approval"
    fates = {name: OK if name == fate else SKIPPED for name in outcomes}
    return {"extract": OK, "train": OK, "gate": OK, **fates}


def scored(branch):
    branches = {name: OK if name == branch else SKIPPED for name in ("all_clear", "raise_alert")}
    return {"extract": OK, "validate": OK, "score": OK, "check": OK, "forecast": OK, **branches}


def test_the_textbook_run_is_reproduced_to_the_digit(real_data, dags):
    shutil.copy(real_data / "washington" / "hour.csv", dags.project.root / "data")
    run, states = dags.run("textbook_train", date="2012-07-01")
    assert states == retrained("promote")
    assert round(dags.airflow.result(run, "train")["holdout_mae"], 3) == 47.835

    days = {"24": (45.858, "all_clear"), "25": (62.335, "raise_alert"), "28": (44.859, "all_clear")}
    for day, (mae, branch) in {**days, "31": (33.825, "all_clear")}.items():
        run, states = dags.run("textbook_score", date=f"2012-10-{day}")
        result = dags.airflow.result(run, "score")
        assert (round(result["mae"], 3), round(result["limit"], 1), states) == (mae, 59.8, scored(branch))
        note = f"Lastgood: 2012-10-{day}: {result['status']}" if branch == "raise_alert" else None
        assert dags.airflow.get(run.path)["note"] == note

    run, states = dags.run("textbook_score", date="2012-10-29")
    blocked = dict.fromkeys(["score", "check", "all_clear", "raise_alert"], BLOCKED)
    assert states == {"extract": OK, "validate": "failed", "forecast": OK, **blocked}
    assert "1 of 24 hours" in dags.airflow.failure(run, "validate")
    assert dags.task(run, "validate")["try_number"] == 1


def test_the_grid_names_what_became_of_each_candidate(dags):
    project = dags.project
    project.json("train", "weekly", "--date", "2024-03-03")
    second, states = dags.run("weekly_train", date="2024-03-10")
    assert states == retrained("promote")
    assert "Passed: It loads from the registry" in dags.log(second, "gate")
    links = dags.airflow.get(f"{second.path}/taskInstances/train/links")["extra_links"]
    assert links["Version in MLflow"].endswith("/#/models/weekly/versions/2")
    assert links["Run in MLflow"].endswith(f"/#/runs/{dags.airflow.result(second, 'train')['run_id']}")
    assert dags.airflow.get(second.path)["note"] == "Lastgood: version 2 promoted"
    assert project.json("history", "weekly")["moves"][-1]["by"] == f"weekly_train {second.run_id}"

    again = dags.airflow.post("dags/weekly_train/dagRuns", logical_date=None, conf={"date": "2024-03-10"}, note="Mine.")
    dags.airflow.finish(again := Run("weekly_train", again["dag_run_id"]), retries=False)
    assert dags.airflow.get(again.path)["note"] == "Mine.\n\nLastgood: version 2 unchanged"

    assert dags.run("weekly_train", date="2024-02-25")[1] == retrained("superseded")

    project.pipeline("weekly", source=RIDES_SOURCE, model={**QUICK_MODEL, "params": {"min_samples_leaf": 5000}})
    run, states = dags.run("weekly_train", date="2024-03-17")
    assert states == retrained("refused")
    assert "Version 2 goes on serving" in dags.log(run, "refused")

    project.pipeline("weekly", source=RIDES_SOURCE, model=QUICK_MODEL)
    project.json("rollback", "weekly")
    assert dags.run("weekly_train", date="2024-03-17")[1] == retrained("held")

    project.json("resume", "weekly")
    assert dags.clear(second, "promote")["promote"] == SKIPPED
    assert project.json("status", "weekly")["production"] == 1


def test_candidates_are_mapped_tasks_and_the_winner_waits_for_airflows_approval_form(dags):
    older = dags.start("approved_train", date="2024-03-03")
    dags.form_of(older)
    newer = dags.start("approved_train", date="2024-03-10")
    form, states = dags.answer(newer, "Approve", "looks right")
    assert (form["subject"], states["record_answer"]) == ("Should version 2 become production?", OK)
    *checks, gap, decision = form["body"].replace("\\", "").splitlines()
    assert (len(checks) > 1, {line[:2] for line in checks}, gap) == (True, {"- "}, "")
    assert decision == "Version 2 passed, and waits as the challenger. Nothing serves yet."
    mapped = dags.airflow.get(f"{newer.path}/taskInstances/fit_candidate/listMapped")["task_instances"]
    assert {one["rendered_map_index"]: one["state"] for one in mapped} == {"tree": OK, "broken": SKIPPED}
    assert dags.answer(older, "Approve", "too late")[1]["record_answer"] == SKIPPED

    dags.answer(dags.start("approved_train", date="2024-03-17"), "Reject", "odd peaks")
    history = dags.project.json("history", "approved")
    decided = [(one["to"], one["by"], one["reason"]) for one in (*history["moves"], *history["rejections"])]
    assert decided == [(2, "admin", "looks right"), (3, "admin", "odd peaks")]
    run, _ = dags.run("approved_train", date="2024-03-17")
    assert dags.airflow.get(run.path)["note"] == "Lastgood: version 3 unchanged, and stays rejected"


def test_whoever_triggered_a_retrain_cannot_approve_it_in_the_form(dags):
    _, states = dags.answer(dags.start("reviewed_train", date="2024-03-10"), "Approve", "my own")
    status = dags.project.json("status", "reviewed")
    assert (states["record_answer"], status["production"], status["challenger"]) == (SKIPPED, None, 1)


def test_an_approval_form_stays_open_while_its_facts_hold_and_takes_no_answer_once_they_change(dags):
    def look_again(run):
        assert dags.edit_tasks(run, "trigger_timeout = '2020-01-01 00:00:00.000000' WHERE state = 'awaiting_input'")

    for day in ("2024-02-25", "2024-03-03"):
        dags.project.json("train", "outdated", "--date", day)
        dags.project.json("approve", "outdated")
    answered, left = (dags.start("outdated_train", date="2024-03-10") for _ in range(2))
    for run in (answered, left):
        dags.form_of(run)
    look_again(left)
    parked = "try_number = try_number WHERE state = 'awaiting_input' AND trigger_timeout > '2021-01-01'"
    wait_until(lambda: dags.edit_tasks(left, parked), "the form to wait again", 180)

    dags.project.json("rollback", "outdated")
    assert dags.answer(answered, "Approve", "unaware of the rollback")[1]["record_answer"] == SKIPPED
    assert "not taken" in dags.airflow.get(answered.path)["note"]
    status = dags.project.json("status", "outdated")
    assert (status["production"], status["held"], status["challenger"]) == (1, True, 3)
    look_again(left)
    assert dags.airflow.finish(left, retries=False)["awaiting_approval"] == SKIPPED

    dags.project.json("resume", "outdated")
    dags.form_of(run := dags.start("outdated_train", date="2024-03-10"))
    assert "Version 3 is approved" in dags.act("outdated", "approve").text("outcome")
    states = dags.airflow.finish(run, retries=False)
    assert (states["awaiting_approval"], states["record_answer"]) == (SKIPPED, SKIPPED)
    assert re.match("The run is (queued|running)", dags.act("outdated", "retrain").text("outcome"))
    dags.answer(dags.airflow.runs("outdated_train")[-1], "Reject", "no")
    result = dags.console(f"outdated/retrain?run={quote(dags.airflow.runs('outdated_train')[-1].run_id)}")
    assert "Version 4 rejected" in result.text("outcome")


@pytest.mark.parametrize(("kind", "days_back"), [("rides", (3, 2)), ("signups", (5,))])
def test_the_same_days_leave_the_same_store_and_messages_however_they_are_run(dags, pager, kind, days_back):
    project, today = dags.project, sameness.today()
    sameness.deliver(project)
    for way in ("by_command", "by_python", "by_task"):
        sameness.declare(project, way, pager)
    dag, command, python, task = (
        lastgood.open_pipeline(f"by_{way}_{kind}", project.root) for way in ("dag", "command", "python", "task")
    )
    calls = [("train", today - timedelta(25)), *(("score", today - timedelta(back)) for back in days_back)]
    for work, day in [*calls, ("score", None)]:
        dags.run(f"{dag.name}_{work}", **({"date": str(day)} if day else {}))
        project.run(work, command.name, *(["--date", day] if day else []))
        getattr(python, work)(day)
        do_task(project, f"{task.name}_{work}", datetime.now(UTC).isoformat(), "manual", date=day and str(day))

    expected = sameness.left_behind(dag, kind, pager)
    assert expected["heartbeats"] == len(days_back) + 1
    for news in ("incident since", "production is stale"):
        assert any(news in message for message in expected["messages"])
    assert sameness.left_behind(command, kind, pager) == expected
    assert sameness.left_behind(python, kind, pager) == expected
    assert sameness.left_behind(task, kind, pager) == expected


def test_a_backfill_refuses_the_params_that_name_days(dags):
    dags.airflow.wait_for_dag("outdated_score")
    span = {"from_date": "2024-03-29T00:00:00Z", "to_date": "2024-03-30T00:00:00Z"}
    dags.airflow.post("backfills", dag_id="outdated_score", dag_run_conf={"date": "2024-03-20"}, **span)
    [run] = dags.airflow.runs("outdated_score")
    states = dags.airflow.finish(run, retries=False)
    assert (states["extract"], states["forecast"]) == ("failed", "failed")
    assert "nothing was done with `date` set" in dags.airflow.failure(run, "extract")


def test_days_that_cannot_be_scored_skip_and_do_not_fail(dags):
    skipped = dict.fromkeys(["score", "check", "all_clear", "raise_alert", "forecast"], SKIPPED)
    run, states = dags.run("daily_score", date="2024-03-20")
    assert states == {"extract": OK, "validate": OK, **skipped}
    assert "lastgood train daily" in dags.log(run, "score")

    dags.project.json("train", "daily", "--date", "2024-03-03")
    assert dags.run("daily_score", date="2024-01-20")[1] == {"extract": OK, "validate": OK, **skipped}
    run, states = dags.run("daily_score", date="2024-04-01")
    assert (states, dags.airflow.get(run.path)["note"]) == (scored(None), "Lastgood: 2024-04-01: awaiting actuals")

    dags.run("daily_score", date="2024-03-23", to="2024-03-27")
    scores = dags.project.export("scores", "daily")
    assert list(scores.dropna(subset="mae")["day"]) == [f"2024-03-{day}" for day in range(23, 28)]


def test_a_backfill_scores_the_days_that_had_just_ended_and_sends_nothing(dags, pager):
    frame = rides()
    frame.loc[frame["time"] >= "2024-03-28", "cnt"] *= 3
    dags.project.deliver(frame[~frame["time"].between("2024-03-30 02:00", "2024-03-30 23:00")], "data/tripled.csv")
    source = {**RIDES_SOURCE, "path": "data/tripled.csv"}
    dags.project.pipeline("backfilled", source=source, model=QUICK_MODEL, alerts=pager.alerts("backfilled"))
    dags.project.json("train", "backfilled", "--date", "2024-03-24")

    dags.airflow.wait_for_dag("backfilled_score")
    span = {"from_date": "2024-03-29T00:00:00Z", "to_date": "2024-04-01T00:00:00Z"}
    dags.airflow.post("backfills", dag_id="backfilled_score", max_active_runs=1, **span)
    states = [dags.airflow.finish(run, retries=False) for run in dags.airflow.runs("backfilled_score")]

    assert [run["raise_alert"] for run in states] == [OK, OK, BLOCKED]
    assert list(dags.project.export("scores", "backfilled")["day"]) == ["2024-03-28", "2024-03-29", "2024-03-30"]
    assert len(dags.project.export("incidents", "backfilled")) > 0
    dags.project.run("ingest", "backfilled")
    assert (pager.messages_of("backfilled"), pager.beats("backfilled")) == ([], 0)

    # Once the rows are corrected, a rerun skips `raise_alert`, and its note must not stay.
    run = dags.airflow.runs("backfilled_score")[1]
    assert dags.airflow.get(run.path)["note"] == "Lastgood: 2024-03-29: incident"
    dags.project.deliver(rides(), "data/tripled.csv")
    dags.airflow.post(f"{run.path}/clear", dry_run=False)
    assert dags.airflow.finish(run, retries=False)["raise_alert"] == SKIPPED
    assert dags.airflow.get(run.path)["note"] == "Lastgood: run again"


@pytest.mark.parametrize(("kind", "title"), [("score", "run failed"), ("train", "retrain failed")])
def test_an_outage_is_retried_twice_and_then_told_once(dags, pager, kind, title):
    def told():
        return [message for message in pager.messages_of("offline") if message["title"].endswith(f": {title}")]

    run = dags.start(f"offline_{kind}", date="2024-03-20")
    for attempt in (1, 2):
        waiting = {"state": "up_for_retry", "try_number": attempt + RETRY_IS_A_NEW_ROW}.items()
        wait_until(lambda waiting=waiting: waiting <= dags.task(run, "extract").items(), "a retry", 300)
        assert told() == []
        dags.skip_the_wait_for_retries(run)
    states = dags.airflow.finish(run)

    assert (states["extract"], dags.airflow.state(run)) == ("failed", "failed")
    wait_until(told, "the message", 300)
    [message] = told()
    assert "`extract` failed" in message["message"]
    assert f"/dags/offline_{kind}/runs/" in message["message"]
    if kind == "score":
        assert (states["heartbeat"], pager.beats("offline")) == (OK, 1)


def test_a_killed_task_is_told_and_the_notice_ends_when_it_succeeds(dags, pager):
    with dags.project.ctx("killed").store.lock("ingest killed"):
        run = dags.start("killed_score", date="2024-03-20")
        wait_until(lambda: dags.task(run, "extract")["pid"], "the task to start", 300)
        dags.edit_tasks(run, "max_tries = 0 WHERE task_id = 'extract'")
        task = psutil.Process(dags.task(run, "extract")["pid"])
        assert task in psutil.Process().children(recursive=True)
        task.kill()
    wait_until(lambda: pager.messages_of("killed"), "the message", 300)
    dags.airflow.finish(run)
    assert "`extract` failed" in dags.project.run("status", "killed").text
    assert dags.airflow.get(run.path)["note"] == "Lastgood: extract failed"

    dags.clear(run, "extract")
    assert "`extract` failed" not in dags.project.run("status", "killed").text
    assert len(pager.messages_of("killed")) == 1


def test_shards_run_as_mapped_tasks_and_make_one_version(dags):
    for kind, day, mapped in (("train", "2024-03-24", "fit_shard"), ("score", "2024-03-25", "forecast_shard")):
        run, _ = dags.run(f"sharded_{kind}", date=day)
        parts = dags.airflow.get(f"{run.path}/taskInstances/{mapped}/listMapped")["task_instances"]
        assert ([part["state"] for part in parts], dags.airflow.state(run)) == ([OK, OK], OK)
    assert dags.airflow.result(run, "forecast") == {"day": "2024-03-26", "version": 1, "rows": 4 * 24}


def test_bookings_are_published_once_and_a_bad_delivery_leaves_the_run_red(dags):
    phases = dict.fromkeys(["set_up", "stage", "halting_checks", "publish", "warning_checks", "tear_down"], OK)
    assert dags.run("bookings_ingest")[1] == {**phases, "announce": OK, "halted": SKIPPED}
    published = len(dags.project.export("data", "bookings"))

    dags.project.deliver(bookings.bookings(bookings.HOURS).assign(currency="XTS"), "data/bookings/bad.csv")
    run, states = dags.run("bookings_ingest")
    assert (states, dags.airflow.state(run)) == ({**phases, "announce": SKIPPED, "halted": "failed"}, "failed")
    assert "XTS" in dags.airflow.failure(run, "halted")
    assert len(dags.project.export("data", "bookings")) == published


def test_a_failed_ingest_is_cleaned_up_and_stays_red(dags):
    run, states = dags.run("unreadable_ingest")
    assert (states["stage"], states["publish"], states["tear_down"]) == ("failed", BLOCKED, OK)
    assert dags.airflow.state(run) == "failed"


def test_roses_are_announced_even_if_the_command_line_published_them_and_then_trained_on_and_named(dags):
    dags.project.json("ingest", "roses")
    assert dags.run("roses_ingest")[1]["announce"] == OK
    assert dags.run("roses_train")[1] == retrained("promote")
    run, states = dags.run("roses_score")
    assert states == {"extract": OK, "score": OK}
    assert dags.airflow.result(run, "score") == {"version": 1, "rows": 30}


def test_a_future_date_in_the_trigger_form_stores_no_forecast(dags):
    project, today, day = dags.project, date.today(), timedelta(days=1)
    # The features of the coming days are there, so only the date can stop the forecast.
    frame = rides(today - 50 * day, today + 9 * day)
    project.deliver(frame.assign(cnt=frame["cnt"].where(frame["time"] < str(today - day))), "data/current.csv")
    project.pipeline("future", source={**RIDES_SOURCE, "path": "data/current.csv"}, model=QUICK_MODEL)
    project.json("train", "future", "--date", today - 7 * day)

    run, states = dags.run("future_score", date=str(today + 3 * day))
    assert (states["validate"], states["forecast"], dags.airflow.state(run)) == ("failed", "failed", "failed")
    with project.ctx("future").store.read() as connection:
        assert connection.exec_driver_sql("SELECT day FROM forecast_issues WHERE pipeline = 'future'").all() == []


def test_a_typo_in_the_source_path_makes_the_daily_run_red_and_its_forecast_still_goes_out(dags):
    dags.project.json("train", "mistyped", "--date", "2024-03-24")
    dags.project.pipeline("mistyped", source={**RIDES_SOURCE, "path": "data/ridse.csv"}, model=QUICK_MODEL)

    run, states = dags.run("mistyped_score", date="2024-03-25")
    assert (states["extract"], states["forecast"], dags.airflow.state(run)) == ("failed", OK, "failed")
    assert "data/ridse.csv" in dags.airflow.failure(run, "extract")
    assert dags.project.export("forecasts", "mistyped")["time"].str.startswith("2024-03-26").sum() == 24


URL = "postgresql://ops:hun/ter@2x@127.0.0.1/shop"
CARELESS = f"""
def transform(delivery):
    print("connecting to {URL}")
    raise ConnectionError("no answer from {URL}")
"""


def test_task_logs_hold_no_password(dags):
    (dags.project.home.pipelines / "careless.py").write_text(CARELESS)
    dags.project.pipeline("careless", source={**RIDES_SOURCE, "transform": "careless.py"}, model=QUICK_MODEL)
    run, _ = dags.run("careless_train", date="2024-03-10")
    log = json.dumps(dags.airflow.log(run, "extract"))
    assert "connecting to postgresql://***@127.0.0.1/shop" in log
    assert "no answer from postgresql://***@127.0.0.1/shop" in log
    assert "hun/" not in log
