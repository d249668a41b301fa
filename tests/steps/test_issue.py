from datetime import date

import pandas as pd
import sqlalchemy as sa

from tests.support.homes import RIDES_SOURCE, rides
from tests.support.registry import sunday, train
from tests.support.steps import issue

DAY = date(2024, 3, 5)
FORECAST = {"target": "cnt", "features": ["temp"], "holdout_days": 14}


def issues_kept(ctx):
    with ctx.store.read() as connection:
        return connection.scalar(sa.text("SELECT count(*) FROM forecast_issues"))


def test_no_target_on_or_after_a_day_changes_its_forecast(bike):
    bike.pipeline(source=RIDES_SOURCE, model=FORECAST)
    train(bike, 4)
    before = issue(bike.ctx(now=f"{DAY} 06:00"), DAY).rows
    rows = rides()
    bike.deliver(rows.assign(cnt=rows["cnt"].where(rows["time"] < str(DAY), 9999)))
    bike.json("ingest", "bike")
    ctx = bike.ctx(now=f"{DAY} 07:00")
    pd.testing.assert_frame_equal(issue(ctx, DAY).rows, before)
    assert issues_kept(ctx) == 1


def test_a_forecast_made_without_features_is_marked_and_reissued_when_they_come(bike, either_store):
    rows = rides().query(f"time <= '{DAY} 23:00'")
    bike.deliver(rows.query(f"time < '{DAY}'"))
    train(bike, 4)
    blind = issue(bike.ctx(now=f"{DAY} 06:00"), DAY)
    assert (len(blind.rows), blind.details["with_features"]) == (24, False)

    bike.deliver(rows.assign(cnt=rows["cnt"].where(rows["time"] < str(DAY))))
    bike.json("ingest", "bike")
    ctx = bike.ctx(now=f"{DAY} 07:00")
    assert issue(ctx, DAY).details["with_features"]
    assert issues_kept(ctx) == 2


def test_an_ended_days_forecast_never_changes(bike):
    train(bike, 1)
    bike.json("forecast", "bike", "--date", DAY)
    issued = bike.export("forecasts")
    train(bike, 2)
    assert bike.json("forecast", "bike", "--date", DAY)["version"] == 1
    pd.testing.assert_frame_equal(bike.export("forecasts"), issued)


def test_a_day_that_production_saw_goes_to_the_newest_version_that_did_not(bike):
    train(bike, 1, 2, 6)
    assert issue(bike.ctx(), sunday(1)).version == 2
    unseen_by_none = issue(bike.ctx(), date(2024, 1, 10))
    assert (unseen_by_none.version, len(unseen_by_none.rows)) == (None, 0)


def test_a_version_predicts_the_same_after_its_pipeline_file_changes(bike):
    train(bike, 1)
    before = issue(bike.ctx(now=f"{DAY} 06:00"), DAY).rows
    bike.pipeline(source=RIDES_SOURCE, model={**FORECAST, "exclude": ["2024-03-01/2024-03-04"]})
    bike.json("ingest", "bike")
    pd.testing.assert_frame_equal(issue(bike.ctx(now=f"{DAY} 07:00"), DAY).rows, before)
