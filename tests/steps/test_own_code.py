"""A version keeps the user's code, and is loaded only as training wrote it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lastgood.registry.integrity import verify
from lastgood.registry.interface import BrokenVersionError
from lastgood.steps.versions import from_anywhere, lookup
from lastgood_training.pyfunc import predict_given
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import aliases, client, sunday, train, version_entry

RECIPE = """import yaml

class Yesterday:
    def fit(self, history):
        print("fitting")

    def predict(self, history, future):
        from tuning import OFFSET
        return history["cnt"].tail(168).to_numpy()[: len(future)] + OFFSET
"""
ASKED = rides().assign(cnt=lambda rows: rows["cnt"].mask(rows["time"] >= "2024-03-31"))
WEEK_AGO = rides()["cnt"].to_numpy()[-192:-168]


def write(project, **files):
    for name, text in files.items():
        (project.home.pipelines / f"{name}.py").write_text(text)


@pytest.fixture
def own(bike):
    model = {"target": "cnt", "recipe": "mine.py:Yesterday", "holdout_days": 7}
    bike.pipeline(source=RIDES_SOURCE, model=model, gate=False)
    write(bike, mine=RECIPE, tuning="OFFSET = 1\n")
    return bike


def loaded(project, version):
    ctx = project.ctx()
    return from_anywhere(ctx, lookup(ctx, version)).model


def test_each_version_runs_its_own_code_after_the_files_are_gone(own):
    train(own, 1)
    write(own, tuning="OFFSET = 2\n")
    assert train(own, 1)["version"] == 2
    for file in own.home.pipelines.glob("*.py"):
        file.unlink()
    models = {offset: loaded(own, offset) for offset in (1, 2)}
    for offset, model in models.items():
        assert (predict_given(model, ASKED)["prediction"] == WEEK_AGO + offset).all()
    assert [
        own.run(*call).code for call in (["status"], ["rollback", "bike"], ["forecast", "bike", "--date", sunday(1)])
    ] == [0] * 3
    assert (own.export("forecasts")["prediction"].to_numpy() == rides()["cnt"][34 * 24 : 35 * 24] + 1).all()
    failed = own.run("train", "bike", "--date", sunday(2))
    assert (failed.code, "pipelines/mine.py" in failed.err) == (1, True)


@pytest.mark.parametrize("text", ["\nOFFSET = 1 / 0\n", "\nOFFSET = = 1\n"])
def test_an_error_names_its_file_and_line_and_production_stays(own, text):
    train(own, 1)
    write(own, tuning=text)
    failed = own.run("train", "bike", "--date", sunday(2))
    assert (failed.code, "tuning.py, line 2" in failed.err, aliases(own)) == (1, True, {"production": 1})


def test_a_run_records_its_commit_data_and_libraries(own):
    git = ["git", "-C", own.root, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["commit", "-qm", "first", "--allow-empty"]):
        subprocess.run([*git, *command], check=True)
    train(own, 1)
    entry = version_entry(own, 1)
    run = client(own).get_run(entry.run_id)
    assert (
        run.data.tags["mlflow.source.git.commit"]
        == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    )
    assert run.data.params["data_digest"].startswith(run.inputs.dataset_inputs[0].dataset.digest)
    assert f"pyyaml=={run.data.tags['library.pyyaml']}\n" in Path(entry.source, "requirements.txt").read_text()
    assert (Path(entry.source, "user_code/mine.py").read_text(), "code" in run.data.params) == (RECIPE, False)


def test_changed_files_are_not_loaded_from_the_registry_or_from_a_copy(own, tmp_path):
    train(own, 1)
    client(own).copy_model_version("models:/bike/1", "bike")
    assert loaded(own, 2).metadata.settings.recipe == "mine.py:Yesterday"
    mark = tmp_path / "ran"
    for folder in (*(own.home.state / "copies" / "bike").iterdir(), Path(version_entry(own, 1).source)):
        stored = json.loads((folder / "description.json").read_text())
        stored["settings"]["code"]["mine.py"] += f"open({str(mark)!r}, 'w')\n"
        (folder / "description.json").write_text(json.dumps(stored))
    with pytest.raises(BrokenVersionError, match="not those that training wrote"):
        loaded(own, 1)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("format", "settings"),
    [(2, {}), (1, {"code": {"a.py": ""}}), (1, {"estimator": "xgboost.XGBRegressor"}), (1, {"recipe": "pretrained"})],
)
def test_without_a_digest_only_format_1_without_code_is_read(tmp_path, format, settings):
    file = tmp_path / "description.json"
    file.write_text(json.dumps({"format": 1, "settings": {"estimator": "sklearn.svm.SVR"}}))
    verify(tmp_path, None)
    file.write_text(json.dumps({"format": format, "settings": settings}))
    with pytest.raises(BrokenVersionError, match="no digest"):
        verify(tmp_path, None)


def test_a_library_that_is_gone_is_named_with_its_release(own, tmp_path, monkeypatch):
    site = tmp_path / "site"
    (site / "acme-1.5.dist-info").mkdir(parents=True)
    (site / "acme-1.5.dist-info/METADATA").write_text("Name: acme\nVersion: 1.5\n")
    (site / "acme.py").write_text("")
    monkeypatch.syspath_prepend(site)
    write(own, mine="import acme\n" + RECIPE)
    train(own, 1)
    shutil.rmtree(site)
    for name in [name for name in sys.modules if name.startswith(("acme", "lastgood_user_"))]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(BrokenVersionError, match=r"acme 1\.5, and none is installed\. Install acme==1\.5"):
        loaded(own, 1)


STOCK_MLFLOW = """
import sys
sys.modules.update(dict.fromkeys(["lastgood", "lastgood_core", "lastgood_training"]))  # Imports fail.
import mlflow.pyfunc, pandas as pd
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.read_csv(sys.stdin))["prediction"].tolist())
"""


def test_stock_mlflow_serves_own_features_and_another_librarys_estimator(bike):
    model = QUICK_MODEL | {"estimator": "xgboost.XGBRegressor", "params": {"n_estimators": 10}, "prepare": "f.py:add"}
    bike.pipeline(source=RIDES_SOURCE, model=model)
    write(bike, f="def add(rows):\n    return rows.assign(week_ago=rows['cnt'].shift(168))\n")
    train(bike, 1)
    source = version_entry(bike, 1).source
    output = subprocess.check_output([sys.executable, "-c", STOCK_MLFLOW, source], input=ASKED.to_csv(), text=True)
    assert json.loads(output) == predict_given(loaded(bike, 1), ASKED)["prediction"].tolist()
    assert "xgboost" in Path(source, "requirements.txt").read_text()
    assert bike.ctx().registry.load(lookup(bike.ctx(), 1))  # What MLflow leaves in the folder does no harm.


def test_the_mlforecast_example_beats_seasonal_naive_and_forecasts(bike):
    example = Path(__file__).parents[2] / "examples" / "mlforecast"
    shutil.copy(example / "lags.py", bike.home.pipelines)
    shutil.copy(example / "demand.yaml", bike.home.pipelines / "bike.yaml")
    assert train(bike, 7)["promoted"]
    metrics = loaded(bike, 1).metadata.metrics
    assert metrics["holdout_mae"] < metrics["naive_mae"]
    bike.json("forecast", "bike", "--date", sunday(7))
    assert len(bike.export("forecasts")) == 24


def test_a_pretrained_model_forecasts_from_six_days_and_keeps_its_revision(bike):
    bike.deliver(rides(last="2024-01-12"))
    bike.pipeline(
        source=RIDES_SOURCE, model={"target": "cnt", "features": ["temp"], "recipe": "pretrained", "quantiles": [0.1]}
    )
    assert bike.json("train", "bike", "--date", "2024-01-07")["version"] == 1
    revision = json.loads(Path(version_entry(bike, 1).source, "pretrained.json").read_text())["revision"]
    assert len(revision) == 40
    actual = rides(last="2024-01-12").tail(24)["cnt"]
    asked = rides(last="2024-01-12").assign(cnt=lambda rows: rows["cnt"].mask(rows["time"] >= "2024-01-12"))
    predicted = predict_given(loaded(bike, 1), asked)
    assert (predicted["prediction"] - actual).abs().mean() < 0.4 * (actual - actual.median()).abs().mean()
    assert (predicted["q10"] <= predicted["prediction"]).all()
