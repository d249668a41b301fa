"""The route that answers as `lastgood explain --json` does."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response

from lastgood.errors import LastgoodError, UnavailableError
from lastgood.serve.access import RequestError
from lastgood.serve.follower import Followers
from lastgood.steps.explain import Explanation, Question, explain

_PARAMETERS = ("series", "date", "key", "level")


def add_explain_route(router: APIRouter, followers: Followers) -> None:
    @router.get("/{name}/explain", response_model=Explanation)
    def explanation(
        name: str,
        request: Request,
        series: Annotated[str, Query(description="A series or a total. Default: the sum of all.")] = "",
        date: Annotated[str, Query(description="A day, or a time. Default: the newest forecast's first.")] = "",
        key: Annotated[str, Query(description="A row's key, with / between its columns.")] = "",
        level: Annotated[str, Query(description="What a total sums by, if a series has its name.")] = "",
    ) -> Response:
        """Why a stored forecast, or a row's stored prediction, is what it is."""
        deployment = followers.deployment(name)
        if unknown := set(request.query_params) - set(_PARAMETERS):
            raise RequestError(422, f"`{min(unknown)[:60]}` is not a parameter. It takes {', '.join(_PARAMETERS)}.")
        try:
            found = explain(deployment.ctx, Question(series, date, key, level), deployment.loaded)
        except UnavailableError:
            raise
        except LastgoodError as error:
            raise RequestError(422, str(error)) from None
        return Response(msgspec.json.encode(found), media_type="application/json")
