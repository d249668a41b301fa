"""Adds to each version who asked for its retrain."""

import sqlalchemy as sa
from alembic import op

revision = "18"
down_revision = "17"


def upgrade() -> None:
    op.add_column("versions", sa.Column("requested_by", sa.Text()))
