"""Stores what is known about one day of timed rows: its drift, its estimated metric and, once due, its realised one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.steps.aliases import Serving
from lastgood.steps.daily.row_drift import check_drift
from lastgood.steps.predict_rows import joined, with_labels
from lastgood.store import drift, incidents, scores
from lastgood.store import versions as records
from lastgood.store.prediction_columns import Batch
from lastgood.store.scores import FAULTY_FEATURES, DayScore
from lastgood_scoring.estimates import Figures, estimated_figures
from lastgood_scoring.findings import BEFORE_LABELS, DATA_FAULTS, Finding
from lastgood_scoring.labels import flipped_labels, realised_figures, too_few_labels
from lastgood_scoring.metric_alarm import MetricHistory, estimate_findings, limit_of, realised_findings
from lastgood_scoring.record import BASELINE_DAYS
from lastgood_training.calendar import DAY


@dataclass(frozen=True)
class RowsOfDay:
    day: date
    rows: pd.DataFrame
    batches: list[Batch]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return joined(self.batches)


@dataclass(frozen=True)
class _Earlier:
    """The days that a day is compared with."""

    figures: dict[date, Figures]
    findings: list[Finding]

    @property
    def sound(self) -> list[Figures]:
        faulty = {one.day for one in self.findings if one.cause in DATA_FAULTS}
        return [figures for day, figures in self.figures.items() if day not in faulty]


def check_and_score(
    ctx: PipelineContext, serving: Serving, seen: RowsOfDay, revision: int | None, *, due: bool
) -> tuple[DayScore, list[Finding]]:
    """Call it under the scoring lock, for a day that has ended. It reads the labels only if they are `due`."""
    day, first = seen.day, seen.day - (BASELINE_DAYS + ctx.calendar.gap) * DAY
    stored = {one.day: one for one in scores.read(ctx.store, ctx.name, first, day)}
    findings = [one for one in incidents.read_findings(ctx.store, ctx.name, first) if one.day <= day]
    before = stored.pop(day, None)
    others = records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)
    earlier = _Earlier(
        {one.day: one.all_figures for one in stored.values() if one.issue is not None and one.run_id not in others},
        [one for one in findings if one.day < day],
    )
    score, checked = _waiting(ctx, serving, seen, before, earlier), None
    if score.status != "before_model":
        was_checked = before is not None and before.figures.get("predicted") == score.figures.get("predicted")
        checked = check_drift(
            ctx, serving.loaded, day, seen.rows, seen.predictions, earlier.findings, checked_before=was_checked
        )
    found = checked.findings if checked else [one for one in findings if one.day == day and one.watch in BEFORE_LABELS]
    # Rows are predicted once, so the mark stays when the feature is corrected.
    is_faulty = any(one.watch == "features" and one.cause in DATA_FAULTS for one in found)
    if seen.batches and (is_faulty or (before and before.has_faulty_features)):
        score = score.with_figures({FAULTY_FEATURES: 1})
    if checked and not found and (history := _history(ctx, serving, score, earlier)):
        found = estimate_findings(history, day, earlier.findings)
    if due and seen.batches and len(seen.rows):
        score, more = _with_labels(ctx, serving, seen, score, replace(earlier, findings=[*earlier.findings, *found]))
        found = [*found, *more]
    note = " ".join(filter(None, dict.fromkeys([*(one.evidence for one in found), score.note, serving.note])))
    score = replace(score, note=note, revision=revision)
    with ctx.store.write() as connection:
        scores.append(connection, ctx.name, [score])
        incidents.replace_findings(connection, ctx.name, [day], (*BEFORE_LABELS, "errors", "arrivals"), found)
        if checked:
            drift.save_sample(connection, ctx.name, day, checked.sample)
            drift.replace(connection, ctx.name, day, checked.drifts)
    return score, found


def _waiting(
    ctx: PipelineContext, serving: Serving, seen: RowsOfDay, before: DayScore | None, earlier: _Earlier
) -> DayScore:
    """The day's score as far as it can be given without labels. An estimate stands once it has been made."""
    metric = ctx.settings.metric_name
    score = DayScore(seen.day, "awaiting_actuals", metric=metric, scored_at=ctx.now())
    if seen.rows.empty:
        return replace(score, status="not_scored", note=f"{seen.day} has no rows.")
    if not seen.batches:
        return replace(
            score, status="before_model", note="No version can score it: each that served was trained on it."
        )
    figures = estimated_figures(seen.predictions, metric, serving.loaded.model.metadata, earlier.sound)
    main = max(seen.batches, key=lambda batch: len(batch.rows))
    if before and before.issue == main.id and before.figures.get("predicted") == figures["predicted"]:
        figures |= {name: before.figures[name] for name in figures.keys() & before.figures.keys()}
    score = replace(score, version=main.ref.version, run_id=main.ref.run_id, issue=main.id, lead=0, figures=figures)
    holdout = _holdout(ctx, serving, score)
    noise = figures.get(f"{metric}_standard_error", 0)
    limit = None if holdout is None else limit_of(metric, holdout, ctx.pipeline.alerts.factor, noise)
    return replace(score, limit=limit, note=f"Its labels are due on {ctx.calendar.due_day(seen.day)}.")


def _with_labels(
    ctx: PipelineContext, serving: Serving, seen: RowsOfDay, score: DayScore, earlier: _Earlier
) -> tuple[DayScore, Sequence[Finding]]:
    day, expected = seen.day, min(len(seen.predictions), len(seen.rows))
    labelled = with_labels(seen.predictions, seen.rows, ctx.settings)
    score = replace(score, expected_rows=expected, note="")
    if any(outage.first <= day <= outage.last and not outage.series for outage in ctx.settings.exclude):
        return replace(score, status="not_scored", expected_rows=0, note="`model.exclude` names this day."), []
    if (short := too_few_labels(len(labelled), expected, earlier.sound)) or labelled.empty:
        note = f"{len(labelled):,} of the {expected:,} rows of {day} have a label, due on {ctx.calendar.due_day(day)}."
        overdue = short and ctx.now() >= ctx.calendar.due_at(day)
        score = replace(score, status="not_scored" if len(labelled) else "awaiting_actuals", note=note)
        return score, [Finding(day, "missing_data", (), True, note)] if overdue else []
    score = score.with_figures(realised_figures(labelled, score.metric))
    score = replace(score, status="warning" if score.over_limit else "all_clear")
    if any(one.day == day and one.cause in DATA_FAULTS for one in earlier.findings):
        return score, []
    if flipped := flipped_labels(labelled, day, earlier.sound):
        return score, [flipped]
    history = _history(ctx, serving, score, earlier)
    return score, realised_findings(history, day, earlier.findings) if history else []


def _history(ctx: PipelineContext, serving: Serving, score: DayScore, earlier: _Earlier) -> MetricHistory | None:
    holdout = _holdout(ctx, serving, score)
    days = earlier.figures | {score.day: score.all_figures}
    return None if holdout is None else MetricHistory(score.metric, days, holdout, ctx.pipeline.alerts.tolerance)


def _holdout(ctx: PipelineContext, serving: Serving, score: DayScore) -> float | None:
    """The holdout metric of the day's version or, if that was trained under another metric, of production."""
    record = records.original(ctx.store, ctx.name, score.run_id) if score.run_id else None
    if record and record.metric != score.metric:
        return serving.loaded.model.metadata.metrics.get(f"holdout_{score.metric}")
    return record.holdout if record else None
