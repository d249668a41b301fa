"""Makes backfills safe on Airflow's SQLite database. Every Airflow process of a home imports this.

Airflow creates each run of a backfill in a SAVEPOINT. Python's sqlite3 opens no transaction for that statement, so each
run would be committed alone. The scheduler then starts on the first runs, and SQLite refuses the next write of the
backfill, whose clean-up deletes runs that the scheduler holds. That kills the scheduler.
"""

from pathlib import Path

import sqlalchemy as sa

FILE_NAME = "airflow.db"
# A long backfill holds the write lock for longer than the five seconds that sqlite3 waits by default.
CONNECT_ARGS = {"timeout": 60}


@sa.event.listens_for(sa.Engine, "savepoint")
def _begin_before_savepoint(connection: sa.Connection, _name: str | None) -> None:
    """Take the write lock first, so that the savepoint is part of a transaction, as on any other database."""
    if connection.dialect.name != "sqlite" or Path(connection.engine.url.database or "").name != FILE_NAME:
        return
    driver = connection.connection.driver_connection
    if driver is not None and not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
