"""The routes that answer with a table of `export`, spelt as its JSON is."""

import io
from collections import defaultdict
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Annotated

import pandas as pd
from fastapi import APIRouter, Query, Request, Response

from lastgood import export
from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.serve import schemas
from lastgood.serve.access import RequestError
from lastgood.serve.follower import Followers
from lastgood.serve.sums import StoredSums, matching
from lastgood.steps.daily.accuracy import accuracy, error_sums, issue_rows, most_periods
from lastgood.steps.daily.runs import run_of
from lastgood.steps.overrides.reading import KnownSeries
from lastgood.store.predictions import prediction_log

Series = Annotated[list[str] | None, Query(description="May be repeated. Default: all.")]
First = Annotated[str | None, Query(alias="from", description="A date. Default: the first that was forecast.")]
Today = Annotated[str | None, Query(alias="from", description="A date. Default: today.")]
Last = Annotated[str | None, Query(alias="to", description="A date, which is included.")]
SPAN = ["series", "from", "to"]


def add_table_routes(router: APIRouter, followers: Followers) -> None:
    @router.get("/{name}/selected", response_model=schemas.Table)
    def selected(name: str, request: Request, day: str | None = None) -> Response:
        """The rows that `model.decision` selects, by rank. `day` defaults to the newest that has predictions."""
        ctx = followers.deployment(name).ctx
        return _answer(request, ["day"], lambda: export.selected_rows(ctx, _day(day))[1])

    @router.get("/{name}/issues", response_model=schemas.Table)
    def issues(name: str, request: Request, series: Series = None, first: First = None, last: Last = None) -> Response:
        """Every forecast that was issued for these periods, beside its actual."""
        ctx = followers.deployment(name).ctx
        return _answer(request, SPAN, lambda: run_of(ctx).with_source_keys(_issues(ctx, series, first, last)))

    @router.get("/{name}/accuracy", response_model=schemas.Table)
    def errors(name: str, request: Request, series: Series = None, first: First = None, last: Last = None) -> Response:
        """The error and the bias over these periods, by series and lead."""
        ctx = followers.deployment(name).ctx
        return _answer(request, SPAN, lambda: accuracy(error_sums([_issues(ctx, series, first, last)])))

    _add_sum_routes(router, followers)


def _add_sum_routes(router: APIRouter, followers: Followers) -> None:
    stored: dict[str, StoredSums] = defaultdict(StoredSums)

    @router.get("/{name}/totals", response_model=schemas.Table)
    def totals(
        name: str, request: Request, series: Series = None, level: Series = None, first: Today = None, last: Last = None
    ) -> Response:
        """The current forecast of each sum of `model.totals`."""
        read = partial(stored[name].totals, followers.deployment(name).ctx, _day(first), _day(last))
        return _answer(request, [*SPAN, "level"], lambda: matching(read(), series=series, level=level))

    @router.get("/{name}/windows", response_model=schemas.Table)
    def windows(
        name: str, request: Request, series: Series = None, level: Series = None, window: Series = None
    ) -> Response:
        """The newest forecast's sums over `model.windows`, for each series and total."""
        read = partial(stored[name].windows, followers.deployment(name).ctx)
        asked = {"series": series, "level": level, "window": window}
        return _answer(request, list(asked), lambda: matching(read(), **asked))


def _issues(ctx: PipelineContext, series: list[str] | None, first: str | None, last: str | None) -> pd.DataFrame:
    if not ctx.pipeline.timed or ctx.pipeline.predicts_timed_rows:
        raise RequestError(404, f"{ctx.name} predicts rows, so it has no forecast.")
    span = ctx.calendar.start(max(_day(first) or date.min, date(1701, 1, 1))), _day(last) or date.max
    if span[1] < span[0]:
        raise RequestError(422, "`to` is before `from`.")
    if len(prediction_log.current(ctx.store, ctx.pipeline, *span)) > (most := most_periods(ctx)):
        raise RequestError(422, f"One request covers at most {most:,} {ctx.calendar.period}s. Give `from` and `to`.")
    rows = pd.concat(issue_rows(ctx, *span, series=series or ()), ignore_index=True)
    known = KnownSeries(ctx)
    for name in sorted({*(series or ())} - {*rows["series"].unique()}):
        if known.selection({"series": name}) != {"series": name}:
            raise RequestError(404, f"There is no series `{name[:100]}`.")
    return rows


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
