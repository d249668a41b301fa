"""Every estimator that a pipeline may name loads, and nothing else does."""

import inspect
import io
import json
import pkgutil
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge
from sklearn.utils import all_estimators

from lastgood.registry.integrity import digest_of
from lastgood.store.versions import digests
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.recipes import skops_files
from lastgood_training.recipes.estimators import Estimator
from lastgood_training.recipes.skops_files import TRUSTED_TYPES
from tests.support.registry import sunday, train, version_entry

INPUTS = pd.DataFrame(np.random.default_rng(0).random((45, 2)), columns=["a", "b"]).assign(c=np.resize(["x", "y"], 45))
WITH_PARAMS = {
    "KNeighborsRegressor": [{"p": 3}, {"algorithm": "ball_tree", "metric": "canberra"}],
    "MLPRegressor": [{"solver": "sgd"}],
    "TweedieRegressor": [{"power": 1.5}],
    "CalibratedClassifierCV": [{"method": "temperature"}, {"method": "isotonic"}],
    "HistGradientBoostingRegressor": [{"loss": "poisson", "early_stopping": True}],
}


@pytest.mark.filterwarnings("ignore")
def test_every_estimator_that_can_be_fitted_loads_and_predicts_the_same():
    fitted = {}
    for name, kind in all_estimators(["regressor", "classifier"]):
        takes = inspect.signature(kind).parameters
        quick = {param: 2 for param in ("n_estimators", "max_iter") if param in takes}
        for params in [{}, *WITH_PARAMS.get(name, [])]:
            try:
                task = "classification" if is_classifier(kind()) else "regression"
                settings = Settings(
                    target="y", task=task, estimator=f"{kind.__module__}.{name}", params={**quick, **params}
                )
                estimator = Estimator.fit(INPUTS, pd.Series(np.arange(45) % 3 + 1), settings)
                fitted[f"{name} {params}"] = estimator, estimator.predict(INPUTS)
            except (AttributeError, TypeError, ValueError, UnusableRowsError):  # It wraps another, or needs other data.
                assert not params
    assert len(fitted) > 70
    loaded = skops_files.loads(skops_files.dumps({name: one.fitted for name, (one, _) in fitted.items()}))
    for name, (estimator, predicted) in fitted.items():
        assert replace(estimator, fitted=loaded[name]).predict(INPUTS) == pytest.approx(predicted, nan_ok=True), name


def test_each_trusted_name_is_a_class_defined_under_that_name():
    for name in TRUSTED_TYPES:
        found = pkgutil.resolve_name(name)
        assert (inspect.isclass(found), f"{found.__module__}.{found.__name__}") == (True, name)


def renamed(content, module, name):
    """The file, with its one object said to be another."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(changed, "w") as copy:
        schema = json.loads(archive.read("schema.json"))
        schema["content"]["plain"] |= {"__module__": module, "__class__": name}
        copy.writestr("schema.json", json.dumps(schema))
    return changed.getvalue()


@pytest.mark.parametrize(("module", "name"), [("sklearn.base", "defaultdict"), ("sklearn.pipeline", "deepcopy")])
def test_a_name_that_a_scikit_learn_module_only_imports_is_not_trusted(module, name):
    with pytest.raises(TypeError, match="Untrusted"):
        skops_files.loads(renamed(skops_files.dumps({"plain": Ridge()}), module, name))


@pytest.mark.parametrize("saved_with", ["1.2.0", version("scikit-learn")])
def test_a_version_that_another_scikit_learn_saved_says_so_and_keeps_its_copy(bike, saved_with):
    train(bike, 1)
    [copy] = (bike.home.state / "copies" / "bike").iterdir()
    for folder in (copy, Path(version_entry(bike, 1).source)):
        (folder / "requirements.txt").write_text(f"scikit-learn=={saved_with}\n")
        file = folder / skops_files.FILE
        file.write_bytes(renamed(file.read_bytes(), "sklearn.pipeline._moved", "Pipeline"))
    digests.put(bike.ctx().store, version_entry(bike, 1).run_id, digest_of(copy))  # As if training had written that.

    outcome = bike.run("score", "bike", "--date", sunday(1))
    upgraded = saved_with == "1.2.0"
    assert outcome.code == 1
    assert ("Install scikit-learn==1.2.0 again, or retrain" in outcome.err, copy.exists()) == (upgraded, upgraded)
