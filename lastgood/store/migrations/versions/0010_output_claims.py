"""Adds the pipeline that writes each output's place."""

from lastgood.store.migrations import create_table

revision = "10"
down_revision = "9"


def upgrade() -> None:
    create_table("output_claims", "place text, pipeline text", "place")
