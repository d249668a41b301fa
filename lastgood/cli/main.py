"""The `lastgood` command: gathers the commands and turns errors into exit statuses."""

import atexit
import gc
import json
import logging
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated

import typer

from lastgood.cli import dags, daily, data, explain, files, models, overrides, serve, stack, status, team
from lastgood.cli.call import CURRENT, Call
from lastgood.errors import LastgoodError, UsageError
from lastgood.redaction import redacted, without_secrets

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (stack, dags, data, files, models, daily, explain, overrides, serve, status, team):
    app.add_typer(commands.app)


@app.callback()
def lastgood(
    context: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder that holds pipelines/. Default: LASTGOOD_HOME, else this one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Keeps a scheduled model in production. Whatever fails, the last good version keeps serving."""
    context.obj = Call(home, as_json)
    CURRENT.set(context.obj)


def main() -> None:
    # Importing the libraries makes a million objects that live to the end. Collecting among them, as they come and
    # again at exit, takes a third of a short command's time.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    # For good, so that log lines, warnings and the traceback of a crash pass through it too.
    sys.stderr = redacted(sys.stderr)
    logging.basicConfig(format="%(message)s")
    # Its notes on each retry only repeat, less clearly, the error that follows.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    arguments = _shared_options_first(arguments)
    try:
        with redirect_stderr(redacted(sys.stderr)):
            app(arguments, prog_name="lastgood")
    except (LastgoodError, OSError) as error:
        message = without_secrets(str(error))
        print(message, file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _shared_options_first(arguments: list[str]) -> list[str]:
    """--home and --json may follow the command, where people tend to type them."""
    shared, rest = [], []
    words = iter(arguments)
    for word in words:
        if word == "--json" or word.startswith("--home="):
            shared.append(word)
        elif word == "--home":
            shared += [word, next(words, "")]
        else:
            rest.append(word)
    return shared + rest
