"""Fits each model of a replay once, ahead of the loop and on every core."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date

import pandas as pd
from joblib import Parallel, cpu_count, delayed

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps.train import training_rows
from lastgood_training.candidate import planned_fits
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key
from lastgood_training.settings import Settings, UnusableRowsError

# Fewer fits than this are done before worker processes would have started.
FITS_WORTH_WORKERS = 6
# A table this long is fitted on every core anyway, and a copy for each worker would fill the memory.
ROWS_TOO_MANY_TO_COPY = 2_000_000


@contextmanager
def fitting_ahead(ctx: PipelineContext, retrain_days: Sequence[date]) -> Iterator[Fitter]:
    sizes = {key: len(rows) for key, rows in _planned(ctx, retrain_days)}
    in_workers = len(sizes) >= FITS_WORTH_WORKERS and max(sizes.values()) < ROWS_TOO_MANY_TO_COPY
    ahead = set(sizes) if in_workers else set()
    jobs = (delayed(_try_fit)(key, rows, ctx.settings) for key, rows in _planned(ctx, retrain_days))
    results = Parallel(cpu_count(), return_as="generator", batch_size=1, max_nbytes=None)(jobs if ahead else ())
    done: dict[str, ShardFit | None] = {}

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        key = fit_key(rows, settings)
        while key in ahead and key not in done:
            done.update([next(results)])
        done[key] = fitted = done.get(key) or fit(rows, settings)
        return fitted

    try:
        yield fitter
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib remarks on fits that nobody asked for.
            results.close()


def _planned(ctx: PipelineContext, retrain_days: Sequence[date]) -> Iterator[tuple[str, pd.DataFrame]]:
    """The distinct row sets that the retrains will fit, in the order in which they will ask."""
    settings, seen = ctx.settings, set()
    for day in retrain_days:
        # A retrain that cannot be done says so itself, when its day comes.
        with suppress(LastgoodError, UnusableRowsError):
            for rows in planned_fits(training_rows(ctx, day), settings):
                key = fit_key(rows, settings)
                if key not in seen:
                    seen.add(key)
                    yield key, rows


def _try_fit(key: str, rows: pd.DataFrame, settings: Settings) -> tuple[str, ShardFit | None]:
    """One fit that fails must not cancel the others."""
    with suppress(UnusableRowsError):
        return key, fit(rows, settings)
    return key, None
