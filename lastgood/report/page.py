"""Renders the report from the store and the published rows alone, so it works for a replay and with MLflow down."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from typing import Any, Literal

import jinja2
import pandas as pd
from markupsafe import Markup, escape

from lastgood.context import PipelineContext
from lastgood.report import charts
from lastgood.report.drift import drift_rows
from lastgood.steps import health
from lastgood.steps.daily import run_of
from lastgood.steps.daily.forecast_history import read_last_issues, read_window
from lastgood.store import drift, incidents, ledger, predictions, scores, versions
from lastgood.store.incidents import Incident
from lastgood.store.ledger import Ledger
from lastgood.store.scores import DayScore
from lastgood_scoring.measures import Measures
from lastgood_training.arrays import figure
from lastgood_training.calendar import DAY
from lastgood_training.grid import DAY_MINUTES
from lastgood_training.metrics import METRICS
from lastgood_training.settings import TIME

SERIES_SHOWN = 10
DAYS_OF_ERRORS = 366
DAYS_OF_DRIFT = 42
DAYS_OF_FORECASTS = 14
DAYS_OF_DAILY_FORECASTS = 42


@dataclass(frozen=True)
class Answer:
    headline: str
    details: list[str]
    tone: Literal["good", "watch", "bad", "plain"] = "plain"


@dataclass(frozen=True)
class SeriesRow:
    name: str
    mae: float
    actual: float
    predicted: float


def health_answer(
    days: Sequence[DayScore], incidents: Sequence[Incident], waiting: Sequence[str], *, scored: bool
) -> Answer:
    last = next((day for day in reversed(days) if day.value is not None), None)
    details = []
    if last and last.value is not None:
        limit = "" if last.limit is None else f"; limit {figure(last.limit)}"
        details.append(f"{_label(last.metric)} {figure(last.value)} on {last.day}{limit}.")
    if last and last.mae is not None:
        month = [day for day in days if day.rows and day.day > last.day - 28 * DAY]
        share = sum(day.covered for day in month) / sum(day.rows for day in month)
        details.append(f"{share:.0%} of recent rows fell inside the 90% interval.")
    if unclosed := [incident for incident in incidents if incident.closed is None]:
        count = "An incident is open" if len(unclosed) == 1 else f"{len(unclosed)} incidents are open"
        return Answer(count, [f"Since {unclosed[0].opened}: {unclosed[0].cause.replace('_', ' ')}.", *details], "bad")
    if waiting:
        return Answer("Needs a person", details, "watch")
    if not scored:
        return Answer("Nothing needs a person", [], "good")
    if last is None:
        return Answer("Too early to say", ["No day has been scored yet."])
    return (
        Answer("Healthy, with a warning", details, "watch") if last.over_limit else Answer("Healthy", details, "good")
    )


def what_serves(ctx: PipelineContext, book: Ledger) -> Answer:
    if ctx.pipeline.model is None:
        return Answer("No model", ["This pipeline only takes in data."])
    if book.current is None:
        return Answer("Nothing yet", [f"Run `lastgood train {ctx.name}`."])
    details = [f"Production since {book.moves[-1].moved_at.astimezone(ctx.pipeline.zone):%Y-%m-%d %H:%M}."]
    if record := versions.get(ctx.store, ctx.name, book.current):
        if record.last_day:
            details.append(f"Trained through {record.last_day}.")
        details.append(f"Measured at {record.holdout_text}.")
    if book.held:
        return Answer(f"Version {book.current.version}, held", details, "watch")
    return Answer(f"Version {book.current.version}", details)


def what_comes(ctx: PipelineContext, forecast: pd.DataFrame, day: date | None) -> Answer:
    rows = forecast[forecast["day"] == day]
    if day is None or rows.empty:
        return Answer("No forecast yet", [f"The daily run issues one, and so does `lastgood forecast {ctx.name}`."])
    totals = rows["mean"].fillna(rows["prediction"]).groupby(rows[TIME]).sum()
    series = rows["series"].nunique()
    over = f" over {series:,} series" if series > 1 else ""
    # A sum means nothing for a level that can be negative, such as a temperature.
    headline = f"{figure(totals.sum())} in all" if totals.min() >= 0 else f"{figure(totals.mean())} on average"
    when = f"on {day:%A} {day}" if ctx.calendar.period == "day" else f"in the {ctx.calendar.period} from {day}"
    details = [f"{ctx.settings.target}{over} {when}, from version {rows['version'].iloc[0]}."]
    if len(totals) > 1:
        details.append(f"Peak of {figure(totals.max())} at {totals.idxmax():%H:%M}.")
    if not rows["with_features"].all():
        details.append("Made without some of the day's features.")
    if rows["late"].any():
        details.append("Made while targets were late, with a wider interval.")
    if (last := ctx.calendar.end(max(forecast["day"]))) > ctx.calendar.end(day):
        details.append(f"The forecast runs to {last}.")
    elif ctx.calendar.has_ended(day, ctx.today):
        details.append("No later day has a forecast.")
    return Answer(headline, details)


def worst_series(measures: Measures) -> list[SeriesRow]:
    frame = pd.DataFrame({name: measures[name] for name in ("mae", "actual", "predicted")})
    worst = frame.groupby(pd.Series(measures.series, dtype="str")).mean().nlargest(SERIES_SHOWN, "mae")
    return [SeriesRow(*row) for row in worst.itertuples()]


def render(ctx: PipelineContext) -> str:
    days = scores.newest(ctx.store, ctx.name, DAYS_OF_ERRORS)[::-1]
    days = [day for day in days if day.day > ctx.calendar.shift(days[-1].day, -DAYS_OF_ERRORS)]
    known = incidents.read(ctx.store, ctx.name)
    book = ledger.read(ctx.store, ctx.name)
    waiting = health.needs_a_person(ctx)
    sections = SECTIONS.get(ctx.settings.problem) if ctx.pipeline.model else None
    return _template().render(
        name=ctx.name,
        made=ctx.now().astimezone(ctx.pipeline.zone),
        zone=ctx.pipeline.zone,
        is_scored=sections is not None,
        metric=METRICS[days[-1].metric if days else "mae"].label,
        health=health_answer(days, known, waiting, scored=sections is not None),
        serves=what_serves(ctx, book),
        waiting=waiting,
        errors=charts.error_chart(days, known, book.moves, ctx.calendar) if days else None,
        incidents=known[::-1],
        entries=book.entries[::-1],
        **(sections(ctx, days[-1].day if days else None) if sections else {}),
    )


def _about_days(ctx: PipelineContext, scored: date | None) -> dict[str, Any]:
    issued = predictions.last_issues(ctx.store, ctx.pipeline)
    calendar = ctx.calendar
    tomorrow = calendar.start(ctx.today + DAY)
    coming = max((day for day in issued if day <= tomorrow), default=min(issued, default=None))
    now = coming or calendar.start(ctx.rows.last_target_day() or ctx.today)
    window = read_window(ctx, now, now)
    span = DAYS_OF_FORECASTS if window.grid.step_minutes < DAY_MINUTES else DAYS_OF_DAILY_FORECASTS
    first, last = calendar.shift(now, 1 - span), calendar.end(max(issued, default=now))
    forecast = read_last_issues(ctx, first, last)
    week = (calendar.shift(scored or now, 1 - charts.RECENT_DAYS), scored or now)
    when = (
        {tomorrow: "Tomorrow", ctx.today: "Today"}
        if calendar.period == "day"
        else {tomorrow: f"This {calendar.period}"}
    )
    return {
        "target": ctx.settings.target,
        "series": len(window.names) if ctx.pipeline.source.series else 0,
        "when": when.get(coming or tomorrow, "Latest forecast"),
        "comes": what_comes(ctx, forecast, coming),
        "forecast": charts.forecast_chart(window, forecast, first, last) if len(forecast) or window.names else None,
        "leads": scores.by_lead(ctx.store, ctx.name, ctx.settings.predicts) if calendar.horizon > 1 else [],
        "period": calendar.period,
        "worst": worst_series(
            scores.read_measures(ctx.store, ctx.name, ctx.settings.predicts, *week, scored_only=True)
        ),
        "features": charts.feature_rows(window, incidents.read_findings(ctx.store, ctx.name, week[0])),
    }


def _about_timed_rows(ctx: PipelineContext, last: date | None) -> dict[str, Any]:
    recent = scores.newest(ctx.store, ctx.name, ctx.calendar.gap + 1)
    waiting = [day for day in recent if day.status == "awaiting_actuals"]
    rows = sum(day.figures.get("predicted", 0) for day in waiting)
    details = [f"Predicted through {run_of(ctx).predicted_through()}."] if recent else []
    newest = next((day for day in waiting if day.estimate is not None), None)
    if newest and newest.estimate is not None:
        band = " to ".join(figure(end or 0) for end in newest.band)
        details.append(f"{_label(newest.metric)} on {newest.day} is estimated at {figure(newest.estimate)} ({band}).")
    checked = drift.last_day(ctx.store, ctx.name) or ctx.today
    return {
        "when": "Waiting for labels",
        "comes": Answer(f"{rows:,.0f} rows of {len(waiting)} days" if waiting else "Nothing", details),
        "drift": drift_rows(drift.read(ctx.store, ctx.name, checked - (DAYS_OF_DRIFT - 1) * DAY)),
    }


def _label(metric: str) -> str:
    """At the start of a sentence."""
    label = METRICS[metric].label
    return label[0].upper() + label[1:]


# By kind of problem, what the page shows beside its health, production and ledger.
SECTIONS = {"forecast": _about_days, "timed_rows": _about_timed_rows}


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
