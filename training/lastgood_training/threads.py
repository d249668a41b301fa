"""Runs independent fits and predictions on two cores. NumPy and LightGBM release the GIL while they compute."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import pandas as pd

from lastgood_core.settings import Settings

_Result = TypeVar("_Result")
# Two jobs at once take twice the memory of one, which only starts to matter past this.
_MOST_ROWS = 200_000


def is_thread_safe(settings: Settings) -> bool:
    """Whether fits and predictions with these settings may run at once. The user's code never may."""
    is_wrapped = settings.members or settings.estimator or settings.prepare or settings.past_features
    return settings.recipe_spec.thread_safe and not is_wrapped


def suits_threads(settings: Settings, rows: pd.DataFrame) -> bool:
    """Whether to fit or predict in two threads: the model must be thread-safe, and the rows few enough for memory."""
    return is_thread_safe(settings) and len(rows) <= _MOST_ROWS


def in_two_threads(jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Run the jobs two at a time, and return their results in order. The first job's error is raised first."""
    # The limit on BLAS holds for the whole process, so one job must not lift it while the other computes.
    with one_blas_thread(), ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda job: job(), jobs))


def one_blas_thread() -> AbstractContextManager[Any]:
    """A context that limits BLAS to one thread, since a matrix product's sums depend on how it is divided."""
    limited: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limited


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # Not every recipe's versions are installed with it.

    return ThreadpoolController()
