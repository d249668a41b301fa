"""The view of one incident: its own series and days, the evidence, what changed just before, and the next step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from lastgood.console import charts, data, forecast_errors
from lastgood.console.charts import Chart
from lastgood.console.forecast import Curve, ForecastReader, Subject
from lastgood.context import PipelineContext
from lastgood.store.monitoring import incidents, responses, scores
from lastgood.store.monitoring.incidents import Incident
from lastgood.store.versions.ledger import Ledger, LedgerEntry
from lastgood_core.settings import ALL
from lastgood_scoring.findings import DATA_FAULTS, Finding, watch_of

MOST_CHARTS = 3
PERIODS_BEFORE = 7
PERIODS_AFTER = 3
ERRORS_BEFORE = 28
NEXT_STEPS = {
    "level_shift": (
        "If the world has changed for good, retrain. If it was a one-off, such as a storm or a closure, acknowledge "
        "it and list its days under `model.exclude`, so that no retrain learns from them."
    ),
    "lasting_bias": (
        "The Accuracy tab shows which series and leads are off. Check the features that are planned that far ahead, "
        "and retrain. Until that helps, correct the forecast with an override."
    ),
    "time_shift": "Check the source's clock and `source.timezone`, and deliver the rows again with the right times.",
    "partial_outage": (
        "Find out whether the zeros are real. If the counting failed, deliver corrected rows, or list the days under "
        "`model.exclude`."
    ),
    "feature_frozen": "Check the feed of this feature, and deliver corrected rows. The days are then scored again.",
    "feature_drift": "Check whether the feature's unit or meaning changed at its source. If it is right, retrain.",
    "missing_data": "Check the source and any halted delivery. The days are scored as soon as their rows arrive.",
    "input_change": "The rows differ from those that the model learned from. Retrain, so that it learns from these.",
    "relation_change": "The same features now lead to other labels. Retrain once enough new labels have come.",
    "estimated_fall": "This is an estimate, made before the labels. Look at the drift, and retrain if it is real.",
}
MEND_THE_DATA = "The fault is in the data, so neither a retrain nor a rollback helps. Deliver corrected rows."
OTHERWISE = "If production changed just before, compare the two versions and roll back. If not, look at the data."


@dataclass(frozen=True)
class IncidentView:
    incident: Incident
    first: date
    last: date
    """`first` and `last` bound the periods to draw, which reach a little beyond the incident's own."""
    errors: Chart | None
    findings: list[Finding]
    changes: list[LedgerEntry]
    """The moves of production from a week before it to its last day."""
    earlier_move: LedgerEntry | None
    next_step: str
    responses: list[responses.Response]
    features: Sequence[Chart] = ()
    curves: Sequence[Curve] = ()
    shared: Sequence[str] = ()
    """Sentences on what its series have in common."""
    unusual_features: Sequence[data.FeatureMove] = ()
    """For errors in a forecast: the features that were far from their usual values on the first day."""

    @property
    def faulty_features(self) -> list[str]:
        """The names of the first few features that the incident's findings blame."""
        names = (name for one in self.findings if one.watch == "features" for name in one.subjects)
        return list(dict.fromkeys(names))[:MOST_CHARTS]

    def with_features(self, ctx: PipelineContext, features: Iterable[Chart]) -> "IncidentView":
        spans = charts.incident_spans([self.incident], ctx.calendar, centred=True)
        return replace(self, features=[replace(one, spans=spans) if one.axis == "day" else one for one in features])


def read(ctx: PipelineContext, incident: Incident, book: Ledger) -> IncidentView:
    """Gather what an incident's page shows: findings, error chart, changes of version, responses and advice.

    The charts of its series and features are left for `Views.with_charts` to add.
    """
    calendar = ctx.calendar
    first, last = calendar.shift(incident.opened, -PERIODS_BEFORE), calendar.shift(incident.last_day, PERIODS_AFTER)
    findings = [
        one
        for one in incidents.read_findings(ctx.store, ctx.name, incident.opened)
        if one.day <= incident.last_day
        and one.watch == watch_of(incident.cause)
        and (not incident.series or not one.subjects or set(one.subjects) & set(incident.series))
    ]
    days = scores.read(ctx.store, ctx.name, calendar.shift(incident.opened, -ERRORS_BEFORE), last)
    return IncidentView(
        incident,
        first,
        last,
        charts.error_chart(days, [incident], book.moves, calendar),
        findings,
        [move for move in book.moves if first <= calendar.day_of(move.moved_at) <= calendar.end(incident.last_day)],
        next((move for move in reversed(book.moves) if calendar.day_of(move.moved_at) < first), None),
        NEXT_STEPS.get(incident.cause, MEND_THE_DATA if incident.cause in DATA_FAULTS else OTHERWISE),
        [one for one in responses.read(ctx.store, ctx.name) if one.incident == incident.id],
    )


def curves(forecasts: ForecastReader, incident: Incident, first: date, last: date) -> list[Curve]:
    """Curves of the first few series that the incident names or, if it concerns all, of their total or the worst."""
    ctx = forecasts.ctx
    ranking = forecast_errors.ranking(ctx, incident.opened, incident.opened)
    worst = [one.name for one in ranking.series] if ranking else []
    named = set(incident.series)
    names = [*(name for name in worst if name in named), *incident.series] or worst or forecasts.names
    # An incident that goes on for months is drawn where it began.
    last = min(last, ctx.calendar.end(ctx.calendar.shift(first, max(forecasts.most_periods, PERIODS_BEFORE + 1) - 1)))
    if not named and ALL in ctx.settings.totals:
        return [forecasts.curve(Subject(ALL, ALL), first, last, [incident])]
    chosen = list(dict.fromkeys(names))[: MOST_CHARTS if named else 1]
    return [forecasts.curve(Subject(name), first, last, [incident]) for name in chosen]
