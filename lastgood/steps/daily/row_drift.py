"""Samples each day of timed rows, and measures its drift against the samples of the days before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.predict_rows import outputs_for, places_among
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring import drift
from lastgood_core.calendar import DAY
from lastgood_core.settings import TIME
from lastgood_scoring.drift import PREDICTION, Drift, Samples, measure_drift
from lastgood_scoring.findings import Finding
from lastgood_scoring.samples import FEWEST_BASELINE_DAYS, sampled
from lastgood_scoring.window import HISTORY_DAYS
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import class_probabilities


@dataclass(frozen=True)
class Checked:
    """The result of one day's drift check: its packed sample of rows, and each feature's drift."""

    sample: tuple[int, bytes]
    samples: Samples
    """The day's sample among those of its baseline."""
    drifts: list[Drift]


def check_drift(
    ctx: PipelineContext,
    loaded: LoadedVersion,
    day: date,
    rows: pd.DataFrame,
    predictions: pd.DataFrame,
    earlier: Sequence[Finding],
    *,
    checked_before: bool,
) -> Checked | None:
    """Sample the day's rows and measure their drift. None if it was checked before and its sample is the same."""
    metadata = loaded.model.metadata
    some = rows.iloc[sampled(len(rows))]
    outputs = predictions.reindex(places_among(predictions, some, ctx.settings.key))
    sample = _sample(metadata, some, outputs)
    if checked_before and drift.read_samples(ctx.store, ctx.name, day, day).get(day) == sample:
        return None
    samples = Samples.of(
        *drift.unpack_samples(_baseline_samples(ctx, loaded, day) | {day: sample}), metadata.categories
    )
    return Checked(sample, samples, measure_drift(samples, day, _importance(metadata), earlier))


def _importance(metadata: ModelMetadata) -> dict[str, float]:
    """Each feature's importance. One that was not measured counts as an average one."""
    features = metadata.settings.features
    measured = metadata.importance if any(metadata.importance.values()) else {}
    return {name: measured.get(name, 1 / len(features)) for name in features}


def _sample(metadata: ModelMetadata, rows: pd.DataFrame, outputs: pd.DataFrame) -> tuple[int, bytes]:
    """Pack the rows' features and prediction (a number, a binary probability or a class) as a drift sample."""
    sample = rows[[name for name in metadata.settings.features if name in rows and name != TIME]]
    if "prediction" in outputs:
        probabilities, classes = class_probabilities(outputs)
        known = outputs["prediction"].notna().to_numpy()
        values = np.where(known, probabilities[:, 1], np.nan) if len(classes) == 2 else outputs["prediction"].array
        sample = sample.assign(**{PREDICTION: values})
    return drift.pack_sample(sample)


def _baseline_samples(ctx: PipelineContext, loaded: LoadedVersion, day: date) -> dict[date, tuple[int, bytes]]:
    """By day, the packed samples that `day`'s drift is measured against: six weeks' worth, or more if rows are rare.

    Days that have no stored sample, such as those before a new pipeline's first run, are sampled and stored now.
    """
    days = sorted(ctx.rows.revisions(last=day - DAY))
    first = min([day - HISTORY_DAYS * DAY, *days[-2 * FEWEST_BASELINE_DAYS :]])
    stored = drift.read_samples(ctx.store, ctx.name, first, day - DAY)
    missing = [one for one in days if one >= first and one not in stored]
    if not missing:
        return stored
    read = (ctx.rows.read(one, one, loaded.model.metadata.settings.columns) for one in missing)
    samples = [rows.iloc[sampled(len(rows))] for rows in read]
    outputs, start = outputs_for(ctx, loaded, pd.concat(samples, ignore_index=True)), 0
    with ctx.store.write() as connection:
        for one, some in zip(missing, samples, strict=True):
            stored[one] = _sample(loaded.model.metadata, some, outputs.iloc[start : start + len(some)])
            drift.save_sample(connection, ctx.name, one, stored[one])
            start += len(some)
    return stored
