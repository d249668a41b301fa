import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import Duration
from lastgood_core.settings import UnusableRowsError
from lastgood_training.candidate import train
from lastgood_training.dataset import MemoryDataset, labels
from lastgood_training.problems import problem_of
from tests.support.customers import CHURN, FEATURES, SPEND, customers, day
from tests.support.registry import client
from tests.support.simulated import cached_fit

ROWS = customers()
SOURCE = {"path": "data/customers.csv", "time": "time", "key": "id", "delay": "7d"}
MODEL = {"target": "churned", "task": "classification", "features": list(FEATURES)}


def test_labels_that_are_not_due_change_nothing():
    not_due = ROWS["time"].dt.date >= day(93)
    provisional = ROWS.assign(churned=ROWS["churned"].mask(not_due, 0.0))
    seen = [problem_of(CHURN).training_rows(MemoryDataset(one, "churned"), day(100)) for one in (ROWS, provisional)]
    assert seen[0].rows.equals(seen[1].rows)
    assert seen[0].rows["time"].max().date() == day(92)


@pytest.mark.parametrize(("delay", "last_fitted"), [(0, 98), (7, 98), (30, 78)])
def test_the_holdout_is_the_newest_days_with_a_gap_before_it_when_labels_are_very_late(delay, last_fitted):
    asked = []

    def fitter(rows, settings):
        asked.append(rows["time"].max().date())
        return cached_fit(rows, settings)

    candidate = train(ROWS, replace(CHURN, delay=Duration(hours=24 * delay)), fitter)
    metadata = candidate.model.metadata
    assert asked == [day(last_fitted), day(119)]
    assert (metadata.first_day, metadata.holdout_first) == (day(0), day(99))
    assert metadata.last_day == metadata.fit_through == day(119)
    assert candidate.holdout["time"].tolist() == ROWS["time"].tail(21 * 40).tolist()


def test_every_row_of_the_days_is_predicted_under_its_key_whether_it_has_a_label_or_not():
    settings = replace(CHURN, key=("plan", "id"))
    model = train(ROWS, settings, cached_fit).model
    rows = ROWS.assign(id=ROWS["id"].astype(float), churned=ROWS["churned"].mask(ROWS["id"] % 2 == 0))
    data, problem = MemoryDataset(rows, "churned"), problem_of(settings)
    due = problem.predict_due(model, data, [day(3), day(5)])
    wanted = ROWS[ROWS["time"].dt.date.isin([day(3), day(5)])]
    assert list(due) == ["day", "time", "series", "with_features", "prediction", "probability_0", "probability_1"]
    assert due["series"].tolist() == [f"{plan}/{id}" for plan, id in zip(wanted["plan"], wanted["id"], strict=True)]
    assert due["day"].tolist() == wanted["time"].dt.date.tolist()
    assert set(due["prediction"]) == {"0", "1"}
    nothing = problem.predict_due(model, data, [day(500)])
    assert nothing.empty and list(nothing) == list(due)


@pytest.mark.parametrize("values", [[0, 1], [0.0, 1.0], ["0", "1"], pd.array([0, 1], dtype="Int64")])
def test_classes_are_spelled_the_same_however_they_were_read(values):
    assert labels(pd.Series(values)).tolist() == ["0", "1"]


def test_long_ids_keep_every_digit_and_empty_cells_stay_empty():
    assert labels(pd.Series([2**53 + 1])).tolist() == ["9007199254740993"]
    assert labels(pd.Series(["a", "", None])).isna().tolist() == [False, True, True]
    assert labels(pd.Series([np.nan])).isna().all()


@pytest.mark.parametrize("settings", [CHURN, SPEND, replace(CHURN, recipe="plain", params={"n_estimators": 20})])
def test_importance_is_shared_out_by_how_much_each_feature_matters(settings):
    importance = train(ROWS, settings, cached_fit).model.metadata.importance
    assert sum(importance.values()) == pytest.approx(1)
    assert importance["usage"] > 0.5 and importance["noise"] < 0.1


def test_one_day_of_rows_is_too_little():
    with pytest.raises(UnusableRowsError, match="from at least 2 days"):
        train(customers(days=1), CHURN)


def test_a_classifier_with_a_time_trains_from_its_file(project, empty_registry):
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.deliver(ROWS.astype({"churned": int}), "data/customers.csv")
    project.pipeline("churn", source=SOURCE, model=MODEL)
    project.json("train", "churn", "--date", day(100))
    served = client(project).get_model_version_by_alias("churn", "production")
    run = client(project).get_run(served.run_id).data
    assert (run.params["recipe"], run.params["last_day"]) == ("tabular", str(day(92)))
    assert run.metrics["holdout_roc_auc"] > 0.75
    files = {file.path for file in client(project).list_artifacts(served.run_id)}
    assert {"roc_curves.png", "precision_recall.png", "calibration.png", "importance.png"} <= files


@pytest.mark.parametrize(
    ("source", "model", "message"),
    [
        ({"key": []}, {}, "matched with its label by `source.key`"),
        ({"series": "plan"}, {}, "`source.series` is for forecasts"),
        ({}, {"horizon": "7d"}, "`model.horizon` is for forecasts"),
        ({}, {"lead": "1d"}, "`model.lead` is for forecasts"),
        ({}, {"shards": 2}, "`model.shards` is for forecasts"),
        ({}, {"totals": ["all"]}, "`model.totals` is for forecasts"),
        ({}, {"features": []}, "learns from `model.features` alone"),
    ],
)
def test_a_file_for_timed_rows_is_refused_with_the_cause(project, source, model, message):
    project.pipeline("churn", source=SOURCE | source, model=MODEL | model)
    outcome = project.run("train", "churn")
    assert outcome.code and message in " ".join(outcome.text.split())
