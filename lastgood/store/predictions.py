"""Everything that was ever predicted, append-only and long: a row for each value, under the issue that it belongs to.

An issue is one version's predictions for one period, made at one moment. A period's last issue is the one that counts.
Analysts read the same rows through the views `forecast_issues`, `forecasts` and `predictions`.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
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
    sa.Column("origin", sa.Date),
    sa.Column("lead", sa.Integer, nullable=False),
    sa.Column("late", sa.Integer, nullable=False),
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
FORECAST_OUTPUTS = ["prediction", "lower", "upper", "mean"]
TOTAL_OUTPUTS = {f"total_{name}": name for name in ("mean", "lower", "upper", "level")}
_ISSUE_COLUMNS = ["origin", "day", "lead", "late"]
_ISSUES_AT_ONCE = 5000
_FACTS = {"issue": "id", **{name: name for name in ("day", "lead", "late", "version", "run_id")}}


@dataclass(frozen=True)
class Issue:
    id: int
    day: date
    origin: date
    """The first period of the forecast that it is part of."""
    lead: int
    late: int
    """By how many periods the targets were behind."""
    version: int
    run_id: str
    issued_at: datetime
    outputs: list[str]
    digest: str

    @property
    def ref(self) -> VersionRef:
        return VersionRef(self.version, self.run_id)


def for_challengers(pipeline: Pipeline) -> Pipeline:
    """Challengers' predictions are kept under a name that no pipeline can have, and the views leave them out."""
    return replace(pipeline, name=f"{pipeline.name} challenger")


def _last_ids(pipeline: Pipeline, first: date, last: date) -> sa.Select[Any]:
    on_days = issues.c.pipeline == pipeline.name, issues.c.day.between(first, last)
    return sa.select(sa.func.max(issues.c.id)).where(*on_days).group_by(issues.c.day).correlate(None)


def _issues(store: Store, *conditions: sa.ColumnElement[bool]) -> list[Issue]:
    query = sa.select(issues.c.id, *issues.c[2:]).where(*conditions).order_by(issues.c.day, issues.c.id)
    with store.read() as connection:
        return [Issue(*row) for row in connection.execute(query)]


