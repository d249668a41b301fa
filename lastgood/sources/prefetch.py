"""Runs calls ahead of their use in background threads, so that reading and parsing use more than one core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

THREADS = min(os.cpu_count() or 1, 8)
"""Each holds a block or two in memory. More would wait for the one that takes their results."""


def prefetch(calls: Iterable[Callable[[], Result]], threads: int = 1) -> Iterator[Callable[[], Result]]:
    """Run the calls ahead in background threads, and yield for each a function that returns its result.

    `calls` itself is advanced in the caller's thread, so it may use the caller's connection. With no `threads`, each
    call runs when its result is asked for.
    """
    if not threads:
        yield from calls
        return
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as worker:
        for call in calls:
            started.append(worker.submit(call))
            if len(started) >= 2 * threads:
                yield started.popleft().result
        yield from (future.result for future in started)
