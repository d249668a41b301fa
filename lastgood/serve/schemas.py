"""The shapes of requests and answers, for the OpenAPI page. The routes read and write JSON with msgspec, for speed."""

from typing import Any

from pydantic import BaseModel, Field


class PredictRequest(BaseModel):
    rows: list[dict[str, Any]] = Field(
        description="An object for each row, by the source's column names.",
        examples=[[{"time": "2026-05-01T08:00", "temp": 21.5}]],
    )
    transformed: bool | None = Field(None, description="Whether the rows have been through `source.transform`.")


class PredictionsReply(BaseModel):
    version: int = Field(description="The version that answered.")
    recorded: int | None = Field(None, description="For a pipeline of rows, how many were recorded for scoring.")
    rows: list[dict[str, Any]] = Field(description="One for each row of the request, in its order.")
    unseen: dict[str, list[str]] = Field(description="By feature, the categories that the version does not know.")
    warnings: list[str] = Field([], description="For a forecast, the given features that training cannot vouch for.")


class Forecasts(BaseModel):
    version: int = Field(description="The version that issued the newest of these rows. Each row names its own.")
    production: int = Field(description="The version that serves now.")
    rows: list[dict[str, Any]]


class Table(BaseModel):
    rows: list[dict[str, Any]] = Field(description="With the columns that `lastgood export` gives.")


class PipelineHealth(BaseModel):
    version: int | None
    note: str = Field(description="Why nothing is served, or why it may not be production.")


class Health(BaseModel):
    status: str = Field(description="`ok`, or `degraded` if any pipeline has a note.")
    pipelines: dict[str, PipelineHealth] = Field(description="Empty for a caller without the token.")


class Readiness(BaseModel):
    ready: bool
    not_loaded: dict[str, str] = Field(description="Why each has no version. Empty for a caller without the token.")


class Failure(BaseModel):
    error: str
