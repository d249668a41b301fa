"""Adds the gate's checks to each version, and the time at which it was trained."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("versions", sa.Column("checks", sa.JSON()))
    op.add_column("versions", sa.Column("trained_at", sa.DateTime(timezone=True)))
