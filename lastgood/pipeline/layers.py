"""Reads a pipeline file as layers: the files that it `extends`, the file itself, and one of its `environments`.

The YAML is bounded in size, may not repeat a key, and has no text converted to another type by accident.
"""

import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

import yaml

from lastgood.errors import UsageError
from lastgood.home import ENVIRONMENT_NAME, ENVIRONMENT_RULE, PRODUCTION, Home
from lastgood.pipeline.sections import as_list
from lastgood.pipeline.variables import KeyPath, Variables

EXTENDS = "extends"
ENVIRONMENTS = "environments"
MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_FILES = 20


@dataclass(frozen=True)
class Layer:
    """The settings from one pipeline file, or one of its `environments`, before they are merged with the others."""

    file: str
    """The file's path as messages spell it, relative to the home."""
    content: bytes
    values: Any
    under: KeyPath = ()
    """The keys under which the file has `values`."""

    def find(self, path: KeyPath) -> tuple[int, str]:
        """How many leading keys of `path` this layer's YAML has, and the last one's place as "FILE, line N"."""
        node, depth, place = yaml.compose(self.content, _Loader), -len(self.under), self.file
        for part in (*self.under, *path):
            if isinstance(node, yaml.SequenceNode):
                children = {number: (item, item) for number, item in enumerate(node.value)}
            elif part == 0:  # One item may be written without brackets.
                depth += 1
                continue
            else:
                pairs = node.value if isinstance(node, yaml.MappingNode) else []
                children = {key.value: (key, item) for key, item in pairs if isinstance(key, yaml.ScalarNode)}
            if part not in children:
                break
            key, node = children[part]
            depth += 1
            place = f"{self.file}, line {key.start_mark.line + 1}"
        return depth, place

    def refuse(self, path: KeyPath, problem: str) -> UsageError:
        return UsageError(f"{self.find(path)[1]}: {problem}")


def read_files(home: Home, path: Path) -> list[Layer]:
    """Read a pipeline file and all that it `extends`, a layer each, with bases first. A shared base is read once."""
    layers: dict[Path, Layer] = {}

    def add(file: Path, extended_by: tuple[Path, ...]) -> None:
        layer = _read(file, os.path.relpath(file, home.root))
        for number, name in enumerate(as_list(layer.values.get(EXTENDS) or [])):
            where, variables = (EXTENDS, number), Variables(home.environment)
            if not isinstance(name, str):
                raise layer.refuse(where, "`extends` must name a file, or a list of files.")
            name = "".join(variables.fill([name], (EXTENDS,)))
            for problem in variables.problems.values():
                raise layer.refuse(where, f"`extends` {problem}")
            base = file.parent / name
            if base.suffix not in (".yaml", ".yml") or not base.is_file():
                raise layer.refuse(where, f"`extends` names {name}, and there is no such YAML file beside this one.")
            if base.resolve() in (*extended_by, file.resolve()):
                raise layer.refuse(where, f"`extends` names {name}, which leads back to this file.")
            if len(layers) + len(extended_by) >= MAX_FILES:
                raise layer.refuse(where, f"a pipeline may extend {MAX_FILES} files in all.")
            if base.resolve() not in layers:
                add(base, (*extended_by, file.resolve()))
        layers[file.resolve()] = layer

    add(path, ())
    return list(layers.values())


def environments_of(files: Sequence[Layer]) -> list[str]:
    return list(dict.fromkeys(name for layer in files for name in layer.values.get(ENVIRONMENTS) or ()))


def with_environment(files: Sequence[Layer], environment: str | None) -> list[Layer]:
    """The files' layers, followed by a layer for what each file sets for that environment."""
    name = environment or PRODUCTION
    sections = [(layer, (layer.values.get(ENVIRONMENTS) or {}).get(name)) for layer in files]
    return [*files, *(replace(layer, values=one, under=(ENVIRONMENTS, name)) for layer, one in sections if one)]


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    values: dict[str, Any] = reduce(_merge, (layer.values for layer in layers), {})
    return {key: value for key, value in values.items() if key not in (EXTENDS, ENVIRONMENTS)}


def unvalidated(home: Home, path: Path) -> dict[str, Any]:
    """A pipeline file's merged settings as a plain dict, without validation. Empty if the file cannot be read."""
    with suppress(UsageError):
        try:
            files = read_files(home, path)
        except UsageError:
            files = [_read(path, path.name)]
        values: dict[str, Any] = Variables(home.environment).fill(merged(with_environment(files, home.environment)))
        return values
    return {}


def place_of(layers: Sequence[Layer], paths: Sequence[KeyPath]) -> str:
    """The "FILE, line N" to blame for a setting: where the longest prefix of any of these key `paths` is written.

    A later layer wins a tie. If no key is found, it is just the pipeline file's name.
    """
    found = (layer.find(path) for path in paths for layer in reversed(layers))
    depth, place = max(found, key=lambda one: one[0])
    return place if depth > 0 else next(layer.file for layer in reversed(layers) if not layer.under)


def _merge(under: Any, over: Any, *, keeps_null: bool = False) -> Any:
    """Merge `over` into `under`: sections key by key, all else replaced. Null removes a key, except among `params`."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    both = {key: _merge(under.get(key), value, keeps_null=keeps_null or key == "params") for key, value in over.items()}
    return {
        key: value
        for key, value in (under | both).items()
        if keeps_null or value is not None or not (key in under and key in over)
    }


def _read(path: Path, file: str) -> Layer:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} is over the limit of {MAX_BYTES // 1_000_000} MB for a pipeline file.")
        content = path.read_bytes()
        layer = Layer(file, content, parse(content) or {})
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = (
            " Within [ ] or { }, a ${VARIABLE} needs quotes."
            if "flow" in str(error.context) and b"${" in content
            else ""
        )
        raise UsageError(f"{file}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise UsageError(f"{file} holds bytes that are not text. Save it as UTF-8.") from None
    if not isinstance(layer.values, dict):
        raise UsageError(f"{file}: The file must be a section of `key: value` lines.")
    _check_environments(layer)
    return layer


def _check_environments(layer: Layer) -> None:
    environments = layer.values.get(ENVIRONMENTS) or {}
    if not isinstance(environments, dict):
        raise layer.refuse((ENVIRONMENTS,), "`environments` holds a section for each, as in {staging: {outputs: []}}.")
    for name, section in environments.items():
        if not (isinstance(name, str) and ENVIRONMENT_NAME.fullmatch(name)):
            raise layer.refuse((ENVIRONMENTS, str(name)), f"{ENVIRONMENT_RULE}.")
        if not isinstance(section or {}, dict) or {EXTENDS, ENVIRONMENTS}.intersection(section or ()):
            problem = f"`environments.{name}` must hold sections such as `source`, and no `extends` or `environments`."
            raise layer.refuse((ENVIRONMENTS, name), problem)


class _Loader(yaml.CSafeLoader):
    """A YAML loader with only the core schema's scalars. YAML 1.1 reads 6:30 as 390, 0012 as 10 and `on` as true."""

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
    """Raise a YAML error if the document is too deep or large, aliases unfolded, or has a tag, before building it."""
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
