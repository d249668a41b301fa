"""The store's Alembic migrations, and their short form for tables. Released migrations rely on what it builds."""

from typing import Any

import sqlalchemy as sa
from alembic import op

TYPES: dict[str, sa.types.TypeEngine[Any]] = {
    "bigint": sa.BigInteger(),
    "bool": sa.Boolean(),
    "bytes": sa.LargeBinary(),
    "date": sa.Date(),
    "double": sa.Double(),
    "instant": sa.DateTime(timezone=True),
    "int": sa.Integer(),
    "json": sa.JSON(),
    "text": sa.Text(),
}


def create_table(table: str, columns: str, key: str = "", **options: Any) -> None:
    """Create a table from columns such as "id int, note text null". Only those marked `null` are nullable."""
    items: list[sa.schema.SchemaItem] = [
        sa.Column(name, TYPES[kind], nullable=rest == ["null"])
        for name, kind, *rest in map(str.split, columns.split(","))
    ]
    if key:
        items.append(sa.PrimaryKeyConstraint(*key.split(", "), name=f"pk_{table}"))
    op.create_table(table, *items, **options)


def create_index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))
