"""Progress callbacks for long work, and their display in a terminal or a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

QUIET_SECONDS = 10

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all."""


def silent(done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Reporter:
    """How work speaks to whoever started it. By default it logs warnings, and shows no progress."""

    say: Callable[[str], None] = logging.getLogger("lastgood").warning
    progress: Callable[[str], AbstractContextManager[Progress]] = lambda title: nullcontext(silent)


def part_of(progress: Progress, part: int, parts: int) -> Progress:
    """For one of several equal parts of the work, counted from 0, each of which has units of its own."""
    return lambda done, total: progress(part * total + done, parts * total)


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """A bar on standard error."""
    if not sys.stderr.isatty():
        yield _now_and_then(title)
        return
    import rich.progress
    from rich.console import Console

    with rich.progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _now_and_then(title: str) -> Progress:
    """For a log: a line at most every few seconds, and so none for short work."""
    last = time.monotonic()

    def advance(done: int, total: int) -> None:
        nonlocal last
        if done < total and time.monotonic() - last > QUIET_SECONDS:
            last = time.monotonic()
            print(f"{title}: {done / total:.0%}", file=sys.stderr, flush=True)

    return advance
