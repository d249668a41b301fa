"""Times in `data_NAME` on SQLite carry their offset."""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    pass
