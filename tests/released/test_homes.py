"""What users stored with a release opens, whole, and predicts the same."""

import subprocess
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest

from tests.support.homes import Project

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name)
def released(request, tmp_path):
    subprocess.run(["tar", "-xf", request.param, "-C", tmp_path], check=True)
    return Project(tmp_path / "home")


def expected(project, name, table):
    return pd.read_csv(project.root / "expected" / f"{name}-{table}.csv")


def test_every_table_and_the_ledger_are_whole(released):
    for file in sorted((released.root / "expected").iterdir()):
        name, table = file.stem.split("-")
        before = expected(released, name, table)
        pd.testing.assert_frame_equal(released.export(table, name)[before.columns], before)
    status = released.json("status", "bike")
    assert (status["production"], status["held"]) == (1, True)
    assert [move["to"] for move in released.json("history", "bike")["moves"]] == [1, 2, 1]


def test_every_version_predicts_what_it_did(released, monkeypatch):
    released.json("status", "bike")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", released.home.tracking_uri)
    rows = pd.read_csv(released.root / "expected" / "bike-data.csv", dtype={"station": str})
    forecasts, values = expected(released, "bike", "forecasts"), ["prediction", "lower", "upper"]
    for version, day in ((1, "2024-02-26"), (2, "2024-03-04")):
        asked = rows[rows["time"].str[:10] <= day].assign(cnt=rows["cnt"].where(rows["time"] < day))
        predicted = mlflow.pyfunc.load_model(f"models:/bike/{version}").predict(asked)
        stored = forecasts[forecasts["time"].str.startswith(day)]
        assert predicted[values].to_numpy() == pytest.approx(stored[values].to_numpy())
    released.json("score", "roses")
    before = expected(released, "roses", "forecasts")
    pd.testing.assert_frame_equal(released.export("forecasts", "roses")[before.columns], before)


def test_the_loop_goes_on(released):
    assert released.json("score", "bike", "--date", "2024-03-08")["version"] == 1
    released.json("resume", "bike")
    assert released.json("train", "bike", "--date", "2024-03-10")["promoted"]
