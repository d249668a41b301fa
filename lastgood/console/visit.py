"""What every route starts from: who asks, about which pipeline, and how to answer with a page."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from lastgood.console import pages, summary
from lastgood.console.actions import Visitor
from lastgood.console.pages import Urls
from lastgood.console.summary import Summary
from lastgood.console.views import views_of
from lastgood.context import Caller, PipelineContext
from lastgood.errors import UsageError
from lastgood.home import Home, Links
from lastgood.pipeline.load import load, pipeline_files
from lastgood.redaction import without_secrets

# What an action did goes to its result page in a cookie, since any process of the server may answer the redirect.
# Browsers keep 4,096 bytes of one, and Base64 adds a third.
OUTCOME_COOKIE = "lastgood_outcome"
OUTCOME_BYTES = 2800
OUTCOME_SECONDS = 600


class NotAllowedError(HTTPException):
    """An HTTP 403 from the console itself, for a missing right or a cross-site request, and not for a bad login."""

    def __init__(self, reason: str) -> None:
        super().__init__(403, reason)


def visitor() -> Visitor:
    raise HTTPException(401)


Who = Annotated[Visitor, Depends(visitor)]
Page = Annotated[int, Query(ge=1, le=1_000_000)]
# Postgres refuses a NUL.
Text = Annotated[str, Query(pattern=r"^[^\x00]*$")]
First = Annotated[str, Query(alias="from")]


def urls_of(request: Request, name: str = "") -> Urls:
    return Urls(request.scope.get("root_path", ""), name)


def may_see(who: Visitor, name: str) -> bool:
    name = Home.find().qualified(name)
    return who.may_read(f"{name}_score") or who.may_read(f"{name}_ingest")


def open_pipeline(home: Home, name: str, who: Visitor) -> PipelineContext:
    return PipelineContext.open(home, load(home, name), Caller(who.name))


@dataclass
class Visit:
    """One HTTP request to the console about one pipeline, with the logged-in user and the pipeline's context."""

    request: Request
    who: Visitor
    ctx: PipelineContext

    @cached_property
    def summary(self) -> Summary:
        return summary.summarise(self.ctx, self.who.paused_dags())

    @property
    def may_act(self) -> bool:
        return all(map(self.who.may_edit, summary.dag_ids(self.ctx.pipeline)))

    @property
    def url(self) -> Urls:
        return urls_of(self.request, self.ctx.name)

    def require_right_to_act(self) -> None:
        if not self.may_act:
            needed = " and ".join(summary.dag_ids(self.ctx.pipeline))
            raise NotAllowedError(f"This needs the right to edit {needed} in Airflow, which your login lacks.")

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        tabs = {tab.path: tab.label for tab in self.request.app.state.tabs if tab.label and tab.applies_to(self.ctx)}
        shared = {"url": self.url, "summary": self.summary, "may_act": self.may_act, "tabs": tabs}
        return HTMLResponse(pages.render(template, **pages.about(self.ctx), **shared, **values), status)

    def done(self, outcome: str, back: str = "") -> Response:
        """Redirect to a page that says what a POST did, so that reloading it does nothing a second time.

        `back` is the tab that the page leads back to.
        """
        response = RedirectResponse(self.url("done", back=back), 303)
        packed = base64.urlsafe_b64encode(without_secrets(outcome).encode()[:OUTCOME_BYTES]).decode()
        path = self.url("done")
        response.set_cookie(OUTCOME_COOKIE, packed, OUTCOME_SECONDS, path=path, httponly=True, samesite="strict")
        return response


def _visit(request: Request, name: str, who: Who) -> Visit:
    home = Home.find()
    if name not in pipeline_files(home) or not may_see(who, name):
        raise HTTPException(404, "There is no such pipeline among the DAGs that you may see.")
    try:
        return Visit(request, who, open_pipeline(home, name, who))
    except UsageError as error:
        raise HTTPException(409, f"{error} Until the file is mended, {name} does not run.") from None


Visiting = Annotated[Visit, Depends(_visit)]


@dataclass(frozen=True)
class Tab:
    """A tab of the web console, with its routes. Its template extends `pipeline.html`, and sets `tab` to `path`."""

    path: str
    label: str
    """Its name in the navigation. A page without one is reached only by links."""
    applies: Callable[[PipelineContext], bool] | None = None
    """Which pipelines have it. By default, those whose `Views.tabs` name it."""
    router: APIRouter = field(default_factory=APIRouter)
    """Its routes, whose paths follow the pipeline's name in the URL."""

    def applies_to(self, ctx: PipelineContext) -> bool:
        return self.applies(ctx) if self.applies else self.path in views_of(ctx).tabs

    def require(self, visit: Visiting) -> None:
        if not self.applies_to(visit.ctx):
            raise HTTPException(404, f"{visit.ctx.name} has no such view.")


def parse_day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError:
        raise UsageError(f"{text!r} is not a date such as 2012-07-01.") from None


def same_origin(request: Request) -> None:
    """Refuses cross-site requests by Fetch Metadata, or by Origin where browsers send none, as over plain HTTP."""
    if site := request.headers.get("sec-fetch-site"):
        is_ours = site == "same-origin"
    else:
        ours = {request.headers.get("host"), urlsplit(Links.of(Home.find()).airflow).netloc}
        is_ours = request.headers.get("origin", "").partition("://")[2] in ours - {""}
    if not is_ours:
        raise NotAllowedError("This request did not come from the console's own form, so nothing changed.")
