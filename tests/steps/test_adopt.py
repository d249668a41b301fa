"""`lastgood adopt` on models that other people trained. Expected predictions are those models' own."""

import shutil
from datetime import date
from pathlib import Path

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.models import infer_signature
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import lastgood
from tests.support.foreign import register, their_run
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, client
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups
from tests.team.test_existing_airflow import their_mlflow

pytestmark = pytest.mark.slow

FEATURES = QUICK_MODEL["features"]
RIDES = rides()
SIGNUPS = signups(per_day=60).assign(left=lambda rows: rows["left"].map({0: "stayed", 1: "gone"}))


def before(rows, day):
    return rows[rows["time"] < day]


def their_forecaster(project, estimator=None, until="2024-03-01", **options):
    rows = before(RIDES, until)
    given = rows[FEATURES].rename(columns={"temp": "Temp"}).astype({"hr": "int64"})
    fitted = (estimator or DecisionTreeRegressor(min_samples_leaf=5)).fit(given, rows["cnt"])
    register(project.home.tracking_uri, "bike", mlflow.sklearn, fitted, signature=infer_signature(given), **options)
    return lambda some: fitted.predict(some[FEATURES].set_axis(given.columns, axis=1))


def as_they_left_it(project):
    mlflow = client(project)
    entry = mlflow.get_model_version("bike", "1")
    files = Path(mlflow.get_model_version_download_uri("bike", "1").removeprefix("file://"))
    content = {file: file.read_bytes() for file in files.rglob("*") if file.is_file()}
    run = mlflow.get_run(entry.run_id).data.to_dictionary()
    return entry.tags, entry.description, entry.source, run, content, mlflow.get_registered_model("bike").description


def check_named(retrain, name):
    return next(check for check in retrain["checks"] if check["name"] == name)


def test_a_forecaster_is_scored_replaced_with_notice_and_rolled_back_to_and_its_owners_notice_nothing(bike):
    predict = their_forecaster(bike)
    their_forecaster(bike, LinearRegression(), alias="challenger")
    client(bike).set_model_version_tag("bike", "1", "state", "signed off")
    client(bike).update_registered_model("bike", "Ask Ada.")
    untouched = as_they_left_it(bike)
    bike.deliver(before(RIDES, "2024-03-01"))

    adopted = bike.json("adopt", "bike")
    assert (adopted["production"], adopted["trained_through"]) == (1, "2024-02-29")
    assert "on rows that it may have learned from" in adopted["reason"]
    bike.deliver(RIDES)
    day = RIDES[RIDES["time"].dt.date == date(2024, 3, 6)]
    scored = bike.json("score", "bike", "--date", "2024-03-06")
    assert scored["mae"] == pytest.approx(np.abs(predict(day) - day["cnt"]).mean())
    assert scored["status"] == "all_clear"
    assert bike.json("score", "bike", "--date", "2024-02-20")["status"] == "before_model"

    retrain = bike.json("train", "bike", "--date", "2024-03-31")
    assert check_named(retrain, "production")["passed"]
    assert "neither has seen" in check_named(retrain, "production")["sentence"]
    assert retrain["outcome"] == "awaiting_approval"
    assert "have to send time, temp too. They get a table" in retrain["reason"]
    assert aliases(bike) == {"production": 1, "challenger": 2, "lastgood-challenger": 3}
    assert bike.json("approve", "bike")["production"] == 3
    assert bike.json("rollback", "bike")["production"] == 1
    bike.json("prune", "bike", "--keep", "1")
    assert aliases(bike) == {"production": 1, "challenger": 2}
    assert as_they_left_it(bike) == untouched


