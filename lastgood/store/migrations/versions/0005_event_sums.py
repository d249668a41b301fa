"""Adds the partial sums of each file of events."""

from lastgood.store.migrations import create_table

revision = "5"
down_revision = "4"


def upgrade() -> None:
    columns = (
        "pipeline text, number int, settings text, name text, origin text, position int, stamp text, "
        "digest text, is_listed bool, content bytes"
    )
    create_table("event_sums", columns, key="pipeline, number")
