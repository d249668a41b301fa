"""Each day's drift by feature, and the bounded samples of rows that it is measured on."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.store import packed
from lastgood.store.database import Store, metadata, upsert
from lastgood_core.arrays import Ints
from lastgood_core.calendar import day_number
from lastgood_scoring.drift import Drift

table = sa.Table(
    "drift",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("feature", sa.Text, primary_key=True),
    sa.Column("importance", sa.Double, nullable=False),
    sa.Column("distance", sa.Double),
    sa.Column("threshold", sa.Double),
    sa.Column("cause", sa.Text),
    sa.Column("evidence", sa.Text, nullable=False),
)
samples = sa.Table(
    "row_samples",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("rows", sa.Integer, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


def replace(connection: sa.Connection, pipeline: str, day: date, drifts: Sequence[Drift]) -> None:
    connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.day == day))
    if drifts:
        connection.execute(table.insert(), [{"pipeline": pipeline, **vars(one)} for one in drifts])


def read(store: Store, pipeline: str, first: date = date.min, last: date = date.max) -> list[Drift]:
    """The stored drift of each feature on these days, by day, and within a day the most important first."""
    query = sa.select(*table.c[1:]).where(table.c.pipeline == pipeline, table.c.day.between(first, last))
    with store.read() as connection:
        found = [Drift(*row) for row in connection.execute(query)]
    return sorted(found, key=lambda one: (one.day, -one.importance, one.feature))


def last_day(store: Store, pipeline: str) -> date | None:
    with store.read() as connection:
        day: date | None = connection.scalar(sa.select(sa.func.max(table.c.day)).where(table.c.pipeline == pipeline))
    return day


def pack_sample(rows: pd.DataFrame) -> tuple[int, bytes]:
    """Pack a sample as its number of rows and its Arrow bytes. Equal rows give equal bytes."""
    plain = rows.astype(dict.fromkeys(rows.select_dtypes("category"), "str"))
    return len(rows), packed.pack(pa.Table.from_pandas(plain, preserve_index=False).replace_schema_metadata())


def save_sample(connection: sa.Connection, pipeline: str, day: date, sample: tuple[int, bytes]) -> None:
    upsert(connection, samples, [{"pipeline": pipeline, "day": day, "rows": sample[0], "content": sample[1]}])


def read_samples(store: Store, pipeline: str, first: date, last: date) -> dict[date, tuple[int, bytes]]:
    query = sa.select(*samples.c[1:]).where(samples.c.pipeline == pipeline, samples.c.day.between(first, last))
    with store.read() as connection:
        return {day: (rows, content) for day, rows, content in connection.execute(query)}


def unpack_samples(by_day: dict[date, tuple[int, bytes]]) -> tuple[pd.DataFrame, Ints]:
    """Unpack each day's sample of rows into one frame, oldest day first. Also returns each row's day number.

    The frame has the columns of the newest day that has rows.
    """
    days = sorted(day for day, (rows, _) in by_day.items() if rows)
    schema = pa.ipc.open_stream(by_day[days[-1]][1]).schema if days else pa.schema({})
    rows = packed.unpack([by_day[day][1] for day in days], schema).to_pandas()
    return rows, np.repeat(np.array(list(map(day_number, days)), dtype=np.int64), [by_day[day][0] for day in days])
