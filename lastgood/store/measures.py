"""Each series' day in a few numbers: the history that thresholds come from, without reading its rows again."""

from collections.abc import Collection
from datetime import date

import numpy as np
import sqlalchemy as sa

from lastgood.store.database import Store
from lastgood.store.schema import metadata
from scoring.measures import MEASURES, Measures
from training.grid import as_date, day_number

table = sa.Table(
    "series_scores",
    metadata,
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    # NULL is all series together.
    sa.Column("series", sa.Text),
    # A day of a version's holdout, which stands in until there are scored days to compare with.
    sa.Column("held_out", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Double) for name in MEASURES),
    sa.Index(None, "pipeline", "day", "series"),
)

_OF_PIPELINE = table.c.pipeline == sa.bindparam("name")
_BETWEEN = sa.select(table.c.day, table.c.series, *table.c[4:]).where(
    _OF_PIPELINE, table.c.day.between(sa.bindparam("first"), sa.bindparam("last"))
)
_DAYS_BEFORE = (
    sa.select(table.c.day)
    .distinct()
    .where(_OF_PIPELINE, table.c.day < sa.bindparam("before"))
    .order_by(table.c.day.desc())
    .limit(sa.bindparam("count", type_=sa.Integer))
)


def days_before(store: Store, pipeline: str, day: date, count: int) -> list[date]:
    """The last days before this one that have measures, newest first."""
    with store.read() as connection:
        return list(connection.scalars(_DAYS_BEFORE, {"name": pipeline, "before": day, "count": count}))


def read(store: Store, pipeline: str, first: date, last: date, *, scored_only: bool = False) -> Measures:
    query = _BETWEEN.where(~table.c.held_out) if scored_only else _BETWEEN
    with store.read() as connection:
        rows = connection.execute(query, {"name": pipeline, "first": first, "last": last}).all()
    values = np.array([row[2:] for row in rows], dtype=float).reshape(len(rows), len(MEASURES))
    return Measures(np.array([day_number(row[0]) for row in rows], dtype=np.int64), [row[1] for row in rows], values)


def replace(
    connection: sa.Connection, pipeline: str, days: Collection[date], measures: Measures, *, held_out: bool = False
) -> None:
    """A day that could not be scored keeps what a holdout said of it."""
    measured = {number: as_date(number) for number in np.unique(measures.days).tolist()}
    stale = sa.or_(table.c.day.in_(measured.values()), ~table.c.held_out)
    connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.day.in_(days), stale))
    values = np.where(np.isnan(measures.values), None, measures.values).tolist()  # type: ignore[call-overload]
    rows = [
        dict(zip(MEASURES, row, strict=True), pipeline=pipeline, day=measured[day], series=series, held_out=held_out)
        for day, series, row in zip(measures.days.tolist(), measures.series, values, strict=True)
    ]
    if rows:
        connection.execute(table.insert(), rows)
