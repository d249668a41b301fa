"""What is current, in Python and in SQL, against a plain model of issues and moves."""

import random
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import pandas as pd
import pytest
import sqlalchemy as sa

from lastgood.outputs.relay import write_output
from lastgood.pipeline.sections import output_names
from lastgood.steps.predict_rows import current_rows
from lastgood.store.predictions import prediction_columns, prediction_log, prediction_values
from lastgood.store.predictions.prediction_log import Issuer
from lastgood.store.versions import ledger
from lastgood.store.versions.ledger import LedgerEntry
from lastgood.store.versions.version_records import VersionRef

START = datetime(2024, 3, 1, tzinfo=UTC)
REFS = [VersionRef(number, f"run{number}") for number in (1, 2, 3)]


@pytest.mark.parametrize("timed", [True, False])
def test_rows_are_current_until_a_rollback_withdraws_them_and_stay_withdrawn(project, either_store, timed):
    source = {"path": "data", "key": "id", **({"time": "time"} if timed else {})}
    project.pipeline(source=source, model={"target": "y", "task": "classification", "features": ["x"]})
    ctx, chance = project.ctx(), random.Random(0)
    serving, rolled_back, standing, served = REFS[0], set(), [], [REFS[0]]
    ledger.append(ctx.store, ctx.name, LedgerEntry(START, "retrain", None, serving, "", ""))
    for step in range(60):
        now = START + timedelta(hours=3 * step)
        if chance.random() < 0.25:
            before, serving, back = (
                serving,
                chance.choice([one for one in REFS if one != serving]),
                chance.random() < 0.5,
            )
            ledger.append(ctx.store, ctx.name, LedgerEntry(now, "promote", before, serving, "", "", rolls_back=back))
            rolled_back = (rolled_back | ({before} if back else set())) - {serving}
            undone = list(takewhile(serving.__ne__, reversed(served))) if serving in served else [before]
            served.append(serving)
            standing = [
                one for one in standing if not (back and one[0] in undone and (not timed or one[1] == now.date()))
            ]
            continue
        # Without a time, a run that began before a move may store what the version before said.
        ref, cause = (
            serving if timed else chance.choice([serving, *REFS]),
            chance.choice(["daily", "request", "trial", "shadow"]),
        )
        rows = pd.DataFrame({"id": chance.sample(["a", "b", 'c"\\', "é"], 2), "prediction": step / 7})
        day = now.date() if timed else None
        end = datetime.combine(now.date() + timedelta(1), START.timetz()) if timed else None
        frame = rows.assign(time=pd.Timestamp(now)) if timed else rows
        prediction_columns.append(ctx.store, Issuer(ctx.pipeline, ref, now, cause), day, end, frame, ["prediction"])
        if cause in ("daily", "request") and ref not in rolled_back:
            standing += [(ref, day, key, step / 7) for key in rows["id"]]

    expected = {(day, key): value for _, day, key, value in (reversed(standing) if timed else standing)}
    expected = sorted((key, value) for (_, key), value in expected.items())
    found = current_rows(ctx, prediction_log.current(ctx.store, ctx.pipeline))
    assert sorted(zip(found["id"], found["prediction"], strict=True)) == expected != []
    query = sa.select(sa.column("inputs", sa.JSON), sa.column("outputs", sa.JSON), sa.column("time"))
    with ctx.store.read() as connection:
        in_sql = connection.execute(query.select_from(sa.table("row_predictions")).where(sa.text("latest"))).all()
    assert sorted((row.inputs["id"], row.outputs["prediction"]) for row in in_sql) == expected
    if timed:
        assert sorted(pd.to_datetime([row.time for row in in_sql], utc=True)) == sorted(found["time"])


@pytest.mark.parametrize(
    ("source", "task"),
    [({"time": "time"}, "regression"), ({"time": "time", "key": "id"}, "classification"), ({}, "classification")],
)
def test_a_rollback_that_leaves_nothing_current_empties_the_outputs(project, source, task):
    outputs = [{"path": "now.csv"}, {"path": "{date}.parquet"}, {"url": "sqlite:///plans.db", "table": "plans"}]
    model = {"target": "y", "task": task, "features": ["x"]}
    project.pipeline(source={"path": "data", **source}, model=model, outputs=outputs)
    ctx, day = project.ctx(now="2024-03-01 06:00"), START.date()
    issuer = Issuer(ctx.pipeline, REFS[1], ctx.now(), "daily")
    rows = pd.DataFrame({"time": [START], "id": "a", "prediction": 1.5})
    if task == "regression":
        rows = rows.drop(columns="id").assign(origin=day, day=day, lead=1, late=0, series="", with_features=True)
        prediction_values.save_forecast(ctx.store, issuer, ctx.calendar, rows, pd.DataFrame())
    else:
        when = (day, START + timedelta(1)) if source else (None, None)
        prediction_columns.append(
            ctx.store, issuer, *when, rows if source else rows.drop(columns="time"), ["prediction"]
        )

    def written():
        for name in output_names(ctx.pipeline.outputs):
            write_output(ctx, name)
        files = pd.read_csv(project.root / "now.csv"), pd.read_parquet(project.root / f"{day}.parquet")
        table = pd.read_sql("SELECT * FROM plans", f"sqlite:///{project.root}/plans.db")
        return [one["prediction"].tolist() for one in (*files, table, project.export("forecasts"))]

    assert written() == [[1.5]] * 4
    ledger.append(ctx.store, ctx.name, LedgerEntry(ctx.now(), "rollback", REFS[1], REFS[0], "", "", rolls_back=True))
    assert written() == [[]] * 4
