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
    """The callbacks through which work reports messages and progress. By default it logs, and shows no progress."""

    say: Callable[[str], None] = logging.getLogger("lastgood").warning
    progress: Callable[[str], AbstractContextManager[Progress]] = lambda title: nullcontext(silent)


def part_of(progress: Progress, part: int, parts: int) -> Progress:
    """A callback that maps the progress of one of several equal parts, counted from 0, onto the whole."""
    return lambda done, total: progress(part * total + done, parts * total)


@contextmanager
def progress(title: str) -> Iterator[Progress]:
    """Yield a callback that shows progress on standard error: a bar on a terminal, and otherwise occasional lines."""
    if not sys.stderr.isatty():
        yield _now_and_then(title)
        return
    import rich.progress
    from rich.console import Console

    with rich.progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _now_and_then(title: str) -> Progress:
    """A progress callback for logs, which prints a line at most every few seconds, and so none for short work."""
    last = time.monotonic()

    def advance(done: int, total: int) -> None:
        nonlocal last
        if done < total and time.monotonic() - last > QUIET_SECONDS:
            last = time.monotonic()
            print(f"{title}: {done / total:.0%}", file=sys.stderr, flush=True)

    return advance
