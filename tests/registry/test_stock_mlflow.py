import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import psutil
import pytest
import requests
import skops.io
from mlflow.exceptions import MlflowException
from requests.adapters import HTTPAdapter, Retry

from lastgood.registry import model_files
from lastgood_training import fitting
from lastgood_training.candidate import Candidate
from lastgood_training.model import TrainedModel
from lastgood_training.recipes import skops_files
from tests.support.databases import free_port
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides
from tests.support.registry import version_entry

DAY = "2024-03-11"  # The day after New York's clocks go forward.
VALUES = ["prediction", "lower", "upper"]


@pytest.fixture(scope="module")
def city(tmp_path_factory, empty_registry):
    project = Project(tmp_path_factory.mktemp("city"))
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    rows = rides(stations=["12", "345"]).query("time != '2024-03-10 02:00'")
    project.deliver(rows.assign(sky=pd.cut(rows["temp"], [-99, 12, 18, 99], labels=["grey", "fair", "clear"])))
    source = {**RIDES_SOURCE, "series": "station", "timezone": "America/New_York"}
    project.pipeline(source=source, model={"target": "cnt", "features": ["hr", "temp", "sky"]})
    project.json("train", "bike", "--date", "2024-03-03")
    project.json("forecast", "bike", "--date", DAY)
    return project


@pytest.fixture
def asked(city):
    """The published rows as a CSV reader gives them, with whole numbers, numeric ids and times as text."""
    rows = city.export("data")
    rows = rows[rows["time"].str[:10] <= DAY]
    return rows.assign(cnt=rows["cnt"].where(rows["time"] < DAY))


