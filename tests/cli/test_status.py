import subprocess
import sys
from datetime import UTC, datetime, timedelta

from lastgood.steps.daily import health
from lastgood.steps.train.retrain import retrain
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import sunday, train
from tests.support.steps import score


def test_a_new_pipeline_says_what_to_run(bike):
    status = bike.json("status", "bike")
    assert (status["production"], status["held"], status["tracking_uri"]) == (None, False, bike.home.tracking_uri)
    assert "lastgood train bike" in bike.run("status").out


def test_a_healthy_pipeline_passes_the_check(bike):
    today = datetime.now(UTC).date()
    rows = rides(today - timedelta(days=60), today + timedelta(days=1))
    bike.deliver(rows.assign(cnt=rows["cnt"].where(rows["time"].dt.date < today)))
    bike.json("train", "bike")
    bike.json("score", "bike")
    outcome = bike.run("status", "--check")
    assert outcome.code == 0, outcome.text
    assert "Nothing needs a person" in outcome.out


def test_observed_weather_is_named_as_flattering_and_the_calendars_columns_are_not(bike):
    today = datetime.now(UTC).date()
    bike.deliver(rides(today - timedelta(days=60), today - timedelta(days=1)))
    bike.json("train", "bike")
    bike.json("score", "bike")
    [notice] = bike.json("status", "bike")["needs_a_person"]
    assert "`temp` is listed in `model.features`" in notice


def test_old_data_and_an_old_production_are_named(bike):
    train(bike, 1)
    outcome = bike.run("status", "bike", "--check")
    assert outcome.code == 1
    assert "targets through 2024-03-31: stale" in outcome.out
    assert outcome.out.count("production is stale") == 1


def test_stale_production_blames_the_source_when_no_retrain_could_help(bike):
    train(bike, 1)
    assert "lastgood train bike" in bike.run("status").out
    bike.json("train", "bike")
    assert "look at the source" in bike.run("status").out


def test_only_the_version_that_serves_is_called_stale(bike):
    train(bike, 1)
    health.watch(bike.ctx())
    train(bike, 2)
    [shown] = bike.json("status", "bike")["needs_a_person"]
    assert "production is stale. Version 2" in shown


def test_ack_takes_out_of_status_what_status_showed(bike):
    train(bike, 1)
    [shown] = bike.json("status", "bike")["needs_a_person"]
    assert bike.json("ack", "bike")["notices"] == [shown]
    assert bike.run("status", "bike", "--check").code == 0


def test_a_daily_run_is_overdue_two_hours_after_its_time_until_it_has_run(bike):
    bike.json("ingest", "bike")
    retrain(bike.ctx(now="2024-02-11 06:05"), sunday(1))
    assert not health.faults(bike.ctx(now="2024-02-12 07:59")).get("overdue_run")
    late = bike.ctx(now="2024-02-12 08:01")
    assert "overdue" in health.faults(late).get("overdue_run")[1]
    score(late, sunday(1), sunday(1))
    assert not health.faults(late).get("overdue_run")


def test_a_broken_file_shows_beside_the_sound_pipelines(bike):
    bike.pipeline("cars", source=RIDES_SOURCE, modle=QUICK_MODEL)
    status = bike.json("status")
    assert [pipeline["pipeline"] for pipeline in status["pipelines"]] == ["bike"]
    assert "Did you mean `model`" in status["broken"]["cars"]
    assert bike.run("status", "--check").code == 1


def test_with_json_even_an_error_is_one_object(bike):
    outcome = bike.run("status", "cars", "--json")
    assert (outcome.code, list(outcome.json)) == (2, ["error"])


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from lastgood.cli.main import main; main()", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.split("|")[-1].strip() for line in lines}


def test_help_and_status_import_only_what_they_need(bike):
    assert not {"pandas", "sqlalchemy", "mlflow", "airflow"} & imported_by("--help")
    assert not {"sklearn", "matplotlib", "airflow"} & imported_by("--home", str(bike.root), "status")
