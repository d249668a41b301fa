"""Adds the history of `model.decision`."""

from lastgood.store.migrations import create_table

revision = "17"
down_revision = "16"


def upgrade() -> None:
    create_table("decisions", "pipeline text, since date, rule json, among json null", "pipeline, since")
