"""Predicts rows, reads their current predictions, and joins those to the labels that come later."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time
from typing import Literal

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.decision import DecisionHistory, adopt_rule
from lastgood.steps.predict import issuer, naming_unusable_rows, predict_due
from lastgood.steps.reasons import reason_columns, with_reasons
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import decisions, prediction_columns, prediction_log
from lastgood.store.predictions.prediction_columns import HASH, Batch
from lastgood.store.predictions.prediction_log import Cause, Issue
from lastgood.store.versions import version_records
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import DAY
from lastgood_core.settings import TIME, Settings
from lastgood_scoring.estimates import with_expected_error
from lastgood_training.dataset import is_known, is_text, labels, require_columns, row_keys, select
from lastgood_training.problems import problem_of


def outputs_for(ctx: PipelineContext, loaded: LoadedVersion, rows: pd.DataFrame) -> pd.DataFrame:
    """Predict these rows, with their labels hidden. The outputs have the rows' index."""
    problem = problem_of(loaded.model.metadata.settings)
    with naming_unusable_rows(ctx):
        outputs = problem.predict(loaded.model, rows.assign(**{ctx.settings.target: np.nan}))
    return with_expected_error(outputs, loaded.model.metadata)


def predict_and_store(
    ctx: PipelineContext, loaded: LoadedVersion, cause: Cause, day: date, rows: pd.DataFrame, chosen: Mask
) -> list[Batch]:
    if not chosen.any():
        return []
    rows = select(rows, chosen)
    with naming_unusable_rows(ctx):
        require_columns(rows, ctx.settings.key)
    outputs = outputs_for(ctx, loaded, rows)
    outputs = outputs if cause == "shadow" else with_reasons(ctx, loaded, rows, outputs)
    frame = pd.concat([rows[list(dict.fromkeys([TIME, *ctx.settings.key]))], outputs], axis=1)
    return [store_day(ctx, loaded, cause, day, frame, list(outputs))]


def store_day(
    ctx: PipelineContext, loaded: LoadedVersion, cause: Cause, day: date | None, frame: pd.DataFrame, outputs: list[str]
) -> Batch:
    """Store one day's predictions as an issue, which a rollback withdraws until all of the day's labels are due."""
    final = ctx.due_labels.last_final_day(day, day) if day and ctx.due_labels else day
    due = datetime.combine(ctx.calendar.due_day(final), time(), ctx.pipeline.zone) if final else None
    return prediction_columns.append(ctx.store, issuer(ctx, loaded, cause), day, due, frame, outputs)


def predict_table(ctx: PipelineContext, loaded: LoadedVersion, cause: Cause) -> pd.DataFrame:
    """Predict and return each row that has no target, in a table without a time column.

    It stores the predictions that are new for this version, and records any `model.decision` rule.
    """
    frame = predict_due(ctx, loaded, [ctx.today])
    issues = prediction_log.current(ctx.store, ctx.pipeline)
    said = current_rows(ctx, issues).reindex(columns=[HASH, "issue"])
    whole = [one.id for one in issues if one.ref == loaded.ref and {*reason_columns(ctx)} <= {*one.outputs}]
    done = said.loc[said["issue"].isin(whole), HASH]
    new = frame[~frame["series"].isin(done)].reset_index(drop=True)
    if len(new):
        outputs = new.drop(columns=["day", TIME, "series", "with_features", "inputs"])
        rows = pd.DataFrame(list(map(json.loads, new["inputs"])))
        outputs = with_reasons(ctx, loaded, rows, outputs)
        store_day(ctx, loaded, cause, None, rows.assign(**{**outputs, HASH: new["series"]}), list(outputs))
    if ctx.pipeline.decision:
        adopt_rule(ctx, sorted(frame["series"]))
    return frame


