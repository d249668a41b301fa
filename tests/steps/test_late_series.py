"""A series whose targets stop is late, unless others have taken its place."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import lastgood
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.train.shards import forecast_shard
from lastgood_core.calendar import day_number
from lastgood_core.settings import Settings
from lastgood_training.problems.due_times import replaced_series
from tests.support.live import DAY, today

ORIGIN = "2024-07-01"  # A Monday.
LEVELS = {"north": 100, "south": 200, "west": 300}


@pytest.fixture
def sales():
    days, random = pd.date_range("2024-01-01", "2024-06-30"), np.random.default_rng(0)
    walks = {name: level * np.exp(random.normal(0, 0.02, len(days)).cumsum()) for name, level in LEVELS.items()}
    return pd.concat(pd.DataFrame({"time": days, "shop": name, "units": walk}) for name, walk in walks.items())


def trained(project, rows, **model):
    project.deliver(rows)
    model = {"target": "units", "horizon": "7d", "totals": ["all"], "holdout_days": 28, **model}
    project.pipeline(source={"path": "data/", "time": "time", "series": "shop"}, model=model, gate=False)
    pipeline = lastgood.open_pipeline("bike", project.root)
    pipeline.train("2024-06-16")
    return pipeline


def test_one_late_series_is_marked_and_a_closed_weekday_is_not(bike, sales):
    is_late = (sales["shop"] == "west") & (sales["time"] > "2024-06-20")
    is_closed = (sales["shop"] == "north") & (sales["time"].dt.day_of_week == 6)
    pipeline = trained(bike, sales[~is_late & ~is_closed])
    issued = pipeline.forecast(ORIGIN)
    for frame in (issued, pipeline.table("forecasts")):
        assert frame.groupby("series")["late"].unique().map(list).to_dict() == {
            "north": [0],
            "south": [0],
            "west": [10],
        }

    bike.deliver(sales[is_late], "data/late.csv")
    pipeline.ingest()
    fresh = pipeline.predict(date=ORIGIN)
    late, on_time = (one.query("series == 'west' and lead == 1").iloc[0] for one in (issued, fresh))
    assert on_time["late"] == 0
    assert late["upper"] - late["lower"] > on_time["upper"] - on_time["lower"]


@pytest.mark.parametrize("shards", [1, 2])
def test_renamed_series_are_not_counted_twice_in_totals(bike, sales, shards):
    names = sales["shop"].mask((sales["time"] > "2024-06-25") & (sales["shop"] != "north"), "shop " + sales["shop"])
    pipeline = trained(bike, sales.assign(shop=names), shards=shards)
    ctx = bike.ctx()
    for shard in range(shards):
        forecast_shard(ctx, resolve_production(ctx).loaded, date.fromisoformat(ORIGIN), shard)
    assert set(pipeline.forecast(ORIGIN)["series"]) == {"north", "shop south", "shop west"}
    assert pipeline.table("totals")["mean"].sum() == pytest.approx(
        sales.query("time > '2024-06-23'")["units"].sum(), 0.15
    )


@pytest.mark.parametrize(("launches", "units", "replaced"), [(0, 1, ["old"]), (3, 1, []), (3, 50, ["old"])])
def test_where_items_often_begin_a_small_one_that_ends_is_not_taken_for_renamed(launches, units, replaced):
    days = pd.date_range("2024-04-01", "2024-06-30", tz="UTC")
    lives = {"staple": (days, 100), "old": (days[:-3], units), "new": (days[-3:], units)}
    lives |= {f"item {n}": (days[20 + 10 * n :], 1) for n in range(launches)}
    rows = pd.concat(pd.DataFrame({"time": at, "item": name, "units": sold}) for name, (at, sold) in lives.items())
    metadata = SimpleNamespace(settings=Settings("units", series="item"), live_days=14)
    assert replaced_series(metadata, rows, day_number(date.fromisoformat(ORIGIN))) == replaced


@pytest.mark.slow
def test_a_person_is_told_of_late_and_renamed_series_even_on_the_day_of_a_retrain(bike, sales):
    def score(rows):
        bike.deliver(rows)
        bike.json("ingest", "bike", "--rebuild")
        bike.json("score", "bike")
        return " ".join(bike.json("status", "bike")["needs_a_person"])

    yesterday = pd.Timestamp(today() - DAY)
    sales["time"] += yesterday - sales["time"].max()
    is_new = (sales["shop"] == "west") & (sales["time"] > yesterday - pd.Timedelta(days=3))
    bike.deliver(sales[~is_new])
    source = {"path": "data/", "time": "time", "series": "shop", "ready_by": "00:00"}
    bike.pipeline(source=source, model={"target": "units", "horizon": "7d", "holdout_days": 28}, gate=False)
    bike.json("train", "bike")
    late = score(sales[~is_new])
    assert "west are missing" in late
    assert "renamed" not in late
    assert "west stopped just as" in score(sales.assign(shop=sales["shop"].mask(is_new, "west end")))
    assert score(sales) == ""
