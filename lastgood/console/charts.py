"""Charts as data. `static/console.js` draws them with uPlot."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, Literal
from zoneinfo import ZoneInfo

from lastgood.store.monitoring.incidents import Incident
from lastgood.store.monitoring.scores import DayScore
from lastgood.store.versions.ledger import LedgerEntry
from lastgood_core.calendar import Calendar
from lastgood_training.metrics import METRICS

Style = Literal[
    "actual", "forecast", "second", "final", "lower", "upper", "limit", "bar", "warning", "incident", "before", "now"
]
Axis = Literal["time", "day", "number", "name"]


@dataclass(frozen=True)
class Line:
    label: str
    style: Style
    """How it is drawn. `lower` and `upper` edge a band. `bar` and later styles are bars, the last two in pairs."""
    values: Iterable[float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    axis: Axis
    x: Sequence[float]
    """Seconds since 1970 for times and days. A day is given by its midnight in the zone."""
    lines: Sequence[Line]
    zone: str = "UTC"
    spans: Sequence[tuple[float, float]] = ()
    """The ranges of x to shade, where there were incidents."""
    marks: Sequence[tuple[float, str]] = ()
    """Labelled positions on the x axis, such as today."""
    x_label: str = ""
    names: Sequence[str] = ()
    """The label of each x, if the axis is `name`."""
    unit: Literal["", "%"] = ""

    def as_json(self) -> dict[str, Any]:
        lines = [{**vars(line), "values": [_rounded(value) for value in line.values]} for line in self.lines]
        return {**vars(self), "lines": lines}


def _rounded(value: float | None) -> float | None:
    return float(f"{value:.7g}") if value is not None and math.isfinite(value) else None


def metric_label(metric: str) -> str:
    """The metric's label with a capital first letter."""
    label = METRICS[metric].label
    return label[0].upper() + label[1:]


def midnight(day: date, zone: ZoneInfo) -> int:
    return int(datetime.combine(day, time(), zone).timestamp())


def by_day(title: str, calendar: Calendar, days: Iterable[date], lines: Sequence[Line], **more: Any) -> Chart:
    return Chart(title, "day", [midnight(day, calendar.zone) for day in days], lines, calendar.timezone, **more)


def by_name(title: str, names: Sequence[str], lines: Sequence[Line], **more: Any) -> Chart:
    return Chart(title, "name", list(range(len(names))), lines, names=names, **more)


def incident_spans(incidents: Iterable[Incident], calendar: Calendar, *, centred: bool) -> list[tuple[float, float]]:
    """Each incident's start and end in Unix seconds, to shade on a chart. `centred` moves both back half a period."""
    zone, back = calendar.zone, calendar.period_days * 43_200 if centred else 0
    return [
        (midnight(one.opened, zone) - back, midnight(calendar.shift(one.last_day, 1), zone) - back) for one in incidents
    ]


def move_marks(moves: Iterable[LedgerEntry]) -> list[tuple[float, str]]:
    return [(move.moved_at.timestamp(), f"{'back to ' * move.rolls_back}v{move.after.version}") for move in moves]


def error_chart(
    scored: Sequence[DayScore], incidents: Sequence[Incident], moves: Sequence[LedgerEntry], calendar: Calendar
) -> Chart | None:
    """Chart each period's metric as a bar, with its alert limit, any estimate, incidents and changes of version.

    Returns None if no period has a value or an estimate.
    """
    metric = scored[-1].metric if scored else ""
    known = {
        calendar.start(day.day): day
        for day in scored
        if day.metric == metric and (day.value is not None or day.estimate is not None)
    }
    if not known:
        return None
    periods = calendar.periods(scored[0].day, scored[-1].day)
    days = [known.get(period) for period in periods]

    def bars(status: str) -> list[float | None]:
        return [day.value if day and day.status == status else None for day in days]

    label = metric_label(metric)
    lines = [
        Line(label, "bar", bars("all_clear")),
        Line("Warning", "warning", bars("warning")),
        Line("Incident", "incident", bars("incident")),
        Line("Limit", "limit", [day.limit if day else None for day in days]),
        Line("Estimate", "forecast", [day.estimate if day else None for day in days]),
        Line("90% band", "lower", [day.band[0] if day else None for day in days]),
        Line("to", "upper", [day.band[1] if day else None for day in days]),
    ]
    spans = incident_spans((one for one in incidents if one.last_day >= periods[0]), calendar, centred=True)
    marks = move_marks(move for move in moves if calendar.day_of(move.moved_at) >= periods[0])
    return by_day(f"{label} against the limit", calendar, periods, lines, spans=spans, marks=marks)
