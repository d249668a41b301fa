"""DuckDB, as checks and transforms get it: with the tables that they are given, and no files, network or extensions."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import duckdb


def connect(timezone: str) -> "duckdb.DuckDBPyConnection":
    import duckdb

    off = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_access")
    connection = duckdb.connect(config=dict.fromkeys(off, False) | {"threads": 1})
    connection.execute("SET python_enable_replacements = false")
    connection.execute("SET TimeZone = ?", [timezone])
    return connection


def reason(error: Exception) -> str:
    """DuckDB's message without its excerpt of the statement."""
    return " ".join(str(error).split("\n\n")[0].split("\nLINE ")[0].split())
