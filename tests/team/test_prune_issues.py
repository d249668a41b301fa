"""`prune --issue-days`, on a forecast of three days that was issued on five mornings."""

from datetime import date, timedelta

import pandas as pd
import pytest
import sqlalchemy as sa

from lastgood.outputs.relay import write_output
from lastgood.pipeline.sections import output_names
from lastgood.team.prune_issues import prune_issues
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import sunday, train
from tests.support.steps import issue, score

FIRST = sunday(4)
SECTIONS = {
    "source": {**RIDES_SOURCE, "series": "station"},
    "model": {**QUICK_MODEL, "horizon": "3d", "totals": ["all"]},
    "gate": False,
}


def day(offset):
    return FIRST + timedelta(offset)


@pytest.fixture
def issued(bike):
    """Days 0 to 6 have issues, and all but day 2 and day 6 are scored."""
    bike.deliver(rides(stations=["a", "b"]))
    bike.pipeline(**SECTIONS)
    train(bike, 4)
    for offset in range(5):
        issue(bike.ctx(), day(offset))
    score(bike.ctx(), day(0), day(1))
    score(bike.ctx(), day(3), day(5))
    return bike


def sql(project, query):
    with project.ctx().store.read() as connection:
        return connection.execute(sa.text(query)).all()


def leads_by_day(project):
    found = {}
    for on, lead in sql(project, "SELECT day, lead FROM forecast_issues ORDER BY day, lead"):
        found.setdefault((date.fromisoformat(str(on)) - FIRST).days, []).append(lead)
    return found


def test_replaced_issues_of_scored_days_go_only_when_asked_and_forecasts_and_scores_stay(either_store, issued):
    every = {0: [1], 1: [1, 2], 2: [1, 2, 3], 3: [1, 2, 3], 4: [1, 2, 3], 5: [2, 3], 6: [3]}
    exports = {table: issued.export(table) for table in ("forecasts", "totals", "leads", "scores")}
    assert issued.json("prune", "bike", "--yes")["issues"] == 0
    plan = issued.run("prune", "bike", "--issue-days", 30).out
    assert "Would remove 6 old issues. Add --yes" in plan and "leave `export issues` and `export accuracy`" in plan
    assert leads_by_day(issued) == every

    assert issued.json("prune", "bike", "--issue-days", 30, "--yes")["issues"] == 6
    assert leads_by_day(issued) == {0: [1], 1: [1], 2: [1, 2, 3], 3: [1], 4: [1], 5: [2], 6: [3]}
    for table, before in exports.items():
        pd.testing.assert_frame_equal(issued.export(table), before)
    assert sql(issued, "SELECT count(*), count(prediction) FROM forecasts") == [(9 * 48, 9 * 48)]
    assert sql(issued, "SELECT count(DISTINCT issue) FROM prediction_values") == [(9,)]
    assert sql(issued, "SELECT count(*) FROM prediction_rows") == [(7 * (48 + 24),)]

    score(issued.ctx(), day(3), day(5))
    pd.testing.assert_frame_equal(issued.export("leads"), exports["leads"])


def test_a_forecast_stays_whole_while_it_is_recent_or_an_output_lacks_it(issued):
    # Ten days before this morning, the forecasts from days 0 and 1 had ended.
    morning = f"{day(14)}T06:00"
    assert prune_issues(issued.ctx(now=morning), 10, act=False) == 2

    issued.pipeline(**SECTIONS, outputs=[{"path": "out/{date}.csv"}])
    ctx = issued.ctx(now=morning)
    assert prune_issues(ctx, 10, act=True) == 0
    write_output(ctx, *output_names(ctx.pipeline.outputs))
    assert prune_issues(ctx, 10, act=True) == 2
    assert leads_by_day(issued) == {0: [1], 1: [1], 2: [1, 2, 3], 3: [1, 2], 4: [1, 2, 3], 5: [2, 3], 6: [3]}
    assert len(pd.read_csv(issued.root / "out" / f"{day(1)}.csv")) == 3 * 48
