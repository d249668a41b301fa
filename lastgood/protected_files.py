"""Finds out whether writing a file would overwrite, or add to, anything that Lastgood reads."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path
from typing import Any

from lastgood.errors import LastgoodError, UsageError
from lastgood.home import STATE, Home
from lastgood.pipeline import layers
from lastgood.pipeline.file import expand
from lastgood.pipeline.load import pipeline_files
from lastgood.sources.delivery import READABLE


def refuse(place: str, use: str | None) -> None:
    """Raise LastgoodError if `use` is set. It describes the input that writing an output to `place` would change."""
    if use:
        raise LastgoodError(f"Writing {place} would change {use}. Name a place that Lastgood does not read.")


def use_of(home: Home, file: Path, *, as_database: bool = False) -> str | None:
    """A description of the input that writing this file would change, such as a source. None if it is free to write.

    `as_database` is for adding a table to a SQLite file, which harms no source that reads another table there.
    """
    for use, path in _inputs(home, with_databases=not as_database):
        if not path.startswith("s3://") and _covers(home.root, path, file):
            return use
    return None


def use_of_object(home: Home, address: str) -> str | None:
    """A description of the input that writing this S3 object would change, such as a source. None if there is none."""
    for use, path in _inputs(home):
        rest = address.removeprefix(path)
        under = rest != address and (path.endswith("/") or rest.startswith("/") or "/" not in rest)
        if path.startswith("s3://") and (under or fnmatchcase(address, path)):
            return use
    return None


def _inputs(home: Home, *, with_databases: bool = True) -> Iterator[tuple[str, str]]:
    """Yield a description and a path for each file, folder or glob that Lastgood reads, which no output may change."""
    for name, files in pipeline_files(home).items():
        # Not validated, so that a mistake elsewhere in a pipeline file does not leave its source unprotected.
        documents = [layers.unvalidated(one, file) for one in {home, home.production} for file in files]
        for what, source in (one for document in documents for one in _sources(document)):
            if isinstance(path := source.get("path"), str) and path:
                yield f"the {what} of {name}", path
            if isinstance(lookups := source.get("lookups"), dict):
                yield from ((f"a lookup of {name}", str(path)) for path in lookups.values())
            if transform := source.get("transform"):
                yield f"the transform of {name}", str(home.pipelines / str(transform))
            with suppress(UsageError):
                databases = _sqlite_files(expand(str(source.get("url")))) if with_databases else []
                yield from ((f"the {what} of {name}", path) for path in databases)
    yield "the folder of pipeline files", str(home.pipelines)
    yield "Lastgood's own files", str(home.root / STATE)
    yield "Lastgood's own files", str(home.credentials)
    # Unless these are set, the databases lie among Lastgood's own files.
    for use, variable in (("the store", "LASTGOOD_DATABASE_URL"), ("the registry", "MLFLOW_TRACKING_URI")):
        yield from ((use, str(Path(path).resolve())) for path in _sqlite_files(os.environ.get(variable, "")))


def _sources(document: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The sections of a pipeline file that name data to read, each after its label: `source` or `overrides`.

    A join is labelled `source` too.
    """
    source = document.get("source")
    joins = source.get("join") if isinstance(source, dict) else None
    sections = [("source", one) for one in (source, *(joins.values() if isinstance(joins, dict) else ()))]
    return [(what, one) for what, one in (*sections, ("overrides", document.get("overrides"))) if isinstance(one, dict)]


def _sqlite_files(url: str) -> list[str]:
    path = url.partition(":///")[2].partition("?")[0]
    return [path, f"{path}-wal", f"{path}-shm"] if url.startswith("sqlite") and path else []


def _covers(root: Path, path: str, file: Path) -> bool:
    """Whether `path`, a file, folder or glob under `root`, includes `file`, or would once that is written.

    Symbolic links are followed on both sides.
    """
    path = os.path.expanduser(path)  # noqa: PTH111 (Path raises for an unknown user)
    place = root / path
    if place.is_dir():
        if place.samefile(root) and file.suffix.lower() not in READABLE:
            return False  # A home that is its own source must still have room for a report.
        if not file.parent.exists() and file.resolve().is_relative_to(place.resolve()):
            return True
        pattern = f"{glob.escape(str(place))}/**"
    elif glob.has_magic(path) and not place.exists():
        pattern = path
    else:
        return _same(place, file)
    folders, name = (pattern, "*") if pattern.rpartition("/")[2] == "**" else os.path.split(pattern)
    parents = _matches(root, f"{folders or '.'}/")
    for target in (file, file.resolve()):
        if fnmatch(target.name, name) and any(_same(parent, target.parent) for parent in parents):
            return True
    return file.exists() and any(_same(match, file) for match in _matches(root, pattern))


def _matches(root: Path, pattern: str) -> list[Path]:
    """The paths that match a glob, as a source is listed. `Path.glob` differs on absolute patterns and hidden files."""
    return [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207


def _same(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()
