"""The routes that list, record and withdraw overrides."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, ValidationError

from lastgood.errors import UsageError
from lastgood.outputs.relay import relaying
from lastgood.serve.access import RequestError
from lastgood.serve.follower import Followers
from lastgood.steps.overrides import record


class OverrideRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    series: str | dict[str, str] | None = Field(None, description="A name, or values by column. Default: all series.")
    first: str = Field(alias="from", description="A date or a time.")
    last: str | None = Field(None, alias="to", description="It is included. Default: the same as `from`.")
    value: StrictFloat | None = Field(
        None, description="The total for each period, or for each time if times are given."
    )
    factor: StrictFloat | None = Field(None, description="Multiplies the forecast.")
    reason: str
    by: str = Field("", description="Whose decision it is.")


_BODY = {"required": True, "content": {"application/json": {"schema": OverrideRequest.model_json_schema()}}}


def add_override_routes(
    router: APIRouter, followers: Followers, read_body: Callable[[Request], Awaitable[bytes]]
) -> None:
    @router.get("/{name}/overrides")
    def list_overrides(name: str) -> dict[str, Any]:
        """Every override, newest first, with its `state`: active, ended or withdrawn."""
        try:
            return {"overrides": [one.as_json() for one in record.history(followers.deployment(name).ctx)]}
        except UsageError as error:
            raise RequestError(404, str(error)) from None

    @router.post("/{name}/overrides", status_code=201, openapi_extra={"requestBody": _BODY})
    def record_override(name: str, body: Annotated[bytes, Depends(read_body)]) -> dict[str, Any]:
        """Records an override, and writes the outputs."""
        ctx = followers.deployment(name).ctx
        try:
            given = OverrideRequest.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            where = f"`{str(first['loc'][0])[:60]}`: " if first["loc"] else ""
            raise RequestError(400 if first["type"] == "json_invalid" else 422, f"{where}{first['msg']}.") from None
        with relaying(ctx):
            return _answer(lambda: record.record(ctx, **dict(given)))

    @router.delete("/{name}/overrides/{number}")
    def withdraw_override(name: str, number: str, reason: str = "", by: str = "") -> dict[str, Any]:
        """Withdraws the override with that id, and writes the outputs."""
        ctx = followers.deployment(name).ctx
        if not (number.isdecimal() and len(number) < 20):
            raise RequestError(422, "An override's id is a whole number.")
        with relaying(ctx):
            return _answer(lambda: record.withdraw(ctx, int(number), reason, by))


def _answer(act: Callable[[], record.Outcome]) -> dict[str, Any]:
    try:
        return act().as_json()
    except UsageError as error:
        raise RequestError(422, str(error)) from None
