import shutil
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from sklearn.metrics import log_loss, mean_absolute_error

from lastgood import steps
from lastgood.steps.daily.previous_version import compare
from lastgood.store.monitoring import incidents, scores
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

TRAINED = date(2024, 3, 1)


def day(offset):
    return TRAINED + timedelta(days=offset)


def morning(project, offset):
    return project.ctx("churn", now=f"{day(offset)}T06:30")


def daily_run(project, rows, offset):
    """Deliver the rows up to yesterday, with whatever labels they have, and do the daily run."""
    project.deliver(rows[rows["time"] < pd.Timestamp(day(offset))], "data/signups.csv")
    job = steps.daily.job.DailyJob(morning(project, offset))
    job.run()
    if job.issue_failure:
        raise job.issue_failure
    return job.issued


def stored(project):
    return {(one.day - TRAINED).days: one for one in scores.read(project.ctx("churn").store, "churn")}


def causes(project):
    found = incidents.read(project.ctx("churn").store, "churn")
    return [((one.opened - TRAINED).days, one.cause, one.closed is not None) for one in found]


def on(rows, offset):
    return rows["time"].dt.date == day(offset)


def start(project, registry, rows, **sections):
    shutil.copy(registry, project.home.state / "mlflow.db")
    project.pipeline("churn", **{"source": SIGNUPS_SOURCE, "model": QUICK_CLASSIFIER} | sections)
    retrain(project, rows, 0)
    return project


def retrain(project, rows, offset):
    project.deliver(rows[rows["time"] < pd.Timestamp(day(offset))], "data/signups.csv")
    ctx = morning(project, offset)
    steps.ingest.ingest(ctx)
    return steps.train.retrain.retrain(ctx, day(offset))


@pytest.fixture
def rows():
    return signups()


@pytest.fixture
def churn(project, empty_registry, rows):
    return start(project, empty_registry, rows)


def test_a_day_waits_out_its_delay_and_is_scored_on_its_first_predictions(churn, rows):
    # Scoring comes first, and predicts the day that is due already.
    assert len(daily_run(churn, rows, 1).rows) == 4 * 200
    assert len(churn.export("forecasts", "churn")) == 4 * 200
    assert [stored(churn)[offset].status for offset in (-2, -1, 0)] == ["awaiting_actuals"] * 3
    assert len(daily_run(churn, rows, 1).rows) == 0

    rows.loc[on(rows, 0), "usage"] += 0.1
    assert retrain(churn, rows, 3).decision.outcome == "promote"
    daily_run(churn, rows, 5)  # The runs between were missed.

    days = stored(churn)
    assert [offset for offset, one in days.items() if one.is_scored] == [-3, -2, -1, 0, 1]
    made = churn.export("forecasts", "churn").merge(rows[on(rows, 0)], on="id")
    assert set(made["version"]) == {1}
    assert len(made) == days[0].rows == 200
    assert days[0].value == pytest.approx(log_loss(made["left"], made["probability_1"]))
    assert days[4].version == 2
    logged = MlflowClient(churn.home.tracking_uri).get_metric_history(days[0].run_id, "daily_log_loss")
    assert len(logged) == 4
    assert causes(churn) == []
    exported = churn.export("scores", "churn").dropna(subset="value")
    assert (exported["value"] - exported["estimate"]).abs().max() < 0.15


def test_labels_that_are_overdue_or_flipped_open_incidents_that_their_correction_closes(churn, rows):
    wrong = rows.assign(left=rows["left"].mask(on(rows, -2)).mask(on(rows, -1), 1 - rows["left"]))
    daily_run(churn, wrong, 1)
    assert causes(churn) == []
    daily_run(churn, wrong, 3)
    assert causes(churn) == [(-2, "missing_data", True), (-1, "labels_flipped", False)]
    assert not stored(churn)[-2].is_scored

    daily_run(churn, rows, 3)
    assert [closed for *_, closed in causes(churn)] == [True, True]
    assert stored(churn)[-2].rows == 200


