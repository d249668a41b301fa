"""Finds and reads the pipeline files of a home."""

import re
from pathlib import Path

import yaml
from pydantic import ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.pipeline import mistakes, yaml_text
from lastgood.pipeline.file import Document, Pipeline

MAX_BYTES = 1_000_000
# The name becomes part of table names, which Postgres cuts at 63 bytes.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")


def pipeline_files(home: Home) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted(home.pipelines.glob("*")):
        if path.suffix in (".yaml", ".yml") and not path.name.startswith("."):
            found.setdefault(path.stem, []).append(path)
    return found


def load(home: Home, name: str) -> Pipeline:
    files = pipeline_files(home)
    if name in files:
        return _read(name, files)
    if guess := mistakes.nearest(name, files):
        raise UsageError(f"There is no pipelines/{name}.yaml in {home.root}. Did you mean `{guess}`?")
    raise UsageError(f"There is no pipelines/{name}.yaml in {home.root}. `lastgood init FILE` writes one.")


def load_all(home: Home) -> tuple[list[Pipeline], dict[str, str]]:
    """The sound pipelines, and what is wrong with each of the others."""
    sound, broken = [], {}
    files = pipeline_files(home)
    for name in files:
        try:
            sound.append(_read(name, files))
        except UsageError as error:
            broken[name] = str(error)
    return sound, broken


def _read(name: str, files: dict[str, list[Path]]) -> Pipeline:
    path = files[name][0]
    file = f"pipelines/{path.name}"
    if not NAME.fullmatch(name):
        raise UsageError(f"{file}: a pipeline's name is up to 48 letters, digits, - and _. Rename the file.")
    # SQLite does not tell table names apart by case.
    twins = [twin.name for other in files if other.lower() == name.lower() for twin in files[other]]
    if len(twins) > 1:
        raise UsageError(f"pipelines/ holds {' and '.join(twins)}, which name one pipeline. Rename or remove one.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} is over the limit of {MAX_BYTES // 1_000_000} MB for a pipeline file.")
        document = Document.model_validate(yaml_text.parse(path.read_bytes()) or {})
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{file}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{file} holds bytes that are not text. Save it as UTF-8.") from None
    except ValidationError as error:
        raise UsageError("\n".join(f"{file}: {sentence}" for sentence in mistakes.explain(error))) from None
    return Pipeline(name=name, file=file, **dict(document))
