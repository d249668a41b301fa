"""Tells people, once, when a forecast lacks a feature that is listed as known ahead.

Either it is late, as a plan of promotions that has run out is, or it never comes in time, as the observed weather does.
"""

from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.settings import TIME
from lastgood_training.metadata import ModelMetadata

LATE, NEVER_AHEAD = "features_are_missing", "features_never_come_ahead"


def tell_of_late_features(ctx: PipelineContext, metadata: ModelMetadata, origin: date, forecast: pd.DataFrame) -> None:
    """Send a notice for each known-ahead feature that this new forecast lacked, and clear outdated notices."""
    was_late, was_never = (notices.open_keys(ctx, kind) for kind in (LATE, NEVER_AHEAD))
    lacking, ahead = _lacking(ctx, metadata, origin, set(forecast["day"][~forecast["with_features"]]))
    ahead |= was_late
    if lacking.keys() - ahead - was_never and _all_came_in_time(ctx, ctx.calendar.shift(origin, -1)):
        ahead |= lacking.keys()
    # Keyed by feature, so that a plan that gets shorter each day is told once.
    for name in sorted(lacking.keys() & (ahead - was_late)):
        text = (
            f"{ctx.name}: the forecast from {origin} was made without `{name}` in {len(lacking[name])} of its "
            f"{forecast['day'].nunique()} {ctx.calendar.period}s, from {min(lacking[name])} on, so a usual value "
            f"stands in. Deliver it for the whole horizon, and run `lastgood score {ctx.name}`."
        )
        notices.tell(ctx, LATE, name, text)
    never = (lacking.keys() - ahead) & {name for part in metadata.parts for name in part.irregular_features}
    for name in sorted(never - was_never):
        text = (
            f"{ctx.name}: `{name}` is listed in `model.features`, but does not come before the target. The holdout "
            "had its real values, so it flatters the model. If it is measured beside the target, move it to "
            "`model.past_features`. If it is planned or forecast, deliver it ahead."
        )
        notices.tell(ctx, NEVER_AHEAD, name, text)
    if was_late - lacking.keys():
        notices.clear(ctx, LATE, keep=lacking)
    if was_never - never:
        notices.clear(ctx, NEVER_AHEAD, keep=never)


def _lacking(
    ctx: PipelineContext, metadata: ModelMetadata, origin: date, periods: set[date]
) -> tuple[dict[str, set[date]], set[str]]:
    """Find which known-ahead features the forecast from `origin` lacks.

    Returns, by feature, those of `periods` in which it has no value, and the features that do have future values.
    """
    if not periods:
        return {}, set()
    calendar, target = ctx.calendar, ctx.settings.target
    needed = {one.name for part in metadata.parts for one in part.features if not (one.optional or one.static)}
    names = [name for name in ctx.settings.features if name in needed and name != ctx.settings.available]
    last = calendar.end(max(*periods, calendar.shift(origin, calendar.horizon - 1)))
    rows = ctx.rows_for(origin).read(origin, last, [TIME, target, *names])
    if rows.empty:
        return dict.fromkeys(names, periods), set()
    present, days = rows.reindex(columns=names).notna(), rows[TIME].dt.date
    starts = days.map({day: calendar.start(day) for day in days.unique()})
    is_ahead = present[rows[target].isna() & (rows[TIME] > ctx.now())].any()
    lacking = {name: missing for name in names if (missing := periods - set(starts[present[name]]))}
    return lacking, {name for name in names if is_ahead[name]}


def _all_came_in_time(ctx: PipelineContext, origin: date) -> bool:
    """Whether the forecast from that origin had every feature for the first period that had not ended."""
    issues = prediction_log.issues_from(ctx.store, ctx.pipeline, origin)
    early = [one for one in issues if not ctx.calendar.has_ended(one.day, ctx.calendar.day_of(one.issued_at))][:1]
    return bool(early) and bool(read_forecast(ctx.store, ctx.pipeline, early)["with_features"].all())
