"""Explains the current forecast of a series or a total, from the rows as they stood when it was issued."""

from dataclasses import replace
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.steps.explain.base import (
    CHANGED_FEATURES,
    NEW_ACTUALS,
    NEW_VERSION,
    UNEXPLAINED,
    Explanation,
    Previous,
    Question,
    adding_up,
    difference,
    version_of,
)
from lastgood.steps.overrides.final import final_of
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood.store.versions import version_records
from lastgood_core.arrays import figure
from lastgood_core.settings import ALL
from lastgood_core.spelling import did_you_mean
from lastgood_training import totals
from lastgood_training.dataset import has_target, require_columns, series_codes, withhold
from lastgood_training.explain.forecasts import ForecastCase, decompose
from lastgood_training.explain.rows import signed
from lastgood_training.grid import periods_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems.forecast import ForecastProblem

# A misspelled name is compared with at most this many.
_MOST_CHOICES = 2000
OTHER_SERIES = "series that began or ended"


def explain(ctx: PipelineContext, question: Question, at_hand: LoadedVersion | None) -> Explanation:
    if question.key:
        raise UsageError(f"{ctx.name} is a forecast, which has no `key`. Name a `series` and a `date`.")
    issue = current_issue(ctx, question.day(ctx))
    model, issued = version_of(ctx, issue, at_hand).model, read_forecast(ctx.store, ctx.pipeline, [issue])
    case = as_issued(ctx, model, issue, issued)
    label, series = members(ctx, case, question)
    case = replace(case, series=series, at=_time(ctx, question, model))
    own = _own(case, issued.assign(final=final_of(ctx, issued)))
    if own.empty:
        raise UsageError(f"{ctx.name} has no forecast for {label} at {question.when}.")
    # Medians do not add up, so a total, or a day of hours, has only a mean.
    is_single = len(own) == 1 and label in (*series, ctx.settings.target)
    output = "prediction" if is_single or own["mean"].hasnans else "mean"
    value = float(own[output].sum())
    case = quickest(case, own, output)
    parts = decompose(case, output)
    fields = adding_up(value, parts.base, parts.contributions)
    if not own["with_features"].all():
        fields["notes"].append("Some features had not come, so the version estimated them.")
    final = float(own["final"].sum())
    if moved := difference(final, float(own["mean"].sum())):
        fields["notes"].append(f"Overrides change its mean by {signed(moved)}, to a `final` of {figure(final)}.")
    if own["cold_start"].any():
        fields["notes"].append("A series with next to no history takes its level and seasons from similar series.")
    return Explanation(
        subject=f"{label}, {issue.day if case.at is None else format(case.at, '%Y-%m-%d %H:%M')}",
        output=output,
        base_label="level",
        details=parts.details,
        version=issue.version,
        issued_at=issue.issued_at,
        previous=_previous(ctx, question, case, issue, own, output, fields["contributions"].get(UNEXPLAINED, 0.0)),
        **fields,
    )


def current_issue(ctx: PipelineContext, day: date | None) -> Issue:
    """The current issue for the day's period or, by default, for the first period of the newest forecast."""
    newest = prediction_log.newest(ctx.store, ctx.pipeline, "origin")
    if newest is None:
        raise LastgoodError(f"{ctx.name} has issued no forecast yet.")
    period = ctx.calendar.start(day or newest)
    if found := prediction_log.current(ctx.store, ctx.pipeline, period, period if day else date.max):
        return found[0]
    last = prediction_log.newest(ctx.store, ctx.pipeline, "day")
    raise UsageError(f"{ctx.name} has no forecast for {day or period}. The newest covers {newest} to {last}.")


def as_issued(ctx: PipelineContext, model: TrainedModel, issue: Issue, issued: pd.DataFrame) -> ForecastCase:
    """Rebuild the model inputs of a stored forecast, for all its series, from the rows as they stood at its issue.

    The store keeps only so many old publishes, so targets and features that the forecast lacked are also withheld.
    """
    settings, calendar = model.metadata.settings, model.metadata.settings.calendar
    problem = ForecastProblem(settings)
    for source in (ctx.as_of(issue.issued_at), ctx):
        rows = source.rows_for(issue.origin).read(*problem.span_to_read(model, [issue.origin]), settings.columns)
        if settings.target in rows and has_target(rows, settings).any():
            break
    else:
        raise LastgoodError(f"{ctx.name}: the rows that {issue.day} was forecast from are not published any more.")
    require_columns(rows, problem.needed_columns)
    codes, names = series_codes(rows, settings)
    late = issued.groupby("series")["late"].max().reindex(names, fill_value=issue.late).to_numpy()[codes]
    is_unknown = periods_of(rows, settings) >= calendar.number(calendar.known_before(issue.origin)) - late
    unplanned = pd.Index(names).isin(issued.loc[~issued["with_features"], "series"])[codes]
    came_later = is_unknown & unplanned & has_target(rows, settings)
    if came_later[periods_of(rows, settings) == calendar.number(issue.day)].any():
        rows, is_unknown = rows[~came_later], is_unknown[~came_later]
    series, rows = issued["series"].unique().tolist(), withhold(rows, settings, is_unknown)
    return ForecastCase(model, rows, issue.origin, issue.day, series, has_cold_starts=bool(issued["cold_start"].any()))


