"""What the store knows of each version, so that daily work asks the registry for nothing but the alias."""

from dataclasses import asdict, dataclass
from datetime import date, datetime

import sqlalchemy as sa

from lastgood.store.database import Store, upsert
from lastgood.store.schema import Instant, metadata

table = sa.Table(
    "versions",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("requested_at", Instant, nullable=False),
    sa.Column("last_day", sa.Date),
    sa.Column("fit_through", sa.Date),
    sa.Column("holdout_mae", sa.Double),
    sa.Column("holdout_f1", sa.Double),
    sa.Column("verdict", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
)


@dataclass(frozen=True)
class Version:
    version: int
    run_id: str
    requested_at: datetime
    """When a retrain last arrived at this version, by making it or by finding it made."""
    last_day: date | None
    fit_through: date | None
    holdout_mae: float | None
    holdout_f1: float | None
    verdict: str = "unjudged"
    reason: str = ""

    @property
    def recency(self) -> tuple[date, datetime, int]:
        """Newer data wins. On the same last day the later retrain does, as after a correction or a changed setting."""
        return self.last_day or date.min, self.requested_at, self.version

    @property
    def promise(self) -> str:
        if self.holdout_mae is None:
            return f"holdout weighted F1 {self.holdout_f1:.3f}"
        return f"holdout MAE {self.holdout_mae:.5g}"

    def saw(self, day: date) -> bool:
        return self.fit_through is not None and day <= self.fit_through


_SELECT = sa.select(*table.c[1:]).where(table.c.pipeline == sa.bindparam("pipeline"))


def save(store: Store, pipeline: str, version: Version) -> None:
    with store.write() as connection:
        upsert(connection, table, [{"pipeline": pipeline, **asdict(version)}])


def get(store: Store, pipeline: str, version: int) -> Version | None:
    with store.read() as connection:
        row = connection.execute(_SELECT.where(table.c.version == version), {"pipeline": pipeline}).first()
    return Version(*row) if row else None


def by_number(store: Store, pipeline: str) -> dict[int, Version]:
    with store.read() as connection:
        return {row.version: Version(*row) for row in connection.execute(_SELECT, {"pipeline": pipeline})}
