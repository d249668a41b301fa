"""What the console and the report show for each kind of problem. A new kind is a subclass and a line in `VIEWS`."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any, ClassVar

from lastgood.console import data, drift, forecast_errors, incidents, rows, summary
from lastgood.console.forecast import ForecastReader, Subject
from lastgood.console.incidents import MOST_CHARTS, IncidentView
from lastgood.console.summary import Summary
from lastgood.context import PipelineContext
from lastgood.errors import UnavailableError
from lastgood_core.settings import ALL, ProblemName
from lastgood_scoring.findings import watch_of

# In standard deviations of a feature's mean by period.
UNUSUAL_MOVE = 2.5


@dataclass(frozen=True)
class Views:
    """Which console tabs and page sections a kind of pipeline has. This base class is for one that only ingests."""

    ctx: PipelineContext
    tabs: ClassVar[tuple[str, ...]] = ("data",)
    card_sections: ClassVar[tuple[str, ...]] = ()
    front_sections: ClassVar[tuple[str, ...]] = ()
    report_sections: ClassVar[tuple[str, ...]] = ()
    data_through: ClassVar[str] = "Data through"
    own_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that a version's page shows, beside those of every kind."""

    def front_page(self, found: Summary) -> dict[str, Any]:
        """The template variables for the sections of the pipeline's front page in the console."""
        return {"data": data.read(self.ctx)}

    def quality_page(self, found: Summary, *, anonymous: bool = False) -> dict[str, Any]:
        return {}

    def report(self, found: Summary) -> dict[str, Any]:
        """The template variables for the sections of the pipeline's HTML report, with features' text values hidden."""
        return self.front_page(found) | self.quality_page(found, anonymous=True)

    def feature_moves(self, last: date) -> list[data.FeatureMove]:
        """How each numeric feature's mean has moved in the periods up to `last`. Empty except for forecasts."""
        return []

    def with_charts(self, view: IncidentView, *, anonymous: bool = False) -> IncidentView:
        return view

    def rollback_effects(self, version: int) -> list[str]:
        return []


class ForecastViews(Views):
    tabs = ("forecast", "incidents", "versions", "data")
    card_sections = ("recent_actuals",)
    front_sections = ("main_curve", "error_chart", "latest_incidents", "latest_moves")
    report_sections = ("main_curve", "error_chart", "by_lead", "ranked", "feature_drift", "all_incidents")
    own_settings = ("horizon",)

    def front_page(self, found: Summary) -> dict[str, Any]:
        forecasts = ForecastReader(self.ctx)
        shown = forecast_page(forecasts, found, None, *forecasts.range(None, None, found.incidents))
        return {**shown, "errors": summary.error_history(self.ctx, found)}

    def report(self, found: Summary) -> dict[str, Any]:
        values = self.front_page(found)
        forecasts = values["forecasts"]
        curve = values["curve"]
        return values | {
            "ranking": forecast_errors.ranking(self.ctx, curve.last, curve.first),
            "leads": forecast_errors.by_lead(forecasts, curve) if self.ctx.calendar.horizon > 1 else None,
            "features": self.feature_moves(forecasts.now),
        }

    def feature_moves(self, last: date) -> list[data.FeatureMove]:
        return data.features(self.ctx, last)

    def with_charts(self, view: IncidentView, *, anonymous: bool = False) -> IncidentView:
        ctx, incident = self.ctx, view.incident
        moves = data.features(ctx, incident.opened, newest=1) if watch_of(incident.cause) == "errors" else []
        forecasts = ForecastReader(ctx)
        return replace(
            view.with_features(ctx, [one.chart for one in data.features(ctx, view.last, view.faulty_features)]),
            curves=incidents.curves(forecasts, incident, view.first, ctx.calendar.end(view.last)),
            shared=forecasts.shared_by(incident.series, incident.opened, with_features=not anonymous),
            unusual_features=[one for one in moves[:MOST_CHARTS] if abs(one.drift) >= UNUSUAL_MOVE],
        )

    def rollback_effects(self, version: int) -> list[str]:
        return [f"Forecasts that are still open are issued again by version {version}."]


class TimedRowsViews(Views):
    tabs = ("quality", "incidents", "versions", "data")
    front_sections = ("error_chart", "latest_incidents", "latest_moves")
    report_sections = ("error_chart", "against_labels", "row_drift", "all_incidents")
    data_through = "Labels through"

    def front_page(self, found: Summary) -> dict[str, Any]:
        return {"errors": summary.error_history(self.ctx, found), "waiting": rows.waiting(self.ctx)}

    def quality_page(self, found: Summary, *, anonymous: bool = False) -> dict[str, Any]:
        shown = {"labelled": rows.labelled(self.ctx), "drift": drift.by_feature(self.ctx, anonymous=anonymous)}
        return shown | {"why_unlabelled": "No recent day has been scored on its labels."}

    def with_charts(self, view: IncidentView, *, anonymous: bool = False) -> IncidentView:
        if not view.faulty_features:
            return view
        drifts = drift.by_feature(self.ctx, view.last, view.incident.opened, view.faulty_features, anonymous=anonymous)
        return view.with_features(
            self.ctx, [chart for one in drifts for chart in (one.distribution, one.chart) if chart]
        )


class RowsViews(Views):
    tabs = ("quality", "versions", "data")
    front_sections = ("latest_moves",)
    report_sections = ("against_labels",)

    def quality_page(self, found: Summary, *, anonymous: bool = False) -> dict[str, Any]:
        """The quality page's values, from production's holdout, since rows without a time are never scored by day."""
        try:
            labelled = found.serving.production and rows.held_out(self.ctx, found.serving.production)
        except UnavailableError as error:
            return {"why_unlabelled": str(error)}
        return {"labelled": labelled, "why_unlabelled": "No version serves yet."}


VIEWS: dict[ProblemName, type[Views]] = {"forecast": ForecastViews, "rows": RowsViews, "timed_rows": TimedRowsViews}


def views_of(ctx: PipelineContext) -> Views:
    return VIEWS[ctx.settings.problem](ctx) if ctx.pipeline.model else Views(ctx)


def forecast_page(
    forecasts: ForecastReader, found: Summary, subject: Subject | None, first: date, last: date
) -> dict[str, Any]:
    subject = subject or usual_subject(forecasts, last)
    return {
        "forecasts": forecasts,
        "curve": forecasts.curve(subject, first, last, found.incidents),
        "outlook": forecasts.outlook(subject),
    }


def usual_subject(forecasts: ForecastReader, last: date) -> Subject:
    """What to chart by default: the total of all series or, without one, the series with the largest recent error."""
    if ALL in forecasts.settings.totals:
        return Subject(ALL, ALL)
    ranking = forecast_errors.ranking(forecasts.ctx, last)
    return Subject(ranking.series[0].name if ranking else next(iter(forecasts.names), ""))
