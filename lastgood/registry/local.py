"""MLflow's database in a home."""

import logging
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from lastgood.home import Home

PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare(home: Home) -> None:
    """Create the database, or make it follow a home that was moved, copied or restored somewhere else.

    MLflow keeps absolute paths and has no call that changes them, so a copy would read and write the original's files.
    """
    database, marker, here = home.state / "mlflow.db", home.state / "artifacts-path", str(home.artifacts)
    with FileLock(home.state / "mlflow.lock"):
        if not database.exists():
            _create(database, here)
        before = marker.read_text(encoding="utf-8") if marker.is_file() else None
        if before == here:
            return
        if before:
            _move_paths(database, before, here)
        draft = marker.with_suffix(".draft")
        draft.write_text(here, encoding="utf-8")
        draft.replace(marker)


def _create(database: Path, artifacts: str) -> None:
    """Built aside and then renamed: MLflow's migrations take seconds, and cannot go on from where they were stopped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=database.parent) as folder:
        draft = Path(folder) / database.name
        SqlAlchemyStore(f"sqlite:///{draft}", artifacts).engine.dispose()
        draft.replace(database)


def _move_paths(database: Path, before: str, here: str) -> None:
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1)"
                f" WHERE substr({column}, 1, length(:before)) = :before",
                {"here": here, "before": before},
            )
