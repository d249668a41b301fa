"""What a forecast's day is compared with: the rows around it, the days before it, and the previous version."""

from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.steps import predict, versions
from lastgood.steps.aliases import Serving
from lastgood.store import predictions, scores
from lastgood.store.ledger import LedgerEntry
from lastgood.store.scores import DayScore
from lastgood.store.versions import VersionRef
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import Measures, from_holdout, joined, match, measure, on_days
from lastgood_scoring.record import BASELINE_DAYS, MeasureHistory
from lastgood_scoring.window import HISTORY_DAYS, Window
from lastgood_training.arrays import figure
from lastgood_training.calendar import DAY, as_date, day_number

# With this many days to compare with, the holdout is no longer fetched.
ENOUGH_DAYS = 28
JUST_BEFORE = 2 * DAY
# The previous version is worth a rollback when its error is at most this share of production's.
CLEARLY_BETTER = 0.75


def read_window(ctx: PipelineContext, first: date, last: date, *, features: bool = True) -> Window:
    settings = ctx.settings
    columns = [name for name in settings.columns if features or name not in settings.features]
    return Window.of(
        ctx.rows.read(ctx.calendar.shift(first, -HISTORY_DAYS), ctx.calendar.end(last), columns), settings, first, last
    )


def read_last_issues(ctx: PipelineContext, first: date, last: date) -> pd.DataFrame:
    """The forecast that counts for each of these periods."""
    issues = predictions.last_issues(ctx.store, ctx.pipeline, first, last)
    return predictions.read_forecast(ctx.store, ctx.pipeline, issues.values())


def read_history(ctx: PipelineContext, serving: Serving, days: list[date], fresh: Measures) -> MeasureHistory:
    """The days' fresh measures among the stored ones that they are compared with."""
    predicts = ctx.settings.predicts
    before = scores.measured_days(ctx.store, ctx.name, predicts, days[0], BASELINE_DAYS)
    if len(before) < ENOUGH_DAYS and len(fresh.days):
        _borrow_holdout(ctx, serving, days[-1])
        before = scores.measured_days(ctx.store, ctx.name, predicts, days[0], BASELINE_DAYS)
    stored = scores.read_measures(ctx.store, ctx.name, predicts, min(before, default=days[0]), days[-1])
    every = joined(*(one for day, one in stored.items() if day not in days), fresh)
    del stored  # With many series, each copy is hundreds of megabytes.
    return MeasureHistory.of(every, ctx.settings)


def read_scale(ctx: PipelineContext, serving: Serving) -> pd.Series:
    """For MASE, each series' scale, from production's holdout. It is empty for other metrics, or without MLflow."""
    with suppress(LastgoodError):
        if ctx.settings.metric_name == "mase" and "scale" in (rows := ctx.registry.holdout(serving.loaded.ref.run_id)):
            return rows["scale"].groupby(rows["series"].astype(str)).first()
    return pd.Series(dtype=float)


def about_versions(ctx: PipelineContext, serving: Serving, finding: Finding, score: DayScore, window: Window) -> str:
    """Whether production changed just before the day, and whether the version before would have done better."""
    book = serving.ledger
    move = next((move for move in reversed(book.moves) if move.after.run_id == score.run_id), None)
    if move is None or move.before is None:
        return f"Version {score.version} has no previous version to compare with."
    changed = _how_recent(ctx, move, score)
    previous = move.before.version
    if move.before.run_id in book.rolled_back:
        return f"{changed} The version before it, {previous}, was rolled back."
    errors = _errors_of_both(ctx, move.before, finding, window)
    if errors is None:
        return f"{changed} Version {previous}, which served before, could not be tried on this day."
    own, other, holdout_mae = errors
    figures = f"MAE {figure(other)} against {figure(own)}"
    if other >= CLEARLY_BETTER * own or (own <= holdout_mae and not finding.subjects):
        return f"{changed} The previous version, {previous}, would not have done clearly better ({figures})."
    way_back = f" To go back: `lastgood rollback {ctx.name} --to {previous}`." if book.current == move.after else ""
    return f"{changed} The previous version, {previous}, would have done better ({figures}).{way_back}"


def _borrow_holdout(ctx: PipelineContext, serving: Serving, last: date) -> None:
    """A new pipeline has no scored days, so those of production's holdout stand in."""
    metadata = serving.loaded.model.metadata
    grid, first = metadata.parts[0].grid, metadata.holdout_first
    if grid is None or first is None or first >= last or metadata.holdout_is_sample:
        return
    predicts, run_id = ctx.settings.predicts, serving.loaded.ref.run_id
    have = scores.measured_days(ctx.store, ctx.name, predicts, date.max, 10 * BASELINE_DAYS)
    if first in have:
        return
    # Without the registry the day is still scored, and the next run asks again.
    with suppress(LastgoodError):
        answers = ctx.registry.holdout(serving.loaded.record.run_id)
        if "lead" in answers:  # Each row's shortest lead is the nearest to how periods are scored.
            answers = answers.sort_values("lead", kind="stable").drop_duplicates(["time", "series"]).sort_index()
        holdout = from_holdout(answers, ctx.pipeline.source.timezone, grid, ctx.calendar)
        measured = measure(holdout, grid, by_series=bool(ctx.pipeline.source.series))
        lacking = on_days(measured, ~np.isin(measured.days, [day_number(day) for day in have]))
        with ctx.store.write() as connection:
            scores.replace_measures(
                connection, ctx.name, predicts, run_id, set(map(as_date, lacking.days)), lacking, held_out=True
            )


def _how_recent(ctx: PipelineContext, move: LedgerEntry, score: DayScore) -> str:
    moved = move.moved_at.astimezone(ctx.pipeline.zone).date()
    if moved > ctx.calendar.due_day(score.day):
        return f"Version {score.version} became production on {moved}, and forecast this day afterwards."
    if moved >= score.day - JUST_BEFORE:
        return f"Production changed just before: version {score.version} took over on {moved}."
    return f"Production had not changed: version {score.version} has served since {moved}."


def _errors_of_both(
    ctx: PipelineContext, previous: VersionRef, finding: Finding, window: Window
) -> tuple[float, ...] | None:
    """The MAE of the issued forecast and of the previous version's on the finding's series, and its holdout MAE."""

    day = finding.day
    wanted = np.zeros((len(window.span), len(window.names)), dtype=bool)
    wanted[window.place(day)] = np.isin(window.names, finding.subjects) if finding.subjects else True
    try:
        loaded = versions.if_usable(ctx, previous)
        if loaded is None or loaded.record.saw(day):
            return None
        other = match(window, predict.predict_due(ctx, loaded, [day], horizon=1), wanted)
    except LastgoodError:
        return None
    own = match(window, read_last_issues(ctx, day, day), wanted)
    if not (len(own.actual) and len(other.actual)):
        return None
    errors = (float(np.abs(rows.actual - rows.prediction).mean()) for rows in (own, other))
    return *errors, loaded.record.mae_at(1) or 0