def predict_again(ctx: PipelineContext, loaded: LoadedVersion, withdrawn: Sequence[Issue]) -> None:
    """Predict the rows of one day, or of a table, that a rollback left with no prediction, from their stored inputs."""
    settings = loaded.model.metadata.settings
    needed, identity = {*settings.columns} - {settings.target}, list(settings.key) or [HASH]
    batches = prediction_columns.read(ctx.store, ctx.pipeline, withdrawn, inputs=True)
    frames = [batch.rows.drop(columns=one.outputs) for batch, one in zip(batches, withdrawn, strict=True)]
    # Without a key, a row with other columns has another hash, and would be listed twice.
    frames = [one for one in frames if ({*one} >= needed if settings.key else {*one} == {*needed, HASH})]
    if not frames:
        return
    rows, day = pd.concat(frames).drop_duplicates(identity, keep=_counting(ctx), ignore_index=True), withdrawn[0].day
    rows = rows[lacking(stored(ctx, day), rows, identity)].reset_index(drop=True)
    if len(rows):
        outputs = with_reasons(ctx, loaded, rows, outputs_for(ctx, loaded, rows))
        store_day(ctx, loaded, "move", day, rows.assign(**outputs), list(outputs))


def restore_due(ctx: PipelineContext, loaded: LoadedVersion, day: date, withdrawn: Sequence[Issue]) -> None:
    """After a rollback, restore the day's withdrawn predictions whose labels were already due, with their versions."""
    for one, batch in zip(withdrawn, prediction_columns.read(ctx.store, ctx.pipeline, withdrawn), strict=True):
        assert one.withdrawn_at
        due = ctx.rows_due_on(ctx.calendar.day_of(one.withdrawn_at)).read(day, day)
        due = select(due, lacking(stored(ctx, day), due, ctx.settings.key))
        if len(rows := batch.rows[places_among(due, batch.rows, ctx.settings.key) >= 0]):
            theirs = replace(issuer(ctx, loaded, "move"), ref=one.ref)
            prediction_columns.append(ctx.store, theirs, day, one.withdrawn_at, rows, list(one.outputs))


def _counting(ctx: PipelineContext) -> Literal["first", "last"]:
    """Which of a row's repeated predictions is current: the `first` if rows have a time, and else the `last`."""
    return "first" if ctx.pipeline.timed else "last"


def stored(ctx: PipelineContext, day: date) -> list[Batch]:
    """The day's current predictions, if they are of the quantity that the pipeline file asks for."""
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)
    issues = [one for one in prediction_log.current(ctx.store, ctx.pipeline, day, day) if one.run_id not in others]
    return [batch for batch in prediction_columns.read(ctx.store, ctx.pipeline, issues) if len(batch.rows)]


def current_rows(ctx: PipelineContext, issues: Sequence[Issue]) -> pd.DataFrame:
    """Each row's current prediction among these issues: the first on its day or, without a time, the last."""
    batches = prediction_columns.read(ctx.store, ctx.pipeline, issues)
    frame = joined([Batch(one.id, one.ref, one.rows.assign(issue=one.id)) for one in batches])
    for identity in (list(ctx.settings.key), [HASH]):
        if identity and set(identity) <= set(frame):
            cells = frame[identity].assign(Day=frame["issue"].map({one.id: one.day for one in issues}))
            repeats = cells.duplicated(keep=_counting(ctx))
            frame = frame[~repeats | frame[identity].isna().all(axis=1)]
    return frame.reset_index(drop=True)


def joined(batches: Sequence[Batch]) -> pd.DataFrame:
    """Concatenate batches of stored predictions into one frame, with a `version` column."""
    frames = [batch.rows.assign(version=batch.ref.version) for batch in batches if len(batch.rows)]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def day_list(ctx: PipelineContext, history: DecisionHistory, batches: Sequence[Batch]) -> pd.DataFrame:
    """One day's predictions from all its batches: each key's first, without rows since removed from the data.

    They have `selected` and `rank` if there is a `model.decision` rule.
    """
    listed = history.listed(joined(batches).drop_duplicates(list(ctx.settings.key)))
    return history.apply(listed.reset_index(drop=True))


