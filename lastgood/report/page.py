"""Renders the report from the store and the published rows alone, so it works for a replay and with MLflow down."""

from datetime import date
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from lastgood.context import PipelineContext
from lastgood.report import answers, charts
from lastgood.steps import health
from lastgood.steps.daily.forecast_history import read_window
from lastgood.store import incidents, ledger, predictions, scores
from lastgood_training.arrays import figure
from lastgood_training.calendar import DAY
from lastgood_training.grid import DAY_MINUTES

DAYS_OF_ERRORS = 366
DAYS_OF_FORECASTS = 14
DAYS_OF_DAILY_FORECASTS = 42


def render(ctx: PipelineContext) -> str:
    days = scores.newest(ctx.store, ctx.name, DAYS_OF_ERRORS)[::-1]
    days = [day for day in days if (days[-1].day - day.day).days < DAYS_OF_ERRORS]
    known = incidents.read(ctx.store, ctx.name)
    book = ledger.read(ctx.store, ctx.name)
    waiting = health.needs_a_person(ctx)
    sections = SECTIONS.get(ctx.settings.problem) if ctx.pipeline.model else None
    return _template().render(
        name=ctx.name,
        made=ctx.now().astimezone(ctx.pipeline.zone),
        zone=ctx.pipeline.zone,
        forecasts_days=sections is not None,
        health=answers.health(days, known, waiting, scored=sections is not None),
        serves=answers.what_serves(ctx, book),
        waiting=waiting,
        errors=charts.error_chart(days, known, book.moves, ctx.pipeline.zone) if days else None,
        incidents=known[::-1],
        entries=book.entries[::-1],
        **(sections(ctx, days[-1].day if days else None) if sections else {}),
    )


def _about_days(ctx: PipelineContext, scored: date | None) -> dict[str, Any]:
    issued = predictions.last_issues(ctx.store, ctx.pipeline)
    tomorrow = ctx.calendar.shift(ctx.today, 1)
    coming = max((day for day in issued if day <= tomorrow), default=min(issued, default=None))
    last = coming or ctx.rows.last_target_day() or ctx.today
    window = read_window(ctx, last, last)
    span = DAYS_OF_FORECASTS if window.grid.step_minutes < DAY_MINUTES else DAYS_OF_DAILY_FORECASTS
    first = last - (span - 1) * DAY
    forecast = predictions.read_forecast(ctx.store, ctx.pipeline, first, last)
    week = ((scored or last) - (charts.RECENT_DAYS - 1) * DAY, scored or last)
    return {
        "target": ctx.settings.target,
        "series": len(window.names) if ctx.pipeline.source.series else 0,
        "when": {tomorrow: "Tomorrow", ctx.today: "Today", None: "Tomorrow"}.get(coming, "Latest forecast"),
        "comes": answers.what_comes(ctx, forecast, coming),
        "forecast": charts.forecast_chart(window, forecast, first, last) if len(forecast) or window.names else None,
        "worst": answers.worst_series(
            scores.read_measures(ctx.store, ctx.name, ctx.settings.predicts, *week, scored_only=True)
        ),
        "features": charts.feature_rows(window, incidents.read_findings(ctx.store, ctx.name, week[0])),
    }


# By kind of problem, what the page shows beside its health, production and ledger.
SECTIONS = {"forecast": _about_days}


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lastgood.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": figure, "with_code": _with_code, "words": lambda name: name.replace("_", " ")}
    return environment.get_template("page.html")


def _with_code(text: str) -> Markup:
    """Sets what stands between backticks as code. Every part is escaped."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup().join(Markup("<code>{}</code>").format(part) if odd % 2 else part for odd, part in enumerate(parts))
