"""The reference of the pipeline file, from its JSON Schema."""

import json
from collections.abc import Iterator
from typing import Any

from lastgood.pipeline.schema import descriptions, schema
from tools.reference.markdown import table

SOURCE = "lastgood/pipeline/descriptions.yaml and the settings' classes"
HEADER = ("Key", "Default", "Meaning")
Schema = dict[str, Any]


def blocks() -> Iterator[str]:
    whole = schema()
    yield "# The pipeline file"
    for heading, text in descriptions()["File"].items():
        yield from (f"## {heading}", text.strip())
    sections = {key: _section_of(value) for key, value in whole["properties"].items()}
    keys = [(f"[`{key}`](#{key})" if sections[key] else f"`{key}`", key) for key in sections]
    yield "## Sections"
    yield table(("Key", "Meaning"), [(shown, whole["properties"][key]["description"]) for shown, key in keys])
    for key, name in sections.items():
        if name:
            yield from (f"## {key}", table(HEADER, _rows(whole["$defs"], name)))


def _rows(definitions: Schema, name: str, prefix: str = "") -> Iterator[tuple[str, str, str]]:
    """Yield a row for each key that the section does not inherit, followed by the rows of any section under it."""
    for key, setting in definitions[name]["properties"].items():
        if key not in descriptions()[name]:
            continue
        default = setting.get("default")
        shown = "" if default is None else f"`{default if isinstance(default, str) else json.dumps(default)}`"
        meaning = setting["description"]
        choices = [f"`{one}`" for one in dict.fromkeys(_values_of("enum", setting))]
        if any(one not in meaning for one in choices):
            meaning += f" Values: {', '.join(choices)}."
        yield f"`{prefix}{key}`", shown, meaning
        if inner := _section_of(setting):
            is_by_name = any("additionalProperties" in form for form in setting["anyOf"])
            yield from _rows(definitions, inner, f"{prefix}{key}.{'NAME.' if is_by_name else ''}")


def _section_of(setting: Schema) -> str | None:
    return next((reference.rpartition("/")[2] for reference in _values_of("$ref", setting)), None)


def _values_of(keyword: str, setting: Schema) -> Iterator[str]:
    """Yield the keyword's values in each form of the setting: alone, in a list, or by name."""
    found = setting.get(keyword, [])
    yield from [found] if isinstance(found, str) else found
    for form in (*setting.get("anyOf", ()), setting.get("items"), setting.get("additionalProperties")):
        if isinstance(form, dict):
            yield from _values_of(keyword, form)
