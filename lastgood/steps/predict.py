"""Has one version predict from the published rows, and stores what it says."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import versions
from lastgood.steps.versions import LoadedVersion
from lastgood.store import ledger, predictions, shards
from lastgood.store.versions import VersionRef
from lastgood_training.calendar import DAY, batches
from lastgood_training.dataset import Dataset
from lastgood_training.problems import problem_of
from lastgood_training.settings import UnusableRowsError


@contextmanager
def naming_unusable_rows(ctx: PipelineContext) -> Iterator[None]:
    try:
        yield
    except UnusableRowsError as error:
        raise LastgoodError(f"{ctx.name}: {error}") from None


def issue_days(ctx: PipelineContext, loaded: LoadedVersion, days: Sequence[date]) -> None:
    """Issue each day's forecast as of that day's morning."""
    for batch in batches(days, loaded.model.metadata.rows_per_day):
        frame = _joined(ctx, loaded, batch[0]) if len(batch) == 1 else None
        if frame is None:
            frame = predict_due(ctx, loaded, batch[0], batch[-1])
        predictions.save_forecast(ctx.store, ctx.pipeline, loaded.ref, frame[frame["day"].isin(batch)], ctx.now())


def reissue(ctx: PipelineContext, production: VersionRef | None) -> None:
    """Have production forecast the days that have not ended and that another version forecast."""
    open_days = predictions.last_issues(ctx.store, ctx.pipeline, first=ctx.today)
    days = [day for day, issue in open_days.items() if issue.ref != production]
    # If production cannot forecast, the last issue stands, and the daily run says what is wrong.
    with suppress(LastgoodError):
        if days and production and (loaded := versions.if_usable(ctx, production)):
            issue_days(ctx, loaded, days)
            follow_moves(ctx, production)


def follow_moves(ctx: PipelineContext, used: VersionRef | None) -> None:
    """Forecasts are made outside the alias lock. If production moved away from `used` meanwhile, reissue them."""
    current = ledger.read(ctx.store, ctx.name).current
    if current != used:
        reissue(ctx, current)


def predict_due(
    ctx: PipelineContext, loaded: LoadedVersion, first: date, last: date, data: Dataset | None = None
) -> pd.DataFrame:
    """What the version says for those days, by its own settings. Nothing is stored."""
    with naming_unusable_rows(ctx):
        return problem_of(loaded.model.metadata.settings).predict_due(loaded.model, data or ctx.rows, first, last)


def why_paused(ctx: PipelineContext, loaded: LoadedVersion) -> str | None:
    """Why nothing can be issued or scored, if the pipeline file has come to ask for another quantity."""
    mismatch = versions.mismatch(ctx, loaded)
    return mismatch and f"{mismatch} Run `lastgood train {ctx.name}`, or change the file back."


def require_same_quantity(ctx: PipelineContext, loaded: LoadedVersion) -> None:
    if reason := why_paused(ctx, loaded):
        raise LastgoodError(f"{ctx.name}: {reason}")


def shard_keys(ctx: PipelineContext, loaded: LoadedVersion, day: date) -> list[str]:
    """Names for the shards' parts of a day's forecast, which change with the version and with the rows."""
    count = ctx.settings.shards
    revisions = ctx.rows.revisions(day - loaded.model.metadata.lookback_days * DAY, day)
    return [f"{day} {loaded.record.run_id} {sum(revisions.values())} {shard}/{count}" for shard in range(count)]


def _joined(ctx: PipelineContext, loaded: LoadedVersion, day: date) -> pd.DataFrame | None:
    """The day's forecast from the parts that shard tasks left, if all of them are there."""
    if ctx.settings.shards == 1:
        return None
    parts = [shards.get(ctx.store, ctx.name, key) for key in shard_keys(ctx, loaded, day)]
    frames = [pd.read_parquet(io.BytesIO(part)) for part in parts if part]
    return pd.concat(frames).sort_values(["time", "series"], ignore_index=True) if all(parts) else None
