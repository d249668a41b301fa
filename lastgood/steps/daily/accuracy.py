"""Every issue of a forecast beside its actuals, and their accuracy by series and lead."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import pairwise

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.progress import Progress, silent
from lastgood.steps.daily.forecast_history import issues_to_score
from lastgood.steps.overrides.final import final_of, shares_among_series
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Issue
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood.store.versions import version_records
from lastgood_core.arrays import Floats
from lastgood_core.calendar import batches, day_number
from lastgood_core.settings import TIME
from lastgood_training.dataset import has_target, instants, is_available, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import infer_grid, periods_of, wall_minutes
from lastgood_training.problems.forecast import ForecastProblem
from lastgood_training.recipes.base import Query

ISSUE_COLUMNS = [TIME, "series", "origin", "lead", "prediction", "lower", "upper", "mean", "final", "actual", "naive"]
ISSUE_COLUMNS += ["version", "issued_at", "current", "scored"]
MOST_REQUESTED_ROWS = 1_000_000


def most_periods(ctx: PipelineContext) -> int:
    """The most periods of stored forecasts that one request to the console or server may read, given their size."""
    return max(MOST_REQUESTED_ROWS // (_rows_per_issue(ctx) * ctx.calendar.horizon), 1)


def _rows_per_issue(ctx: PipelineContext) -> int:
    """An upper bound on the rows of one period's forecast: the most published rows that any period has."""
    by_period = pd.Series(ctx.rows.counts(), dtype=int).groupby(ctx.calendar.start).sum()
    return int(max(by_period.tolist(), default=0)) or 1


def issue_rows(
    ctx: PipelineContext,
    first: date = date.min,
    last: date = date.max,
    progress: Progress = silent,
    series: Collection[str] = (),
) -> Iterator[pd.DataFrame]:
    """Yield the forecasts that production issued for `first` to `last`, replaced ones too, beside their actuals.

    There is always at least one batch. The column `scored` marks the rows that count towards accuracy: those of one
    forecast for each origin, once the period has ended with an actual.
    """
    issues = prediction_log.history(ctx.store, ctx.pipeline, first, last)
    quantiles = {name for issue in issues for name in issue.outputs if name[0] == "q"}
    columns = [*ISSUE_COLUMNS, *sorted(quantiles, key=lambda name: float(name[1:]))]
    days = {issue.day for issue in issues}
    per_day = _rows_per_issue(ctx) * len(issues) // max(len(days) * ctx.calendar.period_days, 1)
    spans = list(batches(days, per_day)) or [[]]
    is_first = True
    for done, span in enumerate(spans):
        progress(done, len(spans))
        own = [one for one in issues if span[0] <= one.day <= span[-1]]
        to_read = series if series and own and not shares_among_series(ctx, span[0], span[-1]) else ()
        rows = _beside_actuals(ctx, own, to_read).reindex(columns=columns)
        # An empty batch's columns have no types, and would spoil those of the others.
        if len(rows) or (is_first and span is spans[-1]):
            is_first = False
            yield rows[rows["series"].isin(series)] if series else rows


def _beside_actuals(ctx: PipelineContext, issues: Sequence[Issue], series: Collection[str]) -> pd.DataFrame:
    """Read these issues' forecast rows, and add `final` (after overrides), `actual`, `naive` and `scored`.

    Pass all the issues of each period, in order of period. An empty `series` means all.
    """
    frame = read_forecast(ctx.store, ctx.pipeline, issues, series=series)
    if frame.empty:
        return frame
    calendar, by_id = ctx.calendar, {one.id: one for one in issues}
    ended = sorted({one.day for one in issues if calendar.has_ended(one.day, ctx.today)})
    scored, earlier = issues_to_score(ctx, ended) if ended else ({}, [])
    others = version_records.runs_predicting_otherwise(ctx.store, ctx.name, ctx.settings.predicts)
    frame["origin"] = frame["issue"].map({number: one.origin for number, one in by_id.items()})
    frame["current"] = frame["issue"].isin([one.id for one in issues if one.latest])
    issued_at = _moments(frame, {number: one.issued_at for number, one in by_id.items()})
    frame["issued_at"] = issued_at.dt.tz_convert(ctx.pipeline.zone)
    frame["final"] = final_of(ctx, frame, _moments(frame, _replaced_at(issues)))
    actual, frame["naive"] = _actual_and_naive(ctx, frame)
    frame["actual"] = np.where(frame["run_id"].isin(others), np.nan, actual)
    frame["scored"] = frame["issue"].isin([one.id for one in (*scored.values(), *earlier)]) & frame["actual"].notna()
    return frame.sort_values([TIME, "series", "origin", "issue"], ignore_index=True)


