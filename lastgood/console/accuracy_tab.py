"""The Accuracy tab: the error and the bias of every issue by lead and by series, and whether overrides helped."""

import io
from collections.abc import Iterator
from datetime import date
from typing import Any

import pandas as pd
from fastapi.responses import Response

from lastgood.console.charts import Chart, Line
from lastgood.console.views import views_of
from lastgood.console.visit import First, Page, Tab, Text, Visiting, parse_day
from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.export import write_csv
from lastgood.steps.daily.accuracy import accuracy, error_sums, issue_rows, most_periods
from lastgood.store.monitoring import scores

TAB = Tab("accuracy", "Accuracy", applies=lambda ctx: "forecast" in views_of(ctx).tabs)
USUAL_PERIODS = 56
PAGE_ROWS = 25


@TAB.router.get("/accuracy")
def page(visit: Visiting, series: Text = "", first: First = "", to: str = "", page: Page = 1) -> Response:
    ctx, (start, end) = visit.ctx, _range(visit.ctx, first, to)
    sums = error_sums(_rows(ctx, series, start, end))
    asked: dict[str, Any] = {"series": series, "first": start, "last": end, "page": page}
    if sums.empty:
        return visit.page("accuracy.html", overall=None, **asked)
    by_lead, by_series = accuracy(sums, ["lead"]), accuracy(sums, ["series"])
    overall = accuracy(sums.assign(lead=0), ["lead"]).iloc[0]
    has_overrides = bool((sums["final"] != sums["mean"]).any())
    errors = [Line("MAE", "bar", by_lead["mae"]), Line("Seasonal naive", "limit", by_lead["naive_mae"])]
    errors += [Line("With overrides", "second", by_lead["final_mae"])] if has_overrides else []
    leads, unit = by_lead["lead"].tolist(), f"{ctx.calendar.period.capitalize()}s ahead"
    bias = [Line("Bias", "forecast", 100 * by_lead["relative_bias"]), Line("No bias", "limit", [0] * len(leads))]
    ranked = by_series.iloc[(-(by_series["bias"] * by_series["rows"]).abs()).argsort()]
    return visit.page(
        "accuracy.html",
        overall=overall.to_dict(),
        has_overrides=has_overrides,
        errors=Chart("Error by lead", "number", leads, errors, x_label=unit),
        bias=Chart("Bias by lead", "number", leads, bias, x_label=unit, unit="%"),
        ranked=ranked.iloc[(page - 1) * PAGE_ROWS : page * PAGE_ROWS].to_dict("records"),
        has_more=len(ranked) > page * PAGE_ROWS,
        **asked,
    )


@TAB.router.get("/accuracy.csv")
def download(visit: Visiting, series: Text = "", first: First = "", to: str = "", issues: bool = False) -> Response:
    start, end = _range(visit.ctx, first, to)
    rows = _rows(visit.ctx, series, start, end)
    write_csv(rows if issues else [accuracy(error_sums(rows))], text := io.StringIO())
    disposition = f'attachment; filename="{visit.ctx.name}-{"issues" if issues else "accuracy"}-{start}-{end}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})


def _rows(ctx: PipelineContext, series: str, first: date, last: date) -> Iterator[pd.DataFrame]:
    return issue_rows(ctx, first, last, series=[series] if series else ())


def _range(ctx: PipelineContext, first: str, last: str) -> tuple[date, date]:
    """Parse the Accuracy tab's first and last day, widened to whole periods. Blanks give the newest scored periods.

    Raises UsageError for an invalid date, or more periods than one request may read.
    """
    calendar, most = ctx.calendar, most_periods(ctx)
    start, end = parse_day(first), parse_day(last)
    if any(day and not 1700 < day.year < 2260 for day in (start, end)):
        raise UsageError("Check the years of the dates.")
    end = end or max((one.day for one in scores.outlines(ctx.store, ctx.name) if one.is_scored), default=ctx.today)
    start, end = sorted([start or calendar.shift(end, 1 - min(USUAL_PERIODS, most)), end])
    if calendar.number(end) - calendar.number(start) >= most:
        raise UsageError(f"This view covers at most {most:,} {calendar.period}s of {ctx.name}. Choose fewer.")
    return calendar.start(start), calendar.end(end)
