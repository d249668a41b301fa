"""What an issue of rows holds: each of its columns as one JSON array, which the view `row_predictions` unpacks.

A SQL row for each prediction would add a fifth to the daily run. The rows that `ingest --undo` took back wait in
`undone_columns` until a redo needs them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from itertools import compress

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa
from pydantic_core import from_json, to_json

from lastgood.pipeline.file import Pipeline
from lastgood.store import packed
from lastgood.store.database import Store, metadata
from lastgood.store.predictions import output_cursors, prediction_log
from lastgood.store.predictions.prediction_log import Issue, Issuer
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.arrays import Mask
from lastgood_core.settings import TIME

table = sa.Table(
    "prediction_columns",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, nullable=False),
    # `time`, `key`, `hash`, `input` or `output`.
    sa.Column("role", sa.Text, nullable=False),
    # `timestamp` for microseconds since 1970, and otherwise empty.
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("content", sa.Text, nullable=False),
)
undone_columns = sa.Table(
    "undone_columns",
    metadata,
    sa.Column("issue", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("place", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("content", sa.Text, nullable=False),
)
# In a table without a time, a hash of the row's inputs. The capital keeps it apart from users' columns.
HASH = "Row"


@dataclass(frozen=True)
class Batch:
    """The predicted rows of one entry of the prediction log, with its id and the version that made them."""

    id: int
    ref: VersionRef
    rows: pd.DataFrame


def append(
    store: Store, issuer: Issuer, day: date | None, open_until: datetime | None, rows: pd.DataFrame, outputs: list[str]
) -> Batch:
    roles = dict.fromkeys(issuer.pipeline.settings.key, "key") | {HASH: "hash"} | ({TIME: "time"} if day else {})
    roles |= dict.fromkeys(outputs, "output")
    columns = [{"name": name, "role": roles.get(name, "input"), **_encoded(rows[name])} for name in rows]
    with store.write() as connection:
        issue = issuer.append(connection, day=day, open_until=open_until, outputs=outputs)
        connection.execute(table.insert(), [{"issue": issue, "place": n, **one} for n, one in enumerate(columns)])
    return Batch(issue, issuer.ref, rows)


def _encoded(column: pd.Series) -> dict[str, str]:
    array = pa.array(column)
    kind = "timestamp" if pa.types.is_timestamp(array.type) else ""
    array = array.cast(packed.TYPES[kind]).cast(pa.int64()) if kind else array
    values = array.to_pylist() if array.null_count else array.to_numpy(zero_copy_only=False).tolist()
    return {"kind": kind, "content": to_json(values, inf_nan_mode="null").decode()}


def read(
    store: Store, pipeline: Pipeline, among: Sequence[Issue], *, inputs: bool = False, undone: bool = False
) -> list[Batch]:
    """Read the predicted rows of each log entry in `among` or, with `undone`, those that an undo took from it.

    In a pipeline with a time, the rows' stored features are left out unless `inputs` is set.
    """
    query = sa.select(table.c.name, table.c.kind, (undone_columns if undone else table).c.content)
    if undone:
        query = query.where(undone_columns.c.issue == table.c.issue, undone_columns.c.place == table.c.place)
    query = query.where(table.c.role != "input") if pipeline.timed and not inputs else query
    query, batches = query.where(table.c.issue == sa.bindparam("id")).order_by(table.c.place), []
    with store.read() as connection:
        for issue in among:
            columns = {}
            for name, kind, content in connection.execute(query, {"id": issue.id}):
                array = pa.array(from_json(content), pa.timestamp("us", pipeline.zone.key) if kind else None)
                columns[name] = array.cast(pa.float64()) if array.type == pa.null() else array
            batches.append(Batch(issue.id, issue.ref, pa.table(columns).to_pandas(use_threads=False)))
    return batches


def holding_rows(store: Store, pipeline: Pipeline, *, undone: bool) -> list[Issue]:
    """The prediction log's entries that hold predicted rows or, with `undone`, those that an undo took rows from."""
    ids = sa.select((undone_columns if undone else table).c.issue)
    return prediction_log.select(store, prediction_log.of_pipeline(pipeline), prediction_log.log.c.id.in_(ids))


def divide(store: Store, pipeline: Pipeline, issue: Issue, standing: Mask, undone: Mask) -> None:
    """Split a log entry's predicted rows into `standing` and `undone`, delete the rest, and reset outputs' cursors.

    Each mask covers the rows that stand now, followed by those that are undone now.
    """
    with store.write() as connection:
        removed = undone_columns.delete().where(undone_columns.c.issue == issue.id).returning(undone_columns)
        aside = {one.place: from_json(one.content) for one in connection.execute(removed)}
        for column in connection.execute(table.delete().where(table.c.issue == issue.id).returning(table)).all():
            values = from_json(column.content) + aside.get(column.place, [])
            stay, leave = (to_json(list(compress(values, mask))).decode() for mask in (standing, undone))
            connection.execute(table.insert(), {**column._mapping, "content": stay})
            if undone.any():
                connection.execute(
                    undone_columns.insert(), {"issue": issue.id, "place": column.place, "content": leave}
                )
        output_cursors.restart(connection, pipeline.name)
