"""The smoke test's task: takes a simulated pipeline from S3 to a rollback on the real servers, and removes it.

Its tables are in a Postgres schema of their own, so the team's are never touched.
"""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import sqlalchemy as sa

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.pipeline.load import load, pipeline_files
from lastgood.registry.connection import MISSING, Connection, ignoring
from lastgood.registry.ownership import OWNER_RUN
from lastgood.sources import s3
from lastgood.steps.daily.job import DailyJob
from lastgood.steps.ingest import ingest
from lastgood.steps.release import operate
from lastgood.steps.train.retrain import retrain
from lastgood.store.database import Store
from lastgood.store.predictions import prediction_log
from lastgood.team.airflow_checks import DONE, MARK
from lastgood_core.calendar import DAY

NAME = "lastgood-smoke"
SCHEMA = "lastgood_smoke"
PIPELINE = """
source: {{path: "{path}", time: time}}
model:
  {{target: rides, features: [hour], recipe: plain, estimator: sklearn.tree.DecisionTreeRegressor, holdout_days: 14}}
"""


def rehearse(team: Home, prefix: str) -> Iterator[str]:
    if NAME in pipeline_files(team):
        raise LastgoodError(f"The smoke test needs the name {NAME} for itself. Rename pipelines/{NAME}.yaml.")
    today, address = datetime.now(UTC).date(), f"{prefix.rstrip('/')}/rides.csv"
    with tempfile.TemporaryDirectory() as folder, _own_schema(team), _own_model(team), _delivered(address, today):
        home = Home(Path(folder))
        home.pipelines.mkdir()
        (home.pipelines / f"{NAME}.yaml").write_text(PIPELINE.format(path=address))
        yield from _story(PipelineContext.open(home, load(home, NAME)), today)
    yield DONE


def _story(ctx: PipelineContext, today: date) -> Iterator[str]:
    yield f"Published {ingest(ctx).rows:,} simulated rows from {ctx.pipeline.source.path}."
    for day in (today - 8 * DAY, today - DAY):
        done = retrain(ctx, day)
        _expect(done.decision.outcome == "promote", done.decision.reason)
        yield f"Trained, registered and promoted version {done.trained.record.version}."
    daily = DailyJob(ctx, today - DAY, origin=today + DAY)
    daily.run()
    [scored] = daily.scores
    _expect(scored.is_scored, scored.sentence)
    yield f"Scored {scored.sentence}"
    _expect(daily.issue_failure is None, str(daily.issue_failure))
    newer = daily.issued.version
    operate.rollback(ctx)
    older = prediction_log.last_issues(ctx.store, ctx.pipeline)[today + DAY].version
    _expect(newer is not None and older < newer, f"After the rollback, tomorrow's forecast is version {older}'s.")
    yield f"Rolled back, and tomorrow's forecast is version {older}'s."


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise LastgoodError(f"Unexpected: {otherwise}")


@contextmanager
def _delivered(address: str, today: date) -> Iterator[None]:
    time = pd.date_range(today - 70 * DAY, today, freq="h", inclusive="left")
    rides = np.random.default_rng(0).poisson(100 + 80 * np.sin(time.hour.to_numpy() / 4))
    text = pd.DataFrame({"time": time, "hour": time.hour, "rides": rides}).to_csv(index=False)
    s3.upload(io.BytesIO(text.encode()), address)
    try:
        yield
    finally:
        s3.delete(address)


@contextmanager
def _own_schema(team: Home) -> Iterator[None]:
    store = Store.open(team.database_url)
    if store.is_sqlite:
        raise LastgoodError("The smoke test is for a store on Postgres. Set LASTGOOD_DATABASE_URL.")
    drop = sa.text(f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE")
    with store.write() as connection:
        connection.execute(drop)
        connection.execute(sa.text(f"CREATE SCHEMA {SCHEMA}"))
    inside = store.engine.url.update_query_dict({"options": f"-csearch_path={SCHEMA}"})
    os.environ["LASTGOOD_DATABASE_URL"] = inside.render_as_string(hide_password=False)
    try:
        yield
    finally:
        with store.write() as connection:
            connection.execute(drop)


@contextmanager
def _own_model(team: Home) -> Iterator[None]:
    _remove_model(team)
    try:
        yield
    finally:
        _remove_model(team)


def _remove_model(team: Home) -> None:
    call = Connection(team)
    with call.unguarded() as client:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        with ignoring(MISSING):
            client.delete_registered_model(NAME)
        experiment = client.get_experiment_by_name(NAME)
        if experiment is not None and experiment.lifecycle_stage == "active":
            for run in client.search_runs([experiment.experiment_id]):
                get_artifact_repository(run.info.artifact_uri, call.uri).delete_artifacts()
            # Each smoke test has a new store.
            if OWNER_RUN in experiment.tags:
                client.delete_experiment_tag(experiment.experiment_id, OWNER_RUN)
            client.delete_experiment(experiment.experiment_id)


if __name__ == "__main__":
    try:
        for sentence in rehearse(Home.find(), os.environ["LASTGOOD_SMOKE_PREFIX"]):
            print(MARK + sentence, flush=True)
    except LastgoodError as error:
        sys.exit(MARK + str(error))
