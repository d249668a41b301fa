"""A model on disk: stock scikit-learn estimators in skops, and a JSON description with a format number."""

import json
import warnings
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

from training.model import Description, Model

DESCRIPTION = "description.json"
ESTIMATORS = "estimators.skops"
FORMAT = 1
# Decided here, never by the file: a list of trusted types that travels with a model protects nobody.
TRUSTED_TYPES = ("sklearn.", "numpy.dtype")


def skops_io() -> ModuleType:
    """skops looks through all of SciPy and scikit-learn on import, which sets off their deprecation warnings."""
    with warnings.catch_warnings(action="ignore"):
        import skops.io

    module: ModuleType = skops.io
    return module


def dump_estimators(estimators: dict[str, Any], file: Path) -> None:
    skops_io().dump(estimators, file, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def load_estimators(file: Path) -> dict[str, Any]:
    # The types are read from the schema directly, as get_untrusted_types would take as long as the load itself.
    with zipfile.ZipFile(file) as archive:
        types = set()
        json.loads(archive.read("schema.json"), object_hook=lambda node: types.add(_type_name(node)))
    trusted = [name for name in types if name.startswith(TRUSTED_TYPES)]
    estimators: dict[str, Any] = skops_io().load(file, trusted=trusted)
    return estimators


def _type_name(node: dict[str, Any]) -> str:
    return f"{node.get('__module__')}.{node.get('__class__')}"


def write(model: Model, folder: Path) -> None:
    (folder / DESCRIPTION).write_text(model.description.model_dump_json(indent=1), encoding="utf-8")
    dump_estimators(model.estimators, folder / ESTIMATORS)


def read(folder: Path) -> Model:
    text = (folder / DESCRIPTION).read_bytes()
    if json.loads(text)["format"] > FORMAT:
        raise ValueError("it was made by a newer Lastgood")
    return Model(Description.model_validate_json(text), load_estimators(folder / ESTIMATORS))
