"""Adds the counts of rows that fail each check, and who acknowledged a notice and why."""

import sqlalchemy as sa
from alembic import op

from lastgood.store.migrations import create_index, create_table

revision = "9"
down_revision = "8"


def upgrade() -> None:
    create_table("failed_checks", "pipeline text, rule text, halts bool, delivery int, day int, rows bigint")
    create_index("failed_checks", "pipeline", "day")
    op.add_column("notices", sa.Column("acknowledged_by", sa.Text()))
    op.add_column("notices", sa.Column("acknowledged_reason", sa.Text()))
