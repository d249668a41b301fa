"""What is current, in Python and in SQL, against a plain model of issues and moves."""

import random
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from lastgood.steps.predict_rows import current_rows
from lastgood.store import ledger, prediction_columns, predictions
from lastgood.store.ledger import LedgerEntry
from lastgood.store.predictions import Issuer
from lastgood.store.versions import VersionRef

START = datetime(2024, 3, 1, tzinfo=UTC)
REFS = [VersionRef(number, f"run{number}") for number in (1, 2, 3)]


@pytest.mark.parametrize("timed", [True, False])
def test_rows_are_current_until_a_rollback_withdraws_them_and_stay_withdrawn(project, either_store, timed):
    source = {"path": "data", "key": "id", **({"time": "time"} if timed else {})}
    project.pipeline(source=source, model={"target": "y", "task": "classification", "features": ["x"]})
    ctx, chance = project.ctx(), random.Random(0)
    serving, rolled_back, standing = REFS[0], set(), []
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
            standing = [
                one for one in standing if not (back and one[0] == before and (not timed or one[1] == now.date()))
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
    found = current_rows(ctx, predictions.current(ctx.store, ctx.pipeline))
    assert sorted(zip(found["id"], found["prediction"], strict=True)) == expected != []
    query = sa.select(sa.column("inputs", sa.JSON), sa.column("outputs", sa.JSON), sa.column("time"))
    with ctx.store.read() as connection:
        in_sql = connection.execute(query.select_from(sa.table("row_predictions")).where(sa.text("latest"))).all()
    assert sorted((row.inputs["id"], row.outputs["prediction"]) for row in in_sql) == expected
    if timed:
        assert sorted(pd.to_datetime([row.time for row in in_sql], utc=True)) == sorted(found["time"])
