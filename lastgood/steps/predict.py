"""Has one version predict from the published rows, and stores what it says."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import overrides, versions
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import prediction_log, prediction_values
from lastgood.store.predictions.overrides import newest_id
from lastgood.store.predictions.prediction_log import Cause, Issuer
from lastgood.store.versions import shards
from lastgood_core.calendar import batches
from lastgood_core.settings import UnusableRowsError
from lastgood_training import totals
from lastgood_training.dataset import Dataset
from lastgood_training.problems import problem_of


@contextmanager
def naming_unusable_rows(ctx: PipelineContext) -> Iterator[None]:
    try:
        yield
    except UnusableRowsError as error:
        raise LastgoodError(f"{ctx.name}: {error}") from None


def issuer(ctx: PipelineContext, loaded: LoadedVersion, cause: Cause) -> Issuer:
    return Issuer(ctx.pipeline, loaded.ref, ctx.now(), cause)


def issue_forecast(
    ctx: PipelineContext, loaded: LoadedVersion, cause: Cause, origin: date, only: Collection[date] | None = None
) -> pd.DataFrame:
    """Forecast the whole horizon from that origin, store it or `only` some of its periods, and return all of it."""
    frame = _joined(ctx, loaded, origin)
    frame = predict_due(ctx, loaded, [origin]) if frame is None else frame
    _save(ctx, loaded, cause, frame if only is None else frame[frame["day"].isin(only)])
    if cause != "shadow" and newest_id(ctx.store, ctx.name) and not why_paused(ctx, loaded):
        overrides.record.after_issue(ctx)
    return frame


def issue_first_periods(ctx: PipelineContext, loaded: LoadedVersion, cause: Cause, periods: Sequence[date]) -> None:
    """Issue and store, for each period, the forecast that it would have had as the first of a horizon."""
    for batch in batches(periods, loaded.model.metadata.rows_per_day):
        _save(ctx, loaded, cause, predict_due(ctx, loaded, batch, horizon=1))


def _save(ctx: PipelineContext, loaded: LoadedVersion, cause: Cause, frame: pd.DataFrame) -> None:
    metadata = loaded.model.metadata
    sums = totals.add_up(metadata, frame)
    frame = frame.drop(columns=list(map(totals.column_of, metadata.totals)), errors="ignore")
    prediction_values.save_forecast(ctx.store, issuer(ctx, loaded, cause), ctx.calendar, frame, sums)


def predict_due(
    ctx: PipelineContext,
    loaded: LoadedVersion,
    origins: Sequence[date],
    horizon: int | None = None,
    data: Dataset | None = None,
) -> pd.DataFrame:
    """Predict from those origins with the version's own settings. Nothing is stored."""
    with naming_unusable_rows(ctx):
        data = data or ctx.rows_for(max(origins, default=ctx.today))
        return problem_of(loaded.model.metadata.settings).predict_due(loaded.model, data, origins, horizon)


def why_paused(ctx: PipelineContext, loaded: LoadedVersion) -> str | None:
    """A message if the version predicts another quantity or frequency than the pipeline file asks for, or else None."""
    mismatch = versions.mismatch(ctx, loaded)
    return mismatch and f"{mismatch} Run `lastgood train {ctx.name}`, or change the file back."


def require_same_quantity(ctx: PipelineContext, loaded: LoadedVersion) -> None:
    if reason := why_paused(ctx, loaded):
        raise LastgoodError(f"{ctx.name}: {reason}")


def shard_keys(ctx: PipelineContext, loaded: LoadedVersion, day: date) -> list[str]:
    """The store's key for each shard's part of the forecast from that origin. They change with version and rows."""
    count = ctx.settings.shards
    revision = sum(ctx.rows.revisions().values()) + (ctx.joined.revision_of_joins() if ctx.joined else 0)
    return [f"{day} {loaded.record.run_id} {revision} {shard}/{count}" for shard in range(count)]


def _joined(ctx: PipelineContext, loaded: LoadedVersion, day: date) -> pd.DataFrame | None:
    """The day's forecast from the parts that shard tasks left, if all of them are there."""
    if ctx.settings.shards == 1:
        return None
    parts = [shards.get(ctx.store, ctx.name, key) for key in shard_keys(ctx, loaded, day)]
    frames = [pd.read_parquet(io.BytesIO(part)) for part in parts if part]
    return pd.concat(frames).sort_values(["time", "series"], ignore_index=True) if all(parts) else None


def newest_issue(ctx: PipelineContext, first: date) -> int | None:
    """The id of the newest stored forecast for the periods from `first` through one horizon later, or None.

    An unchanged forecast is not stored again, so the id changes only when the forecast does.
    """
    issues = prediction_log.last_issues(ctx.store, ctx.pipeline, first, ctx.calendar.shift(first, ctx.calendar.horizon))
    return max((issue.id for issue in issues.values()), default=None)
