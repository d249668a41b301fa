"""The arithmetic of `final`, on small frames whose results are worked out by hand."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest

from lastgood.steps.overrides.final import final_of, final_of_totals
from lastgood.store.predictions import overrides
from lastgood.store.predictions.overrides import Adjustment, Override, Withdrawal

MONDAY, TUESDAY = date(2024, 4, 1), date(2024, 4, 2)
BEFORE = datetime(2024, 3, 30, tzinfo=UTC)
MEANS = {"a/x": 10.0, "a/y": 30.0, "b/x": 60.0}


@pytest.fixture
def ctx(project):
    project.add_empty_store()
    source = {"path": "data/sales.csv", "time": "day", "series": ["shop", "item"], "timezone": "Europe/Berlin"}
    project.pipeline(source=source, model={"target": "sold"})
    return project.ctx()


def forecast(hours=(0,), means=MEANS):
    rows = [
        (day.day, day, pd.Timestamp(day, tz="Europe/Berlin") + pd.Timedelta(hours=hour), name, mean * (1 + place))
        for day in (MONDAY, TUESDAY)
        for place, hour in enumerate(hours)
        for name, mean in means.items()
    ]
    return pd.DataFrame(rows, columns=["issue", "day", "time", "series", "mean"])


def record(ctx, series, last=MONDAY, at=BEFORE, until=None, **change):
    one = Override(Adjustment(series, MONDAY, last, **change), "", "why", "ana", at)
    [number] = overrides.append(ctx.store, ctx.name, [one])
    if until:
        gone = Override(**vars(one) | {"id": number, "withdrawal": Withdrawal("", "ana", until)})
        overrides.append(ctx.store, ctx.name, [gone])


@pytest.mark.parametrize(
    ("made", "monday"),
    [
        ([], [10, 30, 60]),
        ([({"series": "a/y"}, {"value": 7})], [10, 7, 60]),
        ([({"item": "x"}, {"factor": 2})], [20, 30, 120]),
        ([({"shop": "a"}, {"value": 100})], [25, 75, 60]),
        ([({}, {"value": 10})], [1, 3, 6]),
        ([({"shop": "c"}, {"value": 10})], [10, 30, 60]),
        ([({"shop": "a"}, {"factor": 2}), ({"shop": "a"}, {"factor": 3})], [30, 90, 60]),
        ([({"shop": "a"}, {"factor": 2}), ({"item": "x"}, {"factor": 3})], [60, 60, 180]),
        ([({"shop": "b"}, {"value": 0}), ({}, {"factor": 2})], [20, 60, 0]),
        ([({"shop": "b"}, {"value": 0}), ({}, {"value": 80})], [20, 60, 0]),
        ([({}, {"factor": 0}), ({"shop": "a"}, {"value": 8})], [2, 6, 0]),
    ],
)
def test_overrides_combine_in_the_order_of_their_record(ctx, made, monday):
    for series, change in made:
        record(ctx, series, **change)
    assert final_of(ctx, forecast()).tolist() == pytest.approx([*monday, 10, 30, 60])


def test_a_value_is_for_each_day_and_is_shared_among_its_hours(ctx):
    record(ctx, {"series": "a/x"}, last=TUESDAY, value=90)
    assert final_of(ctx, forecast((8, 9), {"a/x": 10.0})).tolist() == pytest.approx([30, 60, 30, 60])


def test_a_value_with_times_is_for_each_of_them(ctx):
    first, last = (datetime(2024, 4, 1, hour, tzinfo=UTC) for hour in (7, 8))
    record(ctx, {}, value=5, first_time=first, last_time=last)
    assert final_of(ctx, forecast((8, 9, 10), {"a/x": 10.0})).tolist() == [10, 5, 5, 10, 20, 30]


def test_series_whose_means_are_all_zero_share_a_value_evenly(ctx):
    record(ctx, {}, value=8)
    assert final_of(ctx, forecast(means={"a/x": 0.0, "a/y": 0.0})).tolist() == [4, 4, 0, 0]


def test_what_is_made_or_withdrawn_at_local_midnight_leaves_the_ended_day_alone(ctx):
    midnight = datetime(2024, 4, 1, 22, tzinfo=UTC)
    record(ctx, {"series": "a/x"}, last=TUESDAY, value=1, until=midnight)
    record(ctx, {"series": "a/y"}, last=TUESDAY, value=2, at=midnight)
    assert final_of(ctx, forecast()).tolist() == [1, 30, 60, 10, 2, 60]
    assert final_of(ctx, forecast(), BEFORE).tolist() == [1, 30, 60, 1, 30, 60]
    moments = pd.Series(pd.to_datetime([None] * 3 + [BEFORE] * 3, utc=True))
    assert final_of(ctx, forecast(), moments).tolist() == [1, 30, 60, 1, 30, 60]


def test_each_issue_of_a_period_gets_the_whole_value(ctx):
    record(ctx, {}, value=10)
    monday = forecast().iloc[:3]
    assert final_of(ctx, pd.concat([monday, monday.assign(issue=9)])).tolist() == pytest.approx([1, 3, 6] * 2)


def test_totals_gain_what_their_series_gained(ctx):
    record(ctx, {"item": "x"}, factor=2)
    rows = forecast().iloc[:3]
    totals = rows.assign(level=["all", "shop", "shop"], series=["all", "a", "b"], mean=[100.0, 40.0, 60.0])
    assert final_of_totals(ctx, totals, rows.assign(final=final_of(ctx, rows))).tolist() == [170, 50, 120]
