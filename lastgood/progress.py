"""Progress callbacks for long work."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the work done and the work in all."""


def silent(done: int, total: int) -> None:
    pass


def part_of(progress: Progress, part: int, parts: int) -> Progress:
    """For one of several equal parts of the work, counted from 0, each of which has units of its own."""
    return lambda done, total: progress(part * total + done, parts * total)
