"""Everything that was ever predicted, append-only and long: a row for each value, under the issue that it belongs to.

An issue is one version's predictions for one day, made at one moment. A day's last issue is the one that counts.
Analysts read the same rows through the views `forecast_issues`, `forecasts` and `predictions`.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.pipeline.file import Pipeline
from lastgood.sources.names import quoted
from lastgood.store import bulk
from lastgood.store.database import Instant, Store, metadata
from lastgood.store.versions import VersionRef

issues = sa.Table(
    "prediction_issues",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    # NULL for a table without a time.
    sa.Column("day", sa.Date),
    sa.Column("lead", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("issued_at", Instant, nullable=False),
    sa.Column("outputs", sa.JSON, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Index(None, "pipeline", "day", "id"),
)
values = sa.Table(
    "prediction_values",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("time", Instant),
    # For a table without a time, a hash that identifies the row.
    sa.Column("series", sa.Text, nullable=False),
    sa.Column("with_features", sa.Boolean, nullable=False),
    sa.Column("value", sa.Double),
    sa.Column("text", sa.Text),
    sqlite_with_rowid=False,
)
ROW_COLUMNS = ["time", "series", "with_features"]
FORECAST_OUTPUTS = ["prediction", "lower", "upper"]


@dataclass(frozen=True)
class Issue:
    id: int
    day: date
    lead: int
    version: int
    run_id: str
    issued_at: datetime
    outputs: list[str]
    digest: str

    @property
    def ref(self) -> VersionRef:
        return VersionRef(self.version, self.run_id)


def _last_ids(pipeline: Pipeline, first: date, last: date) -> sa.Select[Any]:
    on_days = issues.c.pipeline == pipeline.name, issues.c.day.between(first, last)
    return sa.select(sa.func.max(issues.c.id)).where(*on_days).group_by(issues.c.day).correlate(None)


def _issues(store: Store, *conditions: sa.ColumnElement[bool]) -> list[Issue]:
    query = sa.select(issues.c.id, *issues.c[2:]).where(*conditions).order_by(issues.c.day, issues.c.id)
    with store.read() as connection:
        return [Issue(*row) for row in connection.execute(query)]


def last_issues(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> dict[date, Issue]:
    return {issue.day: issue for issue in _issues(store, issues.c.id.in_(_last_ids(pipeline, first, last)))}


def save_forecast(store: Store, pipeline: Pipeline, ref: VersionRef, forecast: pd.DataFrame, at: datetime) -> None:
    """Append an issue for each `day` of the frame, unless the day's last issue says the same."""
    if forecast.empty:
        return
    forecast = forecast[["day", "time", "series", *FORECAST_OUTPUTS, "with_features"]]
    before = last_issues(store, pipeline, min(forecast["day"]), max(forecast["day"]))
    hashes = pd.util.hash_pandas_object(forecast.drop(columns="day"), index=False).to_numpy()
    new = []
    for day, positions in forecast.groupby("day").indices.items():
        digest = hashlib.sha256(hashes[positions].tobytes()).hexdigest()
        if day not in before or (before[day].ref, before[day].digest) != (ref, digest):
            new.append(({"day": day, "lead": 1, "digest": digest}, positions))
    _append(store, {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}, new, forecast.drop(columns="day"))


