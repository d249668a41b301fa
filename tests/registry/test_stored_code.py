"""A version's fits run the code that was stored with them, once their files are verified."""

import inspect
import json
import shutil
from dataclasses import MISSING, fields, replace
from datetime import date

import pytest

from lastgood.registry import model_files
from lastgood.registry.copies import Copies
from lastgood.registry.integrity import digest_of
from lastgood.registry.interface import BrokenVersionError
from lastgood.store.versions.version_records import VersionRef
from lastgood_training import fitting
from lastgood_training.candidate import train
from lastgood_training.recipes.base import Predictions, Predictor, Query
from lastgood_training.user_code import UserCodeError
from tests.support.simulated import SETTINGS, city, forecast

ROWS, DAY = city(days=42, step="D"), date(2024, 2, 12)
ALWAYS_SEVEN = """
from pathlib import Path
from lastgood_training.user_code import UserCodeError
Path({marker!r}).touch()

def predict(self, rows, query):
    if (rows["rides"] < 0).any():
        raise UserCodeError("No ride is negative.")
    return Predictions(np.full(len(query), 7.0), np.ones(len(query), dtype=bool), [np.ones(len(query))] * 2)

NaiveModel.predict = predict
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A version from a release whose recipe always says 7. Importing that recipe leaves the file `ran`."""
    source, candidate = fitting.package_source(), train(ROWS, replace(SETTINGS, recipe="naive", holdout_days=7))
    changed = source["recipes/naive.py"] + ALWAYS_SEVEN.format(marker=str(tmp_path / "ran")).encode()
    with monkeypatch.context() as earlier_release:
        earlier_release.setitem(source, "recipes/naive.py", changed)
        model_files.save(candidate, tmp_path / "model")
    return tmp_path / "model"


def fetched(folder, digest):
    copies = Copies(folder.parent / "copies", lambda ref: digest)
    return copies.fetch(VersionRef(1, "run"), lambda into: shutil.copytree(folder, f"{into}/model"))


def test_a_version_predicts_with_its_own_recipe_even_after_its_files_are_gone(folder):
    model = fetched(folder, digest_of(folder))
    shutil.rmtree(folder.parent / "copies")
    assert forecast(model, ROWS, DAY, DAY)["prediction"].tolist() == [7]
    with pytest.raises(UserCodeError, match="No ride is negative"):
        forecast(model, ROWS.assign(rides=-1.0), DAY, DAY)


@pytest.mark.parametrize(("digest", "claimed_format"), [("another", 3), (None, 3), (None, 2), (None, 1)])
def test_code_that_the_store_does_not_vouch_for_never_runs(folder, digest, claimed_format):
    description = json.loads((folder / "description.json").read_text())
    description["settings"]["recipe"] = "forecast" if claimed_format == 1 else "naive"
    (folder / "description.json").write_text(json.dumps(description | {"format": claimed_format}))
    with pytest.raises(BrokenVersionError):
        fetched(folder, digest)
    assert not (folder.parent / "ran").exists()


def test_the_interface_is_still_one_that_every_released_copy_answers():
    def required(kind):
        return {one.name for one in fields(kind) if one.default is MISSING and one.default_factory is MISSING}

    asked = {"names", "series", "minutes", "rows", "known_before", "leads"}
    assert required(Query) == asked
    assert {one.name for one in fields(Query)} >= {*asked, "without_features"}
    assert required(Predictions) == {"values", "with_features"}
    assert {one.name for one in fields(Predictions)} >= {"difficulty", "classes", "mean", "leads", "quantiles"}
    assert {name for name in vars(Predictor) if not name.startswith("_")} == {"lookback_days", "predict"}
    assert list(inspect.signature(Predictor.predict).parameters) == ["self", "rows", "query"]
