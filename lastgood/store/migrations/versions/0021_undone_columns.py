"""Adds the predictions of the rows that an undo took back."""

from lastgood.store.migrations import create_table

revision = "21"
down_revision = "20"


def upgrade() -> None:
    create_table("undone_columns", "issue int, place int, content text", "issue, place")
