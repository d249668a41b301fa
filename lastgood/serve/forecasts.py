"""Answers for a forecast pipeline: the stored forecasts, and "what if" for other values of the future's features."""

import threading
from dataclasses import dataclass, field
from datetime import date, datetime, time
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.ingest.given.rows import Columns, as_frame
from lastgood.outputs.feeds import Feed
from lastgood.serve.access import RequestError
from lastgood.serve.bodies import RequestRows, as_records
from lastgood.serve.follower import Deployment
from lastgood.steps.daily.runs import run_of
from lastgood.steps.explain.what_if import supported
from lastgood.store.predictions import overrides, prediction_log
from lastgood.store.predictions.prediction_log import Issue
from lastgood_core.arrays import Ints
from lastgood_core.calendar import DAY
from lastgood_core.settings import TIME, fold
from lastgood_core.spelling import did_you_mean
from lastgood_training.problems.forecast import ForecastProblem

MAX_STORED_ROWS = 1_000_000
YEARS = range(1701, 2260)


@dataclass(frozen=True)
class _IssueRows:
    """The cached rows of some stored forecasts, with their ids in the prediction log, for look-up by series."""

    ids: frozenset[int]
    rows: pd.DataFrame
    override: int
    """The newest id among the overrides that `final` has."""

    @cached_property
    def _places(self) -> dict[str, Ints]:
        return dict(self.rows.groupby("series").indices)

    def of(self, ctx: PipelineContext, issues: list[Issue], series: list[str]) -> pd.DataFrame:
        """The cached forecast rows for the periods of `issues`, which must be consecutive, and these series (or all).

        Raises a 404 error for a series that has no row in those periods.
        """
        if not issues:
            return self.rows.iloc[:0]
        rows = self.rows
        if series:
            places = [self._places.get(name, np.empty(0, dtype=np.int64)) for name in series]
            rows = rows.take(np.unique(np.concatenate(places)))
        if len(issues) < len(self.ids):
            days = issues[0].day, ctx.calendar.shift(issues[-1].day, 1)
            start, stop = (datetime.combine(day, time.min, ctx.pipeline.zone) for day in days)
            rows = rows[(rows[TIME] >= start) & (rows[TIME] < stop)]
        if series and not set(series) <= set(rows["series"].unique()):
            _require_known(series, set(self.of(ctx, issues, [])["series"].unique()))
        return rows


@dataclass
class StoredForecasts:
    """A cache of one pipeline's forecast rows. Issues never change, so it holds until an override or a new issue."""

    _lock: threading.Lock = field(default_factory=threading.Lock)
    _kept: _IssueRows | None = None

    def read(self, deployment: Deployment, series: list[str], first: str | None, last: str | None) -> dict[str, Any]:
        ctx, feed = deployment.ctx, Feed(deployment.ctx)
        start, end = _bound(ctx, "from", first), _bound(ctx, "to", last)
        if start and end and end < start:
            raise RequestError(422, "`to` is before `from`.")
        last_day = end.date() if end else date.max
        first_day = start.date() if start else min(feed.first_current(), last_day)
        span = ctx.calendar.start(max(first_day, date(YEARS[0], 1, 1))), last_day
        issues = prediction_log.current(ctx.store, ctx.pipeline, *span)
        per_period = deployment.loaded.model.metadata.rows_per_day * ctx.calendar.period_days
        if (start or end) and len(issues) > 1 and len(issues) * per_period > MAX_STORED_ROWS:
            raise RequestError(422, f"That span holds over {MAX_STORED_ROWS:,} rows. Ask for a shorter one.")
        ids = frozenset(issue.id for issue in issues)
        override = overrides.newest_id(ctx.store, ctx.name)
        with self._lock:
            if self._kept is None or not ids <= self._kept.ids or override != self._kept.override:
                self._kept = None  # Freed first, since the rows may take hundreds of megabytes.
                self._kept = _IssueRows(ids, feed.rows_of(issues), override)
            kept = self._kept
        rows = kept.of(ctx, issues, series)
        rows = rows[rows[TIME] >= start] if start else rows
        rows = rows[rows[TIME] <= end] if end else rows
        production = deployment.loaded.version
        version = int(rows["version"].iloc[rows["issued_at"].argmax()]) if len(rows) else production
        return {"version": version, "production": production, "rows": _records(rows)}


