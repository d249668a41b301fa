"""YAML as pipeline files use it: bounded, with no repeated key, and with no text retyped by accident."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

import yaml

MAX_DEPTH = 20
MAX_VALUES = 100_000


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
