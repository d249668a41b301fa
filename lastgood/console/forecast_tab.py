"""The routes of the forecast tab: its page and its download."""

import io
from typing import Any

from fastapi.responses import Response

from lastgood.console.forecast import ForecastReader, Subject
from lastgood.console.views import forecast_page
from lastgood.console.visit import First, Page, Tab, Text, Visiting, parse_day
from lastgood.export import write_csv

TAB = Tab("forecast", "Forecast")
TABLE_ROWS = 500


@TAB.router.get("/forecast")
def forecast(
    visit: Visiting, series: Text = "", level: Text = "", q: str = "", first: First = "", to: str = "", page: Page = 1
) -> Response:
    forecasts = ForecastReader(visit.ctx)
    matches = forecasts.search(q) if q.strip() else []
    subject = matches[0] if len(matches) == 1 else Subject(series, level) if series else None
    days = forecasts.range(parse_day(first), parse_day(to), visit.summary.incidents)
    values = forecast_page(forecasts, visit.summary, subject, *days)
    asked: dict[str, Any] = {"q": q.strip(), "matches": matches, "chose_days": bool(first or to), "page": page}
    return visit.page("forecast.html", **values, **asked, leads=forecasts.leads(days[1]), table_rows=TABLE_ROWS)


@TAB.router.get("/forecast.csv")
def download(visit: Visiting, series: Text = "", level: Text = "", first: First = "", to: str = "") -> Response:
    forecasts, text = ForecastReader(visit.ctx), io.StringIO()
    start, end = forecasts.range(parse_day(first), parse_day(to))
    subject = Subject(series, level) if series else forecasts.usual_subject(forecasts.ranking(end))
    write_csv(forecasts.pieces(subject, start, end), text)
    disposition = f'attachment; filename="{visit.ctx.name}-{start}-{end}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})
