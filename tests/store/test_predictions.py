from datetime import UTC, date, datetime

import pandas as pd
import pytest
import sqlalchemy as sa

from lastgood.store.database import Instant
from lastgood.store.predictions import prediction_log, prediction_values
from lastgood.store.versions.version_records import VersionRef
from tests.support.deliveries import declare
from tests.support.simulated import flowers

NOW = datetime(2024, 11, 2, tzinfo=UTC)
NAMES = ["", "NULL", "\\.", 'a,"b"\nc', "é'); DROP TABLE forecasts; --"]


def test_a_forecast_comes_back_as_it_was_issued_and_only_a_changed_one_is_issued_again(project, either_store):
    declare(project, timezone="America/New_York")
    ctx = project.ctx()
    time = pd.date_range("2024-11-03", periods=25, freq="h", tz=ctx.pipeline.zone, unit="us").repeat(len(NAMES))
    frame = pd.DataFrame({"day": date(2024, 11, 3), "lead": 1, "late": 0, "time": time, "series": NAMES * 25})
    frame = frame.assign(prediction=frame.index / 7, lower=-1e-300, upper=1e22, with_features=frame.index % 2 == 0)
    for issued in (frame.assign(lower=0.0), frame, frame):
        issuer, issued = (
            prediction_log.Issuer(ctx.pipeline, VersionRef(1, "run"), NOW, "daily"),
            issued.assign(origin=issued["day"]),
        )
        prediction_values.save_forecast(ctx.store, issuer, ctx.calendar, issued, pd.DataFrame())

    issues = prediction_log.last_issues(ctx.store, ctx.pipeline).values()
    back = prediction_values.read_forecast(ctx.store, ctx.pipeline, issues).sort_values("prediction", ignore_index=True)
    pd.testing.assert_frame_equal(back[list(frame)], frame)
    with ctx.store.read() as connection:
        assert connection.execute(sa.text("SELECT latest FROM forecast_issues ORDER BY id")).all() == [(0,), (1,)]
        latest = "SELECT lower, upper FROM forecasts JOIN forecast_issues ON issue = id WHERE latest"
        assert connection.execute(sa.text(latest)).all() == [(-1e-300, 1e22)] * len(frame)
        at_first_hour = sa.column("time", Instant) == time[0].to_pydatetime()
        counted = sa.select(sa.func.count()).select_from(sa.table("forecasts"))
        assert connection.scalar(counted.where(at_first_hour)) == 2 * len(NAMES)
        assert connection.scalar(sa.text("SELECT count(*) FROM prediction_rows")) == len(frame)


@pytest.mark.parametrize("key", [["id"], []])
def test_predictions_for_rows_outlive_their_labels_and_are_stored_once(bike, either_store, key):
    rows = flowers(200)
    model = {"target": "kind", "task": "classification", "features": ["petal", "stem"], "params": {"n_estimators": 5}}
    bike.pipeline(source={"path": "data/rides.csv", "key": key}, model=model)
    bike.deliver(rows.head(190).assign(kind=rows["kind"].where(rows.index < 180)))
    bike.json("train", "bike")
    bike.json("score", "bike")
    first = bike.export("forecasts")
    assert first["petal"].tolist() == pytest.approx(rows["petal"][180:190].tolist())

    bike.deliver(rows.assign(kind=rows["kind"].where(rows.index < 185)))
    for _ in range(2):
        assert bike.json("score", "bike")["rows"] == 15
    both = bike.export("forecasts")
    pd.testing.assert_frame_equal(both.head(10), first, check_dtype=False)
    assert both["petal"].tolist() == pytest.approx(rows["petal"][180:].tolist())
    with bike.ctx().store.read() as connection:
        outputs = connection.scalars(
            sa.select(sa.column("outputs", sa.JSON)).select_from(sa.table("predictions"))
        ).all()
    assert sorted(output["prediction"] for output in outputs) == sorted(both["prediction"])
