"""One shard's part of a retrain or a forecast, on any worker. The usual steps then join the parts.

Each part is kept under a key made of all that it depends on, so a joining step never picks up stale work.
"""

import io
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.predict import naming_unusable_rows, shard_keys
from lastgood.steps.train.candidates import contexts
from lastgood.steps.train.training import training_rows
from lastgood.steps.train.user_code import with_code
from lastgood.steps.versions import LoadedVersion, mismatch
from lastgood.store.versions import shards
from lastgood_core.settings import Settings
from lastgood_training.candidate import planned_fits
from lastgood_training.dataset import row_shards, shard_of
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key
from lastgood_training.problems.due_times import replaced_series
from lastgood_training.problems.forecast import ForecastProblem


def fit_shard(ctx: PipelineContext, day: date, shard: int) -> int:
    """Fit one shard's models for the day's retrain, save them in the store for `train`, and return their number."""
    with naming_unusable_rows(ctx):
        settings = with_code(ctx, ctx.settings)
        planned, fitter = planned_fits(training_rows(ctx, day), settings), shared_fitter(ctx, leave=True)
        return len([fitter(rows, settings) for own, rows in planned if own == shard])


def shared_fitter(ctx: PipelineContext, *, leave: bool) -> Fitter:
    """A fitter that reuses the fits that other tasks have left in the store, and with `leave` stores its own."""

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        key = fit_key(rows, settings)
        if content := shards.get(ctx.store, ctx.name, key):
            return ShardFit.from_bytes(content, settings)
        fitted = fit(rows, settings)
        if leave:
            shards.put(ctx.store, ctx.name, key, fitted.to_bytes(), ctx.now())
        return fitted

    return fitter


def joining_fitter(ctx: PipelineContext) -> Fitter:
    """The fitter for `train`, which reuses what mapped tasks have fitted for shards or candidates."""
    return shared_fitter(ctx, leave=False) if ctx.settings.shards > 1 or contexts(ctx) else fit


def forecast_shard(ctx: PipelineContext, loaded: LoadedVersion, day: date, shard: int) -> int:
    """Forecast one shard's series from `day`, save that in the store for the daily run, and return the number of rows.

    It does nothing, and returns 0, if the version trained on that day or predicts another quantity.
    """
    if loaded.record.saw(day) or mismatch(ctx, loaded):
        return 0
    key = shard_keys(ctx, loaded, day)[shard]
    settings = ctx.settings
    own = loaded.model.metadata.settings
    problem = ForecastProblem(own)
    with naming_unusable_rows(ctx):
        rows = ctx.rows_for(day).read(*problem.span_to_read(loaded.model, [day]), own.columns)
        # A series' successor may be in another shard.
        replaced = replaced_series(loaded.model.metadata, rows, own.calendar.number(own.calendar.known_before(day)))
        rows = rows[row_shards(rows, settings) == shard].reset_index(drop=True)
        frame = problem.forecast(loaded.model, rows, [day], replaced=replaced)
    frame = frame[frame["series"].map(lambda name: shard_of(name, settings.shards)) == shard]
    content = io.BytesIO()
    frame.to_parquet(content)
    shards.put(ctx.store, ctx.name, key, content.getvalue(), ctx.now())
    return len(frame)
