"""Reads a database driver's error: its reason in words that are safe to show, and whether trying again may help."""

import re

import sqlalchemy as sa

from lastgood.redaction import MASK, without_secrets

# SQLSTATE classes: connection, deadlock, resources, lock not available, cancelled or shut down, and input or output.
PASSING_STATES = ("08", "40", "53", "55P03", "57", "58")
PASSING_IN_SQLITE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_PROTOCOL")
# MySQL's and MariaDB's: too many connections, shutdown, lock wait, deadlock, interrupted, and two time limits.
PASSING_IN_MYSQL = (1040, 1053, 1205, 1213, 1317, 1969, 3024)
# Postgres' drivers give no SQLSTATE for a connection that failed.
_WRONG_ADDRESS = re.compile(r'database ".*" does not exist|Unknown database|invalid (connection option|\w+ value)')


def reason_of(error: Exception) -> str:
    """The first line of the driver's own words, without SQLAlchemy's copy of the statement."""
    return without_secrets(str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip("."))


def reason_of_connecting(error: Exception, url: sa.URL) -> str:
    """The driver's reason for a failed connection, with the user, password and host masked."""
    reason = reason_of(error)
    for part in sorted(filter(None, [url.password, url.username, url.host]), key=len, reverse=True):
        reason = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", MASK, reason, flags=re.IGNORECASE)
    return reason


def is_wrong_address(error: Exception) -> bool:
    """Whether connecting failed on a mistake in the address, such as a database that the server does not have."""
    return bool(_WRONG_ADDRESS.search(str(error)))


def may_pass(error: sa.exc.StatementError) -> bool:
    """Whether the database error is transient, such as a lost connection or a deadlock, so that a retry may work."""
    cause = error.orig
    state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or ""
    return (
        getattr(error, "connection_invalidated", False)
        or state.startswith(PASSING_STATES)
        or getattr(cause, "sqlite_errorname", "").startswith(PASSING_IN_SQLITE)
        or any(code in PASSING_IN_MYSQL for code in getattr(cause, "args", ())[:1])
    )
