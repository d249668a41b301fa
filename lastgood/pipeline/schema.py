"""The JSON Schema of a pipeline file, for editors and for the manual. Its descriptions are in descriptions.yaml.

It accepts all that `load` does. It requires no key, since another file or an environment may supply any of them.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from lastgood.home import ENVIRONMENT_NAME, Home
from lastgood.pipeline.file import Document
from lastgood.pipeline.layers import ENVIRONMENTS, EXTENDS
from lastgood.pipeline.model import CANDIDATE_KEYS
from lastgood.pipeline.sections import as_list

TITLE = "Lastgood pipeline file"
# Hidden, so that no source's listing takes it for a delivery.
FILE = ".schema.json"
MODELINE = f"# yaml-language-server: $schema=./{FILE}"
# The sections that may be written as one value.
SHORT_FORMS = {"Approval": "boolean", "ChannelSection": "string", "Gate": "boolean", "Outage": "string"}
VARIABLE = {"type": "string", "pattern": r"\$\{"}


def schema() -> dict[str, Any]:
    whole = Document.model_json_schema(schema_generator=_AsWritten)
    sections, own = whole["properties"], descriptions()["Document"]
    model = whole["$defs"]["ModelSection"]["properties"]
    name = {"type": ["string", "number"], "description": descriptions()["Candidate"]["name"]}
    candidate = {"name": name} | {key: model[key] for key in CANDIDATE_KEYS}
    model["candidates"]["anyOf"][0]["items"] = _section(candidate)
    layering = {
        EXTENDS: {"type": ["string", "array", "null"], "items": {"type": "string"}},
        ENVIRONMENTS: {
            "type": ["object", "null"],
            "propertyNames": {"pattern": f"^{ENVIRONMENT_NAME.pattern}$"},
            "additionalProperties": _section(sections) | {"type": ["object", "null"]},
        },
    }
    properties = sections | {key: {"description": own[key], **value} for key, value in layering.items()}
    about = {"title": TITLE, "description": "\n".join(descriptions()["File"].values())}
    return {"$schema": _AsWritten.schema_dialect, **about, **_section(properties), "$defs": whole["$defs"]}


def schema_text() -> str:
    return json.dumps(schema(), indent=2)


def write_schema(home: Home) -> None:
    """Write the pipeline file's JSON Schema to `pipelines/.schema.json` in the home, for editors."""
    (home.pipelines / FILE).write_text(schema_text() + "\n", encoding="utf-8")


@cache
def descriptions() -> dict[str, dict[str, str]]:
    """The settings' descriptions from descriptions.yaml, by the name of a section's class and then by key."""
    text = files(__package__).joinpath("descriptions.yaml").read_text(encoding="utf-8")
    found: dict[str, dict[str, str]] = yaml.load(text, yaml.CBaseLoader)
    return found


def _section(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False}


class _AsWritten(GenerateJsonSchema):
    """Generates the JSON Schema of what a file may say, and not of what Pydantic's validation makes of it."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        if schema["function"]["function"] is not as_list:
            return inner
        return {"anyOf": [inner | {"items": {"anyOf": [inner["items"], VARIABLE]}}, inner["items"]]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        kind, properties = schema["cls"], {}
        described = {
            key: text for base in kind.__mro__[::-1] for key, text in descriptions().get(base.__name__, {}).items()
        }
        for key, value in super().model_schema(schema)["properties"].items():
            facts = {"description": described.get(key, "")}
            facts |= {"default": value["default"]} if value.get("default") not in (None, "", []) else {}
            form = {word: one for word, one in value.items() if word not in ("title", "default", "description")}
            # Null takes back what an extended file sets.
            forms = [one for one in form.get("anyOf", [form]) if one != {"type": "null"}]
            properties[key] = facts | {"anyOf": [*forms, VARIABLE, {"type": "null"}]}
        short = SHORT_FORMS.get(kind.__name__)
        return _section(properties) | ({"type": ["object", short]} if short else {})