def members(ctx: PipelineContext, case: ForecastCase, question: Question) -> tuple[str, list[str]]:
    """The display name of the series or total that is asked for, and the series in it. `case` has all series."""
    name, every = question.series, pd.Series(case.series)
    if not ctx.settings.series and name in ("", ALL):
        return ctx.settings.target, case.series
    if name in case.series and not question.level:
        return name, [name]
    if name in ("", ALL) and question.level in ("", ALL):
        return "Total of all series", case.series
    groups = totals.groups_of(case.model.metadata, case.rows, every)
    for level in case.model.metadata.totals:
        if question.level in ("", level) and (within := groups[totals.column_of(level)] == name).any():
            return f"Total of {level} {name}", every[within].tolist()
    if not ctx.settings.series:
        raise UsageError(f"{ctx.name} has a single series, so leave `series` out.")
    guess = did_you_mean(
        name[:100], [*{one for group in groups.values() for one in group}, *case.series][:_MOST_CHOICES]
    )
    raise UsageError(f"The forecast for {case.day} has no series or total `{name[:100]}`.{guess}")


def quickest(case: ForecastCase, issued: pd.DataFrame, output: str) -> ForecastCase:
    """Drop other series' rows from a forecast's inputs, for speed, unless the value to explain depends on them."""
    alone = case.alone()
    if len(alone.rows) == len(case.rows) or issued["cold_start"].any():
        return case
    if alone.rows.empty:
        raise LastgoodError(f"`{case.series[0]}` has no published rows any more, so its forecast cannot be made again.")
    value, was = alone.value(output), float(case.chosen(issued)[output].sum())
    is_same = not difference(value, was) or not difference(value, case.value(output))
    return alone if is_same else case


def _time(ctx: PipelineContext, question: Question, model: TrainedModel) -> pd.Timestamp | None:
    when = question.time(ctx)
    return pd.Timestamp(when.moment) if when and when.is_time and model.metadata.grid.slots > 1 else None


def _own(case: ForecastCase, issued: pd.DataFrame) -> pd.DataFrame:
    return case.chosen(issued[issued["series"].isin(case.series)])


def _previous(
    ctx: PipelineContext,
    question: Question,
    case: ForecastCase,
    issue: Issue,
    own: pd.DataFrame,
    output: str,
    unexplained: float,
) -> Previous | None:
    """The forecast's value in the previous issue, and its change since, split by cause. None if none is comparable.

    The causes are a new version, new actuals, changed features, and series that began or ended.
    """
    before = _replaced_by(issue, prediction_log.history(ctx.store, ctx.pipeline, issue.day, issue.day))
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, case.settings.predicts)
    if before is None or before.run_id in others:
        return None
    issued = read_forecast(ctx.store, ctx.pipeline, [before])
    then = replace(as_issued(ctx, case.model, before, issued), at=case.at)
    try:
        earlier = _own(replace(then, series=members(ctx, then, question)[1]), issued)
    except UsageError:
        return None
    shared = sorted({*own["series"]} & {*earlier["series"]})
    if not shared or earlier[output].hasnans:
        return None
    value, was = (float(rows[output].sum()) for rows in (own, earlier))
    of_shared, was_of_shared = (float(rows[output][rows["series"].isin(shared)].sum()) for rows in (own, earlier))
    is_alone = case.is_own(case.rows).all() and not earlier["cold_start"].any()
    then, case = replace(then, series=shared), replace(case, series=shared)
    then = then.alone() if is_alone else then
    with_version, with_actuals = then.value(output), case.with_features_of(then).value(output)
    changes = {
        NEW_ACTUALS: difference(with_actuals, with_version),
        CHANGED_FEATURES: difference(of_shared - unexplained, with_actuals),
        NEW_VERSION: difference(with_version, was_of_shared) if before.run_id != issue.run_id else 0.0,
    }
    if joined := (value - of_shared) - (was - was_of_shared):
        changes[OTHER_SERIES] = joined
    if rest := difference(value, was + sum(changes.values())):
        changes[UNEXPLAINED] = rest
    return Previous(was, before.version, before.issued_at, changes)


def _replaced_by(issue: Issue, history: list[Issue]) -> Issue | None:
    """The issue in `history` that `issue` replaced, if any. After a rollback, that can be one that was made later."""
    earlier = [one for one in history if one.id < issue.id and not one.withdrawn_at]
    rolled_back = [
        one
        for one in history
        if one.withdrawn_at and one.version > issue.version and (one.id > issue.id or issue.cause == "move")
    ]
    return max(earlier + rolled_back, key=lambda one: one.id, default=None)
