"""Versions are known by their MLflow run."""

revision = "4"
down_revision = "3"


def upgrade() -> None:
    pass
