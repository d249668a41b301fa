"""Everything that was ever predicted, append-only and long: a row for each value, under the issue that it belongs to.

An issue is one version's predictions for one period, made at one moment. A period's last issue is the one that counts.
Analysts read the same rows through the views `forecast_issues`, `forecasts` and `predictions`.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.pipeline.file import Pipeline
from lastgood.store import prediction_values
from lastgood.store.database import Instant, Store, metadata
from lastgood.store.prediction_values import ROW_COLUMNS, ROW_SCHEMA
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
    # The earlier issue of the period whose `prediction_rows` it shares, or NULL if it has its own.
    sa.Column("rows_of", sa.Integer),
    sa.Column("rows_digest", sa.Text),
    sa.Index(None, "pipeline", "day", "id"),
    sa.Index(None, "pipeline", "id"),
    sa.Index(None, "pipeline", "origin"),
)
FORECAST_OUTPUTS = ["prediction", "lower", "upper", "mean"]
TOTAL_OUTPUTS = {f"total_{name}": name for name in ("mean", "lower", "upper")}
_ISSUE_COLUMNS = ["origin", "day", "lead", "late"]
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
    rows_of: int | None
    rows_digest: str | None

    @property
    def rows_id(self) -> int:
        """The issue under which its rows are stored."""
        return self.rows_of or self.id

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


def replaced_issues(store: Store, pipeline: Pipeline, before: date, last_id: int | None) -> list[Issue]:
    """Those that no longer count, of the forecasts that have no period from `before` on and no id above `last_id`."""
    ours = issues.c.pipeline == pipeline.name
    origins = (
        sa.select(issues.c.origin).where(ours).group_by(issues.c.origin).having(sa.func.max(issues.c.day) < before)
    )
    origins = origins if last_id is None else origins.having(sa.func.max(issues.c.id) <= last_id)
    counting = _last_ids(pipeline, date.min, before)
    return _issues(store, ours, issues.c.origin.in_(origins.correlate(None)), issues.c.id.not_in(counting))


def remove_issues(store: Store, pipeline: Pipeline, gone: Sequence[Issue]) -> None:
    """With their values, and with the rows that no other issue shares."""
    ids, on_days = [issue.id for issue in gone], issues.c.day.in_({issue.day for issue in gone})
    in_use = sa.select(sa.func.coalesce(issues.c.rows_of, issues.c.id)).where(
        issues.c.pipeline == pipeline.name, on_days
    )
    with store.write() as connection:
        connection.execute(issues.delete().where(issues.c.id.in_(ids)))
        prediction_values.delete(connection, ids, {issue.rows_id for issue in gone} - set(connection.scalars(in_use)))


def save_forecast(
    store: Store, pipeline: Pipeline, ref: VersionRef, forecast: pd.DataFrame, totals: pd.DataFrame, at: datetime
) -> None:
    """Append an issue for each period of the frame, unless its last issue says the same or has a later origin."""
    if forecast.empty:
        return
    before = last_issues(store, pipeline, min(forecast["day"]), max(forecast["day"]))
    rows, row_hashes, value_hashes = _hashed(forecast.drop(columns=_ISSUE_COLUMNS))
    renamed = totals.rename(columns={name: stored for stored, name in TOTAL_OUTPUTS.items()})
    sums, sum_hashes, _ = _hashed(renamed.reindex(columns=[*ROW_COLUMNS, *TOTAL_OUTPUTS]))
    sums_of = totals.groupby("day").indices if len(totals) else {}
    leads, lateness, new = forecast["lead"].to_numpy(), forecast["late"].to_numpy(), []
    for (origin, day), positions in forecast.groupby(["origin", "day"]).indices.items():
        last, own_sums = before.get(day), sums_of.get(day, positions[:0])
        rows_digest = _digest(row_hashes[positions], sum_hashes[own_sums])
        digest = _digest(row_hashes[positions], value_hashes[positions])
        if last is None or (origin >= last.origin and (last.ref, last.origin, last.digest) != (ref, origin, digest)):
            facts = {
                "origin": origin,
                "day": day,
                "lead": int(leads[positions[0]]),
                "late": int(lateness[positions[0]]),
                "digest": digest,
                "rows_digest": rows_digest,
                "rows_of": last.rows_id if last and last.rows_digest == rows_digest else None,
            }
            new.append((facts, [rows.take(positions), *([sums.take(own_sums)] if len(own_sums) else [])]))
    _append(store, {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}, new)


def _hashed(frame: pd.DataFrame) -> tuple[pa.Table, Any, Any]:
    """The frame as a table, with each row's hash of what it is about and its hash of the outputs."""
    about = frame.columns.isin(ROW_COLUMNS)
    rows, outputs = (pd.util.hash_pandas_object(frame.loc[:, some], index=False) for some in (about, ~about))
    return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1), rows.to_numpy(), outputs.to_numpy()


def _digest(*hashes: Any) -> str:
    return hashlib.sha256(np.concatenate(hashes).tobytes()).hexdigest()


def read_forecast(
    store: Store, pipeline: Pipeline, among: Iterable[Issue], outputs: Sequence[str] | None = None
) -> pd.DataFrame:
    """These issues' rows: `issue`, `day`, `lead`, `late`, `version`, `time`, `series` and all or the named outputs."""
    among = list(among)
    names = outputs or list(dict.fromkeys([*FORECAST_OUTPUTS, *(name for issue in among for name in issue.outputs)]))
    return _read_timed(store, pipeline, among, names, totals=False).drop(columns="level")


