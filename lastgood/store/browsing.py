"""Narrow reads for the console: one series, one range of days or one page, however much the store holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd
import sqlalchemy as sa

from lastgood.store.data.deliveries import deliveries
from lastgood.store.data.published import published_days, publishes
from lastgood.store.database import Store
from lastgood.store.monitoring.scores import by_lead
from lastgood.store.monitoring.series_measures import series_scores
from lastgood.store.predictions.prediction_log import issues, log, reading
from lastgood.store.predictions.prediction_values import TOTAL_OUTPUTS, values
from lastgood.store.predictions.prediction_values import rows as prediction_rows
from lastgood.store.versions.version_records import runs_predicting

# Times are left as the driver gives them, since pandas parses a column faster than SQLAlchemy parses each.
_TIME = sa.type_coerce(prediction_rows.c.time, sa.types.NullType())


@dataclass(frozen=True)
class SeriesError:
    name: str
    mae: float
    actual: float
    predicted: float
    coverage: float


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
    """`time`, `median`, `mean`, `lower`, `upper` and `version` of one series or, with a `level`, of one total.

    Medians do not add up, so a total has none.
    """
    stored = TOTAL_OUTPUTS if level else {"prediction": "median", "mean": "mean", "lower": "lower", "upper": "upper"}
    same_row = values.c.issue == issues.c.id, values.c.position == prediction_rows.c.position
    outputs = [sa.select(values.c.value).where(*same_row, values.c.name == name).scalar_subquery() for name in stored]
    query = _forecast_rows(pipeline, first, last, level, *outputs, issues.c.version)
    found = _timed(store, query.where(prediction_rows.c.series == series), [*stored.values(), "version"])
    # Store revision 1 kept one number for both.
    return found.assign(median=float("nan")) if level else found.fillna({"mean": found["median"]})


def series_forecast(
    store: Store, pipeline: str, first: date, last: date, among: Collection[str] | None
) -> pd.DataFrame:
    """For each `time`, how many `series` have a forecast: of all, or of those named."""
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


def _mean(measure: str) -> sa.ColumnElement[Any]:
    rows = series_scores.c["rows"]
    return sa.func.sum(series_scores.c[measure] * rows) / sa.func.nullif(sa.func.sum(rows), 0)


def series_errors(store: Store, pipeline: str, predicts: str, first: date, last: date) -> list[SeriesError]:
    """The largest error first."""
    columns = series_scores.c
    coverage = sa.func.sum(columns.covered) / sa.func.sum(columns["rows"])
    query = sa.select(columns.series, _mean("mae"), _mean("actual"), _mean("predicted"), coverage)
    query = query.where(*_scored(pipeline, predicts), columns.day.between(first, last), columns.series.is_not(None))
    with store.read() as connection:
        rows = connection.execute(query.where(columns["rows"] > 0).group_by(columns.series))
        found = [SeriesError(name, *map(float, figures)) for name, *figures in rows]
    return sorted(found, key=lambda one: (-one.mae, one.name))


def last_scored(store: Store, pipeline: str, predicts: str, until: date) -> date | None:
    day = series_scores.c.day
    query = sa.select(day).where(*_scored(pipeline, predicts), day <= until).order_by(day.desc()).limit(1)
    with store.read() as connection:
        found: date | None = connection.scalar(query)
    return found


def lead_errors(store: Store, pipeline: str, predicts: str, first: date, last: date) -> pd.DataFrame:
    """`mae`, `rows` and `coverage` by lead, over every forecast that was scored for these periods."""
    found = by_lead(store, pipeline, predicts, first, last)
    return pd.DataFrame(found, columns=["lead", "mae", "rows", "coverage"]).set_index("lead")


def rows_by_day(store: Store, pipeline: str, count: int) -> dict[date, int]:
    """Of the newest days that have published rows."""
    days = published_days.c
    query = sa.select(days.day, days["rows"]).where(days.pipeline == pipeline, days["rows"] > 0)
    with store.read() as connection:
        return {row.day: row.rows for row in connection.execute(query.order_by(days.day.desc()).limit(count))}


def newest_publishes(store: Store, pipeline: str, count: int) -> Sequence[Any]:
    """When rows were published (`at`), and how many were new or `changed`."""
    query = sa.select(publishes.c.at, publishes.c.changed).where(publishes.c.pipeline == pipeline)
    with store.read() as connection:
        return connection.execute(query.order_by(publishes.c.revision.desc()).limit(count)).all()


def newest_deliveries(store: Store, pipeline: str, skip: int, count: int) -> Sequence[Any]:
    query = sa.select(*deliveries.c["name", "status", "rows", "modified", "span"])
    query = query.where(deliveries.c.pipeline == pipeline).order_by(deliveries.c.number.desc())
    with store.read() as connection:
        return connection.execute(query.offset(skip).limit(count)).all()
