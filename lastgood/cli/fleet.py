"""Runs a command on one pipeline or, with `--all`, on each in turn, where one's failure stops no other."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call
from lastgood.errors import LastgoodError, UsageError
from lastgood.home import Home

OptionalName = Annotated[
    str | None, typer.Argument(metavar="[NAME]", help="The pipeline: its file's name without .yaml.")
]
All = Annotated[bool, typer.Option("--all", help="Every pipeline, in one process.")]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Turn(Call):
    """One pipeline's share of an `--all` command. It prefixes printed lines with the name, and keeps the result."""

    name: str
    result: dict[str, Any] = field(default_factory=dict)

    def say(self, text: str) -> None:
        starts = (f"{self.name} ", f"{self.name}:", " ")
        super().say("\n".join(line if line.startswith(starts) else f"{self.name}: {line}" for line in text.split("\n")))

    def finish(self, result: dict[str, Any], text: str, *, failed: bool = False) -> None:
        self.result.update(result, pipeline=self.name, failed=failed)
        if text and (failed or not self.as_json):
            self.say(text)


def run_on(call: Call, name: str | None, every: bool, work: Callable[[Call, str], None]) -> None:
    """Run a command's `work` on the named pipeline or, with `every`, on each that has a model or a broken file.

    `work` must end by calling `Call.finish`. With `every`, one failure stops no other, and the command then exits 1.
    """
    if bool(name) == every:
        raise UsageError("Name one pipeline, or give --all.")
    if name:
        return work(call, name)
    sound, broken = lazy.load.load_all(call.home)
    if not (sound or broken):
        raise UsageError(no_pipelines(call.home))
    turns = [
        _Turn(call.given_home, call.as_json, one)
        for one in sorted({one.name for one in sound if one.model} | {*broken})
    ]
    for turn in turns:
        try:
            work(turn, turn.name)
        except (Exception, SystemExit) as error:
            turn.finish({"error": (reason := reason_of(turn.name, error))}, reason, failed=True)
    lazy.broken_files.tell_of_broken_files(call.home, broken)
    failed = [turn.name for turn in turns if turn.result["failed"]]
    text = f"{len(failed)} of {len(turns)} pipelines failed: {', '.join(failed)}." if failed else "No pipeline failed."
    return call.finish({"pipelines": [turn.result for turn in turns], "failed": failed}, text, failed=bool(failed))


def reason_of(name: str, error: BaseException) -> str:
    """The error's message. One that Lastgood did not expect also has its traceback logged."""
    if isinstance(error, LastgoodError | OSError):
        return str(error)
    log.error("%s crashed.", name, exc_info=error)
    return f"{type(error).__name__}: {error}"


def no_pipelines(home: Home) -> str:
    return f"There is no pipeline in {home.pipelines}. `lastgood init FILE` writes one."
