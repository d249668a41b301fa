"""The console's routes. Whoever mounts the app says who is logged in, by overriding the dependency `visitor`."""

import base64
import io
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Cookie, Depends, FastAPI, Form, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from lastgood.console import data, incidents, pages, summary, versions
from lastgood.console.actions import ACTIONS, ActionPlan, ActionRequest, StartedRun, Visitor, propose
from lastgood.console.forecast import ForecastReader, Subject
from lastgood.console.pages import Urls
from lastgood.console.summary import Summary
from lastgood.console.views import forecast_page, views_of
from lastgood.context import Caller, PipelineContext
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.export import write_csv
from lastgood.home import Home, Links
from lastgood.outputs.relay import relaying
from lastgood.pipeline.load import load, pipeline_files
from lastgood.redaction import without_secrets
from lastgood.steps.pipeline_state import WORST_FIRST
from lastgood.steps.release import version_states

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
# A retrain's reason shares the 1,000 characters of its run's note with the outcome.
MOST_REASON = 800
PIPELINES_AT_ONCE = 8
TABLE_ROWS = 500
# What an action did goes to its result page in a cookie, since any process of the server may answer the redirect.
# Browsers keep 4,096 bytes of one, and Base64 adds a third.
OUTCOME_COOKIE = "lastgood_outcome"
OUTCOME_BYTES = 2800
OUTCOME_SECONDS = 600
RETRY_SECONDS = 10
router = APIRouter()


class NotAllowedError(HTTPException):
    """The console's own refusal, as opposed to Airflow's of a login."""

    def __init__(self, reason: str) -> None:
        super().__init__(403, reason)


def visitor() -> Visitor:
    raise HTTPException(401)


Who = Annotated[Visitor, Depends(visitor)]
Page = Annotated[int, Query(ge=1, le=1_000_000)]
# Postgres refuses a NUL.
Text = Annotated[str, Query(pattern=r"^[^\x00]*$")]
First = Annotated[str, Query(alias="from")]


def create_app() -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.mount(pages.STATIC_PATH, StaticFiles(directory=pages.STATIC))
    app.include_router(router)
    app.middleware("http")(_add_headers)
    for kind in (HTTPException, RequestValidationError, LastgoodError):
        app.add_exception_handler(kind, _explain)
    return app


async def _add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    response.headers.update({**HEADERS, "Cache-Control": "no-cache" if "etag" in response.headers else "no-store"})
    return response


def _urls(request: Request, name: str = "") -> Urls:
    return Urls(request.scope.get("root_path", ""), name)


def _explain(request: Request, error: Exception) -> Response:
    """Every failure is a page that says what happened and leads somewhere."""
    if isinstance(error, HTTPException):
        status, text = error.status_code, "There is no such page." if error.detail == "Not Found" else error.detail
        if status == 403 and not isinstance(error, NotAllowedError):
            # Airflow's answer to a token that it cannot verify, for which a new login helps too.
            status = 401
    elif isinstance(error, RequestValidationError):
        status, text = 400, " ".join(f"`{one['loc'][-1]}`: {one['msg']}." for one in error.errors())
    else:
        status = 503 if isinstance(error, UnavailableError) else 400 if isinstance(error, UsageError) else 409
        text = str(error)
    here = f"{request.url.path}?{request.url.query}".rstrip("?")
    retry = RETRY_SECONDS if status == 503 and request.method == "GET" else None
    page = pages.render("problem.html", url=_urls(request), status=status, text=text, here=here, refresh_seconds=retry)
    return HTMLResponse(page, status)


def _may_see(who: Visitor, name: str) -> bool:
    return who.may_read(f"{name}_score") or who.may_read(f"{name}_ingest")


def _context(home: Home, name: str, who: Visitor) -> PipelineContext:
    return PipelineContext.open(home, load(home, name), Caller(who.name))


@dataclass
class Visit:
    """One request about one pipeline."""

    request: Request
    who: Visitor
    ctx: PipelineContext

    @cached_property
    def summary(self) -> Summary:
        return summary.summarise(self.ctx, self.who.paused_dags())

    @property
    def may_act(self) -> bool:
        return all(map(self.who.may_edit, summary.dag_ids(self.ctx.pipeline)))

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        shared = {"url": _urls(self.request, self.ctx.name), "summary": self.summary, "may_act": self.may_act}
        return HTMLResponse(pages.render(template, **pages.about(self.ctx), **shared, **values), status)

    def require(self, tab: str) -> None:
        if tab not in views_of(self.ctx).tabs:
            raise HTTPException(404, f"{self.ctx.name} has no such view.")


