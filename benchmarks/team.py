"""Measures what docs/scaling.md works from: `python -m benchmarks.team steps SERIES`, or `... stack`."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

import psutil
import yaml

from lastgood.stack.client import ENDED
from tests.support.databases import running_postgres
from tests.support.homes import Project, rides
from tests.team.engine import docker
from tests.team.stack import running_stack, wait_for

SHARDS = 2
SOURCE = {"path": "data/", "time": "time", "series": "station"}


def steps(series):
    """CPU seconds and peak memory of each task's work, in a process of its own, with the store on Postgres."""
    with running_postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ["LASTGOOD_DATABASE_URL"] = postgres.new_database()
        project = Project(Path(folder))
        project.pipeline(source=SOURCE, model={"target": "cnt", "features": ["temp"], "shards": SHARDS})
        week, next_week = date(2023, 12, 24), date(2023, 12, 31)
        work = [
            ("deliver", series, date(2023, 1, 1), date(2023, 12, 30)),
            ("ingest",),
            ("nothing",),
            ("read",),
            ("retrain", week),
            *(("fit_shard", next_week, shard) for shard in range(SHARDS)),
            ("train", next_week),
            ("gate",),
            ("deliver", series, next_week, next_week),
            ("ingest",),
            ("forecast_shard", next_week),
            ("score", next_week),
        ]
        for step in work:
            process = multiprocessing.get_context("spawn").Process(target=_measure, args=(project.root, *step))
            process.start()
            process.join()
        with project.ctx().store.read() as connection:
            print("store MB", connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar() >> 20)
        print(
            "largest model MB", max(file.stat().st_size for file in project.home.artifacts.rglob("arrays.npz")) / 2**20
        )


def _measure(root, step, *arguments):
    from lastgood.airflow.preload import preload_tasks

    os.environ["AIRFLOW_HOME"] = str(root / "airflow")
    preload_tasks()
    from lastgood.steps import ingest
    from lastgood.steps.daily import score
    from lastgood.steps.release import aliases
    from lastgood.steps.train import gate, retrain, shards, training

    project = Project(root)
    ctx = project.ctx()

    def deliver(series, first, last):
        frame = rides("2023-01-01", "2023-12-31", [f"station {number}" for number in range(series)])
        kept = frame["time"].between(str(first), f"{last} 23:00")
        frame.loc[kept, ["time", "station", "temp", "cnt"]].to_parquet(root / f"data/{last}.parquet")

    work = {
        "deliver": deliver,
        "nothing": lambda: None,
        "read": lambda: ctx.rows.read(columns=ctx.settings.columns),
        "ingest": lambda: ingest.ingest(ctx),
        "retrain": lambda day: retrain.retrain(ctx, day),
        "fit_shard": lambda day, shard: shards.fit_shard(ctx, day, shard),
        "train": lambda day: training.train(ctx, day, shards.joining_fitter(ctx)),
        "gate": lambda: (gate.gate(ctx, second := ctx.registry.get(2)), gate.promote(ctx, second)),
        "forecast_shard": lambda day: shards.forecast_shard(ctx, aliases.resolve_production(ctx).loaded, day, 0),
        "score": lambda day: score.score(ctx, aliases.resolve_production(ctx), [day]),
    }
    started = time.process_time()
    work[step](*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{step:15} {time.process_time() - started:7.1f} s {peak:6} MB", flush=True)


def stack():
    """CPU seconds of all services together, on the default LocalExecutor, for one small pipeline and then 500."""
    with running_stack() as running:
        print(running.lastgood("smoke").out)
        today = datetime.now(UTC).date()
        data = rides(today - timedelta(days=365), today - timedelta(days=1))
        running.lastgood("upload s3://data/rides.csv", data.to_csv(index=False))
        source = {"path": "s3://data/rides.csv", "time": "time"}
        text = yaml.safe_dump({"source": source, "model": {"target": "cnt", "features": ["temp"]}})
        folder = running.checkout.folder / "team/pipelines"
        (folder / "bike.yaml").write_text(text)
        for dag_id in ("bike_train", "bike_score"):
            running.airflow.wait_for_dag(dag_id)
            running.airflow.finish(wait_for(partial(running.airflow.runs, dag_id), "the scheduled run")[0])
        with _cpu(running, "a minute idle"):
            time.sleep(60)
        for dag_id, day in (("bike_score", today - timedelta(days=1)), ("bike_train", today)):
            with _cpu(running, dag_id):
                run = running.airflow.trigger(dag_id, date=str(day))
                while running.airflow.state(run) not in ENDED:
                    time.sleep(2)
            print(running.airflow.states(run))
        processes = [process for container in running.containers() for process in container.processes]
        print("memory MB", sum(process.memory_full_info().pss for process in processes) >> 20)

        docker.stop(running.project, ["airflow-scheduler", "airflow-dag-processor"])
        for number in range(499):
            (folder / f"city{number}.yaml").write_text(text)
        for _ in range(2):
            before = os.times()
            said = running.checkout.type("docker compose exec airflow-dag-processor airflow dag-processor --num-runs 1")
            print("parsing 500", sum(os.times()[2:4]) - sum(before[2:4]), said.out[-1500:])
            print(running.sql("SELECT count(*) FROM dag", role="airflow"))


@contextmanager
def _cpu(running, what):
    def spent():
        total = 0
        for process in (process for container in running.containers() for process in container.processes):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    before, started = spent(), time.monotonic()
    yield
    print(f"{what:15} {spent() - before:7.1f} s of CPU in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    steps(int(sys.argv[2])) if sys.argv[1] == "steps" else stack()
