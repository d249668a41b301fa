"""Markers are planted in the data, and every byte that leaves the store is searched for them."""

import io
import re
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest

from lastgood.store.versions import evidence
from tests.support.homes import rides
from tests.support.registry import version_entry
from tests.support.signups import SIGNUPS_SOURCE, signups

# Single precision holds it exactly, so it is the same number in any library's file.
LARGEST = 7_654_321.0
MARKERS = re.compile(
    b"|".join(
        [rb"(?i:zq\d+x)", rb"7654321\b", *(re.escape(kind(LARGEST).tobytes()) for kind in (np.float32, np.float64))]
    )
)
OWN_CODE = """
import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

def strict():
    return make_pipeline(make_column_transformer((OneHotEncoder(), ["plan", "note"])), Ridge())

def prepare(rows):
    return rows.assign(loud=rows["note"].str.upper())

def careless(rows):
    raise ValueError(f"cannot read {rows['note'].iloc[0]}")

class Mean:
    def fit(self, rows):
        self.mean = rows["spend"].mean()

    def predict(self, history, future):
        return np.full(len(future), self.mean)
"""
FEATURES = ["usage", "plan", "note"]
SERIES = {"path": "data/rows.csv", "time": "time", "series": "station"}
TIMED = {**SIGNUPS_SOURCE, "path": "data/rows.csv"}
UNTIMED = {"path": "data/rows.csv", "key": "id"}
CLASSES = {"target": "tier", "task": "classification"}
RIDGE = {"recipe": "plain", "estimator": "sklearn.linear_model.Ridge"}
CASES = {
    "forecast in shards": (SERIES, {"shards": 2}),
    "forecast by an estimator": (SERIES, {"estimator": "sklearn.linear_model.Ridge"}),
    "plain forecast": (SERIES, {"recipe": "plain", "estimator": "own.py:strict"}),
    "own forecaster": (SERIES, {"recipe": "own.py:Mean"}),
    "tabular": (TIMED, {**CLASSES, "prepare": "own.py:prepare"}),
    "tabular by an estimator": (TIMED, {"recipe": "tabular", "estimator": "own.py:strict"}),
    "no time": (UNTIMED, {**CLASSES, "params": {"n_estimators": 3}}),
    "ensemble": (UNTIMED, {"ensemble": True, "candidates": [{"name": "a"}, {"name": "b", **RIDGE}]}),
    "candidates": (
        UNTIMED,
        {"candidates": [{"name": "a", "recipe": "tabular"}, {"name": "b", "prepare": "own.py:careless"}]},
    ),
}


def planted(frame):
    """Each note is in one row, a few plans are in four rows each, and one row has the largest number."""
    random = np.random.default_rng(0)
    frame = frame.assign(note=[f"call zq{row}x about the bill" for row in range(len(frame))])
    chosen = random.choice(len(frame), 13, replace=False)
    frame.loc[chosen[:12], "plan"] = np.repeat(["zq1x", "zq2x", "zq3x"], 4)
    frame.loc[chosen[12], "usage"] = LARGEST
    return frame


def table_for(source):
    if source is not SERIES:
        frame = signups(days=30, per_day=20)
        return planted(frame.assign(id=[f"zq{row}x" for row in frame["id"]]))
    frame = rides(last="2024-03-01", stations=["north", "south", "east", "west"]).query("hr == 8")
    frame = frame.rename(columns={"temp": "usage", "cnt": "spend"}).reset_index(drop=True)
    return planted(frame.assign(plan=np.where(frame["weekday"] < 5, "team", "free")))


def unpacked(content):
    """The bytes, and those of whatever is compressed in them."""
    yield content
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from unpacked(archive.read(name))
    elif content.startswith(b"PAR1"):
        yield pd.read_parquet(io.BytesIO(content)).to_csv().encode()


def markers_in(*files):
    found = {
        file.name: {one for part in unpacked(file.read_bytes()) for one in MARKERS.findall(part)} for file in files
    }
    return {name: markers for name, markers in found.items() if markers}


def registry_files(project):
    return [
        *project.home.state.glob("mlflow.db*"),
        *filter(lambda one: one.is_file(), project.home.artifacts.rglob("*")),
    ]


