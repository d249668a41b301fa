"""The predictions of timed rows, append-only. Each batch holds one version's predictions for rows of one day.

A batch is packed as the published rows are, because a SQL row for each value would take longer to write than the model
takes to predict it. `lastgood export NAME forecasts` reads them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.store import packed
from lastgood.store.database import Instant, Store, metadata
from lastgood.store.versions import VersionRef
from lastgood_training.calendar import ROWS_PER_BATCH

table = sa.Table(
    "row_predictions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("issued_at", Instant, nullable=False),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("outputs", sa.JSON, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
    sa.Index(None, "pipeline", "day", "id"),
)


@dataclass(frozen=True)
class Batch:
    id: int
    ref: VersionRef
    rows: pd.DataFrame
    """The time, the key's columns and the outputs."""


def append(
    store: Store, pipeline: str, day: date, ref: VersionRef, rows: pd.DataFrame, outputs: list[str], at: datetime
) -> list[Batch]:
    shared = {"pipeline": pipeline, "day": day, "issued_at": at, "outputs": outputs, **vars(ref)}
    parts = [rows.iloc[start : start + ROWS_PER_BATCH] for start in range(0, len(rows), ROWS_PER_BATCH)]
    records = [
        {**shared, "rows": len(part), "content": packed.pack(pa.Table.from_pandas(part, preserve_index=False))}
        for part in parts
    ]
    with store.write() as connection:
        ids = [connection.execute(table.insert().returning(table.c.id), one).scalar_one() for one in records]
    return [Batch(number, ref, part) for number, part in zip(ids, parts, strict=True)]


def read(store: Store, pipeline: str, first: date, last: date, without_runs: Collection[str] = ()) -> list[Batch]:
    """By day, and within a day oldest first."""
    query = sa.select(table.c.id, table.c.version, table.c.run_id, table.c.content)
    query = query.where(table.c.pipeline == pipeline, table.c.day.between(first, last))
    with store.read() as connection:
        found = connection.execute(query.order_by(table.c.day, table.c.id)).all()
    return [
        Batch(number, VersionRef(version, run_id), pa.ipc.open_stream(content).read_all().to_pandas())
        for number, version, run_id, content in found
        if run_id not in without_runs
    ]


def outputs_by_day(store: Store, pipeline: str) -> dict[date, list[str]]:
    """The days that have predictions, in order, each with the names of its outputs."""
    query = sa.select(table.c.day, table.c.outputs).where(table.c.pipeline == pipeline).order_by(table.c.day)
    found: dict[date, list[str]] = {}
    with store.read() as connection:
        for day, outputs in connection.execute(query):
            found[day] = list(dict.fromkeys([*found.get(day, []), *outputs]))
    return found


def last_day(store: Store, pipeline: str) -> date | None:
    with store.read() as connection:
        day: date | None = connection.scalar(sa.select(sa.func.max(table.c.day)).where(table.c.pipeline == pipeline))
    return day
