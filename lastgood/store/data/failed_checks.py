"""How many rows fail each check of the pipeline file: those that were held back, or published with a warning."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from lastgood.store.data.deliveries import deliveries
from lastgood.store.database import Store, metadata

table = sa.Table(
    "failed_checks",
    metadata,
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("rule", sa.Text, nullable=False),
    sa.Column("halts", sa.Boolean, nullable=False),
    sa.Column("delivery", sa.Integer, nullable=False),
    sa.Column("day", sa.Integer, nullable=False),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Index(None, "pipeline", "day"),
)
# Well under SQLite's limit on a statement's parameters.
KEYS_AT_ONCE = 500


@dataclass(frozen=True)
class FailedRows:
    """How many of one delivery's rows fail one check on one day."""

    rule: str
    """`Check.rule`, so that a count follows its check when the file's list is reordered."""
    delivery: int
    day: int
    rows: int
    """The count, which is 0 for a check of the table's size."""


def replace_halts(store: Store, pipeline: str, of_deliveries: Collection[int], found: Iterable[FailedRows]) -> None:
    _replace(store, pipeline, True, table.c.delivery, sorted(of_deliveries), found)


def replace_warnings(store: Store, pipeline: str, of_days: Collection[int], found: Iterable[FailedRows]) -> None:
    _replace(store, pipeline, False, table.c.day, sorted(of_days), found)


def _replace(
    store: Store, pipeline: str, halts: bool, key: sa.ColumnElement[int], keys: list[int], found: Iterable[FailedRows]
) -> None:
    ours = table.delete().where(table.c.pipeline == pipeline, table.c.halts == halts)
    with store.write() as connection:
        for start in range(0, len(keys), KEYS_AT_ONCE):
            connection.execute(ours.where(key.in_(keys[start : start + KEYS_AT_ONCE])))
        if rows := [{"pipeline": pipeline, "halts": halts, **vars(one)} for one in found]:
            connection.execute(table.insert(), rows)


def by_delivery(store: Store, tables: Collection[str], rule: str) -> dict[str, int]:
    """Count the rows of these tables that fail one check, by the name of their delivery."""
    its = (deliveries.c.pipeline == table.c.pipeline) & (deliveries.c.number == table.c.delivery)
    query = sa.select(deliveries.c.name, sa.func.sum(table.c["rows"])).join_from(table, deliveries, its)
    query = query.where(table.c.pipeline.in_(tables), table.c.rule == rule).group_by(deliveries.c.name)
    with store.read() as connection:
        return {name: int(rows) for name, rows in connection.execute(query)}
