"""Adds the digest of each version's files."""

from lastgood.store.migrations import create_table

revision = "3"
down_revision = "2"


def upgrade() -> None:
    create_table("version_digests", "run_id text, digest text", key="run_id")
