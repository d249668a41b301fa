"""The user's estimators, features and recipes, from frames to predictions."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import Duration
from lastgood_core.settings import Settings
from lastgood_training import user_code
from lastgood_training.candidate import train
from lastgood_training.fitting import fit, fit_model
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.user_code import UserCodeError
from tests.support.homes import rides

RIDES = rides(last="2024-03-10", stations=["a", "b"]).drop(columns=["hr", "weekday"])
RIDES = RIDES.assign(time=RIDES["time"].dt.tz_localize("UTC"), cnt=RIDES["cnt"].astype(float))
HOURLY = Settings("cnt", ("temp",), series="station", holdout_days=7)
RIDGE = replace(HOURLY, recipe="plain", estimator="sklearn.linear_model.Ridge")
FLOWERS = Settings("kind", ("width [cm]", "soil"), "plain", "classification", timed=False)
LIBRARIES = ["lightgbm.LGBM", "xgboost.XGB", "catboost.CatBoost"]


def flowers():
    random = np.random.default_rng(0)
    width, soil = random.normal(size=400), random.choice(["clay", "sand"], 400)
    kind = np.where(soil == "clay", "rose", np.where(width > 0, "iris", "lily"))
    return pd.DataFrame({"width [cm]": np.where(np.arange(400) % 50, width, np.nan), "soil": soil, "kind": kind})


def stored(model, folder):
    model.save(folder)
    return TrainedModel.load(folder)


def preparing(expression, settings=RIDGE):
    text = (
        f"def prepare(rows):\n    by = rows.groupby('series') if 'series' in rows else None\n    return {expression}\n"
    )
    return replace(settings, prepare="f.py:prepare", code={"f.py": text})


def forecast(model, rows, day):
    return problem_of(model.metadata.settings).forecast(model, rows, [day])


@pytest.mark.parametrize("library", LIBRARIES)
def test_boosting_libraries_classify_text_labels_from_text_and_empty_cells(library, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    settings = replace(FLOWERS, estimator=f"{library}Classifier", params={"n_estimators": 20, "learning_rate": 0.3})
    model = train(flowers(), settings).model
    assert (list(tmp_path.iterdir()), capsys.readouterr().out) == ([], "")
    asked = pd.DataFrame({"width [cm]": [2, -2, np.nan, 1], "soil": ["sand", "sand", "clay", "peat"]})
    assert problem_of(settings).predict(stored(model, tmp_path), asked)["prediction"][:3].tolist() == [
        "iris",
        "lily",
        "rose",
    ]


PIPELINE = """
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from parts.signs import Sign

def make(depth):
    columns = make_column_transformer((Sign(), ["width [cm]"]), (OneHotEncoder(), ["soil"]))
    pipeline = make_pipeline(columns, FunctionTransformer(lambda values: 2 * values), DecisionTreeClassifier())
    return GridSearchCV(pipeline, {"decisiontreeclassifier__max_depth": [depth]}, cv=2, n_jobs=2)
"""
SIGN = """
from sklearn.base import BaseEstimator, TransformerMixin

