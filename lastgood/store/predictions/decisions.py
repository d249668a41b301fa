"""The history of `model.decision`, so that an edit leaves the lists of earlier days as they went out."""

from dataclasses import asdict, dataclass
from datetime import date

import sqlalchemy as sa

from lastgood.store.database import Store, metadata, upsert
from lastgood.store.predictions import output_cursors
from lastgood_training.decision import DecisionRule

table = sa.Table(
    "decisions",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("since", sa.Date, primary_key=True),
    sa.Column("rule", sa.JSON, nullable=False),
    sa.Column("among", sa.JSON),
)

# The keys of a day's predicted rows that were then taken out or taken back.
delisted = sa.Table(
    "delisted",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("row_keys", sa.JSON, nullable=False),
)


@dataclass(frozen=True)
class DecisionRecord:
    since: date
    rule: DecisionRule
    among: list[str] | None = None
    """For a table without a time, the hashes of the rows that had no target in the last run."""


def read(store: Store, pipeline: str) -> list[DecisionRecord]:
    """The decision rules that the pipeline has had, oldest first."""
    query = sa.select(table).where(table.c.pipeline == pipeline).order_by(table.c.since)
    with store.read() as connection:
        return [DecisionRecord(row.since, DecisionRule(**row.rule), row.among) for row in connection.execute(query)]


def save(store: Store, pipeline: str, record: DecisionRecord, replaces_from: date) -> None:
    """Store a decision rule in place of those from `replaces_from` on, and have the outputs written again."""
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.since >= replaces_from))
        connection.execute(table.insert(), {"pipeline": pipeline, **vars(record), "rule": asdict(record.rule)})
        output_cursors.restart(connection, pipeline)


def read_delisted(store: Store, pipeline: str) -> dict[date, list[str]]:
    with store.read() as connection:
        found = connection.execute(sa.select(delisted).where(delisted.c.pipeline == pipeline))
        return {row.day: row.row_keys for row in found if row.row_keys}


def save_delisted(store: Store, pipeline: str, day: date, keys: list[str]) -> None:
    with store.write() as connection:
        upsert(connection, delisted, [{"pipeline": pipeline, "day": day, "row_keys": keys}])
        output_cursors.restart(connection, pipeline)
