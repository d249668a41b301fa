"""Has one version predict from the published rows, and stores what it says."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date

import pandas as pd

from lastgood.days import DAY, pieces_of
from lastgood.errors import LastgoodError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.versions import LoadedVersion
from lastgood.store import ledger, predictions, shards
from lastgood.store.versions import VersionRef
from training.errors import UnusableRowsError
from training.rows import row_shards, shard_of


@contextmanager
def naming_unusable_rows(site: Site) -> Iterator[None]:
    try:
        yield
    except UnusableRowsError as error:
        raise LastgoodError(f"{site.name}: {error}") from None


def issue_days(site: Site, loaded: LoadedVersion, days: Sequence[date]) -> None:
    """Issue each day's forecast as of that day's morning."""
    for piece in pieces_of(days, loaded.model.description.rows_per_day):
        frame = _joined(site, loaded, piece[0]) if len(piece) == 1 else None
        if frame is None:
            frame = forecast_days(site, loaded, piece[0], piece[-1])
        predictions.save_forecast(site.store, site.pipeline, loaded.ref, frame[frame["day"].isin(piece)], site.now())


def reissue(site: Site, production: VersionRef | None) -> None:
    """Have production forecast the days that have not ended and that another version forecast."""
    open_days = predictions.last_issues(site.store, site.pipeline, first=site.today)
    days = [day for day, issue in open_days.items() if issue.ref != production]
    # If production cannot forecast, the last issue stands, and the daily run says what is wrong.
    with suppress(LastgoodError):
        if days and production and (loaded := versions.if_usable(site, production)):
            issue_days(site, loaded, days)
            follow_moves(site, production)


def follow_moves(site: Site, used: VersionRef | None) -> None:
    """Forecasts are made outside the alias lock. If production moved away from `used` meanwhile, reissue them."""
    current = ledger.read(site.store, site.name).current
    if current != used:
        reissue(site, current)


def forecast_days(site: Site, loaded: LoadedVersion, first: date, last: date, shard: int | None = None) -> pd.DataFrame:
    from training.predict import forecast

    description = loaded.model.description
    rows = site.rows.read(first - description.lookback_days * DAY, last, description.settings.columns)
    with naming_unusable_rows(site):
        if shard is None:
            return forecast(loaded.model, rows, first, last)
        frame = forecast(loaded.model, rows[row_shards(rows, site.pipeline.settings) == shard], first, last)
    return frame[frame["series"].map(lambda name: shard_of(name, site.pipeline.settings.shards)) == shard]


def shard_keys(site: Site, loaded: LoadedVersion, day: date) -> list[str]:
    """Names for the shards' parts of a day's forecast, which change with the version and with the rows."""
    count = site.pipeline.settings.shards
    revisions = site.rows.revisions(day - loaded.model.description.lookback_days * DAY, day)
    return [f"{day} {loaded.record.run_id} {sum(revisions.values())} {shard}/{count}" for shard in range(count)]


def _joined(site: Site, loaded: LoadedVersion, day: date) -> pd.DataFrame | None:
    """The day's forecast from the parts that shard tasks left, if all of them are there."""
    if site.pipeline.settings.shards == 1:
        return None
    parts = [shards.get(site.store, site.name, key) for key in shard_keys(site, loaded, day)]
    frames = [pd.read_parquet(io.BytesIO(part)) for part in parts if part]
    return pd.concat(frames).sort_values(["time", "series"], ignore_index=True) if all(parts) else None
