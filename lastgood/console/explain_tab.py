"""The routes of two tabs: why a prediction is what it is, and what a forecast would be with other features."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pandas as pd
from fastapi.responses import Response

from lastgood.console.charts import Chart, Line
from lastgood.console.forecast import ForecastReader, Subject
from lastgood.console.views import views_of
from lastgood.console.visit import First, Tab, Text, Visiting, parse_day
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.steps.explain import Explanation, Question, explain, rows
from lastgood.steps.explain.base import version_of
from lastgood.steps.explain.forecasts import current_issue
from lastgood.steps.explain.what_if import WhatIf, changeable, what_if
from lastgood_core.settings import TIME
from lastgood_training.explain.rows import signed


def _forecasts(ctx: PipelineContext) -> bool:
    return "forecast" in views_of(ctx).tabs


EXPLAIN = Tab("explain", "Explain", lambda ctx: ctx.pipeline.model is not None)
WHAT_IF = Tab("what-if", "What if", lambda ctx: _forecasts(ctx) and bool(ctx.settings.features))
# A feature's field in the form, which this keeps apart from the other fields.
SET = "set."
SUGGESTED_KEYS = 200
# A page opens on the sum of all series only if they are this few, since each is forecast several times.
MOST_SUMMED_UNASKED = 100
# Past this many, a waterfall's smallest steps share one bar.
MOST_STEPS = 15


@dataclass(frozen=True)
class WaterfallBar:
    """A bar of a waterfall chart. `left` and `width` are percentages."""

    name: str
    detail: str
    text: str
    kind: str
    left: float
    width: float


def waterfall(
    start: tuple[str, float], parts: dict[str, float], end: str, details: dict[str, str]
) -> list[WaterfallBar]:
    """The bars of a waterfall chart: the start, a step for each part, and the final sum."""
    moves = [(name, size) for name, size in parts.items() if size]
    if len(moves) > MOST_STEPS:
        moves[MOST_STEPS - 1 :] = [("all others", sum(size for _, size in moves[MOST_STEPS - 1 :]))]
    sums = list(accumulate((size for _, size in moves), initial=start[1]))
    low, high = min(0, *sums), max(0, *sums)

    def step(name: str, before: float, after: float, kind: str) -> WaterfallBar:
        text, scale = signed(after - before), 100 / (high - low or 1)
        left, width = (min(before, after) - low) * scale, abs(after - before) * scale
        return WaterfallBar(name, details.get(name, ""), text.lstrip("+") if kind == "sum" else text, kind, left, width)

    steps = [step(name, at, at + size, "up" if size > 0 else "down") for (name, size), at in zip(moves, sums)]  # noqa: B905
    return [step(start[0], 0, start[1], "sum"), *steps, step(end, 0, round(sums[-1], 9), "sum")]


def _subject(forecasts: ForecastReader, text: str, series: str, level: str) -> Subject:
    """The series or total that the search `text` matches or, if it is blank, that `series` and `level` name.

    Raises UsageError unless a search has exactly one match.
    """
    if not series and len(forecasts.names) > MOST_SUMMED_UNASKED:
        series = forecasts.names[0]
    matches = forecasts.search(text) if text.strip() else [Subject(series, level)]
    if len(matches) != 1:
        some = f", such as {matches[0].label} and {matches[1].label}" if matches else ""
        raise UsageError(f"{len(matches) or 'No'} series match “{text[:100]}”{some}.")
    return matches[0]


def _bars(found: Explanation) -> dict[str, Any]:
    values = {"steps": waterfall((found.base_label, found.base), found.contributions, found.output, found.details)}
    if before := found.previous:
        values["changes"] = waterfall(("the issue before", before.value), before.changes, "this issue", {})
    return {"found": found, **values}


@EXPLAIN.router.get("/explain")
def explanation(
    visit: Visiting, series: Text = "", level: Text = "", q: Text = "", date: Text = "", key: Text = ""
) -> Response:
    ctx, status = visit.ctx, 200
    values: dict[str, Any] = {"q": q, "date": date, "key": key}
    try:
        if _forecasts(ctx):
            forecasts = values["forecasts"] = ForecastReader(ctx)
            subject = values["subject"] = _subject(forecasts, q, series, level)
            values["date"] = date or current_issue(ctx, None).day.isoformat()
            question = Question(subject.name, values["date"], level=subject.level)
        else:
            newest = next(rows.by_day(ctx, Question(when=date).day(ctx)), ([], pd.DataFrame()))[1].head(SUGGESTED_KEYS)
            keys = values["keys"] = rows.keys_of(ctx, newest).tolist() if len(newest) else []
            if not (keys or key):
                raise LastgoodError("No row has been predicted yet.")
            values |= {"key": key.strip() or keys[0], "key_name": "/".join(rows.key_columns(ctx)) or "Row number"}
            question = Question(when=date, key=values["key"])
        values |= _bars(explain(ctx, question))
    except LastgoodError as error:
        values["problem"], status = str(error), 400 if isinstance(error, UsageError) else 200
    return visit.page("explain.html", status, **values)


def _both(ctx: PipelineContext, found: WhatIf) -> dict[str, Any]:
    table = found.rows
    differs = bool((table["mean"] != table["what_if"]).any())
    # The forecast is drawn last, so that the other line shows only where it differs.
    lines = [*[Line("What if", "second", table["what_if"])] * differs, Line("Forecast", "forecast", table["mean"])]
    chart = Chart(
        f"The forecast with and without the change: {found.subject}",
        "day" if table["day"].is_unique else "time",
        pd.DatetimeIndex(table[TIME]).as_unit("s").asi8.tolist(),
        lines,
        ctx.calendar.timezone,
    )
    days = table.groupby("day")[["mean", "what_if"]].sum()
    sums = days[(days.index >= found.first) & (days.index <= found.last)].sum()
    return {"found": found, "chart": chart, "days": days, "sums": sums, "differs": differs, "signed": signed}


@WHAT_IF.router.get("/what-if")
def other_features(
    visit: Visiting, series: Text = "", level: Text = "", q: Text = "", first: First = "", to: Text = ""
) -> Response:
    ctx, status, forecasts = visit.ctx, 200, ForecastReader(visit.ctx)
    given = visit.request.query_params
    changes = {name.removeprefix(SET): text for name, text in given.items() if name.startswith(SET) and text.strip()}
    values: dict[str, Any] = {"q": q, "first": first, "last": to, "changes": changes, "forecasts": forecasts}
    try:
        loaded = version_of(ctx, current_issue(ctx, None), None)
        values["features"] = changeable(loaded.model.metadata)
        subject = values["subject"] = _subject(forecasts, q, series, level)
        question = Question(subject.name, level=subject.level)
        found = what_if(ctx, question, changes, parse_day(first), parse_day(to), loaded)
        values |= _both(ctx, found) | {"first": found.first, "last": ctx.calendar.end(found.last)}
    except LastgoodError as error:
        values["problem"], status = str(error), 400 if isinstance(error, UsageError) else 200
    return visit.page("what_if.html", status, prefix=SET, **values)
