"""How well a range of days was forecast: the series ranked by error, and the error by lead."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pandas as pd

from lastgood.console.charts import Chart, Line
from lastgood.console.forecast import Curve, ForecastReader
from lastgood.context import PipelineContext
from lastgood.steps.daily.forecast_history import issues_to_score
from lastgood.store import browsing
from lastgood.store.browsing import SeriesError
from lastgood.store.monitoring import scores

RankBy = Literal["mae", "relative"]
# What the summary calls recent: a week holds each weekday once.
RECENT_PERIODS = 7
# Each period has as many forecasts as the horizon is long, so the error by lead reads only a range's last quarter.
LEAD_PERIODS = 91


@dataclass(frozen=True)
class Ranking:
    first: date
    last: date
    series: list[SeriesError]
    by: RankBy


@dataclass(frozen=True)
class LeadErrors:
    """Charts of the error by lead, and the scored periods that they cover. Each is titled by whose error it shows."""

    first: date
    last: date
    charts: list[Chart]


def ranking(
    ctx: PipelineContext,
    until: date,
    since: date | None = None,
    among: Collection[str] | None = None,
    by: RankBy = "mae",
) -> Ranking | None:
    """Rank all series, or those named, by their error from `since` to `until`, or else in the recent periods."""
    predicts = ctx.settings.predicts
    last = browsing.last_scored(ctx.store, ctx.name, predicts, until) if ctx.settings.series else None
    if last is None:
        return None
    first = since or ctx.calendar.shift(last, 1 - RECENT_PERIODS)
    wanted = None if among is None else set(among)
    found = browsing.series_errors(ctx.store, ctx.name, predicts, first, last)
    found = [one for one in found if wanted is None or one.name in wanted]
    if not found:
        return None
    found.sort(key=lambda one: (-(getattr(one, by) or 0), one.name))
    return Ranking(min(one.first for one in found), last, found, by)


def by_lead(forecasts: ForecastReader, curve: Curve) -> LeadErrors | None:
    """The MAE at each lead over the curve's scored periods: of its own series or total, and of all series."""
    ctx = forecasts.ctx
    scored = [one.day for one in scores.read(ctx.store, ctx.name, curve.first, curve.last) if one.is_scored]
    if not (days := scored[-LEAD_PERIODS:]):
        return None
    errors = {curve.subject.label: _own_errors(forecasts, curve, days)} if ctx.settings.series else {}
    overall = pd.DataFrame(scores.by_lead(ctx.store, ctx.name, ctx.settings.predicts, days[0], days[-1]))
    if len(overall):
        errors["Mean of all series" if errors else ctx.settings.target] = overall.set_index("lead")["mae"]
    unit = f"{ctx.calendar.period.capitalize()}s ahead"
    drawn = [
        Chart(title, "number", mae.index.tolist(), [Line("MAE", "bar", mae)], x_label=unit)
        for title, mae in errors.items()
        if len(mae)
    ]
    return LeadErrors(days[0], days[-1], drawn) if drawn else None


def _own_errors(forecasts: ForecastReader, curve: Curve, days: list[date]) -> pd.Series:
    """The MAE by lead of the curve's series or total on `days`, from the same forecasts and rows as the daily score."""
    ctx, subject = forecasts.ctx, curve.subject
    scored, earlier = issues_to_score(ctx, days)
    leads = {issue.id: issue.lead for issue in [*scored.values(), *earlier]}
    issued = browsing.every_forecast_of(ctx.store, ctx.name, days[0], days[-1], subject.name, subject.level)
    issued = forecasts.keyed(issued[issued["issue"].isin(list(leads))])
    both = issued.join(curve.rows["demand"].dropna(), how="inner").reset_index(drop=True)
    return (both["demand"] - both["forecast"]).abs().groupby(both["issue"].map(leads)).mean().dropna()
