"""A model on disk: stock scikit-learn estimators in skops, and a JSON description with a format number."""

import json
import re
import warnings
import zipfile
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

from lastgood.registry.interface import BrokenVersionError
from lastgood.registry.trusted_types import TRUSTED_TYPES
from training.model import Description, Model

DESCRIPTION = "description.json"
ESTIMATORS = "estimators.skops"
FORMAT = 1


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
    objects: dict[str, Any] = skops_io().loads(content, list(TRUSTED_TYPES))
    return objects


def write(model: Model, folder: Path) -> None:
    (folder / DESCRIPTION).write_text(model.description.model_dump_json(indent=1), encoding="utf-8")
    (folder / ESTIMATORS).write_bytes(pack(model.estimators))


def read(folder: Path) -> Model:
    text = (folder / DESCRIPTION).read_bytes()
    if json.loads(text)["format"] > FORMAT:
        raise ValueError("it was made by a newer Lastgood")
    description, content = Description.model_validate_json(text), (folder / ESTIMATORS).read_bytes()
    try:
        return Model(description, unpack(content))
    except zipfile.BadZipFile:
        raise
    except Exception as error:
        # Classes that moved or changed between releases fail in any number of ways.
        saved, installed = _saved_with(folder), version("scikit-learn")
        if saved in (None, installed):
            raise
        raise LibraryMismatchError(
            f"it was saved with scikit-learn {saved}, and {installed} is installed. "
            f"Install scikit-learn=={saved} again, or retrain"
        ) from error


def _saved_with(folder: Path) -> str | None:
    """The release of scikit-learn that the version's requirements name."""
    file = folder / "requirements.txt"
    pinned = re.search(r"(?m)^scikit-learn==(\S+)", file.read_text(errors="replace")) if file.is_file() else None
    return pinned[1] if pinned else None
