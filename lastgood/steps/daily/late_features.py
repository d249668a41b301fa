"""Tells people when a forecast lacks a feature that is known ahead, such as a plan of promotions that has run out.

A feature that never comes ahead, such as the observed weather, is lacking on good days too, and tells nobody.
"""

from datetime import date

import pandas as pd

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.store.monitoring import notices as told
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.settings import TIME

NOTICE = "features_are_missing"
RECENT_PERIODS = 28
# A feature that had a value in fewer of the recent periods is often empty by nature, as a holiday's name is.
USUALLY_FILLED = 0.9


def tell_of_late_features(ctx: PipelineContext, origin: date, forecast: pd.DataFrame) -> None:
    """Start or end the notice, by the forecast that was just issued from `origin`."""
    lacking = set(forecast.loc[~forecast["with_features"], "day"])
    standing = told.keys(ctx.store, ctx.name, NOTICE)
    late = _late(ctx, origin, lacking, standing) if lacking else {}
    # Keyed by feature, so that a plan that gets shorter each day is told once.
    for name, periods in late.items():
        text = (
            f"{ctx.name}: the forecast from {origin} was made without `{name}` in {len(periods)} of its "
            f"{forecast['day'].nunique()} {ctx.calendar.period}s, from {min(periods)} on, so a usual value stands in. "
            f"Deliver it for the whole horizon, and run `lastgood score {ctx.name}`."
        )
        notices.tell(ctx, NOTICE, name, text)
    if standing:
        notices.clear(ctx, NOTICE, keep=late)


def _late(ctx: PipelineContext, origin: date, lacking: set[date], standing: set[str]) -> dict[str, set[date]]:
    """For each feature that is known ahead, those of the `lacking` periods in which it has no value."""
    calendar, settings = ctx.calendar, ctx.settings
    last = calendar.end(max(*lacking, calendar.shift(origin, settings.horizon - 1)))
    rows = ctx.rows_for(origin).read(calendar.shift(origin, -RECENT_PERIODS), last, settings.columns)
    if rows.empty:
        return {}
    present = rows.reindex(columns=list(settings.features)).notna()
    days = rows[TIME].dt.date
    periods = days.map({day: calendar.start(day) for day in days.unique()})
    known = rows[settings.target].notna()
    is_usual = present[known].groupby(periods[known]).any().mean() >= USUALLY_FILLED
    is_ahead = present[~known & (rows[TIME] > ctx.now())].any() | _all_came_ahead(ctx, calendar.shift(origin, -1))
    expected = [name for name in settings.features if name in standing or (is_usual[name] and is_ahead[name])]
    return {name: missing for name in expected if (missing := lacking - set(periods[present[name]]))}


def _all_came_ahead(ctx: PipelineContext, origin: date) -> bool:
    """Whether the forecast from that origin had every feature for a period that had not begun."""
    issues = prediction_log.issues_from(ctx.store, ctx.pipeline, origin)
    early = [issue for issue in issues if ctx.calendar.day_of(issue.issued_at) < issue.day][:1]
    return bool(early) and bool(read_forecast(ctx.store, ctx.pipeline, early)["with_features"].all())
