"""Adds the shares of rows that were matched, what undos took back, and each delivery's count of halted rows."""

import sqlalchemy as sa
from alembic import op

from lastgood.store.migrations import create_table

revision = "13"
down_revision = "12"


def upgrade() -> None:
    figures = "rows bigint, matched bigint, note text, problem text, halts bool, basis text"
    create_table("matches", f"pipeline text, kind text, name text, {figures}", "pipeline, kind, name")
    create_table("undos", "pipeline text, revision int, number int, before json", "pipeline, revision")
    create_table(
        "undone_days", "pipeline text, revision int, day int, removed bytes, added bytes", "pipeline, revision, day"
    )
    op.add_column("deliveries", sa.Column("halted", sa.BigInteger(), nullable=False, server_default="0"))
