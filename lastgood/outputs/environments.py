"""Keeps an environment such as staging from writing where production does, whichever of them gets there first."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from lastgood.errors import LastgoodError, UsageError
from lastgood.home import Home
from lastgood.outputs.ownership import overlap, place_of
from lastgood.pipeline import layers
from lastgood.pipeline.file import Pipeline, expand
from lastgood.pipeline.load import pipeline_files
from lastgood.pipeline.sections import OutputSection, as_list

# Of Postgres, MySQL and SQL Server.
DEFAULT_PORT = re.compile(r":(5432|3306|1433)/")
SAME_VARIABLE = " A variable that both read counts as one place, whatever its value, so give each its own."


def refuse_production_output(home: Home, pipeline: Pipeline, section: OutputSection) -> None:
    """Raise if this home is not production, and the output's file or table is one that production writes to."""
    if not home.environment:
        return
    ours = _place(home, pipeline.qualified_name, section)
    for name, theirs in _production_places(home):
        if overlap(ours, theirs):
            raise LastgoodError(
                f"Production's {name} writes there, so {home.environment} may not. Give it a place of its own, or "
                f"none, in {pipeline.file}: `environments: {{{home.environment}: {{outputs: []}}}}`."
                + (SAME_VARIABLE if "${" in (section.path or section.url) else "")
            )


def _production_places(home: Home) -> Iterator[tuple[str, str]]:
    for name, files in pipeline_files(home).items():
        for entry in as_list(layers.unvalidated(home.production, files[0]).get("outputs") or []):
            # Only the place counts, so that a mistake in another key does not leave it unprotected.
            keys = {key: entry[key] for key in ("path", "url", "table") if isinstance(entry, dict) and key in entry}
            with suppress(ValidationError, UsageError):
                yield name, _place(home, name, OutputSection(**keys))


def _place(home: Home, name: str, section: OutputSection) -> str:
    """An output's destination in a form to compare: a resolved path, or a database and table without the login."""
    if section.path:
        return place_of(home, expand(section.path).replace("{name}", name))
    rest = expand(section.url).partition("?")[0].partition("://")[2]
    database = place_of(home, rest[1:]) if rest.startswith("/") else rest.rpartition("@")[2].lower()
    database = DEFAULT_PORT.sub("/", database)
    return f"{database} {section.table.lower().removeprefix('public.')}"
