"""Narrow reads for the console: one series, one range of days or one page, however much the store holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from lastgood.store.data.deliveries import deliveries
from lastgood.store.data.published import published_days, publishes
from lastgood.store.database import Store
from lastgood.store.monitoring.series_measures import each_day, series_scores
from lastgood.store.predictions.prediction_log import issues, log, reading
from lastgood.store.predictions.prediction_values import TOTAL_OUTPUTS, values
from lastgood.store.predictions.prediction_values import rows as prediction_rows
from lastgood.store.versions.version_records import runs_predicting
from lastgood_core.calendar import as_date

# Times are left as the driver gives them, since pandas parses a column faster than SQLAlchemy parses each.
_TIME = sa.type_coerce(prediction_rows.c.time, sa.types.NullType())


@dataclass(frozen=True)
class SeriesError:
    name: str
    mae: float
    actual: float
    predicted: float
    coverage: float
    first: date
    """The first of the scored periods that these are means of."""

    @property
    def relative(self) -> float | None:
        """The MAE as a share of the mean actual. Where no actual is negative, this is the WAPE."""
        return self.mae / abs(self.actual) if self.actual else None


def issued_span(store: Store, pipeline: str) -> tuple[date | None, date | None]:
    """The first and the last period that have a forecast."""
    days = sa.select(log.c.day).where(_is_current(pipeline)).limit(1)
    with reading(store) as connection:
        return connection.scalar(days.order_by(log.c.day)), connection.scalar(days.order_by(log.c.day.desc()))


def _is_current(pipeline: str) -> sa.ColumnElement[bool]:
    return (log.c.pipeline == pipeline) & log.c.origin.is_not(None) & log.c.latest


def _forecast_rows(pipeline: str, first: date, last: date, level: str, *columns: Any) -> sa.Select[Any]:
    its_rows = prediction_rows.c.issue == sa.func.coalesce(issues.c.rows_of, issues.c.id)
    query = sa.select(_TIME, *columns).join_from(issues, prediction_rows, its_rows)
    current = sa.select(log.c.id).where(_is_current(pipeline), log.c.day.between(first, last))
    return query.where(issues.c.id.in_(current), prediction_rows.c.level == level)


def forecast_of(store: Store, pipeline: str, first: date, last: date, series: str, level: str = "") -> pd.DataFrame:
    """Read a series' current forecast: its `time`, `median`, `mean`, `lower`, `upper` and `version`.

    With `level`, `series` names a total at that level, whose `median` is NaN, since medians do not add up.
    """
    stored = TOTAL_OUTPUTS if level else {"prediction": "median", "mean": "mean", "lower": "lower", "upper": "upper"}
    same_row = values.c.issue == issues.c.id, values.c.position == prediction_rows.c.position
    outputs = [sa.select(values.c.value).where(*same_row, values.c.name == name).scalar_subquery() for name in stored]
    query = _forecast_rows(pipeline, first, last, level, *outputs, issues.c.version)
    found = _timed(store, query.where(prediction_rows.c.series == series), [*stored.values(), "version"])
    # Store revision 1 kept one number for both.
    return found.assign(median=float("nan")) if level else found.fillna({"mean": found["median"]})


def every_forecast_of(store: Store, pipeline: str, first: date, last: date, series: str, level: str) -> pd.DataFrame:
    """Every forecast of a series that was issued for these periods, current or not, as `time`, `issue`, `forecast`.

    `forecast` is the median. With `level`, `series` names a total at that level, and it is the mean.
    """
    ours = (issues.c.pipeline == pipeline) & issues.c.day.between(first, last)
    rows_id, columns = sa.func.coalesce(issues.c.rows_of, issues.c.id), prediction_rows.c
    # A period's issues share their rows, so the series is looked for once in each period and not in each issue.
    places = sa.select(columns.issue, columns.position, _TIME.label("time"))
    places = places.where(columns.issue.in_(sa.select(rows_id).where(ours)), columns.level == level)
    found = places.where(columns.series == series).cte().prefix_with("MATERIALIZED")
    same_row = values.c.issue == issues.c.id, values.c.position == found.c.position
    value = sa.select(values.c.value).where(*same_row, values.c.name == ("total_mean" if level else "prediction"))
    query = sa.select(found.c.time, issues.c.id, value.scalar_subquery())
    return _timed(store, query.join_from(issues, found, found.c.issue == rows_id).where(ours), ["issue", "forecast"])


def series_forecast(
    store: Store, pipeline: str, first: date, last: date, among: Collection[str] | None
) -> pd.DataFrame:
    """Count, for each `time`, the `series` that have a current forecast: of all, or of those in `among`."""
    query = _forecast_rows(pipeline, first, last, "", sa.func.count()).group_by(prediction_rows.c.time)
    return _timed(store, query if among is None else query.where(prediction_rows.c.series.in_(among)), ["series"])


def _timed(store: Store, query: sa.Executable, columns: list[str]) -> pd.DataFrame:
    with reading(store) as connection:
        frame = pd.DataFrame(map(tuple, connection.execute(query)), columns=["time", *columns])
    times = pd.to_datetime(frame["time"], utc=True, format="ISO8601").dt.as_unit("us")
    return frame.astype(dict.fromkeys(columns, float)).assign(time=times)


def _scored(pipeline: str, predicts: str) -> list[sa.ColumnElement[bool]]:
    columns = series_scores.c
    return [columns.pipeline == pipeline, ~columns.held_out, columns.run_id.in_(runs_predicting(pipeline, predicts))]


def series_errors(store: Store, pipeline: str, predicts: str, first: date, last: date) -> list[SeriesError]:
    """Each series' MAE, mean actual, mean prediction and interval coverage over the scored rows of these days."""
    days, parts = (measures for _, measures in each_day(store, pipeline, predicts, first, last, only_scored=True)), []
    # Days with the same series are added up as arrays, which is far quicker than grouping all their rows.
    for series, same in groupby(days, lambda measures: measures.series):
        sums, firsts = np.zeros((5, len(series))), np.full(len(series), np.inf)
        for one in same:
            weighted = [one[name] * one["rows"] for name in ("mae", "actual", "predicted")]
            sums += np.nan_to_num([*weighted, one["covered"], one["rows"]])
            firsts = np.where(one["rows"] > 0, np.minimum(firsts, one.days), firsts)
        parts.append(pd.DataFrame(sums.T, series).assign(first=firsts))
    if not parts:
        return []
    by_series = pd.concat(parts).groupby(level=0)
    found = by_series.sum().assign(first=by_series["first"].min())
    return [
        SeriesError(name, mae / rows, actual / rows, predicted / rows, covered / rows, as_date(int(since)))
        for name, mae, actual, predicted, covered, rows, since in found.itertuples(name=None)
        if rows
    ]


