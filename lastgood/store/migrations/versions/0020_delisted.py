"""Adds the rows that have left a day's list."""

from lastgood.store.migrations import create_table

revision = "20"
down_revision = "19"


def upgrade() -> None:
    create_table("delisted", "pipeline text, day date, row_keys json", "pipeline, day")