def set_up(project, source, model):
    project.deliver(table_for(source), "data/rows.csv")
    (project.root / "pipelines" / "own.py").write_text(OWN_CODE)
    project.pipeline(source=source, model={"target": "spend", "features": FEATURES, "holdout_days": 7, **model})


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_no_rare_value_reaches_mlflow(bike, case):
    set_up(bike, *CASES[case])
    assert markers_in(bike.root / "data" / "rows.csv")
    bike.run("train", "bike", "--date", "2024-03-02")
    model = bike.ctx().registry.load(bike.ctx().registry.get(1))
    assert {"free", "team"} <= model.metadata.categories["plan"]
    for file in registry_files(bike):
        assert markers_in(file) == {}
        assert file.suffix != ".parquet" and (file.suffix != ".json" or b'"sample"' not in file.read_bytes())


def test_a_failure_in_mlflow_names_the_line_and_quotes_no_row(bike):
    set_up(bike, UNTIMED, {**RIDGE, "prepare": "own.py:careless"})
    assert "cannot read call zq" in bike.run("train", "bike").text
    assert markers_in(*registry_files(bike)) == {}
    assert any(b"own.py, line 15, in careless: ValueError" in file.read_bytes() for file in registry_files(bike))


def test_another_worker_finds_the_evidence_in_the_store_until_the_version_is_pruned(bike, either_store):
    set_up(bike, UNTIMED, {**RIDGE, "features": ["shoe_size", "tier"]})
    bike.json("train", "bike")
    rows = table_for(UNTIMED)
    bike.deliver(rows.assign(spend=rows["spend"] * 100), "data/rows.csv")
    shutil.rmtree(bike.home.state / "copies")
    assert "spend is rescaled, to 100 times" in bike.run("train", "bike").text

    bike.json("promote", "bike", 2)
    runs = [version_entry(bike, number).run_id for number in (1, 2)]
    assert bike.json("prune", "bike", "--keep", 1, "--rollbacks", 0, "--yes")["removed"] == [1]
    kept = [bool(evidence.get(bike.ctx().store, run, kind)) for run in runs for kind in ("holdout", "sample")]
    assert kept == [False, False, True, True]


@pytest.mark.slow
def test_the_report_quotes_no_cell_and_names_no_text_of_a_feature(bike):
    rows = signups(days=30, per_day=100).assign(buyer=lambda frame: [f"zq{row % 3}x" for row in frame["id"]])
    rows.loc[rows["time"] >= "2024-02-29", "plan"] = [f"zq{row}x" for row in range(200)]
    model = {"recipe": "tabular", "target": "spend", "features": ["usage", "plan", "buyer"], "holdout_days": 7}
    checks = [
        {"column": "usage", "max": 1000},
        {"column": "plan", "allowed": ["free", "plus", "team"], "on_failure": "warn"},
    ]
    rows["spend"] += 50 * (rows["plan"] == "free")
    bike.deliver(rows, "data/1.csv")
    bike.pipeline(source={**TIMED, "path": "data/?.csv"}, model=model, checks=checks)
    bike.json("train", "bike", "--date", "2024-02-27")
    bike.run("score", "bike", "--date", "2024-02-29")
    bike.deliver(rows.tail(1).assign(id=-1, usage=LARGEST), "data/2.csv")
    bike.run("ingest", "bike")
    status = bike.run("status", "bike").text
    assert "has new values" in status and "'zq" in status and "7654321" in status

    report = bike.root / "report.html"
    for _ in ("waiting", "acknowledged"):
        bike.json("report", "bike", "--out", report)
        assert markers_in(report) == {}
        assert all(text in report.read_text() for text in ("has new values", "value 3", "ngest halted"))
        bike.run("ack", "bike", "--reason", "seen")


def test_init_copies_no_value_of_a_feature_into_the_pipeline_file(project):
    rows = signups(days=10, per_day=20)[["usage", "tier"]]
    rows = rows.assign(
        buyer=[f"zq{row % 7}x" for row in range(200)], birth_date=[f"zq{row % 9}x 1980" for row in range(200)]
    )
    project.deliver(rows, "data/orders.csv")
    project.json("init", project.root / "data" / "orders.csv", "--target", "tier")
    file = project.root / "pipelines" / "orders.yaml"
    assert markers_in(file) == {}
    assert "buyer" in file.read_text() and "allowed: [high, low, mid]" in file.read_text()