def last_scored(store: Store, pipeline: str, predicts: str, until: date) -> date | None:
    day = series_scores.c.day
    query = sa.select(day).where(*_scored(pipeline, predicts), day <= until).order_by(day.desc()).limit(1)
    with store.read() as connection:
        found: date | None = connection.scalar(query)
    return found


def rows_by_day(store: Store, pipeline: str, count: int) -> dict[date, int]:
    """The number of published rows on each of the newest `count` days that have any."""
    days = published_days.c
    query = sa.select(days.day, days["rows"]).where(days.pipeline == pipeline, days["rows"] > 0)
    with store.read() as connection:
        return {row.day: row.rows for row in connection.execute(query.order_by(days.day.desc()).limit(count))}


def newest_publishes(store: Store, pipeline: str, count: int) -> Sequence[Any]:
    """The last `count` publishes, newest first: when each was (`at`), and how many rows were new or `changed`."""
    query = sa.select(publishes.c.at, publishes.c.changed).where(publishes.c.pipeline == pipeline)
    with store.read() as connection:
        return connection.execute(query.order_by(publishes.c.revision.desc()).limit(count)).all()


def newest_deliveries(store: Store, pipeline: str, skip: int, count: int) -> Sequence[Any]:
    query = sa.select(*deliveries.c["name", "status", "rows", "modified", "span"])
    query = query.where(deliveries.c.pipeline == pipeline).order_by(deliveries.c.number.desc())
    with store.read() as connection:
        return connection.execute(query.offset(skip).limit(count)).all()
