"""Commands for a pipeline's data."""

from dataclasses import asdict
from typing import Annotated

import typer

from lastgood.cli.call import Call, Name, progress
from lastgood.errors import UsageError

app = typer.Typer()


@app.command()
def ingest(
    context: typer.Context,
    name: Name,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last publish.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make the table anew, dropping rows that the source no longer holds.")
    ] = False,
) -> None:
    """Check and publish new or changed rows."""
    if undo and rebuild:
        raise UsageError("Give --undo or --rebuild, and not both.")
    call = Call.of(context)
    site = call.site(name)
    from lastgood.steps import ingest as step

    with progress(f"Ingesting {name}") as advance:
        done = step.undo(site) if undo else step.ingest(site, rebuild=rebuild, progress=advance)
    if undo:
        news = f"took back {done.changed:,} new or changed rows"
    else:
        news = f"published {done.changed:,} new or changed rows" if done.changed else "nothing new was published"
    warnings = [text if undo else f"Warning: {text}" for text in done.warnings]
    lines = [*done.halts, *warnings, f"{name}: {news}. The table has {done.rows:,} rows."]
    call.finish(asdict(done), "\n".join(lines), failed=bool(done.halts))
