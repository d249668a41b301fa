"""Predicts the timed rows that have no prediction yet, and joins predictions to the labels that come later."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import LoadedVersion
from lastgood.store import row_predictions
from lastgood.store.row_predictions import Batch
from lastgood_scoring.estimates import with_expected_error
from lastgood_training.arrays import Ints, Mask
from lastgood_training.dataset import is_known, is_text, labels, require_columns, select
from lastgood_training.problems import problem_of
from lastgood_training.settings import TIME, Settings


def outputs_for(ctx: PipelineContext, loaded: LoadedVersion, rows: pd.DataFrame) -> pd.DataFrame:
    """What the version says of these rows, under their index. It is not shown their labels."""
    problem = problem_of(loaded.model.metadata.settings)
    with naming_unusable_rows(ctx):
        outputs = problem.predict(loaded.model, rows.assign(**{ctx.settings.target: np.nan}))
    return with_expected_error(outputs, loaded.model.metadata)


def predict_and_store(
    ctx: PipelineContext, loaded: LoadedVersion, day: date, rows: pd.DataFrame, chosen: Mask
) -> list[Batch]:
    if not chosen.any():
        return []
    rows = select(rows, chosen)
    with naming_unusable_rows(ctx):
        require_columns(rows, ctx.settings.key)
    outputs = outputs_for(ctx, loaded, rows)
    frame = pd.concat([rows[list(dict.fromkeys([TIME, *ctx.settings.key]))], outputs], axis=1)
    return row_predictions.append(ctx.store, ctx.name, day, loaded.ref, frame, list(outputs), ctx.now())


def joined(batches: Sequence[Batch]) -> pd.DataFrame:
    """The batches' rows, each with its `version`."""
    frames = [batch.rows.assign(version=batch.ref.version) for batch in batches]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def places_among(predictions: pd.DataFrame, rows: pd.DataFrame, key: Sequence[str]) -> Ints:
    """For each row, the place of its first prediction, or -1."""
    if predictions.empty or rows.empty or not set(key) <= set(predictions):
        return np.full(len(rows), -1)
    pairs = [(predictions[name], rows[name]) for name in key]
    # A column of numbers becomes one of text when the first id with a letter is published.
    pairs = [pair if is_text(pair[0]) == is_text(pair[1]) else (labels(pair[0]), labels(pair[1])) for pair in pairs]
    ours, theirs = (
        pd.Index(side[0]) if len(key) == 1 else pd.MultiIndex.from_arrays(side) for side in zip(*pairs, strict=True)
    )
    first = np.flatnonzero(~ours.duplicated())
    places: Ints = np.append(first, -1)[ours[first].get_indexer(theirs)]
    return places


def with_labels(predictions: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """The first prediction of each row that has a label, with that label as `actual`, under the row's index."""
    if settings.target not in rows:
        return predictions.iloc[:0]
    places = places_among(predictions, rows, settings.key)
    both = is_known(rows, settings) & (places >= 0)
    target = rows[settings.target][both]
    actual = labels(target) if settings.task == "classification" else target
    return predictions.iloc[places[both]].set_axis(target.index).assign(actual=actual)
