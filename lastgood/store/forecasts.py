"""Issued forecasts. Every issue is kept; a day's last one is what gets scored."""

import hashlib
from dataclasses import dataclass
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.pipeline.file import Pipeline
from lastgood.sources.names import quoted
from lastgood.store import bulk
from lastgood.store.database import Store
from lastgood.store.schema import Instant, metadata

issues = sa.Table(
    "forecast_issues",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("issued_at", Instant, nullable=False),
    sa.Column("latest", sa.Boolean, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Index(None, "pipeline", "day"),
)

table = sa.Table(
    "forecasts",
    metadata,
    sa.Column("issue", sa.Integer, nullable=False, index=True),
    sa.Column("time", Instant, nullable=False),
    sa.Column("series", sa.Text, nullable=False),
    sa.Column("prediction", sa.Double, nullable=False),
    sa.Column("lower", sa.Double),
    sa.Column("upper", sa.Double),
    sa.Column("with_features", sa.Boolean, nullable=False),
)

VALUES = [column.name for column in table.c[1:]]


@dataclass(frozen=True)
class Issue:
    day: date
    version: int
    issued_at: datetime
    digest: str


def _latest(pipeline: Pipeline, first: date, last: date) -> sa.ColumnElement[bool]:
    return sa.and_(issues.c.pipeline == pipeline.name, issues.c.day.between(first, last), issues.c.latest)


def last_issues(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> dict[date, Issue]:
    query = sa.select(issues.c.day, issues.c.version, issues.c.issued_at, issues.c.digest)
    with store.read() as connection:
        return {row.day: Issue(*row) for row in connection.execute(query.where(_latest(pipeline, first, last)))}


def save(store: Store, pipeline: Pipeline, version: int, forecast: pd.DataFrame, at: datetime) -> None:
    """Make each day of the frame that day's last issue, unless it says just what the last one said."""
    if forecast.empty:
        return
    before = last_issues(store, pipeline, min(forecast["day"]), max(forecast["day"]))
    rows = pa.Table.from_pandas(forecast[VALUES], preserve_index=False)
    hashes = pd.util.hash_pandas_object(forecast[VALUES], index=False).to_numpy()
    into = f"{table.name} ({', '.join(quoted(name) for name in (*VALUES, 'issue'))})"
    with store.write() as connection:
        for day, positions in forecast.groupby("day").indices.items():
            digest = hashlib.sha256(hashes[positions].tobytes()).hexdigest()
            if day in before and (before[day].version, before[day].digest) == (version, digest):
                continue
            connection.execute(issues.update().where(_latest(pipeline, day, day)).values(latest=False))
            issue = {"pipeline": pipeline.name, "day": day, "version": version, "issued_at": at, "digest": digest}
            number = connection.scalar(issues.insert().returning(issues.c.id), {**issue, "latest": True})
            issued = rows.take(positions).append_column("issue", pa.repeat(number, len(positions)))
            bulk.insert(connection, into, issued, microseconds=True)


def read(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> pd.DataFrame:
    """The last issue of each day: its `day` and `version`, then the columns of `forecasts`."""
    # Times are left as the driver gives them, since pandas reads a column of them faster than SQLAlchemy reads each.
    time = sa.type_coerce(table.c.time, sa.types.NullType())
    query = (
        sa.select(issues.c.day, issues.c.version, time, *table.c[2:])
        .join_from(issues, table, table.c.issue == issues.c.id)
        .where(_latest(pipeline, first, last))
        .order_by(table.c.time, table.c.series)
    )
    with store.read() as connection:
        frame = pd.DataFrame(map(tuple, connection.execute(query)), columns=["day", "version", *VALUES])
    times = pd.to_datetime(frame["time"], utc=True, format="ISO8601")
    return frame.assign(time=times.dt.as_unit("us").dt.tz_convert(pipeline.zone))
