"""The routes that answer with a table of `export`, spelt as its JSON is."""

import io
from collections.abc import Callable
from datetime import date

import pandas as pd
from fastapi import APIRouter, Request, Response

from lastgood import export
from lastgood.errors import UsageError
from lastgood.serve import schemas
from lastgood.serve.access import RequestError
from lastgood.serve.follower import Followers


def add_table_routes(router: APIRouter, followers: Followers) -> None:
    @router.get("/{name}/selected", response_model=schemas.Table)
    def selected(name: str, request: Request, day: str | None = None) -> Response:
        """The rows that `model.decision` selects, by rank. `day` defaults to the newest that has predictions."""
        ctx = followers.deployment(name).ctx
        return _answer(request, ["day"], lambda: export.selected_rows(ctx, _day(day))[1])


def _answer(request: Request, parameters: list[str], read: Callable[[], pd.DataFrame]) -> Response:
    if unknown := set(request.query_params) - set(parameters):
        raise RequestError(422, f"`{min(unknown)[:60]}` is not a parameter. It takes {', '.join(parameters)}.")
    try:
        export.write_json_object("rows", [read()], text := io.StringIO())
    except UsageError as error:
        raise RequestError(404, str(error)) from None
    return Response(text.getvalue(), media_type="application/json")


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise RequestError(422, f"`{text[:60] if text else ''}` is not a date such as 2026-05-01.") from None
