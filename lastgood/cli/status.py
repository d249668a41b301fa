"""Commands that show how a pipeline does."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from lastgood.cli.call import Call, Name, output_file, progress

app = typer.Typer()


@app.command()
def status(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="One pipeline. Default: all.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Deliver waiting messages, and exit 1 if anything needs a person.")
    ] = False,
) -> None:
    """Show what serves, how it does, and what needs a person."""
    from lastgood.pipeline.load import load_all

    call = Call.of(context)
    if name:
        if check and name in (broken := load_all(call.home)[1]):
            _tell_of_broken(call, {name: broken[name]})
        result, text = _status(call, name, check)
        return call.finish(result, text, failed=check and bool(result["needs_a_person"]))
    sound, broken = load_all(call.home)
    if check and broken:
        _tell_of_broken(call, broken)
    each = [_status(call, pipeline.name, check) for pipeline in sound]
    texts = [text for _, text in each] + [f"{name} is broken and does not run\n  {why}" for name, why in broken.items()]
    return call.finish(
        {"pipelines": [result for result, _ in each], "broken": broken},
        "\n\n".join(texts) or f"There is no pipeline in {call.home.pipelines}. `lastgood init FILE` writes one.",
        failed=check and (bool(broken) or not each or any(result["needs_a_person"] for result, _ in each)),
    )


def _tell_of_broken(call: Call, broken: dict[str, str]) -> None:
    from lastgood.alerts.broken_files import tell_of_broken_files

    tell_of_broken_files(call.home, broken)


def _status(call: Call, name: str, check: bool) -> tuple[dict[str, Any], str]:
    site = call.site(name)
    from lastgood import status as statuses
    from lastgood.alerts.delivery import delivering
    from lastgood.steps import aliases, health

    state = aliases.reconcile_alias(site)
    if check:
        with delivering(site):
            health.watch(site)
    found = statuses.status(site, state)
    return found.as_json(), found.as_text()


@app.command()
def history(context: typer.Context, name: Name) -> None:
    """Show the ledger: every move of production, oldest first."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood.steps.aliases import reconcile_alias

    result: dict[str, list[dict[str, Any]]] = {"moves": [], "resumes": []}
    lines = []
    for entry in reconcile_alias(site).ledger.entries:
        at = entry.moved_at.astimezone(site.pipeline.zone)
        move = {"from": entry.before and entry.before.version, "to": entry.after.version}
        facts = {"at": at, **move, "by": entry.moved_by, "reason": entry.reason, "kind": entry.kind, "held": entry.held}
        result["resumes" if entry.kind == "resume" else "moves"].append(facts)
        versions = "" if entry.kind == "resume" else f"{move['from'] or 'none'} -> {move['to']}"
        lines.append(f"{at:%Y-%m-%d %H:%M}  {entry.kind:<9}{versions:<11}{entry.moved_by}: {entry.reason}")
    call.finish(result, "\n".join(lines) or f"No version of {name} has served yet.")


@app.command()
def export(
    context: typer.Context,
    name: Name,
    table: Annotated[Literal["data", "forecasts", "scores", "incidents"], typer.Argument()],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet, .xlsx, .json or .jsonl file.")
    ] = None,
) -> None:
    """Write a table, in time order, as CSV or in a file's format."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood import export as exports

    if out:
        with progress(f"Exporting {name}") as advance:
            rows = exports.write_file(exports.pieces(site, table, advance), output_file(out))
        call.finish({"file": str(out), "rows": rows}, f"Wrote {rows:,} rows to {out}.")
    elif call.as_json:
        exports.write_json_object(table, exports.pieces(site, table), sys.stdout)
    else:
        exports.write_csv(exports.pieces(site, table), sys.stdout)
