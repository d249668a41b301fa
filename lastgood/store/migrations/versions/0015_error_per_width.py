"""Adds to each version the ratio of its holdout's error to its intervals' width, which scales the daily limit."""

import sqlalchemy as sa
from alembic import op

revision = "15"
down_revision = "14"


def upgrade() -> None:
    op.add_column("versions", sa.Column("error_per_width", sa.Double()))
