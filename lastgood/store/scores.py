"""One score for each day. A rerun replaces its own."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa

from lastgood.store.database import Store, upsert
from lastgood.store.schema import Instant, metadata

table = sa.Table(
    "scores",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("day", sa.Date, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("mae", sa.Double),
    sa.Column("mae_limit", sa.Double, key="limit"),
    sa.Column("scored_rows", sa.Integer, key="rows", nullable=False),
    sa.Column("covered_rows", sa.Integer, key="covered", nullable=False),
    sa.Column("expected_rows", sa.Integer, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("revision", sa.BigInteger),
    sa.Column("scored_at", Instant),
)

Status = Literal["all_clear", "warning", "incident", "awaiting_actuals", "not_scored", "before_model"]


@dataclass(frozen=True)
class DayScore:
    day: date
    status: Status
    version: int | None = None
    mae: float | None = None
    limit: float | None = None
    rows: int = 0
    """The rows that `mae` is the mean of."""
    covered: int = 0
    """Those of them inside the 90% interval."""
    expected_rows: int = 0
    note: str = ""
    revision: int | None = None
    """Of the day's published rows. When it is no longer theirs, the day is scored again."""
    scored_at: datetime | None = None

    @property
    def over_limit(self) -> bool:
        return self.mae is not None and self.limit is not None and self.mae > self.limit

    @property
    def sentence(self) -> str:
        figures = ""
        if self.mae is not None:
            limit = "" if self.limit is None else f", limit {self.limit:.3f}"
            figures = f" MAE {self.mae:.3f}{limit}, version {self.version}."
        return f"{self.day}: {self.status}.{figures} {self.note}".rstrip()

    def as_json(self) -> dict[str, Any]:
        first = {name: getattr(self, name) for name in ("day", "version", "mae", "limit", "status")}
        return first | {name: value for name, value in asdict(self).items() if name != "revision"}


_OF_PIPELINE = table.c.pipeline == sa.bindparam("name")
_SELECT = sa.select(*(table.c[field.name] for field in fields(DayScore))).where(_OF_PIPELINE)
_BETWEEN = _SELECT.where(table.c.day.between(sa.bindparam("first"), sa.bindparam("last"))).order_by(table.c.day)
_REVISIONS = sa.select(table.c.day, table.c.revision).where(_OF_PIPELINE)


def read(store: Store, pipeline: str, first: date = date.min, last: date = date.max) -> list[DayScore]:
    """Oldest first."""
    with store.read() as connection:
        rows = connection.execute(_BETWEEN, {"name": pipeline, "first": first, "last": last})
        return [DayScore(*row) for row in rows]


def newest(store: Store, pipeline: str, count: int) -> list[DayScore]:
    """Newest first."""
    with store.read() as connection:
        rows = connection.execute(_SELECT.order_by(table.c.day.desc()).limit(count), {"name": pipeline})
        return [DayScore(*row) for row in rows]


def revisions(store: Store, pipeline: str) -> dict[date, int | None]:
    with store.read() as connection:
        return {day: revision for day, revision in connection.execute(_REVISIONS, {"name": pipeline}).all()}  # noqa: C416


def save(connection: sa.Connection, pipeline: str, scores: Sequence[DayScore]) -> None:
    upsert(connection, table, [{"pipeline": pipeline, **vars(score)} for score in scores])
