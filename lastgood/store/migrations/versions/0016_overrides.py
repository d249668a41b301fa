"""Adds the record of overrides, and how far each output has got through it."""

import sqlalchemy as sa
from alembic import op

from lastgood.store.migrations import create_index, create_table

revision = "16"
down_revision = "15"


def upgrade() -> None:
    scope = "series json, first_day date, last_day date, first_time instant null, last_time instant null"
    change = "value double null, factor double null, predicts text"
    record = "reason text, made_by text, made_at instant, is_from_source bool, withdraws int null"
    create_table("overrides", f"id int, pipeline text, {scope}, {change}, {record}", "id")
    create_index("overrides", "pipeline", "last_day")
    op.add_column("output_cursors", sa.Column("override", sa.Integer(), nullable=False, server_default="0"))
