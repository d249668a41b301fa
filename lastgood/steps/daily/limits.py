"""Judges a forecast's day against its limit: `alerts.factor` times the error that the forecast expected at most."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cache, partial

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.versions import version_records
from lastgood.store.versions.version_records import VersionRecord
from lastgood_core.arrays import Floats
from lastgood_core.calendar import as_date, day_number
from lastgood_scoring.measures import Measures

# A closed day expects next to no error, and a stray sale on it is no news. This is a share of the holdout's error.
_LEAST_EXPECTED = 0.1
# The holdout lacks the cold starts, so theirs is the ratio of a normal error's mean size to its 90% interval's width.
_COLD_ERROR_PER_WIDTH = 0.24


def judged(
    ctx: PipelineContext, measured: Measures, issued: Mapping[date, Issue], forecast: pd.DataFrame
) -> dict[date, DayScore]:
    """A score for each measured day, with its MAE and limit, and the status `warning` if the MAE is over the limit.

    The limit is `alerts.factor` times the MAE that the day's forecast was expected to stay under.
    """
    errors, record_of = {}, cache(partial(version_records.get, ctx.store, ctx.name))
    cold_widths = _cold_widths(measured, forecast)
    for row in range(measured.series.count(None)):
        issue = issued[as_date(measured.days[row])]
        record = record_of(issue.ref)
        mae, rows, covered, width = (float(measured[name][row]) for name in ("mae", "rows", "covered", "width"))
        cold_width = float(cold_widths[measured.days == measured.days[row]].sum()) / rows
        expected = _expected_mae(record, issue.lead, width, cold_width) if record else None
        limit = None if expected is None else ctx.pipeline.alerts.factor * expected
        score = DayScore(issue.day, "all_clear", issue.version, mae, limit, int(rows), int(covered))
        status = "warning" if score.over_limit else score.status
        errors[issue.day] = replace(score, status=status, run_id=issue.run_id, issue=issue.id, lead=issue.lead)
    return errors


def _cold_widths(measured: Measures, forecast: pd.DataFrame) -> Floats:
    """For each row of `measured`, its summed interval widths if its series is a cold start (no history), or else 0."""
    if not forecast["cold_start"].any():
        return np.zeros(len(measured.days))
    cold = forecast[forecast["cold_start"]]
    pairs = set(zip(map(day_number, cold["day"]), cold["series"], strict=True))
    is_cold = [pair in pairs for pair in zip(measured.days.tolist(), measured.series, strict=True)]
    return np.where(is_cold, measured["width"] * measured["rows"], 0.0)


def _expected_mae(record: VersionRecord, lead: int, width: float, cold_width: float) -> float | None:
    """The MAE that a normal day's forecast seldom exceeds, estimated from the mean `width` of its intervals.

    `cold_width` is the part of that width from cold-start series. If the version has no recorded error per width, the
    result is its holdout MAE at that lead.
    """
    usual = record.mae_at(lead)
    if usual is None or record.error_per_width is None:
        return usual
    expected = record.error_per_width * (width - cold_width) + _COLD_ERROR_PER_WIDTH * cold_width
    return max(expected, _LEAST_EXPECTED * usual)


def by_metric(ctx: PipelineContext, score: DayScore, figures: Mapping[str, float]) -> DayScore:
    """The day's score judged by `model.metric`, with a limit that is scaled from the MAE's.

    The MAE stands in where the day does not define that metric, or its version was not measured by it.
    """
    metric = ctx.settings.metric_name
    record = version_records.original(ctx.store, ctx.name, score.run_id or "")
    if not (record and record.metric == metric and record.holdout_mae and metric in figures):
        return score.with_figures(figures)
    per_mae = (record.holdout or 0) / record.holdout_mae
    # WAPE divides by the day's own level, so a limit that fits the day does too.
    if metric == "wape" and record.error_per_width is not None and score.mae:
        per_mae = figures[metric] / score.mae
    limit = (score.limit or 0) * per_mae
    score = replace(score, metric=metric).with_figures({**score.all_figures, **figures, "limit": limit})
    return replace(score, status="warning" if score.over_limit else "all_clear")
