"""Checks that a version's files are those that training wrote, before any of them is read as a model."""

import hashlib
import json
from pathlib import Path

from lastgood.registry.interface import BrokenVersionError
from lastgood_training.model import METADATA_FILE

# Python and MLflow add these to a model's folder when someone loads it. Workers never read them.
_ADDED_LATER = {"__pycache__", "registered_model_meta"}


def digest_of(folder: Path) -> str:
    """A SHA-256 over the paths and contents of a model's files, apart from those that loading it adds."""
    paths = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
    total = hashlib.sha256()
    for path in paths:
        if _ADDED_LATER.isdisjoint(path.split("/")):
            with (folder / path).open("rb") as file:
                total.update(path.encode(errors="replace") + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def verify(folder: Path, recorded: str | None) -> None:
    """Raise BrokenVersionError unless the files have the recorded digest or, with none recorded, can run no code."""
    if recorded is None and not _is_format_1_without_code(folder):
        raise BrokenVersionError("the store has no digest of its files, so it was not trained with this store")
    if recorded is not None and digest_of(folder) != recorded:
        raise BrokenVersionError("its files are not those that training wrote: they were changed or damaged since")


def _is_format_1_without_code(folder: Path) -> bool:
    """Whether the version is in format 1, which has no digest, and names no user code, so that it is safe to read."""
    try:
        stored = json.loads((folder / METADATA_FILE).read_bytes())
        settings = stored["settings"]
        return bool(
            stored["format"] == 1
            and not (settings.get("code") or settings.get("prepare"))
            and settings.get("recipe", "forecast") in ("forecast", "plain")
            and (settings.get("estimator") or "sklearn.").startswith("sklearn.")
            and ":" not in (settings.get("estimator") or "")
        )
    except (AttributeError, LookupError, OSError, TypeError, ValueError):
        return False
