"""MLflow's database in a home."""

import logging
import sqlite3
from contextlib import closing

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
    marker, here = home.state / "artifacts-path", str(home.artifacts)
    with FileLock(home.state / "mlflow.lock"):
        before = marker.read_text(encoding="utf-8") if marker.is_file() else None
        if before == here:
            return
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        SqlAlchemyStore(home.local_tracking_uri, here)
        with closing(sqlite3.connect(home.state / "mlflow.db", timeout=60)) as database, database:
            for table, column in PATH_COLUMNS if before else ():
                database.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1)"
                    f" WHERE substr({column}, 1, length(:before)) = :before",
                    {"here": here, "before": before},
                )
        draft = marker.with_suffix(".draft")
        draft.write_text(here, encoding="utf-8")
        draft.replace(marker)
