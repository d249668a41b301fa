"""Measures each period's bias at its longest lead, and reads those measures back for the alarm."""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.store.monitoring import scores
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.arrays import Mask
from lastgood_scoring.bias import LongLead, is_long, periods_needed
from lastgood_scoring.leads import beside_actuals
from lastgood_scoring.window import Window, excluded

FIGURES = ("long_lead_excess", "long_lead_size")


def with_long_leads(
    ctx: PipelineContext, window: Window, wanted: Mask, issues: Sequence[Issue], errors: Sequence[DayScore]
) -> list[DayScore]:
    """Return the scores in `errors`, with bias sums added to each period's score at its longest lead, if that is long.

    The sums are `long_lead_excess`, of forecast mean less actual, and `long_lead_size`, of absolute actuals.
    """
    longest = {one.day: one for one in sorted(issues, key=lambda one: one.lead) if is_long(one.lead, ctx.calendar)}
    if not longest or not errors:
        return list(errors)
    forecast = read_forecast(ctx.store, ctx.pipeline, longest.values(), ["mean"]).dropna(subset="mean")
    both = beside_actuals(window, forecast, wanted & ~excluded(ctx.settings, window.first_days, window.names))
    terms = pd.DataFrame(dict(zip(FIGURES, (both["mean"] - both["actual"], both["actual"].abs()), strict=True)))
    sums = terms.groupby(both["issue"]).sum().to_dict("index")
    return [one.with_figures(sums.get(one.issue, {})) for one in errors]


def read_long_leads(ctx: PipelineContext, periods: Sequence[date], fresh: Sequence[DayScore]) -> dict[date, LongLead]:
    """By period, the forecast's bias at its longest lead, for the bias alarm: from `fresh` and recent stored scores.

    It is empty if no score in `fresh` has such a bias.
    """
    new = {
        one.day: LongLead(one.lead, *(one.figures[name] for name in FIGURES))
        for one in fresh
        if one.lead and FIGURES[0] in one.figures
    }
    if not new:
        return {}
    first = ctx.calendar.shift(periods[0], -periods_needed(ctx.calendar))
    stored = scores.newest_figures(ctx.store, ctx.name, ctx.settings.predicts, FIGURES, first, periods[-1])
    return {day: LongLead(lead, *values) for day, (lead, values) in stored.items() if day not in periods} | new
