"""What a forecast's day is scored from: its issues, the rows around it, and the days before it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps.release.aliases import Serving
from lastgood.steps.versions import LoadedVersion
from lastgood.store.monitoring import series_measures
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.versions import version_records
from lastgood_core.arrays import Mask
from lastgood_core.calendar import DAY, as_date, day_number
from lastgood_scoring.measures import Measures, from_holdout, joined, measure, on_days
from lastgood_scoring.record import BASELINE_DAYS, MeasureHistory
from lastgood_scoring.window import HISTORY_DAYS, Window

# With this many days to compare with, the holdout is no longer fetched.
ENOUGH_DAYS = 28
# A retrain that starts with the daily run has this long to make its version. A later one is part of the next day.
RETRAIN_TIME = timedelta(hours=3)


def issues_to_score(ctx: PipelineContext, periods: Sequence[date]) -> tuple[dict[date, Issue], list[Issue]]:
    """Choose the stored forecasts to score: each period's main one, and a list of those from its other origins.

    The main one is the last that was issued by the day on which its origin was due. A later one counts only if there is
    no other. None counts if its version had learned from that day.
    """
    calendar, known = ctx.calendar, version_records.by_run(ctx.store, ctx.name)
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)

    def is_by_deadline(moment: datetime, origin: date) -> bool:
        return calendar.origin_on(calendar.day_of(moment)) <= origin

    def is_on_time(issue: Issue) -> bool:
        trained = known[issue.run_id].trained_at if issue.run_id in known else None
        cut_off = calendar.run_time(calendar.day_of(issue.issued_at)) + RETRAIN_TIME
        is_after_the_run = trained is not None and cut_off < trained <= issue.issued_at
        return is_by_deadline(issue.issued_at + DAY * is_after_the_run, issue.origin)

    def is_fair(issue: Issue) -> bool:
        has_seen = issue.run_id in known and known[issue.run_id].saw(calendar.issue_day(issue.origin))
        return issue.day in periods and issue.run_id not in others and not has_seen

    issues = filter(is_fair, prediction_log.history(ctx.store, ctx.pipeline, periods[0], periods[-1]))
    ranked = sorted(issues, key=lambda one: (one.day, is_on_time(one), one.as_of, one.id))
    scored = {one.day: one for one in ranked if not (one.withdrawn_at and is_by_deadline(one.withdrawn_at, one.day))}
    by_origin = {(one.day, one.origin): one for one in ranked if one.day in scored}
    return scored, [one for one in by_origin.values() if one.origin != scored[one.day].origin]


def read_window(ctx: PipelineContext, first: date, last: date, *, features: bool = True) -> Window:
    settings = ctx.settings
    unread = {*settings.features, *settings.past_features} - {settings.available}
    columns = [name for name in settings.columns if features or name not in unread]
    return Window.of(
        ctx.rows.read(ctx.calendar.shift(first, -HISTORY_DAYS), ctx.calendar.end(last), columns), settings, first, last
    )


def excusing_unavailable(score: DayScore, window: Window, wanted: Mask) -> DayScore:
    """Return the score as `not_scored` if the availability column is 0 for its whole period, and else unchanged.

    `wanted` is a period × series mask of what is being scored.
    """
    name, place = window.settings.available, window.place(score.day)
    if not name or not wanted[place].any() or window.available[window.days == place].any():
        return score
    return replace(
        score, status="not_scored", expected_rows=0, note=f"`{name}` is 0 throughout, so no demand was seen."
    )


def read_history(ctx: PipelineContext, serving: Serving, days: list[date], fresh: Measures) -> MeasureHistory:
    """Join the days' fresh error measures to the stored ones of earlier days, which are the detectors' baseline."""
    predicts = ctx.settings.predicts
    before = series_measures.measured_days(ctx.store, ctx.name, predicts, days[0], BASELINE_DAYS)
    if len(before) < ENOUGH_DAYS and len(fresh.days):
        _borrow_holdout(ctx, serving, days[-1])
        before = series_measures.measured_days(ctx.store, ctx.name, predicts, days[0], BASELINE_DAYS)
    stored = series_measures.read_measures(ctx.store, ctx.name, predicts, min(before, default=days[0]), days[-1])
    every = joined(*(one for day, one in stored.items() if day not in days), fresh)
    del stored  # With many series, each copy is hundreds of megabytes.
    return MeasureHistory.of(every, ctx.settings)


def read_scale(ctx: PipelineContext, loaded: LoadedVersion) -> pd.Series:
    """For MASE, each series' scale, from the version's holdout. It is empty for other metrics, or without MLflow."""
    with suppress(LastgoodError):
        if ctx.settings.metric_name == "mase" and "scale" in (rows := ctx.registry.holdout(loaded.ref.run_id)):
            return rows["scale"].groupby(rows["series"].astype(str)).first()
    return pd.Series(dtype=float)


def _borrow_holdout(ctx: PipelineContext, serving: Serving, last: date) -> None:
    """Store measures of production's holdout days, as the baseline of a new pipeline that has few scored days."""
    metadata = serving.loaded.model.metadata
    grid, first = metadata.parts[0].grid, metadata.holdout_first
    if grid is None or first is None or first >= last or metadata.holdout_is_sample:
        return
    predicts, run_id = ctx.settings.predicts, serving.loaded.ref.run_id
    have = series_measures.measured_days(ctx.store, ctx.name, predicts, date.max, 10 * BASELINE_DAYS)
    if first in have:
        return
    # A holdout of format 1 or 2 is in the registry. If that is down, the day is scored and the next run asks again.
    with suppress(LastgoodError):
        answers = ctx.registry.holdout(serving.loaded.record.run_id)
        if "lead" in answers:  # Each row's shortest lead is the nearest to how periods are scored.
            answers = answers.sort_values("lead", kind="stable").drop_duplicates(["time", "series"]).sort_index()
        holdout = from_holdout(answers, ctx.pipeline.source.timezone, grid, ctx.calendar)
        measured = measure(holdout, grid, by_series=bool(ctx.pipeline.source.series))
        lacking = on_days(measured, ~np.isin(measured.days, [day_number(day) for day in have]))
        with ctx.store.write() as connection:
            series_measures.replace_measures(
                connection, ctx.name, predicts, run_id, set(map(as_date, lacking.days)), lacking, held_out=True
            )
