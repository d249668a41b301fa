"""What users stored with a release opens, whole, and predicts the same."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

import lastgood
from tests.support.homes import Project


def assert_same(now, before):
    """The release's columns hold the same values, to the last digit. There may be further columns."""
    now, before = now[before.columns].reset_index(drop=True), before.reset_index(drop=True)
    pd.testing.assert_frame_equal(now, before, check_exact=True, check_dtype=False)


def test_every_version_predicts_what_it_did_to_the_last_digit(released, subtests, monkeypatch):
    # As after any change to the recipes, which need not read what a release fitted.
    monkeypatch.setattr("lastgood.registry.stored_code.source_digest", lambda: "changed")
    monkeypatch.delattr("lastgood_training.model.recipe_of")
    for name, version, frames in released.predictions():
        with subtests.test(name=name, version=version):
            pipeline = lastgood.open_pipeline(name, released.root)
            assert_same(pipeline.predict(frames["given"], version=version), frames["answer"])
            if "due" in frames:
                assert_same(pipeline.predict(version=version, date=released.pipelines[name]["next_day"]), frames["due"])


def test_stock_mlflow_predicts_the_same_with_every_version(released, subtests, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", released.json("status", "bike")["tracking_uri"])
    shutil.rmtree(released.root / "pipelines")
    for name, version, frames in released.predictions():
        with subtests.test(name=name, version=version):
            answer = mlflow.pyfunc.load_model(f"models:/{name}/{version}").predict(frames["given"])
            if name == "adopted":
                assert answer.tolist() == frames["answer"]["prediction"].tolist()
            else:  # Reasons and decisions are the pipeline's work, and no part of a version.
                assert_same(answer, frames["answer"].filter(regex="^(?!reason_|selected$|rank$)"))


@pytest.mark.parametrize("unpacked", [Path(__file__).with_name("0.1.0.tar.xz")], indirect=True, ids=["0.1.0"])
def test_format_1_predicts_the_same_when_features_have_not_come(released):
    """The sums are those that 0.2.0 gave, by version and by the first day of history."""
    sums = {
        (1, "2024-03-02"): 541.3173469490874,
        (1, "2024-02-03"): 663.7004733610512,
        (2, "2024-03-02"): 591,
        (2, "2024-02-03"): 691,
    }
    rows, pipeline = (
        released.expected("bike", "data", dtype={"station": str}),
        lastgood.open_pipeline("bike", released.root),
    )
    for (version, first), expected in sums.items():
        given = rows[rows["time"].str[:10].between(first, "2024-03-04")].copy()
        given.loc[given["time"] >= "2024-03-04", ["cnt", "hr", "temp", "sky"]] = None
        assert pipeline.predict(given, version=version)["prediction"].sum() == expected


def test_a_table_without_a_time_is_predicted_as_it_was(released):
    released.json("score", "roses")
    assert_same(released.export("forecasts", "roses"), released.expected("roses", "forecasts"))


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


def test_an_ingest_changes_no_published_row_and_later_deliveries_merge_as_they_did(released, subtests):
    for name in released.pipelines:
        with subtests.test(name=name):
            assert not released.run("--json", "ingest", name).json["changed"]
            assert_same(released.export("data", name), released.expected(name, "data"))
    deliver_the_rest(released)
    for file in sorted(released.root.glob("later/expected/*.csv")):
        with subtests.test(name=file.stem, deliveries="later"):
            released.run("ingest", file.stem)
            assert_same(released.export("data", file.stem), pd.read_csv(file))


def deliver_the_rest(released):
    if (later := released.root / "later" / "data").exists():
        shutil.copytree(later, released.root / "data", dirs_exist_ok=True, copy_function=shutil.copy)


def test_the_loop_goes_on(released, subtests):
    deliver_the_rest(released)
    for name, record in released.pipelines.items():
        with subtests.test(name=name):
            day = ["--date", record["next_day"]] if record["next_day"] else []
            scored = released.json("score", name, *day)
            assert scored["version"] == record["status"]["production"]
            assert not day or scored["status"] in ("all_clear", "warning")
            assert_outputs_hold_the_forecasts(released, name)
            if record["status"]["held"]:
                released.json("resume", name)
            trained = released.json("train", name, *day)
            assert trained["outcome"] in ("promoted", "awaiting_approval"), trained["reason"]
            doubts = [check["name"] for check in trained["checks"] if not check["passed"]]
            assert doubts == (["callers"] if name == "adopted" else []), trained["checks"]


def assert_outputs_hold_the_forecasts(released, name):
    if not released.ctx(name).pipeline.outputs:
        return
    forecasts = released.export("forecasts", name)
    assert len(forecasts) > len(released.expected(name, "forecasts"))
    with closing(sqlite3.connect(released.root / "warehouse.db")) as warehouse:
        table = pd.read_sql(f"SELECT * FROM {name}", warehouse)
    assert sorted(table["version"]) == sorted(forecasts["version"])
    [file] = released.root.glob(f"out/{name}.*")
    written = pd.read_csv(file) if file.suffix == ".csv" else pd.read_parquet(file)
    assert str(written["time"].max()) == forecasts["time"].max()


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
