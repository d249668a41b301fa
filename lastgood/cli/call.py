"""One call of the command line: its home, its progress bars, and its output as text or JSON."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastgood.cli import lazy
from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.progress import Reporter, progress
from lastgood.redaction import without_secrets

if TYPE_CHECKING:
    from lastgood.context import PipelineContext

CURRENT: ContextVar["Call"] = ContextVar("call")


def _day(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a date such as 2012-07-01.") from None
    if not 1700 < day.year < 2260:
        raise typer.BadParameter(f"{text!r} has a year out of range.")
    return day


def option(flag: str, metavar: str, help: str) -> Any:
    """A Typer option that hides the automatic "[default: ...]", so that `help` can state the default in words."""
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


def day_option(flag: str, help: str) -> Any:
    return typer.Option(flag, parser=_day, metavar="YYYY-MM-DD", help=help, show_default=False)


def output_file(file: Path) -> Path:
    """Return an output path with `~` expanded. Call it before the work, which may be long.

    Raises UsageError if its folder is missing, it is a folder, or writing it would change what Lastgood reads.
    """
    file = file.expanduser()
    if not file.parent.is_dir():
        raise UsageError(f"The folder {file.parent} does not exist.")
    if file.is_dir():
        raise UsageError(f"{file} is a folder. Give the name of a file in it.")
    if use := lazy.protected_files.use_of(CURRENT.get().home, file):
        raise UsageError(f"Writing {file} would change {use}. Nothing was written. Give a file somewhere else.")
    return file


Name = Annotated[str, typer.Argument(metavar="NAME", help="The pipeline: its file's name without .yaml.")]
Reason = Annotated[
    str, typer.Option("--reason", help="Why, for the record.", show_default=False, callback=without_secrets)
]


@dataclass(frozen=True)
class Call:
    given_home: Path | None
    as_json: bool

    @classmethod
    def of(cls, context: typer.Context) -> "Call":
        call: Call = context.obj
        return call

    @property
    def home(self) -> Home:
        return Home.find(self.given_home)

    def ctx(self, name: str) -> "PipelineContext":
        # The file first, so that a mistake in it is reported before the slow imports.
        pipeline = lazy.load.load(self.home, name)
        if self.home.environment:
            print(self.home.reminder, file=sys.stderr)
        return lazy.context.PipelineContext.open(self.home, pipeline)

    def delivering(self, ctx: "PipelineContext") -> AbstractContextManager[None]:
        """A context manager that, on exit, writes the pipeline's `outputs` and sends its queued alert messages."""
        return lazy.relay.relaying(ctx)

    @property
    def reporter(self) -> Reporter:
        return Reporter(self.say, progress)

    def say(self, text: str) -> None:
        """Print a line for people, without secrets. With --json it goes to standard error, away from the result."""
        print(without_secrets(text), file=sys.stderr if self.as_json else sys.stdout, flush=True)

    def finish(self, result: dict[str, Any], text: str, *, failed: bool = False) -> None:
        """Print a command's outcome: `result` with --json, otherwise `text`.

        With `failed`, `text` is printed in either case, and the command exits 1.
        """
        if self.as_json:
            masked = _redacted(result, cache(without_secrets))
            print(json.dumps(masked, default=lambda value: value.isoformat(), allow_nan=False))
        if text and (failed or not self.as_json):
            self.say(text)
        if failed:
            raise typer.Exit(1)


def _redacted(value: Any, mask: Callable[[str], str]) -> Any:
    """Mask the secrets in each text of a nested value by itself, so that masking cannot break the JSON around it."""
    if isinstance(value, dict):
        return {_redacted(key, mask): _redacted(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value
