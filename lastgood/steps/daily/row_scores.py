"""Stores what is known about one day of timed rows: its drift, its estimated metric and, once due, its realised one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from itertools import pairwise

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.daily.row_drift import check_drift
from lastgood.steps.decision import DecisionHistory
from lastgood.steps.predict_rows import beside_labels, joined, lacking, with_labels
from lastgood.steps.release.aliases import Serving
from lastgood.store.monitoring import drift, incidents, scores
from lastgood.store.monitoring.scores import FAULTY_FEATURES, DayScore, DayStatus
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_columns import Batch
from lastgood.store.versions import version_records
from lastgood_core.calendar import DAY
from lastgood_scoring.detectors import DETECTORS, RowObservations, detect
from lastgood_scoring.estimates import Figures, estimated_figures
from lastgood_scoring.findings import BEFORE_LABELS, DATA_FAULTS, Finding
from lastgood_scoring.labels import realised_figures, too_few_labels
from lastgood_scoring.metric_alarm import MetricHistory, limit_of
from lastgood_scoring.record import BASELINE_DAYS

# The next batch of rows is late after the longest of this many recent gaps, times this, since months differ in length.
RECENT_GAPS, GAP_ALLOWANCE = 12, 1.1


@dataclass(frozen=True)
class RowsOfDay:
    day: date
    rows: pd.DataFrame
    batches: list[Batch]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return joined(self.batches)


def check_and_score(
    ctx: PipelineContext, serving: Serving, seen: RowsOfDay, revision: int | None, *, due: bool
) -> tuple[DayScore, list[Finding]]:
    """Check an ended day's drift, score it if its labels are `due`, and store and return its score and findings.

    The caller must hold the scoring lock.
    """
    day, first = seen.day, seen.day - (BASELINE_DAYS + ctx.calendar.gap) * DAY
    stored = {one.day: one for one in scores.read(ctx.store, ctx.name, first, day)}
    findings = [one for one in incidents.read_findings(ctx.store, ctx.name, first) if one.day <= day]
    before = stored.pop(day, None)
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)
    figures = {
        one.day: one.all_figures for one in stored.values() if one.issue is not None and one.run_id not in others
    }
    earlier = [one for one in findings if one.day < day]
    faulty = {one.day for one in earlier if one.cause in DATA_FAULTS}
    sound = [own for one, own in figures.items() if one not in faulty]

    score, checked, labelled, overdue = _waiting(ctx, serving, seen, before, sound), None, None, ""
    if score.status != "before_model":
        was_checked = before is not None and before.figures.get("predicted") == score.figures.get("predicted")
        checked = check_drift(
            ctx, serving.loaded, day, seen.rows, seen.predictions, earlier, checked_before=was_checked
        )
    if due and seen.batches and len(seen.rows):
        score, labelled, overdue = _with_labels(ctx, seen, score, sound)
    if seen.batches and (rules := DecisionHistory.read(ctx)).records:
        decided = beside_labels(ctx, rules, day)
        score = score.with_figures(
            rules.rule_on(day).achieved(decided if score.is_scored else decided.assign(actual=None))
        )
    holdout, figures[day] = _holdout(ctx, serving, score), score.all_figures
    history = None if holdout is None else MetricHistory(score.metric, figures, holdout, ctx.pipeline.alerts.tolerance)
    samples, drifts = (checked.samples, checked.drifts) if checked else (None, [])
    found = [] if checked else [one for one in findings if one.day == day and one.watch in BEFORE_LABELS]
    found += detect(RowObservations(day, samples, drifts, history, sound, labelled, overdue), [*earlier, *found])

    if any(one.cause == "missing_rows" for one in found):
        score = replace(score, status="not_scored")
    # Rows are predicted once, so the mark stays when the feature is corrected, unless its predictions were replaced.
    was_faulty = before and before.has_faulty_features and before.issue in {batch.id for batch in seen.batches}
    is_faulty = any(one.watch == "features" and one.cause in DATA_FAULTS for one in found)
    if seen.batches and (is_faulty or was_faulty):
        score = score.with_figures({FAULTY_FEATURES: 1})
    note = " ".join(filter(None, dict.fromkeys([*(one.evidence for one in found), score.note, serving.note])))
    score = replace(score, note=note, revision=revision)
    with ctx.store.write() as connection:
        scores.append(connection, ctx.name, [score])
        incidents.replace_findings(connection, ctx.name, [day], DETECTORS, found)
        if checked:
            drift.save_sample(connection, ctx.name, day, checked.sample)
            drift.replace(connection, ctx.name, day, checked.drifts)
    return score, found


def _waiting(
    ctx: PipelineContext, serving: Serving, seen: RowsOfDay, before: DayScore | None, sound: Sequence[Figures]
) -> DayScore:
    """A day's score before its labels come: the metric estimated from its predictions, and the limit.

    The estimate in `before`, the day's stored score, is kept if the predictions have not changed.
    """
    metric = ctx.settings.metric_name
    score = DayScore(seen.day, "awaiting_actuals", metric=metric, scored_at=ctx.now())
    if seen.rows.empty:
        status: DayStatus = "no_rows" if _is_between_batches(ctx, seen.day) else "not_scored"
        return replace(score, status=status, note=f"{seen.day} has no rows.")
    if not seen.batches:
        return replace(
            score, status="before_model", note="No version can score it: each that served was trained on it."
        )
    figures = estimated_figures(seen.predictions, metric, serving.loaded.model.metadata, sound)
    main = max(seen.batches, key=lambda batch: len(batch.rows))
    if before and before.issue == main.id and before.figures.get("predicted") == figures["predicted"]:
        # Rows that were undone and sent again leave the count as it was.
        issues = prediction_log.current(ctx.store, ctx.pipeline, seen.day, seen.day) if seen.batches[1:] else []
        if not any(before.scored_at and one.issued_at > before.scored_at for one in issues):
            figures |= {name: before.figures[name] for name in figures.keys() & before.figures.keys()}
    score = replace(score, version=main.ref.version, run_id=main.ref.run_id, issue=main.id, lead=0, figures=figures)
    holdout = _holdout(ctx, serving, score)
    noise = figures.get(f"{metric}_standard_error", 0)
    limit = None if holdout is None else limit_of(metric, holdout, ctx.pipeline.alerts.factor, noise)
    return replace(score, limit=limit, note=f"Its labels are due on {ctx.calendar.due_day(seen.day)}.")


def _is_between_batches(ctx: PipelineContext, day: date) -> bool:
    """Whether a day without rows is normal: the gap since the last rows is within the longest recent one."""
    days = [one for one, rows in ctx.rows.counts(last=day).items() if rows][-RECENT_GAPS - 1 :]
    gaps = [(later - earlier).days for earlier, later in pairwise(days)]
    return bool(gaps) and (day - days[-1]).days < int(GAP_ALLOWANCE * max(gaps))


def _with_labels(
    ctx: PipelineContext, seen: RowsOfDay, score: DayScore, sound: Sequence[Figures]
) -> tuple[DayScore, pd.DataFrame | None, str]:
    """Score a day's predictions on its labels, if enough have come.

    Returns the score, the labelled predictions (None if not scored), and a message if labels are overdue, or else "".
    """
    day, expected = seen.day, min(len(seen.predictions), len(seen.rows))
    rows = seen.rows
    if ctx.due_labels:
        rows = rows[ctx.due_labels.is_due(rows)]
        if not (expected := int((~lacking(seen.batches, rows, ctx.settings.key)).sum())):
            return replace(score, note="None of its labels is due yet."), None, ""
    labelled = with_labels(seen.predictions, rows, ctx.settings)
    score = replace(score, expected_rows=expected, note="")
    if any(outage.first <= day <= outage.last and not outage.series for outage in ctx.settings.exclude):
        return replace(score, status="not_scored", expected_rows=0, note="`model.exclude` names this day."), None, ""
    if ctx.due_labels and (stall := ctx.due_labels.stall) and day >= stall[0]:
        is_late = ctx.now() >= ctx.calendar.due_at(day)
        return replace(score, status="awaiting_actuals", note=stall[1]), None, stall[1] if is_late else ""
    if (short := too_few_labels(len(labelled), expected, sound)) or labelled.empty:
        note = f"{len(labelled):,} of the {expected:,} rows of {day} have a label, due on {ctx.calendar.due_day(day)}."
        overdue = short and ctx.now() >= ctx.calendar.due_at(day)
        score = replace(score, status="not_scored" if len(labelled) else "awaiting_actuals", note=note)
        return score, None, note if overdue else ""
    score = score.with_figures(realised_figures(labelled, score.metric))
    return replace(score, status="warning" if score.over_limit else "all_clear"), labelled, ""


def _holdout(ctx: PipelineContext, serving: Serving, score: DayScore) -> float | None:
    """The holdout metric of the day's version or, if that was trained under another metric, of production."""
    record = version_records.original(ctx.store, ctx.name, score.run_id) if score.run_id else None
    if record and record.metric != score.metric:
        return serving.loaded.model.metadata.metrics.get(f"holdout_{score.metric}")
    return record.holdout if record else None