def read_totals(store: Store, pipeline: Pipeline, among: Iterable[Issue]) -> pd.DataFrame:
    return _read_timed(store, pipeline, list(among), list(TOTAL_OUTPUTS), totals=True).rename(columns=TOTAL_OUTPUTS)


def _read_timed(
    store: Store, pipeline: Pipeline, among: list[Issue], names: Sequence[str], *, totals: bool
) -> pd.DataFrame:
    """Pivot the values into one row for each prediction, in the order of the issues."""
    tables = [pa.schema([*ROW_SCHEMA, *((name, pa.float64()) for name in names)]).empty_table()]
    with store.read() as connection:
        rows_of = cache(partial(prediction_values.read_rows, connection, totals=totals))
        for issue in among:
            table = rows_of(issue.rows_id)
            for name in names:
                is_stored = len(table) if totals else name in issue.outputs
                column = (
                    prediction_values.read_values(connection, issue.id, name)
                    if is_stored
                    else pa.nulls(len(table), pa.float64())
                )
                if len(column) != len(table):
                    raise LastgoodError(
                        f"{pipeline.name}: an issue for {issue.day} was pruned as it was read. Try again."
                    )
                table = table.append_column(name, column)
            tables.append(table)
    facts = pd.DataFrame([[getattr(issue, name) for name in _FACTS.values()] for issue in among], columns=[*_FACTS])
    facts = facts.take(np.repeat(np.arange(len(among)), list(map(len, tables[1:])))).reset_index(drop=True)
    frame = pd.concat([facts, pa.concat_tables(tables).to_pandas(use_threads=False)], axis=1)
    return frame.assign(time=frame["time"].dt.tz_convert(pipeline.zone))


def save_rows(store: Store, pipeline: Pipeline, ref: VersionRef, frame: pd.DataFrame, at: datetime) -> None:
    """For a table without a time: append each prediction, unless the row's latest is by this version already."""
    latest = _latest_rows(store, pipeline)
    done = latest.loc[(latest["run_id"] == ref.run_id) & (latest["version"] == ref.version), "series"]
    new = pa.Table.from_pandas(frame[~frame["series"].isin(done)].drop(columns="day"), preserve_index=False)
    if len(new):
        shared = {"pipeline": pipeline.name, "issued_at": at, **vars(ref)}
        _append(store, shared, [({"lead": 0, "late": 0, "digest": ""}, [new])])


def read_rows(store: Store, pipeline: Pipeline, *, with_issued_at: bool = False) -> pd.DataFrame:
    """For a table without a time: each row that was ever predicted, with its inputs and its latest prediction."""
    latest = _latest_rows(store, pipeline)
    outputs = latest.drop(columns=[*_FACTS, "inputs", "series"]).reset_index(drop=True)
    inputs = pd.DataFrame(list(map(json.loads, latest["inputs"])))
    frame = pd.concat([inputs, outputs], axis=1).assign(version=latest["version"].to_numpy())
    if with_issued_at:
        times = {issue.id: issue.issued_at for issue in _issues(store, issues.c.pipeline == pipeline.name)}
        frame["issued_at"] = latest["issue"].map(times).array
    return frame


def _latest_rows(store: Store, pipeline: Pipeline) -> pd.DataFrame:
    """Of the predictions for one row, the last. With `source.key`, corrected inputs are still the same row."""
    ours = issues.c.pipeline == pipeline.name, issues.c.day.is_(None)
    rows = prediction_values.rows.c
    is_ours = rows.issue.in_(sa.select(issues.c.id).where(*ours))
    last_of_each = sa.select(sa.func.max(rows.issue), rows.series).where(is_ours).group_by(rows.series).correlate(None)
    query = sa.select(rows.issue, rows.position, rows.series)
    query = query.where(is_ours, sa.tuple_(rows.issue, rows.series).in_(last_of_each))
    with store.read() as connection:
        found = map(tuple, connection.execute(query.order_by(rows.issue, rows.position)))
        chosen = pd.DataFrame(found, columns=["issue", "position", "series"])
    among, frames = {issue.id: issue for issue in _issues(store, *ours)}, []
    with store.read() as connection:
        for number, some in chosen.groupby("issue"):
            issue, read = among[number], partial(prediction_values.read_values, connection, number, may_be_text=True)
            outputs = pa.table({name: read(name) for name in issue.outputs}).take(some["position"].to_numpy())
            facts = {name: getattr(issue, field) for name, field in _FACTS.items()}
            frames.append(outputs.to_pandas().assign(**facts, series=some["series"].array))
    names = dict.fromkeys(["inputs", "prediction", *(name for issue in among.values() for name in issue.outputs)])
    frame = pd.concat(frames or [pd.DataFrame()], ignore_index=True).reindex(columns=[*_FACTS, "series", *names])
    if not pipeline.source.key:
        return frame
    keys = [str([row.get(name, row) for name in pipeline.source.key]) for row in map(json.loads, frame["inputs"])]
    return frame[~pd.Index(keys).duplicated(keep="last")]


def _append(store: Store, shared: dict[str, Any], new: Sequence[tuple[dict[str, Any], list[pa.Table]]]) -> None:
    """Store issues in one transaction. Each is given as its own columns and its tables, the predictions first."""
    if not new:
        return
    with store.write() as connection:
        for facts, tables in new:
            outputs = [name for name in tables[0].column_names if name not in ROW_COLUMNS]
            record = {**shared, **facts, "outputs": outputs}
            issue = connection.execute(issues.insert().returning(issues.c.id), record).scalar_one()
            for table in tables:
                if facts.get("rows_of") is None:
                    prediction_values.insert_rows(connection, issue, table)
                prediction_values.insert_values(connection, issue, table)
