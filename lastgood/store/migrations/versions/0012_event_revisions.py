"""Adds what it takes to see that a log's file has grown, and to undo a reading of it."""

import sqlalchemy as sa
from alembic import op

revision = "12"
down_revision = "11"


def upgrade() -> None:
    op.add_column("event_sums", sa.Column("size", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("event_sums", sa.Column("revision", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("event_sums", sa.Column("state", sa.Text(), nullable=False, server_default=""))
    op.add_column("event_sums", sa.Column("replaced_in", sa.Integer()))