def read_forecast(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> pd.DataFrame:
    """The last issue of each day, by time and series: `day`, `version`, `time`, `series` and the outputs."""
    latest = list(last_issues(store, pipeline, first, last).values())
    frame = _read(store, latest, values.c.issue.in_(_last_ids(pipeline, first, last)), FORECAST_OUTPUTS)
    times = pd.to_datetime(frame["time"], utc=True, format="ISO8601")
    return frame.assign(time=times.dt.as_unit("us").dt.tz_convert(pipeline.zone)).drop(columns="run_id")


def save_rows(store: Store, pipeline: Pipeline, ref: VersionRef, frame: pd.DataFrame, at: datetime) -> None:
    """For a table without a time: append each prediction, unless the row's latest is by this version already."""
    latest = _latest_rows(store, pipeline)
    done = latest.loc[(latest["run_id"] == ref.run_id) & (latest["version"] == ref.version), "series"]
    positions = np.flatnonzero(~frame["series"].isin(done))
    new = [({"day": None, "lead": 0, "digest": ""}, positions)] if len(positions) else []
    _append(store, {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}, new, frame.drop(columns="day"))


def read_rows(store: Store, pipeline: Pipeline) -> pd.DataFrame:
    """For a table without a time: each row that was ever predicted, with its inputs and its latest prediction."""
    latest = _latest_rows(store, pipeline)
    outputs = latest.drop(columns=["day", "version", "run_id", "inputs", *ROW_COLUMNS]).reset_index(drop=True)
    inputs = pd.DataFrame(list(map(json.loads, latest["inputs"])))
    return pd.concat([inputs, outputs], axis=1).assign(version=latest["version"].to_numpy())


def _latest_rows(store: Store, pipeline: Pipeline) -> pd.DataFrame:
    """Of the predictions for one row, the last. With `source.key`, corrected inputs are still the same row."""
    ours = issues.c.pipeline == pipeline.name, issues.c.day.is_(None)
    newest = values.alias()
    last_of_each = (
        sa.select(sa.func.max(newest.c.issue), newest.c.series)
        .where(newest.c.issue.in_(sa.select(issues.c.id).where(*ours)), newest.c.name == "inputs")
        .group_by(newest.c.series)
    )
    chosen = sa.and_(
        values.c.issue.in_(sa.select(issues.c.id).where(*ours)),
        sa.tuple_(values.c.issue, values.c.series).in_(last_of_each),
    )
    frame = _read(store, _issues(store, *ours), chosen, ["inputs", "prediction"])
    if not pipeline.source.key:
        return frame
    keys = [str([row.get(name, row) for name in pipeline.source.key]) for row in map(json.loads, frame["inputs"])]
    return frame[~pd.Index(keys).duplicated(keep="last")]


def _append(
    store: Store, shared: dict[str, Any], new: Sequence[tuple[dict[str, Any], np.ndarray]], frame: pd.DataFrame
) -> None:
    """Store issues in one transaction. Each is given as its own columns and the positions of its rows in `frame`."""
    if not new:
        return
    rows = pa.Table.from_pandas(frame, preserve_index=False)
    names = [name for name in frame if name not in ROW_COLUMNS]
    with store.write() as connection:
        for facts, positions in new:
            issue = connection.scalar(issues.insert().returning(issues.c.id), {**shared, **facts, "outputs": names})
            own, count = rows.take(positions), len(positions)
            for name in sorted(names):
                long = {"issue": pa.repeat(issue, count), "name": pa.repeat(name, count), "position": np.arange(count)}
                long |= {column: own[column] for column in ROW_COLUMNS if own[column].type != pa.null()}
                long["value" if pd.api.types.is_numeric_dtype(frame[name]) else "text"] = own[name]
                into = f"{values.name} ({', '.join(map(quoted, long))})"
                bulk.insert(connection, into, pa.table(long), microseconds=True)


def _read(store: Store, among: Sequence[Issue], chosen: sa.ColumnElement[bool], always: list[str]) -> pd.DataFrame:
    """Pivot the chosen values into one row for each prediction, in the order of the issues in `among`."""
    names = list(dict.fromkeys([*always, *(name for issue in among for name in issue.outputs)]))
    first, *others = names
    # Times are left as the driver gives them, since pandas parses a column faster than SQLAlchemy parses each.
    columns = [values.c.issue, sa.type_coerce(values.c.time, sa.types.NullType()), *values.c[4:8]]
    joined: sa.FromClause = values
    for name in others:
        other = values.alias()
        same_row = (other.c.issue == values.c.issue) & (other.c.position == values.c.position)
        joined = joined.outerjoin(other, same_row & (other.c.name == name))
        columns += [other.c.value, other.c.text]
    query = sa.select(*columns).select_from(joined).where(chosen, values.c.name == first)
    with store.read() as connection:
        found = pd.DataFrame(
            map(tuple, connection.execute(query.order_by(values.c.issue, values.c.position))),
            columns=range(len(columns)),
        )
    facts = pd.DataFrame(map(vars, among), columns=["id", "day", "version", "run_id"])
    places = pd.Index(facts["id"]).get_indexer(found[0])
    frame = facts[["day", "version", "run_id"]].iloc[places].reset_index(drop=True)
    frame[ROW_COLUMNS] = found[[1, 2, 3]]
    for number, name in enumerate(names):
        numbers, texts = found[4 + 2 * number], found[5 + 2 * number]
        frame[name] = texts.where(texts.notna(), numbers) if texts.notna().any() else numbers.astype(float)
    return frame.iloc[np.argsort(places, kind="stable")].reset_index(drop=True)