def last_issues(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> dict[date, Issue]:
    return {issue.day: issue for issue in _issues(store, issues.c.id.in_(_last_ids(pipeline, first, last)))}


def issues_by_origin(store: Store, pipeline: Pipeline, first: date, last: date) -> list[Issue]:
    """For each of these periods, the last issue from each origin."""
    return _issues(store, issues.c.id.in_(_last_ids(pipeline, first, last).group_by(issues.c.origin)))


def issues_from(store: Store, pipeline: Pipeline, origin: date) -> list[Issue]:
    """For each period of the forecast from this origin, its last issue."""
    return _issues(store, issues.c.id.in_(_last_ids(pipeline, origin, date.max).where(issues.c.origin == origin)))


def save_forecast(
    store: Store, pipeline: Pipeline, ref: VersionRef, forecast: pd.DataFrame, totals: pd.DataFrame, at: datetime
) -> None:
    """Append an issue for each period of the frame, unless its last issue says the same or has a later origin."""
    if forecast.empty:
        return
    before = last_issues(store, pipeline, min(forecast["day"]), max(forecast["day"]))
    rows = forecast.drop(columns=_ISSUE_COLUMNS)
    hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    sums = totals.rename(columns={name: stored for stored, name in TOTAL_OUTPUTS.items()})
    sums_of = dict(list(sums[[*ROW_COLUMNS, *TOTAL_OUTPUTS]].groupby(sums["day"]))) if len(sums) else {}
    leads, lateness, new = forecast["lead"].to_numpy(), forecast["late"].to_numpy(), []
    for (origin, day), positions in forecast.groupby(["origin", "day"]).indices.items():
        digest, last = hashlib.sha256(hashes[positions].tobytes()).hexdigest(), before.get(day)
        if last is None or (origin >= last.origin and (last.ref, last.origin, last.digest) != (ref, origin, digest)):
            facts = {
                "origin": origin,
                "day": day,
                "lead": int(leads[positions[0]]),
                "late": int(lateness[positions[0]]),
            }
            new.append(
                ({**facts, "digest": digest}, [rows.iloc[positions], *([sums_of[day]] if day in sums_of else [])])
            )
    _append(store, {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}, new)


def read_forecast(store: Store, pipeline: Pipeline, among: Iterable[Issue]) -> pd.DataFrame:
    """These issues' rows: `issue`, `day`, `lead`, `late`, `version`, `time`, `series` and the outputs."""
    among = list(among)
    names = list(dict.fromkeys([*FORECAST_OUTPUTS, *(name for issue in among for name in issue.outputs)]))
    return _read_timed(store, pipeline, among, names)


def read_totals(store: Store, pipeline: Pipeline, among: Iterable[Issue]) -> pd.DataFrame:
    return _read_timed(store, pipeline, list(among), list(TOTAL_OUTPUTS)).rename(columns=TOTAL_OUTPUTS)


def _read_timed(store: Store, pipeline: Pipeline, among: list[Issue], names: list[str]) -> pd.DataFrame:
    batches = [among[start : start + _ISSUES_AT_ONCE] for start in range(0, len(among) or 1, _ISSUES_AT_ONCE)]
    frames = [_read(store, some, values.c.issue.in_([issue.id for issue in some]), names) for some in batches]
    frame = pd.concat(frames, ignore_index=True) if frames[1:] else frames[0]
    times = pd.to_datetime(frame["time"], utc=True, format="ISO8601")
    return frame.assign(time=times.dt.as_unit("us").dt.tz_convert(pipeline.zone))


def save_rows(store: Store, pipeline: Pipeline, ref: VersionRef, frame: pd.DataFrame, at: datetime) -> None:
    """For a table without a time: append each prediction, unless the row's latest is by this version already."""
    latest = _latest_rows(store, pipeline)
    done = latest.loc[(latest["run_id"] == ref.run_id) & (latest["version"] == ref.version), "series"]
    positions = np.flatnonzero(~frame["series"].isin(done))
    new = (
        [({"lead": 0, "late": 0, "digest": ""}, [frame.drop(columns="day").iloc[positions]])] if len(positions) else []
    )
    _append(store, {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}, new)


def read_rows(store: Store, pipeline: Pipeline, *, with_issued_at: bool = False) -> pd.DataFrame:
    """For a table without a time: each row that was ever predicted, with its inputs and its latest prediction."""
    latest = _latest_rows(store, pipeline)
    outputs = latest.drop(columns=[*_FACTS, "inputs", *ROW_COLUMNS]).reset_index(drop=True)
    inputs = pd.DataFrame(list(map(json.loads, latest["inputs"])))
    frame = pd.concat([inputs, outputs], axis=1).assign(version=latest["version"].to_numpy())
    if with_issued_at:
        times = {issue.id: issue.issued_at for issue in _issues(store, issues.c.pipeline == pipeline.name)}
        frame["issued_at"] = latest["issue"].map(times).array
    return frame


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
    among = _issues(store, *ours)
    names = dict.fromkeys(["inputs", "prediction", *(name for issue in among for name in issue.outputs)])
    frame = _read(store, among, chosen, list(names))
    if not pipeline.source.key:
        return frame
    keys = [str([row.get(name, row) for name in pipeline.source.key]) for row in map(json.loads, frame["inputs"])]
    return frame[~pd.Index(keys).duplicated(keep="last")]


def _append(store: Store, shared: dict[str, Any], new: Sequence[tuple[dict[str, Any], list[pd.DataFrame]]]) -> None:
    """Store issues in one transaction. Each is given as its own columns and its frames, the predictions first."""
    if not new:
        return
    with store.write() as connection:
        for facts, frames in new:
            outputs = [name for name in frames[0] if name not in ROW_COLUMNS]
            issue = connection.scalar(issues.insert().returning(issues.c.id), {**shared, **facts, "outputs": outputs})
            for frame in frames:
                _insert_values(connection, issue, pa.Table.from_pandas(frame, preserve_index=False))


def _insert_values(connection: sa.Connection, issue: int | None, rows: pa.Table) -> None:
    """Melt the outputs, in the order of the table's key."""
    shared = {"issue": pa.repeat(issue, len(rows)), "position": np.arange(len(rows))}
    shared |= {column: rows[column] for column in ROW_COLUMNS if rows[column].type != pa.null()}
    melted: dict[str, list[pa.Table]] = {}
    for name in sorted(set(rows.column_names) - set(ROW_COLUMNS)):
        is_number = pa.types.is_floating(rows[name].type) or pa.types.is_integer(rows[name].type)
        column, kind = ("value", pa.float64()) if is_number else ("text", pa.string())
        long = {**shared, "name": pa.repeat(name, len(rows)), column: rows[name].cast(kind)}
        melted.setdefault(column, []).append(pa.table(long))
    for table in map(pa.concat_tables, melted.values()):
        bulk.insert(
            connection, f"{values.name} ({', '.join(map(quoted, table.column_names))})", table, microseconds=True
        )


def _read(store: Store, among: Sequence[Issue], chosen: sa.ColumnElement[bool], names: list[str]) -> pd.DataFrame:
    """Pivot the chosen values into one row for each prediction, in the order of the issues in `among`."""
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
    facts = pd.DataFrame([[getattr(issue, name) for name in _FACTS.values()] for issue in among], columns=[*_FACTS])
    places = pd.Index(facts["issue"]).get_indexer(found[0])
    frame = facts.iloc[places].reset_index(drop=True)
    frame[ROW_COLUMNS] = found[[1, 2, 3]]
    for number, name in enumerate(names):
        numbers, texts = found[4 + 2 * number], found[5 + 2 * number]
        frame[name] = texts.where(texts.notna(), numbers) if texts.notna().any() else numbers.astype(float)
    return frame.iloc[np.argsort(places, kind="stable")].reset_index(drop=True)