class Sign(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self
    def transform(self, X):
        return (X["width [cm]"] > 0).to_frame().astype(float)
"""


def test_a_pipeline_gets_columns_by_name_and_survives_a_category_that_its_encoder_refuses(tmp_path):
    code = {"m.py": PIPELINE, "parts/signs.py": SIGN}
    settings = replace(FLOWERS, estimator="m.py:make", params={"depth": 3}, code=code)
    asked = pd.DataFrame({"width [cm]": [2.0, -2, 1], "soil": ["sand", "sand", "peat"]})
    predicted = problem_of(settings).predict(stored(train(flowers(), settings).model, tmp_path), asked)
    assert predicted["prediction"][:2].tolist() == ["iris", "lily"]
    assert user_code.imported_libraries(code) == {"sklearn"}


SPY = """
import pandas as pd
CALLS = []

class Spy:
    def fit(self, history):
        history["cnt"] = -1.0  # Its own copy.
    def predict(self, history, future):
        CALLS.append((history["time"].max(), future["time"].min(), list(future)))
        last = future["series"].map(history.groupby("series")["cnt"].last())
        return pd.DataFrame({"prediction": last, "q10": last - 7}).sort_values("prediction")
"""


def test_a_recipe_sees_no_target_after_its_origin_and_its_quantiles_are_used():
    settings = replace(HOURLY, recipe="r.py:Spy", code={"r.py": SPY}, delay=Duration.parse("2d"), quantiles=(0.1, 0.9))
    holdout = train(RIDES, settings).holdout
    calls = user_code.resolve("r.py:Spy", settings).predict.__globals__["CALLS"]
    assert min(first - last for last, first, _ in calls) == pd.Timedelta(hours=49)
    assert {frozenset(columns) for *_, columns in calls} == {frozenset({"time", "station", "series", "temp"})}
    last_known = holdout["time"].dt.floor("D") - pd.Timedelta(hours=49)
    expected = RIDES.set_index(["time", "station"])["cnt"].loc[list(zip(last_known, holdout["series"], strict=True))]
    assert holdout["prediction"].tolist() == expected.tolist()
    assert (holdout["q10"] == holdout["prediction"] - 7).all()
    assert (holdout["q90"] >= holdout["prediction"]).all()


def test_an_answer_in_another_order_is_matched_by_time_and_series():
    text = "class R:\n    def fit(self, history): pass\n    def predict(self, history, future):\n"
    text += "        return future.assign(prediction=future['temp']).sort_values('temp', ignore_index=True)\n"
    model = fit_model(RIDES, replace(HOURLY, recipe="r.py:R", code={"r.py": text}), fit)
    assert forecast(model, RIDES, date(2024, 3, 10))["prediction"].tolist() == RIDES["temp"].tail(48).tolist()


def test_a_recipe_is_asked_for_both_of_autumns_repeated_hours_with_imputed_features():
    rows = RIDES.assign(time=(RIDES["time"] + pd.Timedelta(days=229, hours=22)).dt.tz_convert("Europe/Paris"))
    text = "class R:\n    def fit(self, history): pass\n    def predict(self, history, future):\n"
    text += "        return future['time'].dt.tz_convert('UTC').dt.hour + 0 * future['temp']\n"
    settings = replace(HOURLY, recipe="r.py:R", code={"r.py": text}, timezone="Europe/Paris")
    issued = forecast(fit_model(rows, settings, fit), rows, date(2024, 10, 27))
    assert issued["prediction"][::2].tolist() == [22, 23, *range(23)]
    assert not issued["with_features"].any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return future['rain']", r"r.py, line 4, in predict: KeyError: 'rain'"),
        ("return [1.0]", "one value for each of 48 rows"),
        ("return future['temp'] * float('nan')", "no finite number"),
        ("raise SystemExit(3)", "r.py, line 4"),
        ("import prophet", "r.py, line 4.* pip install prophet"),
    ],
)
def test_a_recipe_that_fails_is_named(body, message):
    text = f"class R:\n    def fit(self, history): pass\n    def predict(self, history, future):\n        {body}\n"
    with pytest.raises(UserCodeError, match=message):
        train(RIDES, replace(HOURLY, recipe="r.py:R", code={"r.py": text}))


def test_a_recipe_for_rows_never_gets_the_target_to_predict():
    text = """
class R:
    def fit(self, rows):
        self.by_soil = rows.groupby("soil")["kind"].agg(lambda kinds: kinds.mode()[0])
    def predict(self, rows):
        assert "kind" not in rows
        return rows["soil"].map(self.by_soil)
"""
    holdout = train(flowers(), replace(FLOWERS, recipe="r.py:R", code={"r.py": text})).holdout
    assert ((holdout["prediction"] == "rose") == (holdout["actual"] == "rose")).all()


@pytest.mark.parametrize(
    ("settings", "expression", "message"),
    [
        (RIDGE, "rows.assign(x=by['temp'].shift(-1))", "`x` when later rows"),
        (RIDGE, "rows.assign(x=rows['temp'] - rows['temp'].mean())", "`x` when later rows"),
        (RIDGE, "rows.assign(x=rows['cnt'] > 50)", "`x` while the targets"),
        (RIDGE, "rows.assign(x=by['cnt'].shift(1))", "`x` while the targets"),
        (replace(RIDGE, horizon=3), "rows.assign(x=by['cnt'].shift(48))", "`x` while the targets of the last 3 days"),
        (RIDGE, "rows.assign(x=by['cnt'].shift(24)).dropna()", "must return the rows"),
        (RIDGE, "rows.assign(cnt=rows['cnt'] * 2)", "changed the target"),
        (FLOWERS, "rows.assign(x=rows['kind'] == 'rose')", "`x` without its target"),
        (FLOWERS, "rows.assign(x=rows['width [cm]'].rank())", "`x` when other rows"),
    ],
)
def test_features_that_production_could_not_compute_are_refused(settings, expression, message):
    with pytest.raises(UserCodeError, match=message):
        fit(RIDES if settings.timed else flowers(), preparing(expression, settings))


@pytest.mark.parametrize(
    ("step", "horizon", "last"),
    [("D", 364, "2024-06-30"), ("h", 364, "2024-06-30"), ("h", 250, "2023-12-31"), ("h", 1, "2023-10-29")],
)
def test_a_leak_is_found_and_a_sound_lag_passes_across_changes_of_the_clock(step, horizon, last):
    time = pd.date_range("2021-01-01", f"{last} 23:00", freq=step, tz="Europe/Berlin")
    rows = pd.DataFrame({"time": time, "cnt": np.random.default_rng(0).random(len(time))})
    settings = replace(RIDGE, features=(), series=None, timezone="Europe/Berlin", horizon=horizon)
    safe = horizon * (24 if step == "h" else 1)
    for lag in (1, safe - 1):
        with pytest.raises(UserCodeError, match="`x` while the targets"):
            fit(rows, preparing(f"rows.assign(x=rows['cnt'].shift({lag}))", settings))
    assert fit(rows, preparing(f"rows.assign(x=rows['cnt'].shift({safe}))", settings)).model.state.columns == ["x"]


@pytest.mark.parametrize("lead", ["0d", "2d"])
def test_prepared_features_reach_times_that_have_no_row(lead, tmp_path):
    """The target repeats every five days, so its lag alone predicts it, if `shift` counts the rows rightly."""
    rows = RIDES.assign(cnt=np.resize(np.random.default_rng(0).integers(0, 100, 240), len(RIDES)).astype(float))
    expression = "rows.assign(lag=by['cnt'].shift(120)).sort_values('series', ignore_index=True).drop(columns='temp')"
    settings = replace(RIDGE, estimator="sklearn.tree.DecisionTreeRegressor", lead=Duration.parse(lead))
    model = stored(
        fit_model(rows, preparing(expression, replace(settings, params={"criterion": "absolute_error"})), fit), tmp_path
    )
    known = rows[rows["time"] < pd.Timestamp("2024-03-10", tz="UTC") - pd.Timedelta(lead.upper())]
    assert forecast(model, known, date(2024, 3, 10))["prediction"].tolist() == rows["cnt"].tail(48).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_no_forecast_changes_with_targets_that_its_origin_did_not_know(seed):
    random = np.random.default_rng(seed)
    horizon, day = int(random.integers(1, 4)), date(2024, 3, int(random.integers(1, 8)))
    expression = f"rows.assign(x=by['cnt'].transform(lambda cnt: cnt.shift({24 * horizon}).rolling(30).mean()))"
    model = fit_model(RIDES, preparing(expression, replace(RIDGE, horizon=horizon)), fit)
    changed = RIDES.assign(cnt=RIDES["cnt"].mask(RIDES["time"].dt.date >= day, 1e6))
    problem, origins = problem_of(model.metadata.settings), [day, date(2024, 3, 8)]
    one, other = (problem.forecast(model, rows, origins).groupby("origin")["prediction"] for rows in (RIDES, changed))
    assert [one.get_group(origin).equals(other.get_group(origin)) for origin in origins] == [True, False]


def test_a_feature_of_the_whole_history_gets_the_whole_history():
    bounded, running = (
        fit(RIDES, preparing(f"rows.assign(x={feature})")).model.lookback_days
        for feature in ("by['cnt'].shift(168)", "by['temp'].cumsum()")
    )
    assert 7 <= bounded < 100
    assert running > 10_000


@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        ("lightgbm.LGBMRegressor", {"objective": "poisson", "n_estimators": 30}),
        ("xgboost.XGBRegressor", {"n_estimators": 15, "max_depth": 3}),
        ("catboost.CatBoostRegressor", {"n_estimators": 15, "depth": 3}),
        ("sklearn.linear_model.Ridge", {}),
    ],
)
def test_an_estimator_on_a_forecast_learns_from_the_history(estimator, params, tmp_path):
    """Its features tell neither the hour nor the station, so only the recipe's inputs can beat seasonal naive."""
    rows = RIDES.assign(sky=np.where(RIDES["temp"] > 15, "fair", "dull"))
    settings = replace(HOURLY, features=("temp", "sky"), estimator=estimator, params=params)
    model = train(rows, settings).model
    assert model.metadata.metrics["holdout_mae"] < 0.8 * model.metadata.metrics["naive_mae"]
    assert forecast(stored(model, tmp_path), rows, date(2024, 3, 11)).equals(forecast(model, rows, date(2024, 3, 11)))


def test_an_estimator_on_a_forecast_gets_own_and_prepared_features_by_name_and_gives_the_answer():
    text = """
import numpy as np

class Switch:
    def fit(self, X, y):
        assert set(X["city"]) == {"Oslo"} and X["temp"].between(-10, 40).all()
    def predict(self, X):
        return (1000 * X["monday"] - X["base_forecast"]) / X["base_error"]

def prepare(rows):
    return rows.assign(monday=rows["time"].dt.day_name() == "Monday")
"""
    settings = replace(
        HOURLY, features=("temp", "city"), estimator="m.py:Switch", prepare="m.py:prepare", code={"m.py": text}
    )
    rows = RIDES.assign(city="Oslo")
    model = fit_model(rows, settings, fit)
    assert [set(forecast(model, rows, date(2024, 3, day))["prediction"]) for day in (10, 11)] == [{0}, {1000}]
