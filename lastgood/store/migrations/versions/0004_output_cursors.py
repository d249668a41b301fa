"""Adds the cursors of outputs."""

from lastgood.store.migrations import create_table

revision = "4"
down_revision = "3"


def upgrade() -> None:
    create_table("output_cursors", "pipeline text, output text, position int, written_at instant", "pipeline, output")
