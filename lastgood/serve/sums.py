"""A forecast's totals and windows, kept between requests, since callers ask for them one series at a time."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.outputs.feeds import Feed, TotalsFeed
from lastgood.serve.access import RequestError
from lastgood.serve.forecasts import YEARS
from lastgood.steps.daily.forecast_sums import current_windows
from lastgood.steps.daily.runs import run_of
from lastgood.store.predictions import overrides, prediction_log
from lastgood_core.spelling import did_you_mean

# A longer span takes seconds to read. `export` has no limit.
MOST_PERIODS = 800


@dataclass
class StoredSums:
    """A cache of one pipeline's totals and windows."""

    _lock: threading.Lock = field(default_factory=threading.Lock)
    _kept: dict[str, tuple[object, pd.DataFrame]] = field(default_factory=dict)

    def totals(self, ctx: PipelineContext, first: date | None, last: date | None) -> pd.DataFrame:
        _require(ctx, "totals")
        feed, end = TotalsFeed(ctx), last or date.max
        start = ctx.calendar.start(max(first or min(feed.first_current(), end), date(YEARS[0], 1, 1)))
        if first and end < first:
            raise RequestError(422, "`to` is before `from`.")
        issues = prediction_log.current(ctx.store, ctx.pipeline, start, end)
        if (first or last) and len(issues) > MOST_PERIODS:
            raise RequestError(422, f"One request covers at most {MOST_PERIODS} {ctx.calendar.period}s.")
        return self._read(ctx, "totals", issues, partial(feed.rows_of, issues))

    def windows(self, ctx: PipelineContext) -> pd.DataFrame:
        _require(ctx, "windows")
        issues = prediction_log.current(ctx.store, ctx.pipeline, Feed(ctx).first_current())
        return self._read(ctx, "windows", (issues, ctx.rows.revisions()), partial(current_windows, run_of(ctx)))

    def _read(self, ctx: PipelineContext, what: str, sources: object, read: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """The cached table, which is read again if the `sources`, the overrides or the settings have changed."""
        key = sources, overrides.newest_id(ctx.store, ctx.name), ctx.settings
        with self._lock:
            if what not in self._kept or self._kept[what][0] != key:
                try:
                    self._kept[what] = key, read()
                except UnavailableError:
                    raise
                except LastgoodError as error:
                    raise RequestError(409, str(error)) from None
            return self._kept[what][1]


def matching(table: pd.DataFrame, **wanted: list[str] | None) -> pd.DataFrame:
    """The rows that have one of the wanted values in each column. Raises a 404 for a value that no row has."""
    rows = table
    for column, values in wanted.items():
        if values and len(table):
            if unknown := set(values) - (known := set(table[column].unique())):
                name = min(unknown)[:100]
                raise RequestError(404, f"There is no {column} `{name}`.{did_you_mean(name, sorted(known)[:2000])}")
            rows = rows[rows[column].isin(values)]
    return rows


def _require(ctx: PipelineContext, what: str) -> None:
    if not getattr(ctx.settings, what):
        raise RequestError(404, f"{ctx.name} has no `model.{what}`.")