def test_a_model_that_memorised_its_rows_gets_an_honest_interval_and_refuses_no_retrain_on_them(bike):
    their_forecaster(bike, DecisionTreeRegressor(), until="2024-03-18")
    bike.deliver(before(RIDES, "2024-03-18"))
    assert "a stand-in that had not seen them" in bike.json("adopt", "bike")["reason"]
    early = check_named(bike.json("train", "bike", "--date", "2024-03-18"), "production")
    assert (early["outcome"], "may flatter production" in early["sentence"]) == ("not_checked", True)

    bike.deliver(RIDES)
    bike.json("score", "bike", "--date", "2024-03-19", "--to", "2024-03-31")
    forecasts = bike.export("forecasts").assign(time=lambda rows: pd.to_datetime(rows["time"]).dt.tz_localize(None))
    both = forecasts.merge(RIDES, on="time")
    assert 0.75 < both["cnt"].between(both["lower"], both["upper"]).mean() < 0.98
    assert check_named(bike.json("train", "bike", "--date", "2024-04-01"), "production")["outcome"] == "passed"
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "params": {"max_depth": 3}})
    assert check_named(bike.json("train", "bike", "--date", "2024-04-01"), "production")["outcome"] == "failed"


def test_with_its_last_training_day_the_baseline_is_its_own_error_since(bike):
    predict = their_forecaster(bike)
    newest = RIDES[RIDES["time"] >= "2024-03-18"]
    bike.json("adopt", "bike")
    adopted = bike.json("adopt", "bike", "--trained-through", "2024-02-29")
    assert adopted["holdout"] == pytest.approx(np.abs(predict(newest) - newest["cnt"]).mean())
    assert len(bike.json("history", "bike")["moves"]) == 1
    assert "production is stale" not in " ".join(adopted["needs_a_person"])


def test_changed_files_never_run(bike):
    their_forecaster(bike)
    bike.json("adopt", "bike", "--trained-through", "2024-02-29")
    files = Path(client(bike).get_model_version_download_uri("bike", "1").removeprefix("file://"))
    (files / "model.pkl").write_bytes(b"other")
    assert bike.json("score", "bike", "--date", "2024-03-05")["version"] == 1
    shutil.rmtree(bike.home.state / "copies")
    assert "were changed" in bike.run("score", "bike", "--date", "2024-03-06").err
    # Its callers may be served elsewhere, so they are still asked first.
    assert bike.json("train", "bike", "--date", "2024-03-31")["outcome"] == "awaiting_approval"


def test_another_version_or_model_can_be_served_and_a_rollback_returns_to_what_served(bike):
    first = their_forecaster(bike)
    second = their_forecaster(bike, LinearRegression(), alias="champion")
    with their_run(bike.home.tracking_uri) as theirs:
        # Two versions of one run are two models.
        source = theirs.get_model_version_download_uri("bike", "2")
        theirs.create_model_version("bike", source, theirs.get_model_version("bike", "1").run_id)
        logged = theirs.get_model_version("bike", "1").source
    day = RIDES[RIDES["time"].dt.date == date(2024, 3, 31)]

    def predictions():
        return lastgood.open_pipeline("bike", bike.root).predict(date="2024-03-31")["prediction"]

    assert bike.json("adopt", "bike", 3, "--trained-through", "2024-02-29")["production"] == 3
    assert predictions().tolist() == pytest.approx(second(day).clip(0))
    assert bike.json("rollback", "bike")["production"] == 1
    assert "lastgood adopt bike 2" in bike.run("promote", "bike", 2).err
    assert logged.startswith("models:/m-")
    assert bike.json("adopt", "bike", logged, "--trained-through", "2024-02-29")["production"] == 4
    assert predictions().tolist() == pytest.approx(first(day))
    assert aliases(bike) == {"production": 4, "champion": 2}

    bike.pipeline("rides", source=RIDES_SOURCE, model=QUICK_MODEL)
    assert bike.json("adopt", "rides", "models:/bike@champion")["production"] == 1
    assert bike.run("adopt", "bike", "models:/bike@nobody").code == 2


def test_on_a_server_versions_may_name_a_run_and_consumers_load_what_they_did(bike, tmp_path, monkeypatch):
    given = RIDES[FEATURES].astype(float)
    fitted = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(given, RIDES["cnt"])
    with their_mlflow(tmp_path, shutil.move(bike.home.mlflow_database, tmp_path)) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        register(url, "bike", mlflow.lightgbm, fitted, signature=infer_signature(given))
        run_id = client(bike).get_model_version("bike", "1").run_id
        client(bike).create_model_version("bike", f"runs:/{run_id}/model", run_id)
        pipeline = lastgood.open_pipeline("bike", bike.root)
        for uri in (2, f"runs:/{run_id}/model"):
            pipeline.adopt(uri, trained_through="2024-02-29")
        assert bike.json("score", "bike", "--date", "2024-03-06")["version"] == 3
        assert [bike.json("rollback", "bike")["production"] for _ in range(2)] == [2, 1]
        theirs = mlflow.pyfunc.load_model("models:/bike@production")
        assert theirs.predict(given).tolist() == fitted.predict(given).tolist()


