"""How many of the published rows each join, and each file of labels, has matched."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from lastgood.store.database import Store, metadata

table = sa.Table(
    "matches",
    metadata,
    sa.Column("pipeline", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("matched", sa.BigInteger, nullable=False),
    sa.Column("note", sa.Text, nullable=False),
    sa.Column("problem", sa.Text, nullable=False),
    sa.Column("halts", sa.Boolean, nullable=False),
    sa.Column("basis", sa.Text, nullable=False),
)


@dataclass(frozen=True)
class Match:
    """How many rows one join, or one file of labels, has matched."""

    kind: str
    """Such as "join" or "labels"."""
    name: str
    rows: int
    matched: int
    note: str = ""
    """Words that follow the count in `text`, such as "on a sample of days"."""
    problem: str = ""
    """What a person must put right, if anything. It may quote keys."""
    halts: bool = False
    """Whether only a setting can resolve `problem`, so that it counts among the ingest's halts."""
    basis: str = ""
    """Whatever it was measured from. While that stays the same, it need not be measured again."""

    @property
    def text(self) -> str:
        share = f" ({self.matched / self.rows:.1%})" if self.rows else ""
        count = f"{self.name} matched {self.matched:,} of {self.rows:,} rows{share}"
        return f"{count}, {self.note}" if self.note else count

    def as_json(self) -> dict[str, object]:
        share = self.matched / self.rows if self.rows else None
        return {name: getattr(self, name) for name in ("kind", "name", "rows", "matched", "text")} | {"share": share}


def load(store: Store, pipeline: str) -> list[Match]:
    query = sa.select(*list(table.c)[1:]).where(table.c.pipeline == pipeline).order_by(table.c.kind, table.c.name)
    with store.read() as connection:
        return [Match(*row) for row in connection.execute(query)]


def replace(store: Store, pipeline: str, kind: str, matches: Iterable[Match]) -> None:
    with store.write() as connection:
        connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.kind == kind))
        if rows := [{"pipeline": pipeline, **vars(match)} for match in matches]:
            connection.execute(table.insert(), rows)
