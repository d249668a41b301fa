"""Finds and reads pipeline files, and explains their mistakes by key, file and line."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lastgood.errors import UsageError
from lastgood.home import ENVIRONMENT_VARIABLE, PRODUCTION, Home
from lastgood.pipeline import layers
from lastgood.pipeline.file import Document, Pipeline
from lastgood.pipeline.model import CANDIDATE_KEYS
from lastgood.pipeline.variables import KeyPath, Variables
from lastgood_core.spelling import did_you_mean, nearest

TRIAL_KEYS = (*CANDIDATE_KEYS, "exclude", "shards", "quantiles", "ensemble")
# The name becomes part of table names, which Postgres cuts at 63 bytes.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")
WANTED = {
    "bool": "true or false",
    "dict": "a section of `key: value` lines",
    "float": "a number",
    "int": "a whole number",
    "model": "a section of `key: value` lines",
    "string": "text",
    "tuple": "a list",
}
# Pydantic puts these into the path of a key that takes more than one kind of value.
UNION_LABELS = ("literal[", "function-")
# Any other unknown key may be a URL or a token that lost its key, and is not quoted back.
KEY_LIKE = re.compile(r"(?:[^\W\d]|[ .-]){1,30}\d?")


class UnsetVariableError(UsageError):
    """A pipeline file's only known fault is that it uses an environment variable which is not set."""


def pipeline_files(home: Home) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for path in sorted(home.pipelines.glob("*")):
        if path.suffix in (".yaml", ".yml") and not path.name.startswith((".", "_")):
            found.setdefault(path.stem, []).append(path)
    return found


def load(home: Home, name: str) -> Pipeline:
    files = pipeline_files(home)
    if name in files:
        return _read(home, name, files)
    if name.startswith("_"):
        raise UsageError(f"A file whose name starts with _, as {name} does, is for `extends` and is no pipeline.")
    if guess := nearest(name, files):
        raise UsageError(f"There is no pipelines/{name}.yaml in {home.root}. Did you mean `{guess}`?")
    raise UsageError(f"There is no pipelines/{name}.yaml in {home.root}. `lastgood init FILE` writes one.")


def load_all(home: Home) -> tuple[list[Pipeline], dict[str, str]]:
    """Load every pipeline file. Returns the valid pipelines, and by name what is wrong with each of the others."""
    sound, broken = [], {}
    files = pipeline_files(home)
    for name in files:
        try:
            sound.append(_read(home, name, files))
        except UsageError as error:
            broken[name] = str(error)
    return sound, broken


def with_place(home: Home, pipeline: Pipeline, message: str) -> str:
    """Add the line to an error message of the form "FILE: ... `section.key` ...", naming the file that sets the key.

    Any other message is returned unchanged.
    """
    rest = message.removeprefix(f"{pipeline.file}: ")
    if rest == message or not (key := re.search(r"`(\w+(?:\.[\w-]+|\[\d+\])+)", rest)):
        return message
    path = tuple(int(part) - 1 if part.isdigit() else part for part in re.findall(r"[\w-]+", key[1]))
    stack = layers.with_environment(layers.read_files(home, home.root / pipeline.file), home.environment)
    return f"{layers.place_of(stack, [path])}: {rest}"


