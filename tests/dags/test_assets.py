"""Outputs as assets, under a scheduler that is on schedule. The shared one starts no run for an asset event."""

import shutil

import pandas as pd

from lastgood.home import bundled
from lastgood.stack.client import wait_until
from lastgood.stack.local import airflow_alone
from tests.support import live

DOWNSTREAM = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG("planning", schedule=[Asset.ref(name="bike_output_csv")]):
    EmptyOperator(task_id="plan")
"""


def test_a_downstream_dag_runs_after_the_daily_forecast_and_after_a_rollback_by_hand(bike, tmp_path, monkeypatch):
    folder = shutil.copytree(bundled("dags"), tmp_path / "dags", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "planning.py").write_text(DOWNSTREAM)
    monkeypatch.setattr("lastgood.stack.settings.bundled", lambda _: folder)
    live.declare(bike, outputs=[{"path": "now.csv"}, {"path": "blocked/{date}.json"}])
    (bike.root / "blocked").write_text("a file where a folder belongs")
    live.train_two_versions(bike)

    with airflow_alone(bike.home, on_schedule=True) as stack:
        airflow = stack.client()
        airflow.wait_for_dag("planning")
        airflow.finish(airflow.first_run("bike_outputs"))
        for name in ("bike_train", "bike_score"):
            states = airflow.finish(run := airflow.first_run(name))
            assert airflow.state(run) == "success"
        assert (states["forecast"], states["output_json"]) == ("success", "failed")

        def events():
            return airflow.get("assets/events", order_by="timestamp")["asset_events"]

        assert {event["uri"] for event in events()} == {"lastgood://bike/outputs/csv"}
        before, production = len(events()), bike.json("status", "bike")["production"]
        assert airflow.finish(airflow.trigger("bike_outputs"))["output_csv"] == "skipped"

        rolled_back_to = bike.json("rollback", "bike")["production"]
        assert set(pd.read_csv(bike.root / "now.csv")["version"]) == {rolled_back_to} != {production}
        airflow.finish(airflow.trigger("bike_outputs"))
        assert len(events()) == before + 1
        since = {"run_after_gte": events()[-1]["timestamp"]}
        wait_until(lambda: airflow.get("dags/planning/dagRuns", **since)["dag_runs"], "the downstream run", 60)
        assert airflow.finish(airflow.runs("planning")[-1]) == {"plan": "success"}
