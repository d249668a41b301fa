"""What `alerts.on_incident` did about each incident. A row keeps the action from being taken twice."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata, upsert

table = sa.Table(
    "incident_responses",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("incident", sa.Integer, primary_key=True),
    sa.Column("action", sa.Text, primary_key=True),
    sa.Column("taken_at", Instant, nullable=False),
    sa.Column("taken_by", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
)

Action = Literal["retrain", "rollback"]


@dataclass(frozen=True)
class Response:
    incident: int
    action: Action
    taken_at: datetime
    taken_by: str
    reason: str


def add(store: Store, pipeline: str, responses: list[Response]) -> None:
    with store.write() as connection:
        upsert(connection, table, [{"pipeline": pipeline, **asdict(one)} for one in responses])


def read(store: Store, pipeline: str) -> list[Response]:
    """The retrains and rollbacks that the pipeline's incidents started, oldest first."""
    query = sa.select(*table.c[1:]).where(table.c.pipeline == pipeline).order_by(table.c.taken_at, table.c.incident)
    with store.read() as connection:
        return [Response(*row) for row in connection.execute(query)]
