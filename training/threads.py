"""How many threads scikit-learn may use."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import sklearn.ensemble  # noqa: F401  The controller sees only the libraries that are loaded when it is made.
from threadpoolctl import ThreadpoolController

_ROWS_WORTH_THREADS = 200_000


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(rows: int) -> AbstractContextManager[Any]:
    """OpenMP threads spin while they wait, which makes a small job 30 times slower when another core is busy.

    BLAS always gets one thread, because its sums depend on how the work is divided.
    """
    limits = {"blas": 1} if rows >= _ROWS_WORTH_THREADS else 1
    limited: AbstractContextManager[Any] = _controller().limit(limits=limits)
    return limited
