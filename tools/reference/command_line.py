"""The reference of the command line, from the texts of `--help`."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import typer

from lastgood.cli.main import app
from tools.reference.markdown import code, table

SOURCE = "the docstrings and options in lastgood/cli/"
# In `--help`, a paragraph that starts so is not wrapped. Here it is a table, with two spaces between columns.
UNWRAPPED = "\b\n"


def blocks() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    commands = {name: command for name, command in group.commands.items() if not command.hidden}
    yield from ("# The command line", code("lastgood [OPTIONS] COMMAND"), *_paragraphs(group.help), _parameters(group))
    yield "## Commands"
    yield table(
        ("Command", "Does"), [(f"[`{name}`](#{name})", next(_paragraphs(one.help))) for name, one in commands.items()]
    )
    yield from ("## Output, exit status and environment", *_paragraphs(group.epilog))
    for name, command in commands.items():
        needed = [spelling for spelling, _, is_named in _arguments(command) if is_named]
        more = ["[OPTIONS]"] if len(needed) < len(command.params) else []
        yield from (f"## {name}", code(" ".join(["lastgood", name, *needed, *more])), *_paragraphs(command.help))
        if command.params:
            yield _parameters(command)


def _paragraphs(text: str) -> Iterator[str]:
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if paragraph.startswith(UNWRAPPED):
            header, *rows = (re.split(" {2,}", line) for line in paragraph.removeprefix(UNWRAPPED).splitlines())
            yield table(header, rows)
        else:
            yield " ".join(paragraph.split())


def _arguments(command: Any) -> Iterator[tuple[str, str, bool]]:
    """Yield each argument's spelling, its meaning, and whether the usage line names it."""
    for parameter in command.params:
        spelling, meaning = parameter.get_help_record(typer.Context(command))
        meaning = meaning.replace("  [required]", "")
        is_option = spelling.startswith("-")
        if choices := re.search(r"<(\w+(?:\|\w+)+)>", spelling):
            meaning = f"{parameter.help} Values: `{choices[1].replace('|', '`, `')}`."
            meaning += f" Default: `{parameter.default}`." if parameter.default else ""
        yield re.sub(r" <.*>", " VALUE" if is_option else "", spelling), meaning, parameter.required or not is_option


def _parameters(command: Any) -> str:
    rows = [
        (f"`{spelling}`", meaning.replace("<=", "≤").replace(">=", "≥")) for spelling, meaning, _ in _arguments(command)
    ]
    return table(("Argument", "Meaning"), rows)
