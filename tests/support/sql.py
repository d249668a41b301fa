"""Makes SQLAlchemy and SQLite cheaper in a process that opens thousands of databases. Every statement still runs."""

import sqlite3

import sqlalchemy as sa

MAX_STATEMENTS = 5000


class CompiledStatements(dict):
    """SQLAlchemy's keys begin with the dialect object, of which each engine has its own. Its class will do."""

    def get(self, key):
        return super().get((type(key[0]), *key[1:]))

    def __setitem__(self, key, compiled):
        if len(self) > MAX_STATEMENTS:
            self.clear()
        super().__setitem__((type(key[0]), *key[1:]), compiled)


_compiled = CompiledStatements()


@sa.event.listens_for(sa.Engine, "engine_connect")
def _compile_each_statement_once(connection):
    connection.execution_options(compiled_cache=_compiled)


@sa.event.listens_for(sa.Engine, "connect")
def _do_not_wait_for_the_disk(connection, _record):
    """As with `fsync=off` in the tests' Postgres, only a power cut could tell the difference."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous=OFF")
