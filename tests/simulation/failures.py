"""Makes the platform fail: MLflow's database stops answering, or a process is killed just before a write."""

import os
import signal
import sqlite3
import sys
import weakref

import sqlalchemy as sa

_engines = weakref.WeakSet()
unreachable = set()
"""The SQLite files that answer no statement."""


@sa.event.listens_for(sa.Engine, "engine_connect")
def _remember(connection):
    _engines.add(connection.engine)


@sa.event.listens_for(sa.Engine, "before_cursor_execute")
def _fail_if_unreachable(connection, *_):
    if connection.engine.url.database in unreachable:
        raise sqlite3.OperationalError("the database is down")


def close_connections():
    """None may be carried across a fork, or left open on a file that is copied or deleted."""
    for engine in list(_engines):
        engine.dispose()


def die_at(write):
    """This process gets SIGKILL as it is about to commit or rename a file for the nth time."""
    writes = 0

    def count(is_write):
        nonlocal writes
        writes += is_write
        if writes == write:
            os.kill(os.getpid(), signal.SIGKILL)

    def note(connection, cursor, statement, *_):
        if statement.lstrip().startswith(("INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP")):
            connection.info["wrote"] = True

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    sa.event.listen(sa.Engine, "commit", lambda connection: count(connection.info.pop("wrote", False)))
    sys.addaudithook(lambda event, _: event == "os.rename" and count(True))
