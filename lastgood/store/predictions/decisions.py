"""The history of `model.decision`, so that an edit leaves the lists of earlier days as they went out."""

from dataclasses import asdict, dataclass
from datetime import date

import sqlalchemy as sa

from lastgood.store.database import Store, metadata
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


@dataclass(frozen=True)
class DecisionRecord:
    since: date
    rule: DecisionRule
    among: list[str] | None = None
    """For a table without a time, the hashes of the rows that had no target in the last run."""


def read(store: Store, pipeline: str) -> list[DecisionRecord]:
    """Oldest first."""
    query = sa.select(table).where(table.c.pipeline == pipeline).order_by(table.c.since)
    with store.read() as connection:
        return [DecisionRecord(row.since, DecisionRule(**row.rule), row.among) for row in connection.execute(query)]


def save(store: Store, pipeline: str, record: DecisionRecord, replaces_from: date) -> None:
    """It changes rows that outputs already hold, so their cursors start again."""
    cursors = output_cursors.table
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.since >= replaces_from))
        connection.execute(table.insert(), {"pipeline": pipeline, **vars(record), "rule": asdict(record.rule)})
        connection.execute(cursors.update().where(cursors.c.pipeline == pipeline).values(position=0))
