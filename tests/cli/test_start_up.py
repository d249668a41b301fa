import subprocess
import sys

from tests.support.homes import RIDES_SOURCE

SCORE = """
import sys
from lastgood.cli.main import main

try:
    main()
finally:
    print(*sys.modules)
"""


def test_scoring_imports_nothing_that_only_training_or_parsing_needs(bike):
    bike.json("train", "bike", "--date", "2024-03-03")
    command = [sys.executable, "-c", SCORE, "--home", bike.root, "score", "bike", "--date", "2024-03-04"]
    printed = subprocess.check_output(command, text=True)
    assert "2024-03-04: " in printed
    unused = {"matplotlib", "duckdb", "airflow", "lastgood.ingest.phases", "lastgood_training.gate"}
    assert unused.isdisjoint(printed.split())


OWN_ESTIMATOR_AFTER_THE_RECIPE = """
import sys
from lastgood.cli.start_up import import_recipe
from lastgood.home import Home
from lastgood.pipeline.load import load

import_recipe(load(Home.find(sys.argv[1]), "bike"))
print("lastgood_training.recipes.forecast.model" in sys.modules, "scipy.stats" in sys.modules)
import lightgbm

print(lightgbm.LGBMRegressor(verbose=-1).fit([[1], [2]], [4, 6]).score([[1], [2]], [4, 6]))
"""


def test_the_default_recipe_starts_without_scikit_learn_and_users_code_still_gets_all_of_lightgbm(project):
    project.pipeline(source=RIDES_SOURCE, model={"target": "rides"})
    printed = subprocess.check_output([sys.executable, "-c", OWN_ESTIMATOR_AFTER_THE_RECIPE, project.root], text=True)
    assert printed.split() == ["True", "False", "0.0"]