def what_if(deployment: Deployment, columns: Columns) -> dict[str, Any]:
    """Forecast from the period of the earliest row, with the given features in place of the published ones."""
    ctx, model = deployment.ctx, deployment.loaded.model
    settings, calendar = model.metadata.settings, model.metadata.settings.calendar
    given, problem = as_frame(columns, ctx.pipeline.zone), ForecastProblem(settings)
    identity = [TIME, *filter(None, [settings.series])]
    if (twice := given.duplicated(identity)).any():
        raise RequestError(422, f"Row {twice.argmax() + 1} repeats the time and series of an earlier row.")
    _require_grid(deployment, pd.DatetimeIndex(given[TIME]))
    origin = calendar.start(given[TIME].min().date())
    if given[TIME].max().date() >= (beyond := calendar.shift(origin, settings.horizon)):
        raise RequestError(422, f"A forecast from {origin} ends on {beyond - DAY}. `model.horizon` sets that.")
    history = ctx.rows_for(origin).read(*problem.span_to_read(model, [origin]), settings.columns)
    if not len(history) or history[settings.target].isna().all():
        raise RequestError(422, f"{origin} is out of reach: no targets are published for the days before it.")
    if settings.series:
        _require_known(given[settings.series].tolist(), set(history[settings.series].unique()))
    given, warnings = supported(
        ctx, deployment.loaded, history, given, [one for one in settings.features if one in given]
    )
    table = _overlaid(history, given, identity)
    series = given[settings.series].tolist() if settings.series else None
    forecast = problem.forecast(model, table, [origin], series=series)
    if forecast.empty:
        raise RequestError(422, f"{origin} is out of reach: the targets end on {ctx.rows.last_target_day()}.")
    asked = pd.DataFrame({TIME: given[TIME], "series": given[settings.series] if settings.series else ""})
    answer = asked.merge(forecast.drop(columns=["origin", "day"]), how="left", on=[TIME, "series"])
    if (unanswered := answer["lead"].isna()).any():
        raise RequestError(422, f"Row {unanswered.argmax() + 1} has another time than the data has for its period.")
    answer = run_of(ctx).with_source_keys(answer[[*asked, *_outputs(forecast)]])
    return {"version": deployment.loaded.version, "rows": _records(answer), "warnings": warnings}


def _overlaid(history: pd.DataFrame, given: pd.DataFrame, identity: list[str]) -> pd.DataFrame:
    """The history with the non-empty cells of `given` in place of its own, and any new rows of `given` added.

    Rows are matched on `identity`: the time, and the series if there is one.
    """
    later, kinds = history[TIME] >= given[TIME].min(), history.dtypes[identity[1:]].to_dict()
    published = history[later].astype(dict.fromkeys(kinds, "str")).set_index(identity)
    changed = given.set_index(identity).combine_first(published).sort_index().reset_index()
    return pd.concat([history[~later], changed.astype(kinds)[list(history)]], ignore_index=True)


def _outputs(forecast: pd.DataFrame) -> list[str]:
    quantiles = [name for name in forecast if name[0] == "q"]
    return ["prediction", "lower", "upper", "mean", *quantiles, "with_features", "lead", "late", "cold_start"]


def read_future(deployment: Deployment, rows: RequestRows) -> Columns:
    """Convert a what-if request's rows to columns: the time, the series and any features that they give.

    Raises a 422 error for an unknown column, or a missing time or series.
    """
    reader, source = deployment.reader, deployment.ctx.pipeline.source
    settings = deployment.loaded.model.metadata.settings
    # A misspelled feature would otherwise change nothing, in silence.
    known = sorted({*reader.column_names, *map(fold, (*settings.columns, *source.time, "series"))})
    if unknown := rows.keys() - set(known):
        name = rows.names[min(unknown)]
        raise RequestError(422, f"`{name[:60]}` is not a column.{did_you_mean(name[:60], known)}")
    identity = [TIME, *filter(None, [settings.series])]
    given = reader.after_transform(rows, rows.transformed)
    columns = reader.read(given, dict.fromkeys([*identity, *settings.features, *filter(None, [settings.available])]))
    for name in identity:
        if name not in columns or (name != TIME and None in columns[name]):
            raise RequestError(422, f"Each row needs its `{name}`.")
    return columns


def _require_grid(deployment: Deployment, times: pd.DatetimeIndex) -> None:
    grid = deployment.loaded.model.metadata.grid
    minutes = np.asarray(times.hour * 60 + times.minute + times.second / 60)
    if grid.slots > 1 and (between := (minutes - grid.offset_minutes) % grid.step_minutes != 0).any():
        steps = f"The data has a row every {grid.step_minutes} minutes"
        raise RequestError(422, f"{steps}, and the time of row {between.argmax() + 1} falls between two.")


def _require_known(names: list[str], known: set[str]) -> None:
    if unknown := set(names) - known:
        name = min(unknown)[:100]
        raise RequestError(404, f"There is no series `{name}`.{did_you_mean(name, sorted(known)[:2000])}")


def _bound(ctx: PipelineContext, name: str, text: str | None) -> datetime | None:
    """Parse the `from` or `to` parameter as a local time. A date alone stands for the whole of its day."""
    if text is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if moment.year not in YEARS:
            raise ValueError(text)
    except ValueError:
        example = "2026-05-01 or 2026-05-01T08:00. Write the + of an offset as %2B"
        raise RequestError(422, f"`{name}` must be a date or a time, such as {example}.") from None
    if name == "to" and len(text) <= len("2026-05-01"):
        moment = datetime.combine(moment, datetime.max.time())
    zone = ctx.pipeline.zone
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    def values(column: pd.Series) -> list[Any]:
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            codes, distinct = pd.factorize(column)
            return list(np.array([moment.isoformat() for moment in distinct], dtype=object)[codes])
        return list(column.tolist())

    return as_records({name: values(column) for name, column in frame.items()})
