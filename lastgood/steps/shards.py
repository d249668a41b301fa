"""One shard's part of a retrain or a forecast, on any worker. The usual steps then join the parts.

Each part is kept under a key made of all that it depends on, so a joining step never picks up stale work.
"""

import io
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.predict import naming_unusable_rows, predict_due, shard_keys
from lastgood.steps.train import training_rows
from lastgood.steps.versions import LoadedVersion, mismatch
from lastgood.store import shards
from lastgood_training.candidate import planned_fits
from lastgood_training.dataset import MemoryDataset, row_shards, shard_of
from lastgood_training.fitting import Fitter, ShardFit, fit, fit_key
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.settings import Settings


def fit_shard(ctx: PipelineContext, day: date, shard: int) -> int:
    """Do the shard's fits for this day's retrain, and say how many there were."""
    settings = ctx.settings
    with naming_unusable_rows(ctx):
        planned = planned_fits(training_rows(ctx, day), settings)
        own = [rows for rows in planned if row_shards(rows.head(1), settings)[0] == shard]
        for rows in own:
            key = fit_key(rows, settings)
            if shards.get(ctx.store, ctx.name, key) is None:
                shards.put(ctx.store, ctx.name, key, fit(rows, settings).to_bytes(), ctx.now())
    return len(own)


def joining_fitter(ctx: PipelineContext) -> Fitter:
    """For `train`: takes what `fit_shard` left, and fits only what it did not."""

    def fitter(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        content = shards.get(ctx.store, ctx.name, fit_key(rows, settings))
        return fit(rows, settings) if content is None else ShardFit.from_bytes(content, settings)

    return fitter if ctx.settings.shards > 1 else fit


def forecast_shard(ctx: PipelineContext, loaded: LoadedVersion, day: date, shard: int) -> int:
    """Forecast the shard's series for the day, for `forecast` to issue, and say how many rows that was."""
    if loaded.record.saw(day) or mismatch(ctx, loaded):
        return 0
    key = shard_keys(ctx, loaded, day)[shard]
    settings = ctx.settings
    own = loaded.model.metadata.settings
    rows = ctx.rows.read(*ForecastProblem(own).span_to_read(loaded.model, [day]), own.columns)
    frame = predict_due(ctx, loaded, [day], data=MemoryDataset(rows[row_shards(rows, settings) == shard], own.target))
    frame = frame[frame["series"].map(lambda name: shard_of(name, settings.shards)) == shard]
    content = io.BytesIO()
    frame.to_parquet(content)
    shards.put(ctx.store, ctx.name, key, content.getvalue(), ctx.now())
    return len(frame)
