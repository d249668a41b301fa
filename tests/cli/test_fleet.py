"""Commands on all of a home's pipelines, several trials in one call, and the example workflow that uses both."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides

pytestmark = pytest.mark.slow
WORKFLOW = Path(__file__).parents[2] / "examples/ci/pipelines.yml"
DAY = ("--date", "2024-03-24")
COUNTING = """\
from sklearn.tree import DecisionTreeRegressor

class Tree(DecisionTreeRegressor):
    def fit(self, rows, target):
        with open({file!r}, "a") as fits:
            print(self.max_depth, file=fits)
        return super().fit(rows, target)

def make(max_depth):
    return Tree(max_depth=max_depth, random_state=0)
"""


def test_one_failure_stops_no_other_and_status_puts_the_worst_first(bike):
    (bike.root / "pipelines/a_broken.yaml").write_text("sorce: 3\n")
    (bike.root / "pipelines/quits.py").write_text("def make(**params): raise SystemExit(3)\n")
    bike.pipeline("b_quits", source=RIDES_SOURCE, model=QUICK_MODEL | {"estimator": "quits.py:make"})
    bike.pipeline("z_lost", source=RIDES_SOURCE | {"path": "gone.csv"}, model=QUICK_MODEL)
    bike.pipeline("a_table", source=RIDES_SOURCE)
    for command, day in (("train", "2024-03-24"), ("score", "2024-03-25")):
        outcome = bike.run("--json", command, "--all", "--date", day)
        assert (outcome.code, outcome.json["failed"]) == (1, ["a_broken", "b_quits", "z_lost"])
        assert [one["version"] for one in outcome.json["pipelines"] if not one["failed"]] == [1]
    lines = bike.run("status").out.splitlines()
    names = [line.split()[0] for line in lines]
    # Its last scored day is long past, so bike is overdue.
    assert names == ["a_broken", "bike", "z_lost", "b_quits", "a_table"]
    assert "version 1" in lines[names.index("bike")]
    assert [bike.run("train", *words).code for words in ([], ["bike", "--all"])] == [2, 2]


def test_several_trials_fit_the_baseline_once_and_a_version_is_not_fitted_again(bike, tmp_path):
    fits = tmp_path / "fits"
    (bike.root / "pipelines/tree.py").write_text(COUNTING.format(file=str(fits)))
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | {"estimator": "tree.py:make", "params": {"max_depth": 9}})
    call = ("try", "bike", *DAY, "--trial", "params.max_depth=1", "--trial", "params.max_depth=2; features=[hr, temp]")
    afresh = bike.json(*call)
    assert fits.read_text().split() == ["9", "1", "2"]
    bike.json("train", "bike", *DAY)
    fits.unlink()
    again = bike.json(*call)
    assert fits.read_text().split() == ["1", "2"]
    figures = [[(one["holdout"], one["difference"]) for one in run["trials"]] for run in (afresh, again)]
    assert figures[0] == figures[1]
    assert [one["passes_gate"] for one in again["trials"]] == [True, False, False]


def test_a_trial_gets_the_checks_that_its_retrain_then_gets(bike):
    bike.deliver(rides("2024-02-01", stations=["north", "south"]))
    source, model = RIDES_SOURCE | {"series": "station"}, {"target": "cnt", "horizon": "2d", "holdout_days": 14}
    bike.pipeline(source=source, model=model | {"features": ["temp"]})
    bike.json("train", "bike", *DAY)
    tried = bike.json("try", "bike", *DAY, "--set", "features=[]")["trials"][1]["checks"]
    bike.pipeline(source=source, model=model)
    assert "both fitted before it" in str(tried)
    assert tried == bike.json("train", "bike", *DAY)["checks"][1:]


def test_the_example_workflow_shows_what_a_pull_request_changes(bike, empty_registry, tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *identity, *words], cwd=bike.root, check=True, capture_output=True, text=True)

    workflow = yaml.safe_load(WORKFLOW.read_text())
    shutil.copy(empty_registry, bike.home.in_environment(workflow["env"]["LASTGOOD_ENV"]).state / "mlflow.db")
    bike.pipeline("cars", source=RIDES_SOURCE, model=QUICK_MODEL)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL | {"features": ["temp"]})
    for words in (["init"], ["add", "."], ["commit", "-m", "base"]):
        git(*words)
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    runner |= {"BASE": git("rev-parse", "HEAD").stdout.strip(), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    for step in workflow["jobs"]["check"]["steps"]:
        if "lastgood" in step.get("run", ""):
            shell = ["bash", "-eo", "pipefail", "-c", step["run"]]
            subprocess.run(shell, cwd=bike.root, env=os.environ | workflow["env"] | runner, check=True)
    summary = (tmp_path / "summary").read_text()
    assert "clearly better" in summary
    assert "Best: file." in summary
    assert "cars is as in the base" in summary
