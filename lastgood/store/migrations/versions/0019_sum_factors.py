"""Adds to each version the factors that calibrate its sums over series and over time."""

import sqlalchemy as sa
from alembic import op

revision = "19"
down_revision = "18"


def upgrade() -> None:
    op.add_column("versions", sa.Column("sum_factors", sa.JSON()))
