"""Says what is wrong in a pipeline file: the key, and the nearest valid choice."""

import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from lastgood.pipeline.file import Document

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
        return ".".join(elsewhere[0])
    siblings = [key[-1] for key in keys if list(key[:-1]) == parents]
    return ".".join([*parents, nearest(word, siblings) or word])


def _keys(annotation: Any, parents: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            key = (*parents, field.alias or name)
            yield key
            yield from _keys(field.annotation, key)
    for argument in get_args(annotation):
        yield from _keys(argument, parents)