def _moments(frame: pd.DataFrame, by_issue: dict[int, datetime]) -> pd.Series:
    moments = pd.to_datetime(pd.Series(by_issue, dtype=object), utc=True).dt.as_unit("us")
    return moments.reindex(frame["issue"]).set_axis(frame.index)


def _replaced_at(issues: Sequence[Issue]) -> dict[int, datetime]:
    """By issue id, the time at which each forecast that is no longer current was replaced or withdrawn."""
    ranked = sorted(issues, key=lambda one: (one.day, one.as_of, one.id))
    successors = {one.id: later.issued_at for one, later in pairwise(ranked) if later.day == one.day}
    return {
        one.id: min(filter(None, [successors.get(one.id), one.withdrawn_at]), default=one.issued_at)
        for one in issues
        if not one.latest
    }


def _actual_and_naive(ctx: PipelineContext, frame: pd.DataFrame) -> tuple[Floats, Floats]:
    """Each forecast row's actual (NaN if unavailable), and its seasonal naive forecast from the targets then known."""
    settings, calendar = ctx.settings, ctx.calendar
    made = frame.groupby(["origin", "late"])
    codes = made.ngroup().to_numpy()
    known_before = [calendar.shift(calendar.known_before(origin), -late) for origin, late in made.size().index]
    columns = list(dict.fromkeys(filter(None, [TIME, settings.series, settings.target, settings.available])))
    rows = ctx.rows.read(calendar.shift(min(known_before), -calendar.season), calendar.end(max(frame["day"])), columns)
    if settings.target in rows:
        rows = select(rows, has_target(rows, settings) & is_available(rows, settings))
    if rows.empty or settings.target not in rows:
        return np.full(len(frame), np.nan), np.full(len(frame), np.nan)
    grid, (series, names) = infer_grid(rows, settings), series_codes(rows, settings)

    def identities(table: pd.DataFrame, own_names: object) -> pd.MultiIndex:
        # With one row a period its stamp may move, so the period identifies it.
        moments = periods_of(table, settings) if grid.slots == 1 else instants(table[TIME])
        return pd.MultiIndex.from_arrays([moments, own_names])

    targets = pd.Series(numbers(rows[settings.target]), identities(rows, pd.array(names, dtype="str").take(series)))
    actual = targets[~targets.index.duplicated(keep="last")].reindex(identities(frame, frame["series"]))
    asked, asked_names = pd.factorize(frame["series"])
    minutes, known = wall_minutes(frame[TIME], settings.timezone), np.array(list(map(day_number, known_before)))[codes]
    query = Query(list(asked_names), asked, minutes, np.full(len(frame), -1), known, frame["lead"].to_numpy())
    return actual.to_numpy(), ForecastProblem(settings).seasonal_naive(rows, query, grid)


def error_sums(pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Sum the errors of the scored rows of `issue_rows` by series and lead, as input for `accuracy`."""
    sums = pd.DataFrame()
    for piece in pieces:
        rows = piece[piece["scored"].eq(True)]
        actual = rows["actual"]
        errors = {name: (rows[name] - actual).abs() for name in ("prediction", "mean", "final", "naive")}
        terms = rows[["series", "lead"]].assign(
            rows=1,
            size=actual.abs(),
            excess=rows["mean"] - actual,
            covered=actual.between(rows["lower"], rows["upper"]),
            naive_rows=rows["naive"].notna(),
            **errors,
        )
        sums = (
            pd.concat([sums, terms.astype({"covered": int, "naive_rows": int})])
            .groupby(["series", "lead"], as_index=False)
            .sum()
        )
    return sums


def accuracy(sums: pd.DataFrame, by: Sequence[str] = ("series", "lead")) -> pd.DataFrame:
    """Compute MAE, WAPE, bias and interval coverage from the result of `error_sums`, grouped by the columns `by`.

    `mae` and `wape` are of the median forecast. `bias` is of the mean forecast, and positive where that was too high.
    """
    totals = sums.groupby(list(by)).sum(numeric_only=True).astype(float)
    rows, size = totals["rows"], totals["size"].where(totals["size"] > 0)
    figures = {
        "rows": rows.astype(int),
        "mae": totals["prediction"] / rows,
        "wape": totals["prediction"] / size,
        "bias": totals["excess"] / rows,
        "relative_bias": totals["excess"] / size,
        "coverage": totals["covered"] / rows,
        "naive_mae": totals["naive"] / totals["naive_rows"],
        "mean_mae": totals["mean"] / rows,
        "final_mae": totals["final"] / rows,
    }
    return pd.DataFrame(figures).reset_index()
