"""Each day's measures by series, from which the alarm learns its thresholds.

People read `series_scores`. The alarm and the console's ranking read `measured_days`, which holds the same packed a
day at a time and changes in the same transaction.
"""

import json
from collections.abc import Collection, Iterator
from datetime import date
from functools import cache

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.sources.names import quoted
from lastgood.store import bulk
from lastgood.store.database import Store, metadata
from lastgood.store.versions.version_records import runs_predicting
from lastgood_core.calendar import as_date, day_number
from lastgood_scoring.measures import MEASURES, Measures

series_scores = sa.Table(
    "series_scores",
    metadata,
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    # NULL is all series together.
    sa.Column("series", sa.Text),
    # A day of a version's holdout, which stands in until there are scored days to compare with.
    sa.Column("held_out", sa.Boolean, nullable=False),
    *(sa.Column(name, sa.Double) for name in MEASURES),
    # Production's at the time, which says what quantity was measured.
    sa.Column("run_id", sa.Text),
    sa.Index(None, "pipeline", "day", "series"),
)
packed_measures = sa.Table(
    "measured_days",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("held_out", sa.Boolean, primary_key=True),
    sa.Column("measures", sa.JSON, nullable=False),
    # A JSON list, left as text so that the many days with the same series are parsed once.
    sa.Column("series", sa.Text, nullable=False),
    # Measure × series, as little-endian doubles, compressed with Zstandard.
    sa.Column("content", sa.LargeBinary, nullable=False),
)


def _measuring(table: sa.Table) -> sa.ColumnElement[bool]:
    """A SQL condition for the rows of one pipeline and one predicted quantity, bound as `name` and `quantity`."""
    name = sa.bindparam("name", type_=sa.Text)
    return (table.c.pipeline == name) & table.c.run_id.in_(
        runs_predicting(name, sa.bindparam("quantity", type_=sa.Text))
    )


_day = packed_measures.c.day
_DAYS_BEFORE = sa.select(_day).distinct().where(_measuring(packed_measures), _day < sa.bindparam("before"))
_DAYS_BEFORE = _DAYS_BEFORE.order_by(_day.desc()).limit(sa.bindparam("count", type_=sa.Integer))
_READ = sa.select(*packed_measures.c["day", "measures", "series", "content"]).where(
    _measuring(packed_measures), _day.between(sa.bindparam("first"), sa.bindparam("last"))
)
_DELETES = [
    table.delete().where(
        _measuring(table),
        table.c.day.in_(sa.bindparam("days")),
        table.c.day.in_(sa.bindparam("measured")) | ~table.c.held_out,
    )
    for table in (series_scores, packed_measures)
]


def measured_days(store: Store, pipeline: str, predicts: str, before: date, count: int) -> list[date]:
    """The last `count` days before `before` that have stored error measures, newest first.

    Only measures from versions that predict the quantity `predicts` count.
    """
    chosen = {"name": pipeline, "quantity": predicts, "before": before, "count": count}
    with store.read() as connection:
        return list(connection.scalars(_DAYS_BEFORE, chosen).all())


def read_measures(store: Store, pipeline: str, predicts: str, first: date, last: date) -> dict[date, Measures]:
    """Each day's stored error measures by series. A measure that was not taken then is NaN."""
    return dict(each_day(store, pipeline, predicts, first, last))


def each_day(
    store: Store, pipeline: str, predicts: str, first: date, last: date, *, only_scored: bool = False
) -> Iterator[tuple[date, Measures]]:
    """Yield each day with its stored error measures by series. `only_scored` leaves out the days of a holdout."""
    chosen, parse = {"name": pipeline, "quantity": predicts, "first": first, "last": last}, cache(json.loads)
    query = _READ.where(~packed_measures.c.held_out) if only_scored else _READ
    with store.read() as connection:
        for day, names, text, content in connection.execute(query, chosen):
            series = parse(text)
            stored = np.frombuffer(pa.decompress(content, 8 * len(names) * len(series), "zstd"), "<f8")
            values = stored.reshape(len(names), -1).T
            if tuple(names) != MEASURES:
                by_name, lacking = dict(zip(names, values.T, strict=True)), np.full(len(series), np.nan)
                values = np.array([by_name.get(name, lacking) for name in MEASURES]).T
            yield day, Measures(np.full(len(series), day_number(day)), series, values)


def replace_measures(
    connection: sa.Connection,
    pipeline: str,
    predicts: str,
    run_id: str,
    days: Collection[date],
    measures: Measures,
    *,
    held_out: bool = False,
) -> None:
    """Replace these days' stored error measures by series. A day without new ones keeps any from a holdout."""
    measured = {number: as_date(number) for number in np.unique(measures.days).tolist()}
    stale = {"name": pipeline, "quantity": predicts, "days": list(days), "measured": list(measured.values())}
    for delete in _DELETES:
        connection.execute(delete, stale)
    if not measured:
        return
    shared, series = {"pipeline": pipeline, "run_id": run_id, "held_out": held_out}, np.array(measures.series, object)
    rows = pa.table(
        {
            **{name: pa.repeat(value, len(series)) for name, value in shared.items()},
            "day": pa.array(measures.days.astype("datetime64[D]")),
            "series": pa.array(series, pa.string()),
            **{name: pa.array(measures[name], from_pandas=True) for name in MEASURES},
        }
    )
    bulk.insert(connection, f"{series_scores.name} ({', '.join(map(quoted, rows.column_names))})", rows)
    packed = []
    for number, day in measured.items():
        own = measures.days == number
        content = pa.compress(measures.values[own].astype("<f8").T.tobytes(), "zstd", asbytes=True)
        names = {"measures": MEASURES, "series": json.dumps(series[own].tolist())}
        packed.append({**shared, "day": day, **names, "content": content})
    connection.execute(packed_measures.insert(), packed)
