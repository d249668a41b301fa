"""Explains a row's current prediction, from the features that it had when it was predicted."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import groupby

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.steps.explain.base import (
    CHANGED_FEATURES,
    NEW_VERSION,
    Explanation,
    Previous,
    Question,
    adding_up,
    difference,
    version_of,
)
from lastgood.steps.predict_rows import current_rows, outputs_for, places_among
from lastgood.steps.reasons import explainer_of, named_class
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import prediction_columns, prediction_log
from lastgood.store.predictions.prediction_columns import HASH
from lastgood.store.predictions.prediction_log import Issue
from lastgood_core.settings import TIME
from lastgood_training.dataset import require_columns, row_keys
from lastgood_training.explain.rows import spelled


@dataclass(frozen=True)
class _Predicted:
    issue: Issue
    row: pd.DataFrame
    """One row, as the issue stored it."""

    def inputs(self, ctx: PipelineContext, loaded: LoadedVersion) -> pd.DataFrame:
        """The row's features when it was predicted: those stored with it or else those that were published then."""
        settings, day = loaded.model.metadata.settings, self.issue.day
        if day is None or set(settings.features) - set(settings.key) <= set(self.row):
            return self.row.drop(columns=self.issue.outputs)
        for source in (ctx.as_of(self.issue.issued_at), ctx):
            rows = source.rows.read(day, day, settings.columns)
            if (place := places_among(rows, self.row, ctx.settings.key)[0]) >= 0:
                return rows.iloc[[place]]
        raise LastgoodError(f"{ctx.name}: that row is not published any more, so its features are unknown.")


def key_columns(ctx: PipelineContext) -> list[str]:
    """The key columns, without the time, whose values joined by "/" name a row for `explain`. There may be none."""
    times = {TIME, *ctx.pipeline.source.time}
    return [name for name in ctx.settings.key if name not in times]


def keys_of(ctx: PipelineContext, rows: pd.DataFrame) -> pd.Series:
    names = key_columns(ctx)
    return row_keys(rows, names) if names else pd.Series(np.arange(len(rows)) + 1, rows.index).astype(str)


def by_day(ctx: PipelineContext, day: date | None) -> Iterator[tuple[list[Issue], pd.DataFrame]]:
    """The current issues and predictions of that day or else of each day, newest first."""
    issues = prediction_log.current(ctx.store, ctx.pipeline, day or date.min, day or date.max)
    for same in [list(same) for _, same in groupby(issues, lambda one: one.day)][::-1]:
        yield same, current_rows(ctx, same)


def explain(ctx: PipelineContext, question: Question, at_hand: LoadedVersion | None) -> Explanation:
    key = "/".join(key_columns(ctx)) or "row"
    if question.series or question.level or not question.key:
        what = f"its `{key}`" if key_columns(ctx) else "its number in the exported `forecasts`, from 1"
        raise UsageError(f"{ctx.name} predicts rows, and has no series. Name a row by `key`, which is {what}.")
    found, *earlier = _find(ctx, question)
    loaded = version_of(ctx, found.issue, at_hand)
    explainer, row = explainer_of(ctx, loaded), found.inputs(ctx, loaded)
    require_columns(row, explainer.names)
    classes = explainer.explained_classes(found.row["prediction"], named_class(ctx))
    output = f"probability_{explainer.classes[classes[0]]}" if explainer.classes else "prediction"
    value = float(found.row[output].iloc[0])
    parts = dict(zip(explainer.labels, explainer.contributions(row, classes)[0].tolist(), strict=True))
    return Explanation(
        subject=f"{key} {question.key}",
        output=output,
        base_label="average row",
        details={label: spelled(row[name])[0] for label, name in zip(explainer.labels, explainer.names, strict=True)},
        version=found.issue.version,
        issued_at=found.issue.issued_at,
        previous=next((_previous(ctx, loaded, one, output, value) for one in earlier if output in one.row), None),
        **adding_up(value, float(explainer.base[classes[0]]), parts),
    )


def _find(ctx: PipelineContext, question: Question) -> list[_Predicted]:
    """The current prediction of the row that the question names, then the one before it, if any. UsageError if none."""
    for issues, rows in by_day(ctx, question.day(ctx)):
        if len(row := rows[keys_of(ctx, rows) == question.key].tail(1)):
            [current] = [one for one in issues if one.id == row["issue"].iloc[0]]
            own = prediction_log.history(ctx.store, ctx.pipeline, current.day or date.min, current.day or date.max)
            found = []
            for issue in (one for one in own[::-1] if one.id <= current.id):
                stored = prediction_columns.read(ctx.store, ctx.pipeline, [issue], inputs=True)[0].rows
                if (place := places_among(stored, row, ctx.settings.key or [HASH])[0]) >= 0:
                    found.append(_Predicted(issue, stored.iloc[[place]]))
                if len(found) == 2:
                    break
            return found
    on_day = f" on {question.day(ctx)}" if question.when else ""
    hint = f"A key is a row's `{'/'.join(key_columns(ctx))}`." if key_columns(ctx) else "A key is a row's number."
    raise UsageError(f"{ctx.name} has no current prediction for the key `{question.key[:100]}`{on_day}. {hint}")


def _previous(ctx: PipelineContext, loaded: LoadedVersion, before: _Predicted, output: str, value: float) -> Previous:
    """Split the change since the previous prediction between changed features and a new version."""
    was, inputs = float(before.row[output].iloc[0]), before.inputs(ctx, loaded)
    between = was
    if before.issue.run_id != loaded.ref.run_id:
        is_whole = set(loaded.model.metadata.settings.features) <= set(inputs)
        between = float(outputs_for(ctx, loaded, inputs)[output].iloc[0]) if is_whole else value
    changes = {CHANGED_FEATURES: difference(value, between), NEW_VERSION: difference(between, was)}
    return Previous(was, before.issue.version, before.issue.issued_at, changes)
