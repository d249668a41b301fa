"""A model on disk: stock scikit-learn estimators in skops, and a JSON description with a format number."""

import io
import json
import warnings
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

from lastgood.registry.interface import BrokenVersionError
from training.model import Description, Model

DESCRIPTION = "description.json"
ESTIMATORS = "estimators.skops"
FORMAT = 1
# Decided here, never by the file: a list of trusted types that travels with a model protects nobody.
TRUSTED_TYPES = ("sklearn.", "numpy.dtype")


class LibraryMismatchError(BrokenVersionError):
    """The version does not load with the installed scikit-learn, and was saved by another. Its files may be sound."""


def skops_io() -> ModuleType:
    """skops looks through all of SciPy and scikit-learn on import, which sets off their deprecation warnings."""
    with warnings.catch_warnings(action="ignore"):
        import skops.io

    module: ModuleType = skops.io
    return module


def pack(objects: dict[str, Any]) -> bytes:
    content: bytes = skops_io().dumps(objects, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
    return content


def unpack(content: bytes) -> dict[str, Any]:
    # The types are read from the schema directly, as get_untrusted_types would take as long as the load itself.
    types: set[str] = set()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        json.loads(archive.read("schema.json"), object_hook=lambda node: types.add(_type_name(node)))
    objects: dict[str, Any] = skops_io().loads(content, [name for name in types if name.startswith(TRUSTED_TYPES)])
    return objects


def _type_name(node: dict[str, Any]) -> str:
    return f"{node.get('__module__')}.{node.get('__class__')}"


def write(model: Model, folder: Path) -> None:
    (folder / DESCRIPTION).write_text(model.description.model_dump_json(indent=1), encoding="utf-8")
    (folder / ESTIMATORS).write_bytes(pack(model.estimators))


def read(folder: Path) -> Model:
    text = (folder / DESCRIPTION).read_bytes()
    if json.loads(text)["format"] > FORMAT:
        raise ValueError("it was made by a newer Lastgood")
    return Model(Description.model_validate_json(text), unpack((folder / ESTIMATORS).read_bytes()))
