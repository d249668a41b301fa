"""The prediction log: every issue of every kind of problem, append-only but for undone rows.

An issue is one version's predictions for one period, made at one moment. What is current is derived from the log and
the ledger by the view `prediction_log`, which every reader shares. `prediction_values` holds a forecast's contents, and
`prediction_columns` those of rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa

from lastgood.pipeline.file import Pipeline
from lastgood.store.database import Instant, Store, metadata
from lastgood.store.versions import ledger
from lastgood.store.versions.version_records import VersionRef

issues = sa.Table(
    "prediction_issues",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("pipeline", sa.Text, nullable=False),
    sa.Column("day", sa.Date),
    sa.Column("origin", sa.Date),
    sa.Column("lead", sa.Integer, nullable=False),
    sa.Column("late", sa.Integer, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("issued_at", Instant, nullable=False),
    sa.Column("outputs", sa.JSON, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("rows_of", sa.Integer),
    sa.Column("rows_digest", sa.Text),
    sa.Column("problem", sa.Text),
    sa.Column("cause", sa.Text),
    # Ranks a period's forecasts: the origin or, for one that was made ahead of its day, the origin that was due.
    sa.Column("as_of", sa.Date),
    # A rollback before this moment withdraws the issue. Without one, any rollback does.
    sa.Column("open_until", Instant),
    # The id of the ledger's last entry when it was stored.
    sa.Column("move", sa.Integer, nullable=False, server_default="0"),
    sa.Index(None, "pipeline", "day", "as_of", "id"),
    sa.Index(None, "pipeline", "id"),
    sa.Index(None, "pipeline", "origin"),
)
log = sa.table(
    "prediction_log",
    *(sa.column(column.name, column.type) for column in issues.c),
    sa.column("withdrawn_by", sa.Integer),
    sa.column("latest", sa.Boolean),
)
# Why an issue was made. A challenger's `shadow` and a `trial`, a request for a published row, are never current.
Cause = Literal["daily", "hand", "move", "scoring", "request", "trial", "shadow", "unknown"]


@dataclass(frozen=True)
class Issue:
    """One version's predictions for one period, made at one moment: an entry of the log, without its values."""

    id: int
    day: date
    """The period that it predicts. None for a table without a time."""
    origin: date
    """The first period of the forecast that it is part of. None for rows."""
    lead: int
    late: int
    """By how many periods the targets were behind."""
    version: int
    run_id: str
    issued_at: datetime
    outputs: list[str]
    digest: str
    rows_of: int | None
    """The earlier issue of the period whose `prediction_rows` it shares."""
    rows_digest: str | None
    cause: Cause
    as_of: date
    latest: bool
    """Whether it is current."""
    withdrawn_at: datetime | None
    """When a rollback withdrew it."""

    @property
    def rows_id(self) -> int:
        """The id under which this forecast's times and series are stored: its own, or an earlier forecast's."""
        return self.rows_of or self.id

    @property
    def ref(self) -> VersionRef:
        return VersionRef(self.version, self.run_id)


_ROLLBACK_TIME = sa.select(ledger.table.c.moved_at).where(ledger.table.c.id == log.c.withdrawn_by).scalar_subquery()
_SELECT: sa.Select[Any] = sa.select(*(log.c[field.name] for field in fields(Issue)[:-1]), _ROLLBACK_TIME)
IS_OWN = (log.c.cause != "shadow") & (log.c.cause != "trial")


def of_pipeline(pipeline: Pipeline, first: date = date.min, last: date = date.max) -> sa.ColumnElement[bool]:
    """A SQL condition for the pipeline's logged predictions for these days, of its present kind of problem."""
    on_days = log.c.day.between(first, last) if pipeline.timed and (first, last) != (date.min, date.max) else sa.true()
    return (log.c.pipeline == pipeline.name) & (log.c.problem == pipeline.settings.problem) & on_days


@contextmanager
def reading(store: Store) -> Iterator[sa.Connection]:
    """Open a connection for queries on the prediction log, with Postgres's JIT off, which only slows them down."""
    with store.read() as connection:
        if not store.is_sqlite:
            connection.exec_driver_sql("SET LOCAL jit = off")
        yield connection


def select(store: Store, *conditions: sa.ColumnElement[bool]) -> list[Issue]:
    """The entries of the prediction log that meet these SQL conditions, by day, and within a day oldest first."""
    with reading(store) as connection:
        return [Issue(*row) for row in connection.execute(_SELECT.where(*conditions).order_by(log.c.day, log.c.id))]


def current(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> list[Issue]:
    """The prediction log's entries in force for these days: one for each forecast period, any number for rows."""
    return select(store, of_pipeline(pipeline, first, last), log.c.latest)


def last_issues(store: Store, pipeline: Pipeline, first: date = date.min, last: date = date.max) -> dict[date, Issue]:
    return {issue.day: issue for issue in current(store, pipeline, first, last)}


def history(store: Store, pipeline: Pipeline, first: date, last: date, *, shadow: bool = False) -> list[Issue]:
    """All of production's issues for these days, current or not. With `shadow`, the challengers' instead."""
    return select(store, of_pipeline(pipeline, first, last), log.c.cause == "shadow" if shadow else IS_OWN)


def last_id(store: Store) -> int:
    with store.read() as connection:
        return connection.scalar(sa.select(sa.func.max(issues.c.id))) or 0


def issues_from(store: Store, pipeline: Pipeline, origin: date) -> list[Issue]:
    """For each period of the forecast that starts at `origin`, its last logged entry that no rollback withdrew."""
    found = select(store, of_pipeline(pipeline), IS_OWN, log.c.origin == origin)
    return list({issue.day: issue for issue in found if not issue.withdrawn_at}.values())


def newest(store: Store, pipeline: Pipeline, column: str) -> date | None:
    """The latest value of `column`, "day" or "origin", among the pipeline's predictions that are in force."""
    values = log.c[column]
    query = sa.select(values).where(of_pipeline(pipeline), log.c.latest, values.is_not(None))
    with reading(store) as connection:
        found: date | None = connection.scalar(query.order_by(values.desc()).limit(1))
    return found


def replaced_issues(store: Store, pipeline: Pipeline, before: date, last_id: int | None) -> Sequence[Issue]:
    """The replaced or withdrawn issues of forecasts that end before `before` and have no id above `last_id`."""
    origins = sa.select(issues.c.origin).where(issues.c.pipeline == pipeline.name).group_by(issues.c.origin)
    origins = origins.having(sa.func.max(issues.c.day) < before)
    if last_id is not None:
        origins = origins.having(sa.func.max(issues.c.id).filter(issues.c.cause != "shadow") <= last_id)
    return select(store, of_pipeline(pipeline), log.c.origin.in_(origins), ~log.c.latest)


@dataclass(frozen=True)
class Issuer:
    """The pipeline, version, time and cause under which new issues are added to the log."""

    pipeline: Pipeline
    ref: VersionRef
    at: datetime
    cause: Cause

    def append(self, connection: sa.Connection, **facts: Any) -> int:
        """Add an issue to the log, and return its id. The caller stores its contents in the same transaction."""
        moves = sa.select(sa.func.coalesce(sa.func.max(ledger.table.c.id), 0)).where(~ledger.table.c.pending)
        shared = {"pipeline": self.pipeline.name, "problem": self.pipeline.settings.problem, **vars(self.ref)}
        shared |= {"issued_at": self.at, "cause": self.cause, "lead": 0, "late": 0, "digest": ""}
        insert = issues.insert().values(move=moves.scalar_subquery()).returning(issues.c.id)
        return int(connection.execute(insert, shared | facts).scalar_one())
