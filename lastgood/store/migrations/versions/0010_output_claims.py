"""Adds the pipeline that writes each output's place, and the files that outputs have written."""

from lastgood.store.migrations import create_table

revision = "10"
down_revision = "9"


def upgrade() -> None:
    create_table("output_claims", "place text, pipeline text", "place")
    create_table("output_files", "place text", "place")
