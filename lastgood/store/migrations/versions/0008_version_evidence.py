"""Adds the holdout and the row sample of each version. Earlier versions keep theirs in the registry."""

from lastgood.store.migrations import create_table

revision = "8"
down_revision = "7"


def upgrade() -> None:
    create_table("version_evidence", "run_id text, kind text, content bytes", key="run_id, kind")
