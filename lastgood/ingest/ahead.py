"""Puts the second core to use. Arrow and the database drivers let go of the interpreter while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")


def one_ahead(calls: Iterable[Callable[[], Result]]) -> Iterator[Callable[[], Result]]:
    """The same calls, made in order in one other thread, each while the caller is busy with the one before it.

    `calls` itself is advanced in the caller's thread, so it may use the caller's connection.
    """
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(1) as worker:
        for call in calls:
            started.append(worker.submit(call))
            if len(started) > 1:
                yield started.popleft().result
        yield from (future.result for future in started)