def test_only_drift_that_matters_opens_an_incident_and_it_closes_before_any_label(churn, rows):
    rows.loc[on(rows, 0), "shoe_size"] *= 10
    rows.loc[on(rows, 1), "usage"] = np.nan
    assert "`usage` is empty in 100% of rows" in daily_run(churn, rows, 2).note
    assert causes(churn) == [(1, "feature_empty", False)]
    drift = churn.export("drift", "churn").dropna(subset="cause")
    assert ("shoe_size", "feature_drift") in set(zip(drift["feature"], drift["cause"], strict=True))

    daily_run(churn, rows, 3)
    assert causes(churn) == [(1, "feature_empty", True)]
    assert churn.run("report", "churn", "--out", churn.root / "report.html").code == 0
    assert "shoe_size" in (churn.root / "report.html").read_text()


def test_rows_that_come_weekly_are_checked_against_earlier_weeks(project, empty_registry):
    rows = signups(first="2023-11-03", days=120)
    rows = rows[rows["time"].dt.day_name() == "Friday"].copy()
    rows.loc[on(rows, 0), "usage"] *= 100
    churn = start(project, empty_registry, rows)
    daily_run(churn, rows, 1)
    assert causes(churn) == [(0, "feature_drift", False)]


def test_a_day_that_production_learned_from_is_not_overdue_for_its_unlabelled_rows(project, empty_registry, rows):
    rows["left"] = rows["left"].mask(rows["id"] % 10 == 0)
    churn = start(project, empty_registry, rows)
    daily_run(churn, rows, 0)
    assert (stored(churn)[-4].status, causes(churn)) == ("before_model", [])


def test_waiting_days_do_not_hide_an_overdue_run(churn, rows):
    daily_run(churn, rows, 1)
    assert "overdue_run" not in steps.daily.health.faults(churn.ctx("churn", now=f"{day(1)}T12:00"))
    assert "overdue_run" in steps.daily.health.faults(churn.ctx("churn", now=f"{day(2)}T12:00"))


def test_a_challenger_is_scored_beside_production_and_is_not_exported(project, empty_registry, rows):
    churn = start(project, empty_registry, rows, gate={"approval": True})
    churn.json("approve", "churn")
    assert retrain(churn, rows, 2).decision.outcome == "awaiting_approval"
    daily_run(churn, rows, 6)
    comparison = churn.json("status", "churn")["comparison"]
    assert (comparison["metric"], comparison["periods"]) == ("log_loss", 4)
    assert set(churn.export("forecasts", "churn")["version"]) == {1}


def test_numbers_are_estimated_by_the_model_of_the_loss(project, empty_registry, rows):
    model = {"target": "spend", "features": ["usage", "plan"], "recipe": "tabular"}
    churn = start(project, empty_registry, rows, model=model)
    daily_run(churn, rows, 4)
    made, score = churn.export("forecasts", "churn").merge(rows[on(rows, 0)], on="id"), stored(churn)[0]
    assert score.mae == pytest.approx(mean_absolute_error(made["spend"], made["prediction"]))
    assert score.estimate == pytest.approx(score.mae, rel=0.2)


def test_replay_of_three_classes(project):
    project.deliver(signups(), "data/signups.csv")
    model = QUICK_CLASSIFIER | {"target": "tier", "metric": "f1"}
    project.pipeline("churn", source=SIGNUPS_SOURCE, model=model)
    summary = project.json("replay", "churn", "--from", day(0), "--to", day(4))
    assert summary["rows"] == 5 * 200
    assert summary["roc_auc"] > 0.7
    assert summary["incidents"] == []
    assert all(abs(one["accuracy"] - one["estimated_accuracy"]) < 0.12 for one in summary["days"])


def test_a_classifier_that_ignores_its_features_is_clearly_worse_than_the_one_before(churn, rows):
    good = steps.release.aliases.resolve_production(morning(churn, 0)).loaded
    blind = {**QUICK_CLASSIFIER, "features": ["shoe_size"]}
    churn.pipeline("churn", source=SIGNUPS_SOURCE, model=blind, gate=False)
    retrain(churn, rows, 1)
    churn.deliver(rows, "data/signups.csv")
    steps.ingest.ingest(ctx := morning(churn, 9))
    bad = steps.release.aliases.resolve_production(ctx).loaded

    found = compare(ctx, good, bad, (day(1), day(2)), ())
    assert (found.previous_is_clearly_better, found.rows) == (True, 400) and found.figures.startswith("log loss")
    assert not compare(ctx, bad, good, (day(1), day(2)), ()).previous_is_clearly_better
    assert compare(ctx, good, bad, (day(-9), day(-8)), ()) is None
