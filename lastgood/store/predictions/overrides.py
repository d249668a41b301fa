"""The record of overrides, append-only. A withdrawal is a further row, with the scope of the one it `withdraws`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata

table = sa.Table(
    "overrides",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("series", sa.JSON, nullable=False),
    sa.Column("first_day", sa.Date, nullable=False),
    sa.Column("last_day", sa.Date, nullable=False),
    sa.Column("first_time", Instant),
    sa.Column("last_time", Instant),
    sa.Column("value", sa.Double),
    sa.Column("factor", sa.Double),
    sa.Column("predicts", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("made_by", sa.Text, nullable=False),
    sa.Column("made_at", Instant, nullable=False),
    sa.Column("is_from_source", sa.Boolean, nullable=False),
    sa.Column("withdraws", sa.Integer),
    sa.Index(None, "pipeline", "last_day"),
)


@dataclass(frozen=True)
class Adjustment:
    """Which forecasts to change, and how."""

    series: dict[str, str]
    """By column, the value that a series must have. `series` holds a whole name, and an empty dict means all."""
    first_day: date
    last_day: date
    """The first and last day of whole periods."""
    first_time: datetime | None = None
    last_time: datetime | None = None
    """With `first_time`, the times to change within a day of finer data, if not all. Both are included."""
    value: float | None = None
    factor: float | None = None


@dataclass(frozen=True)
class Withdrawal:
    reason: str
    made_by: str
    made_at: datetime


@dataclass(frozen=True)
class Override:
    adjustment: Adjustment
    predicts: str
    """The quantity that the pipeline forecast at the time, as `Settings.predicts` words it."""
    reason: str
    made_by: str
    made_at: datetime
    is_from_source: bool = False
    """Whether it is a row of the file or table that `overrides` names."""
    id: int = 0
    withdrawal: Withdrawal | None = None


_ADJUSTMENT = [field.name for field in fields(Adjustment)]
_RECORD = [field.name for field in fields(Override)[1:-2]]


def read(store: Store, pipeline: str, first: date = date.min, last: date = date.max) -> list[Override]:
    """The overrides that cover any of these days, withdrawn or not, oldest first."""
    query = table.select().where(table.c.pipeline == pipeline, table.c.last_day >= first, table.c.first_day <= last)
    with store.read() as connection:
        rows = connection.execute(query.order_by(table.c.id)).mappings().all()
    withdrawals = {row["withdraws"]: Withdrawal(row["reason"], row["made_by"], row["made_at"]) for row in rows}
    return [
        Override(
            Adjustment(**{name: row[name] for name in _ADJUSTMENT}),
            **{name: row[name] for name in (*_RECORD, "id")},
            withdrawal=withdrawals.get(row["id"]),
        )
        for row in rows
        if row["withdraws"] is None
    ]


def append(store: Store, pipeline: str, entries: Sequence[Override]) -> list[int]:
    """Record each override or, if it has one, its withdrawal, in one transaction. Returns the new rows' ids.

    The caller holds the pipeline's lock on overrides, so that ids appear in order.
    """
    rows = [
        {"pipeline": pipeline, **vars(one.adjustment), **{name: getattr(one, name) for name in _RECORD}}
        | ({**vars(one.withdrawal), "withdraws": one.id} if one.withdrawal else {"withdraws": None})
        for one in entries
    ]
    if not rows:
        return []
    with store.write() as connection:
        return sorted(connection.scalars(table.insert().returning(table.c.id), rows))


def newest_id(store: Store, pipeline: str) -> int:
    """The id of the pipeline's last override or withdrawal, or 0. It grows with each."""
    with store.read() as connection:
        return connection.scalar(sa.select(sa.func.max(table.c.id)).where(table.c.pipeline == pipeline)) or 0