def _visit(request: Request, name: str, who: Who) -> Visit:
    home = Home.find()
    if name not in pipeline_files(home) or not _may_see(who, name):
        raise HTTPException(404, "There is no such pipeline among the DAGs that you may see.")
    try:
        return Visit(request, who, _context(home, name, who))
    except UsageError as error:
        raise HTTPException(409, f"{error} Until the file is mended, {name} does not run.") from None


Visiting = Annotated[Visit, Depends(_visit)]


@router.get("/")
def overview(request: Request, who: Who) -> Response:
    home, paused = Home.find(), who.paused_dags()

    def row(name: str) -> dict[str, Any]:
        try:
            ctx = _context(home, name, who)
            found = summary.summarise(ctx, paused)
        except LastgoodError as error:
            headline = "The file is broken" if isinstance(error, UsageError) else "Cannot be read"
            return {"name": name, "tone": "bad", "headline": headline, "problem": str(error)}
        shown = {"summary": found, "bars": summary.history_bars(ctx, found), **pages.about(ctx)}
        return {"name": name, "tone": found.tone, "headline": found.headline, **shown}

    # Side by side, so that a server that is down is waited for once.
    with ThreadPoolExecutor(PIPELINES_AT_ONCE) as pool:
        rows = list(pool.map(row, [name for name in pipeline_files(home) if _may_see(who, name)]))
    rows.sort(key=lambda one: WORST_FIRST.index(one["tone"]))
    zone = next((one["zone"] for one in rows if "zone" in one), UTC)
    return HTMLResponse(pages.render("overview.html", url=_urls(request), rows=rows, made=datetime.now(UTC), zone=zone))


@router.get("/{name}")
def front_page(visit: Visiting) -> Response:
    return visit.page("summary.html", **views_of(visit.ctx).front_page(visit.summary))


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError:
        raise UsageError(f"{text!r} is not a date such as 2012-07-01.") from None


@router.get("/{name}/forecast")
def forecast(
    visit: Visiting, series: Text = "", level: Text = "", q: str = "", first: First = "", to: str = "", page: Page = 1
) -> Response:
    visit.require("forecast")
    forecasts = ForecastReader(visit.ctx)
    matches = forecasts.search(q) if q.strip() else []
    subject = matches[0] if len(matches) == 1 else Subject(series, level) if series else None
    days = forecasts.range(_day(first), _day(to), visit.summary.incidents)
    values = forecast_page(forecasts, visit.summary, subject, *days)
    asked: dict[str, Any] = {"q": q.strip(), "matches": matches, "chose_days": bool(first or to), "page": page}
    return visit.page("forecast.html", **values, **asked, leads=forecasts.leads(days[1]), table_rows=TABLE_ROWS)


@router.get("/{name}/forecast.csv")
def download(visit: Visiting, series: Text = "", level: Text = "", first: First = "", to: str = "") -> Response:
    visit.require("forecast")
    forecasts, text = ForecastReader(visit.ctx), io.StringIO()
    start, end = forecasts.range(_day(first), _day(to))
    subject = Subject(series, level) if series else forecasts.usual_subject(forecasts.ranking(end))
    write_csv(forecasts.pieces(subject, start, end), text)
    disposition = f'attachment; filename="{visit.ctx.name}-{start}-{end}.csv"'
    return Response(text.getvalue(), media_type="text/csv", headers={"Content-Disposition": disposition})


@router.get("/{name}/quality")
def quality(visit: Visiting) -> Response:
    visit.require("quality")
    return visit.page("quality.html", **views_of(visit.ctx).quality_page(visit.summary))


@router.get("/{name}/data")
def deliveries(visit: Visiting, page: Page = 1) -> Response:
    through = visit.summary.data_through
    features = views_of(visit.ctx).feature_moves(through) if through and page == 1 else []
    return visit.page("data.html", data=data.read(visit.ctx, page), features=features, page=page)


@router.get("/{name}/incidents")
def incident_list(visit: Visiting, page: Page = 1) -> Response:
    return visit.page("incidents.html", page=page)


@router.get("/{name}/incidents/{number}")
def incident(visit: Visiting, number: int) -> Response:
    found = next((one for one in visit.summary.incidents if one.id == number), None)
    if found is None:
        raise HTTPException(404, f"{visit.ctx.name} has no incident {number}.")
    view = incidents.read(visit.ctx, found, visit.summary.serving.ledger)
    return visit.page("incident.html", view=views_of(visit.ctx).with_charts(view))


