"""Rows stand in the order that the store saw them, and overruled rows are kept.

Deliveries are numbered in the order that decided between them so far. No row is touched: a delivery without a `span`
is read once more by the next ingest, which finds its overruled rows.
"""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for column in (
        sa.Column("position", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("path", sa.Text(), nullable=False, server_default=""),
        sa.Column("size", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("ending", sa.Text(), nullable=False, server_default=""),
        sa.Column("span", sa.JSON()),
        sa.Column("digests", sa.JSON(), nullable=False, server_default="[]"),
    ):
        op.add_column("deliveries", column)
    op.add_column("replaced_days", sa.Column("overruled", sa.LargeBinary()))
    op.create_table(
        "overruled_days",
        sa.Column("pipeline", sa.Text(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("pipeline", "day", name=op.f("pk_overruled_days")),
    )
    connection = op.get_bind()
    published = "SELECT modified, name, pipeline FROM deliveries WHERE modified <> 0 OR status <> 'halted'"
    update = sa.text("UPDATE deliveries SET position = :position WHERE pipeline = :pipeline AND name = :name")
    for position, (_, name, pipeline) in enumerate(sorted(map(tuple, connection.execute(sa.text(published)))), 1):
        connection.execute(update, {"position": position, "pipeline": pipeline, "name": name})
    op.execute("UPDATE deliveries SET rules = '', blocks = '{}'")