def parse_changes(texts: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` texts into a dict, reading each value as it would be read in the pipeline file."""
    changes = {}
    for text in texts:
        key, equals, value = text.partition("=")
        try:
            changes[key.strip()] = layers.parse(value.encode())
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise UsageError(
                "--set and --trial take KEY=VALUE, such as model.params.alpha=3 or 'model.features=[a, b]'."
            )
    return changes


def parse_trial(text: str) -> dict[str, Any]:
    """Parse one text of `KEY=VALUE` pairs, with semicolons between them, into a dict."""
    return parse_changes(re.split(r";\s*(?=[\w.]+\s*=)", text.strip().removesuffix(";")))


def with_settings(pipeline: Pipeline, changes: Mapping[str, Any]) -> Pipeline:
    """A copy of the pipeline for `lastgood try`, with `changes` to its `model` keys, such as `model.params.alpha`.

    `model.` may be left out. `candidates` are dropped, except in an ensemble. Raises UsageError for an invalid change.
    """
    assert pipeline.model is not None
    keys, params = {}, {}
    for dotted, value in changes.items():
        key, _, within = dotted.removeprefix("model.").partition(".")
        if key == "params" and within:
            params[within] = value
        elif key in TRIAL_KEYS and not within:
            keys[key] = value
        else:
            allowed = ", ".join(f"model.{name}" for name in TRIAL_KEYS)
            raise UsageError(f"`{dotted}` cannot be tried on the same holdout. A trial may set {allowed}.")
    try:
        model = pipeline.model.with_changes(keys)
        model = model.with_changes({"params": model.params | params})
        document = Document.model_validate(
            {name: getattr(pipeline, name) for name in Document.model_fields} | {"model": model}
        )
    except ValidationError as error:
        raise UsageError("\n".join(f"--set: {sentence}" for sentence in explain(error))) from None
    return Pipeline(name=pipeline.name, file=pipeline.file, environment=pipeline.environment, **dict(document))


def _read(home: Home, name: str, files: dict[str, list[Path]]) -> Pipeline:
    path = files[name][0]
    file = f"pipelines/{path.name}"
    if not NAME.fullmatch(name):
        raise UsageError(f"{file}: a pipeline's name is up to 48 letters, digits, - and _. Rename the file.")
    # SQLite does not tell table names apart by case.
    twins = [twin.name for other in files if other.lower() == name.lower() for twin in files[other]]
    if len(twins) > 1:
        raise UsageError(f"pipelines/ holds {' and '.join(twins)}, which name one pipeline. Rename or remove one.")
    read = layers.read_files(home, path)
    known = layers.environments_of(read)
    if home.environment and known and home.environment not in known:
        known = sorted({PRODUCTION, *known})
        raise UsageError(
            f"{file}: {ENVIRONMENT_VARIABLE} is {home.environment}, and the file's `environments` are "
            f"{', '.join(known)}.{did_you_mean(home.environment, known)}"
        )
    document = _validated(layers.with_environment(read, home.environment), Variables(home.environment))
    pipeline = Pipeline(name=name, file=file, environment=home.environment, **dict(document))
    if home.environment and pipeline.alerts.heartbeat:
        # Another environment's pings would hide that production has stopped.
        alerts = layers.unvalidated(home.production, path).get("alerts")
        if isinstance(alerts, dict) and alerts.get("heartbeat") == pipeline.alerts.heartbeat:
            return replace(pipeline, alerts=pipeline.alerts.model_copy(update={"heartbeat": None}))
    return pipeline


def _validated(stack: list[layers.Layer], variables: Variables) -> Document:
    values = variables.fill(layers.merged(stack))
    problems = [([path], f"`{_dotted(path)}` {problem}") for path, problem in variables.problems.items()]
    try:
        document = Document.model_validate(values)
    except ValidationError as error:
        details = [one for one in _worth_telling(error) if not _is_unfilled(one, variables)]
        problems += [(_keys_in(one), _sentence(one)) for one in details]
    if not problems:
        return document
    text = "\n".join(dict.fromkeys(f"{layers.place_of(stack, paths)}: {sentence}" for paths, sentence in problems))
    for value, written in variables.written_as.items():
        text = text.replace(repr(value), f"the value of {written}")
    raise (UnsetVariableError if len(problems) == len(variables.unset) else UsageError)(text)


def _is_unfilled(detail: ErrorDetails, variables: Variables) -> bool:
    """Whether a validation error may be only the result of an unset `${VARIABLE}` at, above or under its key."""
    if detail["type"] in ("extra_forbidden", "missing"):
        return False
    path = _path_of(detail)
    return any(unset[: len(path)] == path[: len(unset)] for unset in variables.unset)


def _keys_in(detail: ErrorDetails) -> list[KeyPath]:
    """The key path of a validation error, followed by the paths of any keys that its message names in backticks."""
    path = _path_of(detail)
    named = re.findall(r"`([\w.]+)[`:]", str(detail["ctx"]["error"])) if detail["type"] == "value_error" else []
    return [path, *((*path, *key.split(".")) for key in named)]


def explain(error: ValidationError) -> list[str]:
    return list(dict.fromkeys(map(_sentence, _worth_telling(error))))


def _worth_telling(error: ValidationError) -> list[ErrorDetails]:
    # Unknown keys first: a misspelled key also shows up as a missing one.
    details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    return [detail for detail in details if not _is_union_noise(detail, details)]


def _path_of(detail: ErrorDetails) -> KeyPath:
    return tuple(part for part in detail["loc"] if not str(part).startswith(UNION_LABELS))


def _dotted(path: KeyPath) -> str:
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def _sentence(detail: ErrorDetails) -> str:
    # Values are never quoted back unless they are one of a few choices: a mistyped one may be a secret.
    path = _path_of(detail)
    key = _dotted(path)
    subject = f"`{key}`" if key else "The file"
    kind = detail["type"]
    if kind == "extra_forbidden" and not KEY_LIKE.fullmatch(str(path[-1])):
        section = key.removesuffix(str(path[-1])).rstrip(".")
        return f"{f'`{section}`' if section else 'The file'} has a value where a key belongs. Write `key: value`."
    if kind == "extra_forbidden":
        guess = _nearest_key(path)
        return f"{subject} is not a key." + (f" Did you mean `{guess}`?" if guess else "")
    if kind == "missing":
        return f"{subject} is missing."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        return f"{subject} must be one of {', '.join(choices)}.{did_you_mean(str(detail['input']), choices)}"
    if kind == "value_error":
        reason = str(detail["ctx"]["error"])
        return (f"{subject}: " if key else "") + reason + ("" if reason.endswith(("?", ".")) else ".")
    if wanted := WANTED.get(kind.split("_")[0]):
        return f"{subject} must be {wanted}."
    return f"{subject} {detail['msg'].removeprefix('Input ')}."


def _is_union_noise(detail: ErrorDetails, details: list[ErrorDetails]) -> bool:
    """Whether an error is only the literal branch of a union failing, beside the other branch's useful message."""
    return "literal[" in str(detail["loc"][-1:]) and len(details) > 1


def _nearest_key(path: KeyPath) -> str | None:
    *parents, word = [part for part in path if isinstance(part, str)] or [""]
    keys = [*_keys(Document), (layers.EXTENDS,), (layers.ENVIRONMENTS,)]
    if elsewhere := [key for key in keys if key[-1] == word]:
        shortest = min(elsewhere, key=len)
        return ".".join(shortest)
    siblings = [key[-1] for key in keys if list(key[:-1]) == parents]
    guess = nearest(word, siblings)
    return guess and ".".join([*parents, guess])


def _keys(annotation: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            key = (*parents, field.alias or name)
            yield key
            if key[-1] not in parents:  # A join is a source, which has a `join` in turn.
                yield from _keys(field.annotation, key)
    for argument in get_args(annotation):
        yield from _keys(argument, parents)