def follow_undo(ctx: PipelineContext, issues: Sequence[Issue], action: Literal["ingest", "undo", "redo"]) -> None:
    """Set aside the predictions of the rows that an undo took back, and restore those that a redo publishes again.

    A row that an ingest publishes again is a new row, so what was set aside for it is dropped.
    """
    for issue, batch in zip(issues, prediction_columns.read(ctx.store, ctx.pipeline, issues), strict=True):
        aside = prediction_columns.read(ctx.store, ctx.pipeline, [issue], undone=True)[0].rows
        leaves = _is_gone(ctx, issue.day, batch.rows) if action == "undo" else np.zeros(len(batch.rows), bool)
        stays_out = _is_gone(ctx, issue.day, aside)
        if leaves.any() or not stays_out.all():
            standing = np.append(~leaves, ~stays_out & (action != "ingest"))
            prediction_columns.divide(ctx.store, ctx.pipeline, issue, standing, np.append(leaves, stays_out))


def _is_gone(ctx: PipelineContext, day: date, predictions: pd.DataFrame) -> Mask:
    """Mark the predictions whose key is published neither on this day nor later, and was never sent to the server."""
    key, gone = ctx.settings.key, np.full(len(predictions), set(ctx.settings.key) <= set(predictions))
    for last in (day, None):
        if gone.any():
            gone &= places_among(ctx.rows.read(day, last, key), predictions, key) < 0
    if gone.any():
        requests = [one for one in prediction_log.history(ctx.store, ctx.pipeline, day, day) if one.cause == "request"]
        gone &= lacking(prediction_columns.read(ctx.store, ctx.pipeline, requests), predictions, key)
    return gone


def delist(ctx: PipelineContext, changed: Sequence[date]) -> None:
    """Record which predicted rows of these days are no longer published, so that `model.decision` does not select them.

    Rows that return are put back. A day whose labels are due loses no rows, unless it is the newest. A key that has
    moved to a later day stays.
    """
    key, before = ctx.settings.key, decisions.read_delisted(ctx.store, ctx.name)
    newest = prediction_log.newest(ctx.store, ctx.pipeline, "day") or date.max
    first_open = min(newest, ctx.calendar.to_score(ctx.today) + DAY)
    for day in (day for day in changed if day >= first_open or day in before):
        predictions = joined(stored(ctx, day))
        gone = predictions[_is_gone(ctx, day, predictions)]
        keys = set(row_keys(gone, key)) if len(gone) else set()
        keys = keys if day >= first_open else keys.intersection(before[day])
        if keys != set(before.get(day, ())):
            decisions.save_delisted(ctx.store, ctx.name, day, sorted(keys))


def lacking(batches: Sequence[Batch], rows: pd.DataFrame, key: Sequence[str]) -> Mask:
    """Mark the rows that have no prediction in these batches."""
    return places_among(joined(batches), rows, key) < 0


def places_among(predictions: pd.DataFrame, rows: pd.DataFrame, key: Sequence[str]) -> Ints:
    """For each row, the position in `predictions` of the first one with its key, or -1."""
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


def beside_labels(ctx: PipelineContext, history: DecisionHistory, day: date) -> pd.DataFrame:
    """The day's current predictions with their labels as `actual`, which is empty where no label is due."""
    settings, predictions = ctx.settings, day_list(ctx, history, stored(ctx, day))
    rows = ctx.rows_due_on(ctx.today).read(day, day, list(dict.fromkeys([TIME, *settings.key, settings.target])))
    both = with_labels(predictions.assign(Place=predictions.index), rows, settings).drop_duplicates("Place")
    return predictions.assign(actual=both.set_index("Place").get("actual"))


def with_labels(predictions: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """The first prediction of each row that has a label, with that label as `actual`, under the row's index."""
    if settings.target not in rows:
        return predictions.iloc[:0]
    places = places_among(predictions, rows, settings.key)
    both = is_known(rows, settings) & (places >= 0)
    target = rows[settings.target][both]
    actual = labels(target) if settings.task == "classification" else target
    return predictions.iloc[places[both]].set_axis(target.index).assign(actual=actual)
