"""Renders the report from the store and the published rows alone, so it works for a replay and with MLflow down."""

from datetime import date
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from lastgood.days import DAY
from lastgood.report import answers, charts
from lastgood.site import Site
from lastgood.steps import health
from lastgood.steps.score_context import read_window
from lastgood.steps.versions import predicts
from lastgood.store import incidents, ledger, predictions, scores
from training.check import figure
from training.grid import DAY_MINUTES

DAYS_OF_ERRORS = 366
DAYS_OF_FORECASTS = 14
DAYS_OF_DAILY_FORECASTS = 42


def render(site: Site) -> str:
    days = scores.newest(site.store, site.name, DAYS_OF_ERRORS)[::-1]
    days = [day for day in days if (days[-1].day - day.day).days < DAYS_OF_ERRORS]
    known = incidents.read(site.store, site.name)
    book = ledger.read(site.store, site.name)
    waiting = health.needs_a_person(site)
    forecasts_days = site.pipeline.timed and site.pipeline.model is not None
    return _template().render(
        name=site.name,
        made=site.now().astimezone(site.pipeline.zone),
        zone=site.pipeline.zone,
        forecasts_days=forecasts_days,
        health=answers.health(site, days, known, waiting),
        serves=answers.what_serves(site, book),
        waiting=waiting,
        errors=charts.error_chart(days, known, book.moves, site.pipeline.zone) if days else None,
        incidents=known[::-1],
        entries=book.entries[::-1],
        **(_about_days(site, days[-1].day if days else None) if forecasts_days else {}),
    )


def _about_days(site: Site, scored: date | None) -> dict[str, Any]:
    issued = predictions.last_issues(site.store, site.pipeline)
    tomorrow = site.today + DAY
    coming = max((day for day in issued if day <= tomorrow), default=min(issued, default=None))
    last = coming or site.rows.last_target_day() or site.today
    window = read_window(site, last, last)
    span = DAYS_OF_FORECASTS if window.grid.step_minutes < DAY_MINUTES else DAYS_OF_DAILY_FORECASTS
    first = last - (span - 1) * DAY
    forecast = predictions.read_forecast(site.store, site.pipeline, first, last)
    week = ((scored or last) - (charts.RECENT_DAYS - 1) * DAY, scored or last)
    return {
        "target": site.pipeline.settings.target,
        "series": len(window.names) if site.pipeline.source.series else 0,
        "when": {tomorrow: "Tomorrow", site.today: "Today", None: "Tomorrow"}.get(coming, "Latest forecast"),
        "comes": answers.what_comes(site, forecast, coming),
        "forecast": charts.forecast_chart(window, forecast, first, last) if len(forecast) or window.names else None,
        "worst": answers.worst_series(
            scores.read_measures(site.store, site.name, predicts(site.pipeline.settings), *week, scored_only=True)
        ),
        "features": charts.feature_rows(window, incidents.read_findings(site.store, site.name, week[0])),
    }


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