@router.get("/{name}/versions")
def version_list(visit: Visiting, page: Page = 1) -> Response:
    every = version_states.listed(visit.ctx, visit.summary.serving)
    return visit.page("versions.html", every=every, page=page, size=versions.PAGE)


@router.get("/{name}/versions/{number}")
def version(visit: Visiting, number: int, against: int | None = None) -> Response:
    every = version_states.listed(visit.ctx, visit.summary.serving)

    def numbered(wanted: int) -> version_states.Version:
        if found := next((one for one in every if one.number == wanted), None):
            return found
        raise HTTPException(404, f"Lastgood has no record of version {wanted} of {visit.ctx.name}.")

    chosen = numbered(number)
    other = versions.usual_rival(every, chosen) if against is None else numbered(against)
    return visit.page("version.html", view=versions.read(visit.ctx, chosen, other), every=every)


def _plan(visit: Visit, action: str, number: int | None) -> ActionPlan:
    if action not in ACTIONS:
        raise HTTPException(404, "There is no such action.")
    if not visit.may_act:
        needed = " and ".join(summary.dag_ids(visit.ctx.pipeline))
        raise NotAllowedError(f"This needs the right to edit {needed} in Airflow, which your login lacks.")
    return propose(action, ActionRequest(visit.ctx, visit.summary, visit.who, number))


@router.get("/{name}/actions/{action}")
def confirm(visit: Visiting, action: str, version: int | None = None) -> Response:
    return visit.page("action.html", plan=_plan(visit, action, version), who=visit.who.name, most=MOST_REASON)


def _same_origin(request: Request) -> None:
    """Refuses cross-site requests by Fetch Metadata, or by Origin where browsers send none, as over plain HTTP."""
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:
        ours = {request.headers.get("host"), urlsplit(Links.of(Home.find()).airflow).netloc}
        is_ours = request.headers.get("origin", "").partition("://")[2] in ours - {""}
    if not is_ours:
        raise NotAllowedError("This request did not come from the console's own form, so nothing changed.")


@router.post("/{name}/actions/{action}", dependencies=[Depends(_same_origin)])
def act(
    visit: Visiting,
    action: str,
    version: int | None = None,
    reason: Annotated[str, Form()] = "",
    digest: Annotated[str, Form()] = "",
) -> Response:
    plan, reason = _plan(visit, action, version), without_secrets(" ".join(reason.replace("\0", " ").split()))
    again = {"plan": plan, "who": visit.who.name, "most": MOST_REASON, "reason": reason}
    if digest != plan.digest:
        changed = "The pipeline has changed since this form was shown, so nothing was done. Read it again."
        return visit.page("action.html", 409, problem=changed, **again)
    if not 0 < len(reason) <= MOST_REASON:
        return visit.page("action.html", 400, problem=f"Give a reason of up to {MOST_REASON:,} characters.", **again)
    with relaying(visit.ctx):
        outcome = plan.run(reason)
    if plan.closes_forms:
        visit.who.close_forms(f"{visit.ctx.name}_train")
    # Post/Redirect/Get, so that reloading the result does nothing a second time.
    url = _urls(visit.request, visit.ctx.name)
    if isinstance(outcome, StartedRun):
        return RedirectResponse(url("retrain", run=outcome.run_id), 303)
    response = RedirectResponse(url("done"), 303)
    packed = base64.urlsafe_b64encode(without_secrets(outcome).encode()[:OUTCOME_BYTES]).decode()
    response.set_cookie(OUTCOME_COOKIE, packed, OUTCOME_SECONDS, path=url("done"), httponly=True, samesite="strict")
    return response


@router.get("/{name}/done")
def done(visit: Visiting, packed: Annotated[str, Cookie(alias=OUTCOME_COOKIE)] = "") -> Response:
    with suppress(ValueError):
        if outcome := base64.urlsafe_b64decode(packed).decode(errors="ignore"):
            return visit.page("done.html", outcome=outcome)
    return RedirectResponse(_urls(visit.request, visit.ctx.name)(), 303)


@router.get("/{name}/retrain")
def retrain(visit: Visiting, run: Text) -> Response:
    state = visit.who.run_state(f"{visit.ctx.name}_train", run)
    if state is None:
        raise HTTPException(404, f"{visit.ctx.name}_train has no such run.")
    return visit.page("retrain.html", retrain=versions.retrain(visit.ctx, visit.summary.serving, run, state))