@pytest.fixture
def loaded(city, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", city.home.tracking_uri)
    return mlflow.pyfunc.load_model("models:/bike@production")


def assert_stored(city, predicted):
    stored = city.export("forecasts")
    assert len(stored) == 48
    pd.testing.assert_frame_equal(predicted[VALUES].reset_index(drop=True), stored[VALUES], check_dtype=False)


def test_load_model_returns_what_was_stored(city, asked, loaded):
    predicted = loaded.predict(asked)
    assert predicted.index.equals(asked.index[asked["cnt"].isna()])
    assert_stored(city, predicted)


def test_times_may_be_wall_clock_or_utc_and_rows_in_any_order(city, asked, loaded):
    assert_stored(city, loaded.predict(asked.assign(time=asked["time"].str[:19])))
    in_utc = asked.assign(time=pd.to_datetime(asked["time"], utc=True))
    assert_stored(city, loaded.predict(in_utc.sample(frac=1, random_state=0)).sort_index())


def test_rows_may_be_records_columns_or_categories_with_further_columns(city, asked, loaded):
    for rows in (asked.to_dict("records"), asked.to_dict("list"), asked.astype("category").assign(note="ignored")):
        assert_stored(city, loaded.predict(rows))
    with pytest.raises(MlflowException, match="not a table"):
        loaded.predict("rides.csv")
    with pytest.raises(MlflowException, match="no column `temp`"):
        loaded.predict(asked.drop(columns="temp"))


def analysts_table(project):
    with closing(sqlite3.connect(project.home.state / "store.db")) as connection:
        return pd.read_sql("SELECT * FROM data_bike", connection)


def test_the_sql_table_may_be_passed_as_it_is_read(city, loaded):
    rows = analysts_table(city).query("time < '2024-03-12 04:00'")  # New York's midnight, in UTC.
    assert_stored(city, loaded.predict(rows.assign(cnt=rows["cnt"].where(rows["time"] < f"{DAY} 04:00"))))


def test_the_sql_table_may_be_passed_though_it_spells_columns_its_own_way(bike, monkeypatch):
    bike.deliver(rides().rename(columns={"temp": "Air Temp", "cnt": "Rides"}))
    bike.pipeline(source=RIDES_SOURCE, model={**QUICK_MODEL, "target": "Rides", "features": ["hr", "Air Temp"]})
    bike.json("train", "bike", "--date", "2024-03-24")
    bike.json("forecast", "bike", "--date", "2024-03-31")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", bike.home.tracking_uri)
    model, rows = mlflow.pyfunc.load_model("models:/bike@production"), analysts_table(bike)
    rows = rows.assign(rides=rows["rides"].where(rows["time"] < "2024-03-31"))
    assert model.predict(rows)["prediction"].tolist() == pytest.approx(bike.export("forecasts")["prediction"].tolist())
    with pytest.raises(MlflowException, match="`Air Temp`"):
        model.predict(rows.drop(columns="air_temp"))


def test_a_cell_that_is_no_number_is_named(asked, loaded):
    with pytest.raises(MlflowException, match="`temp`"):
        loaded.predict(asked.assign(temp="warm"))


def test_models_serve_returns_what_was_stored(city, asked):
    port, programs = free_port(), Path(sys.executable).parent
    environment = {"MLFLOW_TRACKING_URI": city.home.tracking_uri, "PATH": f"{programs}:{os.environ['PATH']}"}
    command = f"models serve -m models:/bike@production --env-manager local --host 127.0.0.1 --port {port}"
    server = subprocess.Popen([programs / "mlflow", *command.split()], env={**os.environ, **environment})
    try:
        session = requests.Session()
        session.mount(
            "http://", HTTPAdapter(max_retries=Retry(connect=240, total=240, backoff_factor=1, backoff_max=0.5))
        )
        url, records = f"http://127.0.0.1:{port}/invocations", json.loads(asked.to_json(orient="records"))
        bodies = [
            {"dataframe_split": json.loads(asked.to_json(orient="split", index=False))},
            *({key: records} for key in ("dataframe_records", "instances", "inputs")),
            {"inputs": {name: [record[name] for record in records] for name in asked}},
        ]
        replies = [session.post(url, json=body) for body in bodies]
        replies.append(session.post(url, asked.to_csv(index=False), headers={"Content-Type": "text/csv"}))
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.terminate()
        server.wait()
    for reply in replies:
        assert reply.ok, reply.text
        assert_stored(city, pd.DataFrame(reply.json()["predictions"]))


WITHOUT_LASTGOOD = """
import json, sys
sys.modules.update(dict.fromkeys(["lastgood", "lastgood_core", "lastgood_training", "lastgood_scoring", "airflow"]))
import mlflow.pyfunc, pandas as pd

rows, models = pd.read_csv(sys.stdin), [mlflow.pyfunc.load_model(folder) for folder in sys.argv[1:]]
print(json.dumps([model.predict(rows).to_dict("list") for model in models], default=str))
"""
ADDS_A_COLUMN = b"""
_predict = ServedModel.predict
ServedModel.predict = lambda self, rows, params=None: _predict(self, rows).assign(later=True)
"""


def test_two_releases_versions_predict_in_one_process_without_lastgood_or_airflow(city, asked, tmp_path, monkeypatch):
    today = Path(version_entry(city, 1).source)
    # A later release, whose code adds a column, saves the same fit.
    candidate = Candidate(TrainedModel.load(today), city.ctx().registry.holdout(version_entry(city, 1).run_id))
    source = fitting.package_source()
    monkeypatch.setitem(source, "pyfunc.py", source["pyfunc.py"] + ADDS_A_COLUMN)
    model_files.save(candidate, tmp_path / "model")

    command = [sys.executable, "-c", WITHOUT_LASTGOOD, today, tmp_path / "model"]
    output = subprocess.check_output(command, input=asked.to_csv(index=False), text=True)
    first, second = map(pd.DataFrame, json.loads(output))
    assert ("later" in first, "later" in second) == (False, True)
    assert_stored(city, first)
    assert_stored(city, second)


def test_a_stored_model_holds_only_text_and_plain_arrays(city):
    files = [file for file in Path(version_entry(city, 1).source).iterdir() if file.is_file()]
    assert {file.suffix for file in files} == {"", ".json", ".npz", ".txt", ".yaml"}
    [arrays] = (np.load(file, allow_pickle=False) for file in files if file.suffix == ".npz")
    assert {array.dtype.kind for array in arrays.values()} <= set("bifuU")


def test_a_file_that_names_foreign_code_is_not_loaded():
    with pytest.raises(TypeError, match="Untrusted"):
        skops_files.loads(skops.io.dumps({"estimator": os.getcwd}))
