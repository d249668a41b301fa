"""What users stored with a release opens, whole, and predicts the same."""

import shutil
import subprocess
import sys

import mlflow.pyfunc
import pandas as pd

from tests.support.homes import Project


def expected(project, name, table):
    return pd.read_csv(project.root / "expected" / f"{name}-{table}.csv")


def assert_exports_the_same(project, name, table):
    before = expected(project, name, table)
    after = project.export(table, name)
    pd.testing.assert_frame_equal(after[before.columns], before, check_exact=True)


def test_every_table_and_the_ledger_are_whole(released):
    for file in sorted((released.root / "expected").iterdir()):
        assert_exports_the_same(released, *file.stem.split("-"))
    status = released.json("status", "bike")
    assert (status["production"], status["held"]) == (1, True)
    assert [move["to"] for move in released.json("history", "bike")["moves"]] == [1, 2, 1]


def test_every_version_predicts_what_it_did_to_the_last_digit(released, monkeypatch):
    released.json("status", "bike")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", released.home.tracking_uri)
    rows = pd.read_csv(released.root / "expected" / "bike-data.csv", dtype={"station": str})
    forecasts, values = expected(released, "bike", "forecasts"), ["prediction", "lower", "upper"]
    for version, day in ((1, "2024-02-26"), (2, "2024-03-04")):
        asked = rows[rows["time"].str[:10] <= day].assign(cnt=rows["cnt"].where(rows["time"] < day))
        predicted = mlflow.pyfunc.load_model(f"models:/bike/{version}").predict(asked)
        stored = forecasts[forecasts["time"].str.startswith(day)]
        assert predicted[values].to_numpy().tolist() == stored[values].to_numpy().tolist() != []
    released.json("score", "roses")
    assert_exports_the_same(released, "roses", "forecasts")


PREDICT = """
import sys
import mlflow.pyfunc, pandas as pd

rows = pd.read_csv(sys.argv[1], dtype={"station": str})
rows = rows.assign(cnt=rows["cnt"].where(rows["time"] < "2024-03-09"))
print([len(mlflow.pyfunc.load_model(folder).predict(rows)) for folder in sys.argv[2:]], "airflow" in sys.modules)
"""


def test_loading_a_version_and_predicting_imports_no_airflow(released):
    folders = (released.home.state / "artifacts" / "bike").glob("*/artifacts/model")
    command = [sys.executable, "-c", PREDICT, released.root / "expected" / "bike-data.csv", *folders]
    assert subprocess.check_output(command, text=True).strip() == "[48, 48] False"


def test_the_loop_goes_on(released):
    assert released.json("score", "bike", "--date", "2024-03-08")["version"] == 1
    released.json("resume", "bike")
    assert released.json("train", "bike", "--date", "2024-03-10")["promoted"]


def test_a_copy_that_moves_again_has_every_version_and_leaves_the_original_alone(released, tmp_path, monkeypatch):
    def files(project):
        return sorted(project.home.artifacts.rglob("*"))

    released.json("resume", "bike")
    assert released.json("train", "bike", "--date", "2024-03-10")["version"] == 3
    original, copy = files(released), Project(shutil.copytree(released.root, tmp_path / "a copy"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copy.root}/.lastgood/mlflow.db")
    assert copy.json("train", "bike", "--date", "2024-03-09")["version"] == 4
    assert files(released) == original

    shutil.rmtree(released.root)
    moved = Project(copy.root.rename(tmp_path / "moved"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", moved.json("status", "bike")["tracking_uri"])
    for version in (1, 2, 3, 4):
        folder = mlflow.artifacts.download_artifacts(f"models:/bike/{version}", dst_path=tmp_path / str(version))
        assert "python_function" in mlflow.models.Model.load(folder).flavors
