"""The two Airflow DAGs that the tutorials lead to. TUTORIAL_TUNED=1 gives their hand-tuned form."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import mlflow
import mlflow.sklearn
import pandas as pd
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import dag, task
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error

HOME = Path(os.environ["TUTORIAL_HOME"])
TUNED = os.environ.get("TUTORIAL_TUNED") == "1"
FEATURES = "season yr mnth hr holiday weekday workingday weathersit temp atemp hum windspeed".split()  # noqa: SIM905
OPTIONS = {"schedule": None, "start_date": datetime(2011, 1, 1, tzinfo=UTC), "params": {"date": "2012-07-01"}}
TREES = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"


def read_rides():
    return pd.read_csv(HOME / "data" / "hour.csv", parse_dates=["dteday"])


def save(rows, name):
    rows.to_parquet(HOME / name)
    return str(HOME / name)


@dag(**OPTIONS)
def bike_train():
    @task
    def extract(params=None):
        rides = read_rides()
        return save(rides[rides["dteday"] < params["date"]], "history.parquet")

    @task
    def train(path):
        rides = pd.read_parquet(path)
        cut = rides["dteday"].max() - timedelta(days=91)
        fit, holdout = rides[rides["dteday"] <= cut], rides[rides["dteday"] > cut]
        mlflow.set_experiment("bike")
        with mlflow.start_run():
            model = HistGradientBoostingRegressor(random_state=0).fit(fit[FEATURES], fit["cnt"])
            predicted = model.predict(holdout[FEATURES])
            mlflow.log_params({"rows": len(fit), "features": FEATURES})
            mlflow.log_metric("holdout_mae", mean_absolute_error(holdout["cnt"], predicted))
            options = {"name": "model", "registered_model_name": "bike", "skops_trusted_types": [TREES]}
            if TUNED:
                options["signature"] = mlflow.models.infer_signature(holdout[FEATURES], predicted)
                options["pip_requirements"] = ["scikit-learn", "skops"]
            return mlflow.sklearn.log_model(model, **options).registered_model_version

    @task
    def promote(version):
        mlflow.MlflowClient().set_registered_model_alias("bike", "production", version)

    promote(train(extract()))


@dag(**OPTIONS)
def bike_score():
    @task
    def extract(params=None):
        rides = read_rides()
        return save(rides[rides["dteday"] == params["date"]], "day.parquet")

    @task
    def validate(path):
        if len(pd.read_parquet(path)) < 20:
            raise ValueError("Too few hours arrived.")
        return path

    @task
    def score(path, params=None):
        day, client = pd.read_parquet(path), mlflow.MlflowClient()
        version = client.get_model_version_by_alias("bike", "production")
        model = mlflow.sklearn.load_model(f"models:/bike/{version.version}")
        predicted = model.predict(day[FEATURES])
        day[["dteday", "hr"]].assign(prediction=predicted).to_csv(HOME / "predictions.csv", index=False)
        result = {
            "day": params["date"],
            "mae": mean_absolute_error(day["cnt"], predicted),
            "limit": 1.25 * client.get_run(version.run_id).data.metrics["holdout_mae"],
        }
        pd.DataFrame([result]).to_csv(HOME / "scores.csv", mode="a", header=False, index=False)
        return result

    @task.branch
    def check(result):
        return "raise_alert" if result["mae"] > result["limit"] else "all_clear"

    @task
    def raise_alert():
        print("The error is over its limit.")

    check(score(validate(extract()))) >> [raise_alert(), EmptyOperator(task_id="all_clear")]


bike_train()
bike_score()
