"""What an issue of a forecast holds: a row of `prediction_values` for each value, and its subject in `prediction_rows`.

The two meet by position. A period's issues mostly cover the same times and series, and then share one set of rows.
"""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, time
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.pipeline.file import Pipeline
from lastgood.store import bulk
from lastgood.store.database import Instant, Store, metadata
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_log import Issue, Issuer, issues
from lastgood_core.calendar import Calendar

rows = sa.Table(
    "prediction_rows",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    # For a total, what it sums by. It is empty for a series. Totals count their positions apart from series.
    sa.Column("level", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("time", Instant),
    sa.Column("series", sa.Text, nullable=False),
    sa.Column("with_features", sa.Boolean, nullable=False),
    sqlite_with_rowid=False,
)
values = sa.Table(
    "prediction_values",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("value", sa.Double),
    sa.Column("text", sa.Text),
    sqlite_with_rowid=False,
)
ROW_COLUMNS = ["time", "series", "with_features", "level"]
ROW_SCHEMA = pa.schema(zip(ROW_COLUMNS, [pa.timestamp("us", "UTC"), pa.string(), pa.bool_(), pa.string()], strict=True))
FORECAST_OUTPUTS = ["prediction", "lower", "upper", "mean"]
TOTAL_OUTPUTS = {f"total_{name}": name for name in ("mean", "lower", "upper")}
_ISSUE_COLUMNS = ["origin", "day", "lead", "late"]
# An output only of forecasts in which some series are later than others. The issue has the lateness of the rest.
_OWN_LATENESS = "late_series"
# An output only of forecasts in which some series has it.
COLD_START = "cold_start"
_FACTS = {"issue": "id", **{name: name for name in ("day", "lead", "late", "version", "run_id")}}


def save_forecast(
    store: Store, issuer: Issuer, calendar: Calendar, forecast: pd.DataFrame, totals: pd.DataFrame
) -> None:
    """Add a forecast and its totals to the prediction log, as one entry for each origin and period.

    A period is skipped if its last entry from that origin still stands, with the same version and values.
    """
    if forecast.empty:
        return
    span, todays = (min(forecast["day"]), max(forecast["day"])), calendar.origin_on(calendar.day_of(issuer.at))
    earlier = prediction_log.history(store, issuer.pipeline, *span, shadow=issuer.cause == "shadow")
    said = {(one.origin, one.day): (one.ref, one.digest) for one in earlier if not one.withdrawn_at}
    # A day's forecasts from today and from tomorrow rank alike, so each replaces the other even if it repeats itself.
    last_origins = {(one.as_of, one.day): one.origin for one in earlier if not one.withdrawn_at}
    shared_rows = {(one.day, one.rows_digest): one.rows_id for one in earlier}
    shared_lateness = forecast.groupby("origin")["late"].transform("min")
    if forecast["late"].ne(shared_lateness).any():
        forecast = forecast.assign(**{_OWN_LATENESS: forecast["late"] - shared_lateness}, late=shared_lateness)
    has_cold_starts = COLD_START in forecast and forecast[COLD_START].any()
    left_out = _ISSUE_COLUMNS if has_cold_starts else [*_ISSUE_COLUMNS, COLD_START]
    table, row_hashes, value_hashes = _hashed(forecast, [name for name in forecast if name not in left_out])
    sums, sum_hashes, sums_of = table[:0], row_hashes[:0], {}
    if len(totals):
        renamed = totals.rename(columns={name: stored for stored, name in TOTAL_OUTPUTS.items()})
        sums, sum_hashes, _ = _hashed(renamed, [*ROW_COLUMNS, *TOTAL_OUTPUTS])
        sums_of = totals.groupby("day").indices
    with store.write() as connection:
        for (origin, day), positions in forecast.groupby(["origin", "day"]).indices.items():
            digest, own_sums = _digest(row_hashes[positions], value_hashes[positions]), sums_of.get(day, positions[:0])
            as_of = min(origin, todays)
            if said.get((origin, day)) == (issuer.ref, digest) and last_origins.get((as_of, day), origin) == origin:
                continue
            rows_digest = _digest(row_hashes[positions], sum_hashes[own_sums])
            issue = issuer.append(
                connection,
                origin=origin,
                day=day,
                as_of=as_of,
                open_until=datetime.combine(calendar.shift(day, 1), time(), calendar.zone),
                lead=int(forecast["lead"].iat[positions[0]]),
                late=int(forecast["late"].iat[positions[0]]),
                outputs=[name for name in table.column_names if name not in ROW_COLUMNS],
                digest=digest,
                rows_digest=rows_digest,
                rows_of=shared_rows.get((day, rows_digest)),
            )
            for part in [table.take(positions), *([sums.take(own_sums)] if len(own_sums) else [])]:
                _insert(connection, issue, part, with_rows=(day, rows_digest) not in shared_rows)


def _insert(connection: sa.Connection, issue: int, table: pa.Table, *, with_rows: bool) -> None:
    """Store the forecast values of the log entry `issue`, a SQL row each, and with `with_rows` its times and series."""
    known = [name for name in ROW_COLUMNS if name in table.column_names and table[name].type != pa.null()]
    if with_rows:
        constants: bulk.Constants = {"issue": issue} if "level" in known else {"issue": issue, "level": ""}
        bulk.insert_numbered(connection, rows.name, constants, table.select(known))
    for name in sorted(set(table.column_names) - set(ROW_COLUMNS)):
        long = pa.table({"value": table[name].cast(pa.float64())})
        bulk.insert_numbered(connection, values.name, {"issue": issue, "name": name}, long)


def _hashed(frame: pd.DataFrame, names: Sequence[str]) -> tuple[pa.Table, Any, Any]:
    """These columns of a forecast as an Arrow table, and two hashes for each row.

    The first covers the row's time, series, level and `with_features`, and the second its predicted values.
    """
    parts = [name for name in names if name in ROW_COLUMNS], [name for name in names if name not in ROW_COLUMNS]
    rows, outputs = (pd.util.hash_pandas_object(frame[some], index=False).to_numpy() for some in parts)
    return pa.table({name: pa.array(frame[name]) for name in names}), rows, outputs


def _digest(*hashes: Any) -> str:
    return hashlib.sha256(np.concatenate(hashes).tobytes()).hexdigest()


def read_forecast(
    store: Store,
    pipeline: Pipeline,
    among: Iterable[Issue],
    outputs: Sequence[str] | None = None,
    series: Collection[str] = (),
) -> pd.DataFrame:
    """These issues' rows: `issue`, `day`, `lead`, `late`, `version`, `time`, `series` and all or the named outputs.

    With `series`, only the rows of those are read.
    """
    among = list(among)
    names = outputs or list(dict.fromkeys([*FORECAST_OUTPUTS, *(name for issue in among for name in issue.outputs)]))
    frame = _read_timed(store, pipeline, among, names, series, totals=False)
    del frame["level"]
    if {"mean", "prediction"} <= {*names}:  # Release 0.1 stored no mean.
        frame["mean"] = frame["mean"].fillna(frame["prediction"])
    if _OWN_LATENESS in frame:
        frame["late"] += frame.pop(_OWN_LATENESS).fillna(0).astype(int)
    frame[COLD_START] = frame[COLD_START] == 1 if COLD_START in frame else False
    return frame


def read_totals(store: Store, pipeline: Pipeline, among: Iterable[Issue]) -> pd.DataFrame:
    return _read_timed(store, pipeline, list(among), list(TOTAL_OUTPUTS), (), totals=True).rename(columns=TOTAL_OUTPUTS)


def _read_timed(
    store: Store, pipeline: Pipeline, among: list[Issue], names: Sequence[str], series: Collection[str], *, totals: bool
) -> pd.DataFrame:
    """Read the values `names` of these logged forecasts, with a row for each time and series, in `among`'s order.

    With `totals`, the rows are the totals' instead. An empty `series` means all.
    """
    tables = [pa.schema([*ROW_SCHEMA, *((name, pa.float64()) for name in names)]).empty_table()]
    with store.read() as connection:
        rows_of = cache(partial(_read_rows, connection, series, totals=totals))
        for issue in among:
            table, positions = rows_of(issue.rows_id)
            for name in names:
                if len(table) and (totals or name in issue.outputs):
                    column = _read_values(connection, issue.id, name, positions)
                else:
                    column = pa.nulls(len(table), pa.float64())
                if len(column) != len(table):
                    raise LastgoodError(
                        f"{pipeline.name}: an issue for {issue.day} was pruned as it was read. Try again."
                    )
                table = table.append_column(name, column)
            tables.append(table)
    facts = pd.DataFrame([[getattr(issue, name) for name in _FACTS.values()] for issue in among], columns=[*_FACTS])
    facts = facts.take(np.repeat(np.arange(len(among)), list(map(len, tables[1:])))).reset_index(drop=True)
    frame = pd.concat([facts, pa.concat_tables(tables).to_pandas(use_threads=False)], axis=1)
    frame["time"] = frame["time"].array.tz_convert(pipeline.zone)
    return frame


def _read_rows(
    connection: sa.Connection, series: Collection[str], issue: int, *, totals: bool
) -> tuple[pa.Table, list[int]]:
    """Read the times and series, or totals, that are stored under an issue, in the order of their positions.

    With `series`, it returns only the rows of those, and their positions. Otherwise the list is empty.
    """
    schema = ROW_SCHEMA.append(pa.field("position", pa.int64())) if series else ROW_SCHEMA
    chosen = "level > '' ORDER BY position" if totals else "level = '' ORDER BY position"
    query = f"SELECT {', '.join(schema.names)} FROM {rows.name} WHERE issue = ? AND {chosen}"
    table = bulk.select(connection, query, [issue], schema)
    if not series:
        return table, []
    table = table.filter(pc.is_in(table["series"], pa.array(list(series), pa.string())))
    return table.select(ROW_COLUMNS), table["position"].to_pylist()


def _read_values(connection: sa.Connection, issue: int, name: str, positions: Sequence[int]) -> pa.ChunkedArray:
    """Read one column, such as `lower`, of the logged forecast with the id `issue`: at these positions, or else all."""
    among = f"AND position IN ({','.join(map(str, positions))})" if positions else ""
    query = f"SELECT value FROM {values.name} WHERE issue = ? AND name = ? {among} ORDER BY position"
    return bulk.select(connection, query, [issue, name], pa.schema({"value": pa.float64()}))[0]


def remove_issues(store: Store, pipeline: Pipeline, gone: Sequence[Issue]) -> None:
    """Delete these issues with their values, and with the rows that no other issue shares."""
    ids, on_days = [issue.id for issue in gone], issues.c.day.in_({issue.day for issue in gone})
    in_use = sa.select(sa.func.coalesce(issues.c.rows_of, issues.c.id)).where(
        issues.c.pipeline == pipeline.name, on_days
    )
    with store.write() as connection:
        connection.execute(issues.delete().where(issues.c.id.in_(ids)))
        connection.execute(values.delete().where(values.c.issue.in_(ids)))
        unused = {issue.rows_id for issue in gone} - set(connection.scalars(in_use))
        connection.execute(rows.delete().where(rows.c.issue.in_(unused)))
