"""Incidents, and the findings about single days that they are made of."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa

from lastgood.store.database import Instant, Store, metadata
from lastgood_scoring.findings import Cause, Finding, Watch

table = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False, index=True),
    sa.Column("opened", sa.Date, nullable=False),
    sa.Column("last_day", sa.Date, nullable=False),
    sa.Column("closed", sa.Date),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("series", sa.JSON, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("announced", sa.Text),
    sa.Column("acknowledged_at", Instant),
    sa.Column("acknowledged_by", sa.Text),
    sa.Column("acknowledged_reason", sa.Text),
    sqlite_autoincrement=True,
)

findings = sa.Table(
    "findings",
    metadata,
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date, nullable=False),
    sa.Column("watch", sa.Text, nullable=False),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("subjects", sa.JSON, nullable=False),
    sa.Column("opens", sa.Boolean, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
    sa.Index(None, "pipeline", "day"),
)


@dataclass(frozen=True)
class Incident:
    id: int
    opened: date
    last_day: date
    """The last day that had a finding."""
    closed: date | None
    cause: Cause
    series: list[str]
    """The series that it concerns. Empty when it concerns all of them."""
    evidence: str
    version: int | None = None
    announced: Literal["opened", "closed"] | None = None
    """The last event of it that people were told of."""
    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    acknowledged_reason: str | None = None

    @property
    def waits(self) -> bool:
        return self.closed is None and self.acknowledged_at is None

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "series": ", ".join(self.series)}


_SELECT = (
    sa.select(table.c.id, *table.c[2:])
    .where(table.c.pipeline == sa.bindparam("name"))
    .order_by(table.c.opened, table.c.id)
)
_FINDINGS = (
    sa.select(*findings.c[1:])
    .where(findings.c.pipeline == sa.bindparam("name"), findings.c.day >= sa.bindparam("first"))
    .order_by(findings.c.day, findings.c.watch, findings.c.opens, findings.c.evidence)
)


def read(store: Store, pipeline: str) -> list[Incident]:
    """All of the pipeline's incidents, open or closed, oldest first."""
    with store.read() as connection:
        return [Incident(*row) for row in connection.execute(_SELECT, {"name": pipeline})]


def add(connection: sa.Connection, pipeline: str, incident: Incident) -> int:
    """Store the incident under a new id, and return that."""
    row = {"pipeline": pipeline, **asdict(incident)}
    del row["id"]
    return int(connection.execute(table.insert().returning(table.c.id), row).scalar_one())


def update(connection: sa.Connection, incident: Incident) -> None:
    connection.execute(table.update().where(table.c.id == incident.id).values(**asdict(incident)))


def remove(connection: sa.Connection, incident: Incident) -> None:
    connection.execute(table.delete().where(table.c.id == incident.id))


def read_findings(store: Store, pipeline: str, first: date = date.min) -> list[Finding]:
    with store.read() as connection:
        rows = connection.execute(_FINDINGS, {"name": pipeline, "first": first})
        return [Finding(row.day, row.cause, tuple(row.subjects), row.opens, row.evidence) for row in rows]


def replace_findings(
    connection: sa.Connection, pipeline: str, days: Collection[date], watches: Collection[Watch], new: Sequence[Finding]
) -> None:
    stale = sa.and_(findings.c.pipeline == pipeline, findings.c.day.in_(days), findings.c.watch.in_(watches))
    connection.execute(findings.delete().where(stale))
    if new:
        connection.execute(
            findings.insert(), [{"pipeline": pipeline, "watch": one.watch, **asdict(one)} for one in new]
        )
