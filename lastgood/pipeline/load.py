"""Finds and reads pipeline files, and explains their mistakes by key, with the nearest valid choice.

The YAML is bounded in size, may not repeat a key, and has no text converted to another type by accident.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, ClassVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.pipeline.file import Document, Pipeline
from lastgood.pipeline.model import CANDIDATE_KEYS

TRIAL_KEYS = (*CANDIDATE_KEYS, "exclude", "shards", "quantiles", "ensemble")
MAX_BYTES = 1_000_000
# The name becomes part of table names, which Postgres cuts at 63 bytes.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")
MAX_DEPTH = 20
MAX_VALUES = 100_000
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
    if guess := nearest(name, files):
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


def parse_changes(texts: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, with each value read as it would be in the file."""
    changes = {}
    for text in texts:
        key, equals, value = text.partition("=")
        try:
            changes[key.strip()] = parse(value.encode())
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise UsageError("--set takes KEY=VALUE, such as model.params.alpha=3 or 'model.features=[a, b]'.")
    return changes


def with_settings(pipeline: Pipeline, changes: Mapping[str, Any]) -> Pipeline:
    """The pipeline with no contest of candidates, and these keys of `model` changed. `model.` may be left out."""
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
    return Pipeline(name=pipeline.name, file=pipeline.file, **dict(document))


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
        document = Document.model_validate(parse(path.read_bytes()) or {})
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{file}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{file} holds bytes that are not text. Save it as UTF-8.") from None
    except ValidationError as error:
        raise UsageError("\n".join(f"{file}: {sentence}" for sentence in explain(error))) from None
    return Pipeline(name=name, file=file, **dict(document))


class _Loader(yaml.CSafeLoader):
    """Knows only the core schema's scalars: YAML 1.1 reads 6:30 as 390, station 0012 as 10 and column `on` as true."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d{0,17})",
    "float": r"[-+]?((0|[1-9]\d*)?\.\d+([eE][-+]?\d+)?|[1-9]\d*[eE][-+]?\d+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse(content: bytes) -> Any:
    _refuse_past_limits(content)
    return yaml.load(content, _Loader)


def _refuse_past_limits(content: bytes) -> None:
    """Measure the document from its events, aliases unfolded, before anything is built from it."""
    values = 0
    size_of: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_nodes.pop()
            size_of[anchor] = values - values_before
        values += size_of.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        problem = None
        if len(open_nodes) > MAX_DEPTH or values > MAX_VALUES:
            problem = f"a pipeline file may nest {MAX_DEPTH} levels deep and hold {MAX_VALUES:,} values"
        elif getattr(event, "tag", None):
            problem = "text that starts with ! needs quotes"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def nearest(word: str, choices: Iterable[str]) -> str | None:
    def likeness(choice: str) -> float:
        # The second term ignores order, so that two swapped letters count for little.
        matcher = SequenceMatcher(a=word.lower(), b=choice.lower())
        return matcher.ratio() + matcher.quick_ratio()

    return max(choices, key=likeness, default=None)


def explain(error: ValidationError) -> list[str]:
    # Unknown keys first: a misspelled key also shows up as a missing one.
    details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    return list(dict.fromkeys(_sentence(detail) for detail in details if not _is_union_noise(detail, details)))


def _sentence(detail: ErrorDetails) -> str:
    # Values are never quoted back unless they are one of a few choices: a mistyped one may be a secret.
    path = [part for part in detail["loc"] if not str(part).startswith(UNION_LABELS)]
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    subject = f"`{key}`" if key else "The file"
    kind = detail["type"]
    if kind == "extra_forbidden" and not KEY_LIKE.fullmatch(str(path[-1])):
        section = key.removesuffix(str(path[-1])).rstrip(".")
        return f"{f'`{section}`' if section else 'The file'} has a value where a key belongs. Write `key: value`."
    if kind == "extra_forbidden":
        return f"{subject} is not a key. Did you mean `{_nearest_key(path)}`?"
    if kind == "missing":
        return f"{subject} is missing."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", detail["ctx"]["expected"])
        guess = nearest(str(detail["input"]), choices)
        return f"{subject} must be one of {', '.join(choices)}. Did you mean `{guess}`?"
    if kind == "value_error":
        reason = str(detail["ctx"]["error"])
        return (f"{subject}: " if key else "") + reason + ("" if reason.endswith(("?", ".")) else ".")
    if wanted := WANTED.get(kind.split("_")[0]):
        return f"{subject} must be {wanted}."
    return f"{subject} {detail['msg'].removeprefix('Input ')}."


def _is_union_noise(detail: ErrorDetails, details: list[ErrorDetails]) -> bool:
    """A key that takes a word or a value fails once for each; the value's message is the useful one."""
    return "literal[" in str(detail["loc"][-1:]) and len(details) > 1


def _nearest_key(path: list[str | int]) -> str:
    *parents, word = [part for part in path if isinstance(part, str)] or [""]
    keys = list(_keys(Document))
    if elsewhere := [key for key in keys if key[-1] == word]:
        shortest = min(elsewhere, key=len)
        return ".".join(shortest)
    siblings = [key[-1] for key in keys if list(key[:-1]) == parents]
    return ".".join([*parents, nearest(word, siblings) or word])


def _keys(annotation: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            key = (*parents, field.alias or name)
            yield key
            if key[-1] not in parents:  # A join is a source, which has a `join` in turn.
                yield from _keys(field.annotation, key)
    for argument in get_args(annotation):
        yield from _keys(argument, parents)
