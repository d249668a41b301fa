"""The console's routes. Whoever mounts the app says who is logged in, by overriding `visit.visitor`."""

import base64
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Cookie, Depends, FastAPI, Form, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from lastgood.console import (
    accuracy_tab,
    data,
    decision_tab,
    explain_tab,
    forecast_tab,
    incidents,
    overrides,
    pages,
    summary,
    versions,
    windows_tab,
)
from lastgood.console.actions import ACTIONS, ActionPlan, ActionRequest, StartedRun, propose
from lastgood.console.views import views_of
from lastgood.console.visit import (
    OUTCOME_COOKIE,
    NotAllowedError,
    Page,
    Tab,
    Text,
    Visit,
    Visiting,
    Who,
    may_see,
    open_pipeline,
    same_origin,
    urls_of,
)
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import Home
from lastgood.outputs.relay import relaying
from lastgood.pipeline.load import pipeline_files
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
RETRY_SECONDS = 10
QUALITY = Tab("quality", "Quality")
# In the order of the navigation, after the summary. A new tab is a module with a `Tab`, its template, and a line here.
TABS = (
    forecast_tab.TAB,
    windows_tab.TAB,
    decision_tab.TAB,
    explain_tab.EXPLAIN,
    explain_tab.WHAT_IF,
    overrides.TAB,
    accuracy_tab.TAB,
    QUALITY,
    Tab("incidents", "Incidents"),
    Tab("versions", "Versions"),
    Tab("data", "Data"),
)
router = APIRouter()


def create_app() -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.mount(pages.STATIC_PATH, StaticFiles(directory=pages.STATIC))
    app.include_router(router)
    app.state.tabs = TABS
    for tab in TABS:
        app.include_router(tab.router, prefix="/{name}", dependencies=[Depends(tab.require)])
    app.middleware("http")(_add_headers)
    for kind in (HTTPException, RequestValidationError, LastgoodError):
        app.add_exception_handler(kind, _explain)
    return app


async def _add_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    response = await call_next(request)
    response.headers.update({**HEADERS, "Cache-Control": "no-cache" if "etag" in response.headers else "no-store"})
    return response


def _explain(request: Request, error: Exception) -> Response:
    """Turn an error into a page, with its HTTP status, that says what happened and where to go next."""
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
    page = pages.render(
        "problem.html", url=urls_of(request), status=status, text=text, here=here, refresh_seconds=retry
    )
    return HTMLResponse(page, status)


@router.get("/")
def overview(request: Request, who: Who) -> Response:
    home, paused = Home.find(), who.paused_dags()

    def row(name: str) -> dict[str, Any]:
        try:
            ctx = open_pipeline(home, name, who)
            found = summary.summarise(ctx, paused)
        except LastgoodError as error:
            headline = "The file is broken" if isinstance(error, UsageError) else "Cannot be read"
            return {"name": name, "tone": "bad", "headline": headline, "problem": str(error)}
        shown = {"summary": found, "bars": summary.history_bars(ctx, found), **pages.about(ctx)}
        return {"name": name, "tone": found.tone, "headline": found.headline, **shown}

    # Side by side, so that a server that is down is waited for once.
    with ThreadPoolExecutor(PIPELINES_AT_ONCE) as pool:
        rows = list(pool.map(row, [name for name in pipeline_files(home) if may_see(who, name)]))
    rows.sort(key=lambda one: WORST_FIRST.index(one["tone"]))
    zone = next((one["zone"] for one in rows if "zone" in one), UTC)
    return HTMLResponse(
        pages.render("overview.html", url=urls_of(request), rows=rows, made=datetime.now(UTC), zone=zone)
    )


@router.get("/{path:path}/")
def without_last_slash(request: Request, path: str) -> Response:
    """Redirect to the path without its last slash. FastAPI's own redirect names the wrong host behind a proxy."""
    address = f"{urls_of(request).root}/{quote(path.strip('/'))}?{request.url.query}"
    return RedirectResponse(address.rstrip("?"))


@router.get("/{name}")
def front_page(visit: Visiting) -> Response:
    return visit.page("summary.html", **views_of(visit.ctx).front_page(visit.summary))


@router.get("/{name}/quality")
def quality(visit: Visiting) -> Response:
    QUALITY.require(visit)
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
    visit.require_right_to_act()
    return propose(action, ActionRequest(visit.ctx, visit.summary, visit.who, number))


@router.get("/{name}/actions/{action}")
def confirm(visit: Visiting, action: str, version: int | None = None) -> Response:
    return visit.page("action.html", plan=_plan(visit, action, version), who=visit.who.name, most=MOST_REASON)


@router.post("/{name}/actions/{action}", dependencies=[Depends(same_origin)])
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
        visit.who.close_forms(visit.ctx.pipeline.dag_id("train"))
    if isinstance(outcome, StartedRun):
        return RedirectResponse(visit.url("retrain", run=outcome.run_id), 303)
    return visit.done(outcome)


@router.get("/{name}/done")
def done(visit: Visiting, packed: Annotated[str, Cookie(alias=OUTCOME_COOKIE)] = "", back: str = "") -> Response:
    with suppress(ValueError):
        if outcome := base64.urlsafe_b64decode(packed).decode(errors="ignore"):
            return visit.page("done.html", outcome=outcome, back=back)
    return RedirectResponse(visit.url(), 303)


@router.get("/{name}/retrain")
def retrain(visit: Visiting, run: Text) -> Response:
    state = visit.who.run_state(visit.ctx.pipeline.dag_id("train"), run)
    if state is None:
        raise HTTPException(404, f"{visit.ctx.name}_train has no such run.")
    return visit.page("retrain.html", retrain=versions.retrain(visit.ctx, visit.summary.serving, run, state))
