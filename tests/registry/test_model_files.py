"""Every estimator that a pipeline may name loads, and nothing else does."""

import inspect
import io
import json
import pkgutil
import zipfile
from importlib.metadata import version

import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge
from sklearn.utils import all_estimators

from lastgood.registry import model_files
from lastgood.registry.trusted_types import TRUSTED_TYPES
from training.errors import UnusableRowsError
from training.model import Description, Feature, Model
from training.plain import fit_plain
from training.settings import Settings

INPUTS = np.column_stack([np.random.default_rng(0).random((45, 2)), np.arange(45) % 2])
FEATURES = [Feature(name="a", usual=0), Feature(name="b", usual=0), Feature(name="c", usual=0, categories=["x", "y"])]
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
                estimator = fit_plain(INPUTS, np.arange(45) % 3 + 1, FEATURES, settings)
                fitted[f"{name} {params}"] = estimator, estimator.predict(INPUTS)
            except (AttributeError, TypeError, ValueError, UnusableRowsError):  # It wraps another, or needs other data.
                assert not params
    assert len(fitted) > 70
    loaded = model_files.unpack(model_files.pack({name: one for name, (one, _) in fitted.items()}))
    for name, (_, predicted) in fitted.items():
        assert loaded[name].predict(INPUTS) == pytest.approx(predicted, nan_ok=True), name


def test_each_trusted_name_is_a_class_defined_under_that_name():
    for name in TRUSTED_TYPES:
        found = pkgutil.resolve_name(name)
        assert (inspect.isclass(found), f"{found.__module__}.{found.__name__}") == (True, name)


def renamed(content, module, name):
    """The file, with its one object said to be another."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(changed, "w") as copy:
        schema = json.loads(archive.read("schema.json"))
        schema["content"]["one"] |= {"__module__": module, "__class__": name}
        copy.writestr("schema.json", json.dumps(schema))
    return changed.getvalue()


@pytest.mark.parametrize(("module", "name"), [("sklearn.base", "defaultdict"), ("sklearn.pipeline", "deepcopy")])
def test_a_name_that_a_scikit_learn_module_only_imports_is_not_trusted(module, name):
    with pytest.raises(TypeError, match="Untrusted"):
        model_files.unpack(renamed(model_files.pack({"one": Ridge()}), module, name))


def test_a_version_that_another_scikit_learn_saved_says_so_when_it_does_not_load(tmp_path):
    model_files.write(Model(Description(settings=Settings(target="y")), {"one": Ridge()}), tmp_path)
    requirements, file = tmp_path / "requirements.txt", tmp_path / model_files.ESTIMATORS
    requirements.write_text("numpy==2.0\nscikit-learn==1.2.0\n")
    assert isinstance(model_files.read(tmp_path).estimators["one"], Ridge)

    file.write_bytes(renamed(file.read_bytes(), "sklearn.linear_model._moved", "Ridge"))
    with pytest.raises(model_files.LibraryMismatchError, match=rf"1\.2\.0.*{version('scikit-learn')}.*retrain"):
        model_files.read(tmp_path)

    requirements.write_text(f"scikit-learn=={version('scikit-learn')}\n")
    with pytest.raises(TypeError, match="Untrusted"):
        model_files.read(tmp_path)
