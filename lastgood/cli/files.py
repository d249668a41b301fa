"""Commands for those who edit pipeline files: `validate` and `schema`."""

from typing import Annotated

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call
from lastgood.cli.fleet import All, OptionalName, no_pipelines, reason_of
from lastgood.errors import UsageError
from lastgood.progress import progress

app = typer.Typer()


@app.command()
def validate(
    context: typer.Context,
    name: OptionalName = None,
    every: All = False,
    no_data: Annotated[bool, typer.Option("--no-data", help="Read no source, and so check no column.")] = False,
) -> None:
    """Check pipeline files, their columns and their code, writing nothing.

    It exits 2 on a mistake. See docs/environments.md.

    JSON: `errors`, `warnings` and `failed`.
    """
    call = Call.of(context)
    if name and every:
        raise UsageError("Name one pipeline, or give --all.")
    names = [name] if name else list(lazy.load.pipeline_files(call.home))
    errors, warnings, failed = [] if names else [no_pipelines(call.home)], list[str](), []
    for one in names:
        try:
            with progress(f"Validating {one}") as advance:
                found = lazy.validate.validate(call.home, one, with_data=not no_data, progress=advance)
        except (Exception, SystemExit) as error:
            found = lazy.validate.ValidationReport([f"{one} could not be checked. {reason_of(one, error)}"])
        lines = [f"{'FAILED' if found.errors else 'ok':<8}{one}", *(f"  {text}" for text in found.errors)]
        call.say("\n".join([*lines, *(f"  Warning: {text}" for text in found.warnings)]))
        errors += found.errors
        warnings += found.warnings
        failed += [one] if found.errors else []
    text = (
        f"Mistakes in {len(failed)} of {len(names)} pipelines."
        if failed
        else "".join(errors) or "No mistake was found."
    )
    result = {"errors": list(dict.fromkeys(errors)), "warnings": warnings, "pipelines": names, "failed": failed}
    call.finish(result, text)
    if errors:
        raise typer.Exit(2)


@app.command()
def schema() -> None:
    """Print the pipeline file's JSON Schema, for an editor."""
    print(lazy.schema.schema_text())
