"""Another package adds a recipe by an entry point."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lastgood_core.catalog import spec_of
from tests.support.homes import RIDES_SOURCE
from tests.support.registry import version_entry

SPEC = """
from lastgood_core.catalog import RecipeSpec

SPEC = RecipeSpec(problems={"forecast": "hourly_means.recipe:RECIPE"}, features_only=True)
"""
RECIPE = """
import json
import numpy as np
from lastgood_training.recipes.base import Predictions

class Means:
    lookback_days = 0

    def __init__(self, means):
        self.means = means

    def predict(self, rows, query):
        return Predictions(np.array(self.means)[query.minutes // 60 % 24], np.ones(len(query), dtype=bool))

    def save(self):
        return {"means.json": json.dumps(self.means).encode()}

class Recipe:
    refits = True
    libraries = ()

    def check(self, settings):
        pass

    def fit(self, rows, settings):
        return Means(rows.groupby("hr")[settings.target].mean().tolist())

    def load(self, files, settings):
        return Means(json.loads(files["means.json"]))

RECIPE = Recipe()
"""
STOCK_MLFLOW = """
import sys
import mlflow.pyfunc, pandas as pd

rows = pd.DataFrame({"time": pd.date_range("2024-03-11", periods=24, freq="h"), "hr": range(24)})
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(rows)["prediction"].tolist())
"""
MODEL = {"target": "cnt", "features": ["hr"], "recipe": "means", "holdout_days": 14}


def install(site, distribution="hourly_means", entry="hourly_means:SPEC"):
    """The files that pip would leave."""
    files = {
        "hourly_means/__init__.py": SPEC,
        "hourly_means/recipe.py": RECIPE,
        f"{distribution}-1.2.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.2\n",
        f"{distribution}-1.2.dist-info/entry_points.txt": f"[lastgood.recipes]\nmeans = {entry}\n",
    }
    for path, text in files.items():
        (site / path).parent.mkdir(exist_ok=True)
        (site / path).write_text(text)


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    monkeypatch.syspath_prepend(folder)
    yield folder
    spec_of.cache_clear()
    for module in ("hourly_means", "hourly_means.recipe"):
        sys.modules.pop(module, None)


@pytest.mark.slow
def test_a_packages_recipe_is_trained_pinned_and_served_by_workers_and_stock_mlflow(bike, site):
    install(site)
    bike.pipeline(source=RIDES_SOURCE, model=MODEL)
    assert bike.json("train", "bike", "--date", "2024-03-10")["outcome"] == "promoted"
    bike.json("forecast", "bike", "--date", "2024-03-11")
    means = pytest.approx(bike.export("data").query("time < '2024-03-10'").groupby("hr")["cnt"].mean().tolist())
    assert bike.export("forecasts")["prediction"].tolist() == means

    folder = Path(version_entry(bike, 1).source)
    assert "hourly_means==1.2\n" in (folder / "requirements.txt").read_text()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))}
    assert json.loads(subprocess.check_output([sys.executable, "-c", STOCK_MLFLOW, folder], env=environment)) == means


def test_the_class_in_the_manual_trains_and_an_instance_of_it_is_refused(bike, site):
    manual = (Path(__file__).parents[2] / "docs/own-model.md").read_text()
    install(site)
    for path, text in re.findall(r"# (hourly_means/\S+)\n(.*?)```", manual, re.DOTALL):
        (site / path).write_text(text)
    bike.pipeline(source=RIDES_SOURCE, model=MODEL, gate=False)
    bike.json("train", "bike", "--date", "2024-03-10")
    bike.json("forecast", "bike", "--date", "2024-03-10")
    means = bike.export("data").query("time < '2024-03-10'").groupby("hr")["cnt"].mean().tolist()
    assert bike.export("forecasts")["prediction"].tolist() == pytest.approx(means)
    assert "cloudpickle==" in (Path(version_entry(bike, 1).source) / "requirements.txt").read_text()

    module = sys.modules["hourly_means.recipe"]
    module.Means = module.Means()
    assert "recipe:Means must be a class with `fit` and `predict`" in bike.run("train", "bike").text


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"recipe": "meens"}, "pretrained, means, or file.py:Class. Did you mean `means`?"),
        ({"features": []}, "The `means` recipe learns from `model.features` alone"),
        ({"estimator": "sklearn.linear_model.Ridge"}, "`estimator` does not go with `recipe: means`"),
        ({"task": "classification"}, "not `recipe: means`"),
    ],
)
def test_a_file_is_checked_against_what_the_package_declares_without_importing_its_recipe(project, site, change, said):
    install(site)
    project.pipeline(source=RIDES_SOURCE, model=MODEL | change)
    assert said in project.run("train", "bike").text
    assert "hourly_means.recipe" not in sys.modules


def test_a_broken_package_and_two_with_one_name_are_named(project, site):
    project.pipeline(source=RIDES_SOURCE, model=MODEL)
    install(site, entry="hourly_means:MISSING")
    assert "the package hourly_means gives no RecipeSpec for `means`" in project.run("train", "bike").text
    install(site, distribution="rival")
    assert "hourly_means and rival each add a recipe `means`" in project.run("train", "bike").text
