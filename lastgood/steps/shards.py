"""One shard's part of a retrain or a forecast, on any worker. The usual steps then join the parts.

Each part is kept under a key made of all that it depends on, so a joining step never picks up stale work.
"""

import io
from datetime import date

import pandas as pd

from lastgood.registry import model_files
from lastgood.site import Site
from lastgood.steps.predict import forecast_days, naming_unusable_rows, shard_keys
from lastgood.steps.train import training_rows
from lastgood.steps.versions import LoadedVersion, mismatch
from lastgood.store import shards
from training.candidate import planned_fits
from training.fit import Fit, Fitter, fit, fit_key
from training.model import Part
from training.rows import row_shards
from training.settings import Settings


def fit_shard(site: Site, day: date, shard: int) -> int:
    """Do the shard's fits for this day's retrain, and say how many there were."""
    settings = site.pipeline.settings
    with naming_unusable_rows(site):
        planned = planned_fits(training_rows(site, day), settings)
        own = [rows for rows in planned if row_shards(rows.head(1), settings)[0] == shard]
        for rows in own:
            key = fit_key(rows, settings)
            if shards.get(site.store, site.name, key) is None:
                fitted = fit(rows, settings)
                content = model_files.pack({"part": fitted.part.model_dump_json(), "estimators": fitted.estimators})
                shards.put(site.store, site.name, key, content, site.now())
    return len(own)


def joining_fitter(site: Site) -> Fitter:
    """For `train`: takes what `fit_shard` left, and fits only what it did not."""

    def fitter(rows: pd.DataFrame, settings: Settings) -> Fit:
        content = shards.get(site.store, site.name, fit_key(rows, settings))
        if content is None:
            return fit(rows, settings)
        left = model_files.unpack(content)
        return Fit(Part.model_validate_json(left["part"]), left["estimators"])

    return fitter


def forecast_shard(site: Site, loaded: LoadedVersion, day: date, shard: int) -> int:
    """Forecast the shard's series for the day, for `forecast` to issue, and say how many rows that was."""
    if loaded.record.saw(day) or mismatch(site, loaded):
        return 0
    key = shard_keys(site, loaded, day)[shard]
    frame = forecast_days(site, loaded, day, day, shard)
    content = io.BytesIO()
    frame.to_parquet(content)
    shards.put(site.store, site.name, key, content.getvalue(), site.now())
    return len(frame)