class Rules(mlflow.pyfunc.PythonModel):
    """It imports its own module, and reads its own file, only when it predicts."""

    def predict(self, context, model_input, params=None):
        import their_rules

        threshold = float(Path(context.artifacts["threshold"]).read_text())
        return pd.DataFrame({"verdict": their_rules.decide(model_input, threshold), "checked": True})


def their_rules(project, folder, comparison):
    folder.mkdir()
    code = f"def decide(rows, threshold):\n    return (rows['usage'] {comparison} threshold).astype(int)\n"
    (folder / "their_rules.py").write_text(code)
    (folder / "threshold").write_text("3")
    options = {"code_paths": [str(folder / "their_rules.py")], "artifacts": {"threshold": str(folder / "threshold")}}
    return register(project.home.tracking_uri, "bike", mlflow.pyfunc, Rules(), **options)


@pytest.fixture
def churn(bike):
    bike.deliver(before(SIGNUPS, "2024-03-10"), "data/signups.csv")
    bike.pipeline(source=SIGNUPS_SOURCE, model={**QUICK_CLASSIFIER, "recipe": "plain", "holdout_days": 10})
    return bike


def scored_day(project):
    """The rows of a day that comes after the adoption, and their stored predictions."""
    project.deliver(SIGNUPS, "data/signups.csv")
    assert project.json("score", "bike", "--date", "2024-03-12")["status"] == "all_clear"
    rows = SIGNUPS[SIGNUPS["time"].dt.date == date(2024, 3, 12)]
    return rows, project.export("forecasts").set_index("id").loc[rows["id"]]


def test_a_custom_pyfunc_with_coded_labels_and_no_probabilities(churn, tmp_path):
    their_rules(churn, tmp_path / "first", "<")
    assert "--output COLUMN" in churn.run("adopt", "bike").err
    assert "0 as stayed, 1 as gone" in churn.json("adopt", "bike", "--output", "verdict")["reason"]
    rows, stored = scored_day(churn)
    assert stored["prediction"].tolist() == np.where(rows["usage"] < 3, "gone", "stayed").tolist()
    precision = (SIGNUPS["left"][SIGNUPS["usage"] < 3] == "gone").mean()
    assert stored["probability_gone"].max() == pytest.approx(precision, abs=0.06)
    assert "weighted F1" in check_named(churn.json("train", "bike", "--date", "2024-03-17"), "production")["sentence"]

    # Its module has the name of the first version's.
    version = their_rules(churn, tmp_path / "second", ">=")
    assert "0 as gone, 1 as stayed" in churn.json("adopt", "bike", version, "--output", "verdict")["reason"]


@pytest.mark.parametrize("is_booster", [True, False])
def test_lightgbm_with_categories_and_no_signature(churn, is_booster):
    def given(rows):
        return rows[["plan", "usage"]].astype({"plan": "category"})

    seen = before(SIGNUPS, "2024-03-10")
    fitted = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1).fit(given(seen), seen["left"] == "gone")
    register(churn.home.tracking_uri, "bike", mlflow.lightgbm, fitted.booster_ if is_booster else fitted)
    churn.json("adopt", "bike")
    rows, stored = scored_day(churn)
    assert stored["probability_gone"].tolist() == pytest.approx(fitted.predict_proba(given(rows))[:, 1])


def test_rows_are_compared_at_the_gate_after_their_delay_is_edited(churn):
    seen = before(SIGNUPS, "2024-03-10")
    register(churn.home.tracking_uri, "bike", mlflow.sklearn, LogisticRegression().fit(seen[["usage"]], seen["left"]))
    churn.json("adopt", "bike", "--trained-through", "2024-02-20")
    churn.pipeline(source=SIGNUPS_SOURCE | {"delay": "9d"}, model={**QUICK_CLASSIFIER, "holdout_days": 10})
    check = check_named(churn.json("train", "bike", "--date", "2024-03-19"), "production")
    assert "rows of the holdout, both fitted before it" in check["sentence"]


