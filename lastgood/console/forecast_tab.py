"""The routes of the forecast tab: its page and its download."""

import io
import re
from urllib.parse import quote

from fastapi.responses import Response

from lastgood.console import forecast_errors
from lastgood.console.forecast import ForecastReader, Subject
from lastgood.console.forecast_errors import RankBy
from lastgood.console.views import forecast_page, usual_subject
from lastgood.console.visit import First, Page, Tab, Text, Visiting, parse_day
from lastgood.errors import UsageError
from lastgood.export import write_csv

TAB = Tab("forecast", "Forecast")
TABLE_ROWS = 500
RANKED_SERIES = 25
# File systems take names of 255 bytes, and a character may need four.
MOST_LABEL = 40


@TAB.router.get("/forecast")
def forecast(
    visit: Visiting,
    series: Text = "",
    level: Text = "",
    q: str = "",
    first: First = "",
    to: str = "",
    page: Page = 1,
    by: RankBy = "mae",
    rank_page: Page = 1,
) -> Response:
    forecasts, problem = ForecastReader(visit.ctx), ""
    matches = forecasts.search(q) if q.strip() else []
    subject = matches[0] if len(matches) == 1 else Subject(series, level) if series else None
    try:
        start, end = forecasts.range(parse_day(first), parse_day(to), visit.summary.incidents)
    except UsageError as error:
        problem = f"{error} These are the latest days instead."
        start, end = forecasts.range(None, None, visit.summary.incidents)
    values = forecast_page(forecasts, visit.summary, subject, start, end)
    curve = values["curve"]
    among = forecasts.members(curve.subject) if curve.subject.level else None
    values["ranking"] = forecast_errors.ranking(visit.ctx, end, start, among, by)
    values["leads"] = forecast_errors.by_lead(forecasts, curve) if visit.ctx.calendar.horizon > 1 else None
    values |= {"q": q.strip(), "matches": matches, "chose_days": bool(first or to) and not problem, "problem": problem}
    values |= {"page": page, "table_rows": TABLE_ROWS, "rank_page": rank_page, "ranked_series": RANKED_SERIES}
    return visit.page("forecast.html", 400 if problem else 200, **values)


@TAB.router.get("/forecast.csv")
def download(visit: Visiting, series: Text = "", level: Text = "", first: First = "", to: str = "") -> Response:
    forecasts, text = ForecastReader(visit.ctx), io.StringIO()
    start, end = forecasts.range(parse_day(first), parse_day(to))
    subject = Subject(series, level) if series else usual_subject(forecasts, end)
    write_csv(forecasts.pieces(subject, start, end), text)
    name = re.sub(r"[^\w-]+", "-", f"{visit.ctx.name} {subject.label[:MOST_LABEL]} {start} {end}")
    disposition = f"attachment; filename*=UTF-8''{quote(name)}.csv"
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})
