"""A database as `init`'s source. Its password never reaches the pipeline file."""

import os
import re
from pathlib import Path

from lastgood.errors import UsageError
from lastgood.pipeline.file import PLACEHOLDER, Pipeline, expand
from lastgood.pipeline.sections import Alerts, Gate
from lastgood.pipeline.source import Source
from lastgood.sources.database import table_names

SQLITE_FILES = (".db", ".sqlite", ".sqlite3")
_URL = r"(?!(s3|https?|s?ftp|gs|file)://)[\w+]+://"
_PASSWORD = r"(?i)://[^/@]*:.*@|[?&;][\w-]*(passw(or)?d|pwd|token|secret)[\w-]*="


def is_address(text: str) -> bool:
    return bool(PLACEHOLDER.fullmatch(text) or re.match(_URL, text))


def as_pipeline(source: Source) -> Pipeline:
    """A stand-in pipeline with that source, for the database reader, before there is a pipeline file."""
    return Pipeline("init", "init", source, (), None, Gate(), Alerts())


def only_table(root: Path, url: str) -> str:
    """The name of a SQLite file's only table. For any other database it raises, asking for --table or --query."""
    is_sqlite = expand(url).startswith("sqlite")
    names = table_names(root, as_pipeline(Source(url=url, query="select 1"))) if is_sqlite else []
    if len(names) != 1:
        choices = f" Its tables are {', '.join(names[:30])}." if names else ""
        raise UsageError(f"Which rows of the database? Give --table or --query.{choices}")
    return names[0]


def for_the_file(url: str, name: str) -> tuple[str, str | None]:
    """The database URL to write in pipeline `name`'s file, and any note for the user.

    A URL that holds a password is replaced by a `${VARIABLE}` placeholder.
    """
    if not re.search(_PASSWORD, PLACEHOLDER.sub("", url).replace(":@", "@")):
        return url, None
    if variable := next((key for key, value in sorted(os.environ.items()) if value == url and key != "_"), None):
        return f"${{{variable}}}", None
    variable = f"{name.upper().replace('-', '_')}_URL"
    return f"${{{variable}}}", f"The address holds a password, so it is not in the file. Set {variable} to it."
