"""Fills in `${NAME}` and `${NAME:-default}` in the text of a pipeline file, as it is read."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from lastgood.home import ENVIRONMENT_VARIABLE, PRODUCTION
from lastgood.pipeline.file import PLACEHOLDER
from lastgood.redaction import is_secret, remember

KeyPath = tuple[str | int, ...]
# These hold secrets. `file.expand` fills them in when they are used, so that only what uses one needs its variable.
SECRET_KEYS = frozenset({"url", "notify", "heartbeat"})
_ESCAPE_OR_PLACEHOLDER = re.compile(rf"\$\$\{{|{PLACEHOLDER.pattern}")
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?")
_LEFT_OUT = object()


@dataclass
class Variables:
    """Fills `${NAME}` placeholders in a pipeline file from environment variables, and keeps what went wrong."""

    environment: str | None
    problems: dict[KeyPath, str] = field(default_factory=dict)
    """Why each text could not be filled in."""
    unset: set[KeyPath] = field(default_factory=set)
    """The texts whose problem is a variable with no value."""
    written_as: dict[str, str] = field(default_factory=dict)
    """Each text that was filled in, and how the file spells it."""

    def fill(self, value: Any, path: KeyPath = ()) -> Any:
        """Replace `${NAME}` placeholders throughout a nested value, at key `path`, and record any problems.

        An entry that is only `${NAME:-}` is dropped if NAME is unset. URLs keep their placeholders until they are used.
        """
        if isinstance(value, dict):
            items = {key: self.fill(item, (*path, key)) for key, item in value.items()}
            return {key: item for key, item in items.items() if item is not _LEFT_OUT}
        if isinstance(value, list):
            entries = [self.fill(item, (*path, number)) for number, item in enumerate(value)]
            return [item for item in entries if item is not _LEFT_OUT]
        if not isinstance(value, str) or "${" not in value:
            return value
        whole = PLACEHOLDER.fullmatch(value)
        if whole and whole[2] == "" and not self._value_of(whole[1]):
            return _LEFT_OUT
        if SECRET_KEYS.intersection(path) and "params" not in path:
            return PLACEHOLDER.sub(
                lambda one: self._text(one, path) if one[1] == ENVIRONMENT_VARIABLE else one[0], value
            )
        text = _ESCAPE_OR_PLACEHOLDER.sub(lambda one: self._text(one, path) if one[1] else "${", value)
        self.written_as[text] = value
        return _typed(text, path) if whole else text

    def _value_of(self, name: str) -> str | None:
        return self.environment if name == ENVIRONMENT_VARIABLE else os.environ.get(name)

    def _text(self, placeholder: re.Match[str], path: KeyPath) -> str:
        name, default = placeholder.groups()
        value = self._value_of(name)
        if value and (is_secret(name, value) or is_secret(str(path[-1]), value)):
            remember(value, whole=True)
            if path[0] == "model":
                self.problems[path] = (
                    f"reads ${{{name}}}, which seems to be a secret, and a model's settings are stored with each "
                    "version and shown in MLflow. Read it from os.environ in your own code."
                )
            elif "checks" in path:
                self.problems[path] = (
                    f"reads ${{{name}}}, which seems to be a secret, and checks are stored and shown in reports."
                )
        if value or default is not None:
            return value or default
        if name == ENVIRONMENT_VARIABLE:
            return PRODUCTION
        # An output that cannot be written stops no forecast, so its variable is missed only when it is written.
        if path[0] != "outputs" or path[-1] != "path":
            self.unset.add(path)
            self.problems[path] = f"uses ${{{name}}}, which is not set. Set it, or write ${{{name}:-default}}."
        return placeholder[0]


def _typed(text: str, path: Collection[str | int]) -> str | bool | float:
    """Convert a variable's text to a number or a boolean, for the keys that have no type for validation to apply."""
    if not {"params", "default_label"}.intersection(path) and tuple(path) != ("gate",):
        return text
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[2] or number[3] else int(text)
    return {"true": True, "false": False}.get(text.lower(), text)