def test_without_a_time_only_rows_labelled_since_the_adoption_count_as_unseen(bike):
    table = signups(days=30, per_day=60)[["id", "usage", "shoe_size", "spend"]]
    source = {"path": "data/table.csv", "key": "id"}
    model = {**QUICK_MODEL, "target": "spend", "features": ["usage", "shoe_size"], "params": {"min_samples_leaf": 15}}
    del model["holdout_days"]
    bike.pipeline(source=source, model=model)
    old, given = table["id"] < 900, table[["usage", "shoe_size"]].to_numpy()
    fitted = DecisionTreeRegressor().fit(given[old], table["spend"][old])
    register(bike.home.tracking_uri, "bike", mlflow.sklearn, fitted, signature=infer_signature(given))
    bike.deliver(table.assign(spend=table["spend"].where(old)), "data/table.csv")
    assert "usage, shoe_size, in that order" in bike.json("adopt", "bike")["reason"]
    bike.json("score", "bike")
    assert bike.export("forecasts").sort_values("id")["prediction"].tolist() == pytest.approx(
        fitted.predict(given[~old])
    )
    assert check_named(bike.json("train", "bike"), "production")["outcome"] == "not_checked"

    bike.deliver(table, "data/table.csv")
    fair = check_named(bike.json("train", "bike"), "production")
    assert (fair["outcome"], "neither has seen" in fair["sentence"]) == ("passed", True)


def test_an_empty_cell_does_not_fail_a_model_that_takes_none(churn):
    seen = before(SIGNUPS, "2024-03-10")
    given = seen[["usage", "shoe_size"]]
    fitted = LogisticRegression().fit(given, seen["left"])
    register(churn.home.tracking_uri, "bike", mlflow.sklearn, fitted, signature=infer_signature(given))
    adopted = churn.json("adopt", "bike")
    assert "empty cell of usage, shoe_size" in adopted["reason"]
    # Its limit must lie under the base rates' log loss, or a model that knows nothing would pass.
    assert 1.25 * adopted["holdout"] < np.log(2)
    new = SIGNUPS[SIGNUPS["time"].dt.date == date(2024, 3, 10)]
    gaps = new.assign(shoe_size=new["shoe_size"].mask(new["id"] == new["id"].min()))
    churn.deliver(pd.concat([seen, gaps]), "data/signups.csv")
    churn.json("score", "bike", "--date", "2024-03-10")
    expected = fitted.predict_proba(gaps[["usage", "shoe_size"]].fillna(seen["shoe_size"].quantile(0.5, "lower")))[:, 0]
    stored = churn.export("forecasts").set_index("id").loc[gaps["id"], "probability_gone"]
    assert stored.tolist() == pytest.approx(expected.tolist(), abs=1e-6)


class NeedsALibrary(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        import their_private_library  # noqa: F401

    def predict(self, context, model_input, params=None):
        return model_input["temp"]


@pytest.mark.parametrize("fault", ["library", "column", "target"])
def test_a_model_that_cannot_be_used_is_refused_and_nothing_changes(bike, fault):
    uri = bike.home.tracking_uri
    if fault == "library":
        register(uri, "bike", mlflow.pyfunc, NeedsALibrary(), pip_requirements=["their-private-library==1.2"])
    else:
        given = RIDES[["temp", "cnt"]].rename(columns={"cnt": "wind"} if fault == "column" else {})
        register(uri, "bike", mlflow.sklearn, LinearRegression().fit(given, RIDES["cnt"]))
    refused = bike.run("adopt", "bike")
    why = {"library": "their-private-library==1.2", "column": "lacks: wind", "target": "cnt, which is not known yet"}
    assert (refused.code, why[fault] in refused.err) == (1, True), refused.text
    assert client(bike).get_registered_model("bike").tags == {}
    assert client(bike).get_experiment_by_name("bike") is None
