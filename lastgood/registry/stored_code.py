"""The copy of training and the core that each version carries, and running a version's fits with its own copy.

A recipe can thus change freely: it never has to read what an earlier release fitted.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pandas as pd

from lastgood_core.settings import UnusableRowsError
from lastgood_training.fitting import package_source, source_digest
from lastgood_training.metadata import FORMAT, ModelMetadata
from lastgood_training.model import METADATA_FILE, TrainedModel
from lastgood_training.recipes.base import Predictions, Predictor, Query
from lastgood_training.user_code import SourceImporter, UserCodeError

FOLDER = "code"
_LOADER = """import os
import sys

sys.path.append(os.path.join(os.path.dirname(__file__), "{package}.zip"))
from {package}.pyfunc import load as _load_pyfunc
"""


def write(folder: Path) -> str:
    """Copy the training code into a version's folder, and return the name of its loader for stock MLflow."""
    package = _installed_package()
    (folder / FOLDER).mkdir()
    with zipfile.ZipFile(folder / FOLDER / f"{package}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, source in package_source().items():
            renamed = source.replace(b"lastgood_training", package.encode())
            archive.writestr(f"{package}/{name}", renamed.replace(b"lastgood_core", f"{package}.core".encode()))
    (folder / FOLDER / f"load_{package}.py").write_text(_LOADER.format(package=package))
    return f"load_{package}"


def _installed_package() -> str:
    """The package name for a copy of the installed training code. Its digest keeps it from shadowing any other."""
    return f"lastgood_{source_digest()}"


def load_verified(folder: Path) -> TrainedModel:
    """Read a version that `integrity.verify` has passed. Unless it is in format 1, this may run the code in it."""
    text = (folder / METADATA_FILE).read_bytes()
    stored_format = json.loads(text)["format"]
    if stored_format > FORMAT:
        raise ValueError("it was made by a newer Lastgood")
    if stored_format == 1:
        from lastgood.registry import format_1  # It brings in scikit-learn, which most daily runs do without.

        return format_1.load(folder)
    [archive] = (folder / FOLDER).glob("*.zip")
    if archive.stem == _installed_package():
        return TrainedModel.load(folder)
    with _as_our_errors():
        fits = import_module(f"{_install(archive)}.model").TrainedModel.load(folder).fits
    return TrainedModel(
        ModelMetadata.model_validate_json(text), {shard: _StoredFit(one) for shard, one in fits.items()}
    )


def _install(archive: Path) -> str:
    """Make a version's zipped copy of the training code importable from memory, and return its package name.

    Its folder may then move or go. The name differs from the one that stock MLflow imports, which is not verified.
    """
    package = f"verified_{archive.stem}"
    with zipfile.ZipFile(archive) as files:
        code = {name.partition("/")[2]: files.read(name).decode() for name in files.namelist()}
    SourceImporter(package, {path: text.replace(archive.stem, package) for path, text in code.items()}).install()
    return package


@dataclass(frozen=True)
class _StoredFit:
    """Wraps a fit that runs a version's own code, so that its results and errors have the installed types."""

    fit: Predictor

    @property
    def lookback_days(self) -> int:
        return self.fit.lookback_days

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        with _as_our_errors():
            return Predictions(**vars(self.fit.predict(rows, query)))


@contextmanager
def _as_our_errors() -> Iterator[None]:
    """Re-raise the errors of a version's own copy of the code as the installed classes, which callers catch."""
    try:
        yield
    except ValueError as error:
        names = {kind.__name__ for kind in type(error).__mro__}
        for ours in (UserCodeError, UnusableRowsError):
            if ours.__name__ in names:
                raise ours(str(error)) from error.__cause__
        raise
