"""Rows that come in batches, with days between them that have none."""

import pandas as pd
import pytest

from lastgood import export, steps
from lastgood.status import status
from tests.steps.test_timed_rows import causes, daily_run, day, morning, start, stored
from tests.support.signups import QUICK_CLASSIFIER, signups

pytestmark = pytest.mark.slow
MODEL = QUICK_CLASSIFIER | {"estimator": "sklearn.linear_model.LogisticRegression", "features": ["usage"]}


def test_the_days_between_monthly_batches_are_not_unscored_until_one_is_late(project, empty_registry):
    rows = signups(days=7)
    rows["time"] = pd.date_range(end=day(0), periods=7, freq="MS").repeat(200)
    start(project, empty_registry, rows, model=MODEL)
    daily_run(project, rows, 1)
    ctx = morning(project, 24)
    steps.daily.job.DailyJob(ctx, day(0), day(20)).run()
    statuses = [score.status for score in stored(project).values() if score.day >= day(0)]
    assert statuses[0] in ("all_clear", "warning")
    assert set(statuses[1:]) == {"no_rows"}
    assert [score.day for score in status(ctx, steps.release.alias_state.read_state(ctx)).days][-1] == day(0)
    assert causes(project) == []

    issues = pd.concat(export.pieces(ctx, "issues"))
    assert issues["actual"].tolist() == rows["left"].tail(200).astype(str).tolist()
    assert pd.concat(export.pieces(morning(project, 2), "issues"))["actual"].isna().all()

    daily_run(project, rows, 40)
    assert stored(project)[39].status == "not_scored"
