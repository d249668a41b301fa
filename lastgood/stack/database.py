"""Makes Airflow safe on its SQLite database, which has one writer. Every Airflow process of a home imports this."""

import asyncio
from pathlib import Path

import sqlalchemy as sa
from starlette.types import ASGIApp, Receive, Scope, Send

FILE_NAME = "airflow.db"
# A long backfill holds the write lock for longer than the five seconds that sqlite3 waits by default.
CONNECT_ARGS = {"timeout": 60}


@sa.event.listens_for(sa.Engine, "savepoint")
def _begin_before_savepoint(connection: sa.Connection, _name: str | None) -> None:
    """Take the write lock first, so that the savepoint is part of a transaction, as on any other database.

    Airflow creates each run of a backfill in a SAVEPOINT. Python's sqlite3 opens no transaction for that statement, so
    each run would be committed alone. The scheduler then starts on the first runs, and SQLite refuses the next write of
    the backfill, whose clean-up deletes runs that the scheduler holds. That kills the scheduler.
    """
    if connection.dialect.name != "sqlite" or Path(connection.engine.url.database or "").name != FILE_NAME:
        return
    driver = connection.connection.driver_connection
    if driver is not None and not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


class OneWriteAtATime:
    """ASGI middleware that makes the requests which write take turns.

    Airflow commits its audit log on the event loop. If another request holds SQLite's write lock at that moment, that
    one needs the loop to finish, and the whole API server is deadlocked until the busy timeout.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_change = scope["type"] == "http" and scope["method"] != "GET"
        # Not the console's own forms, which call the API while they are being answered.
        if is_change and scope["path"].startswith(("/api/v2/", "/execution/")):
            async with self._turn:
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)
