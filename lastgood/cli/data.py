"""Commands for a pipeline's data."""

import sys
from dataclasses import asdict
from typing import Annotated, Any, Literal

import typer

from lastgood import steps
from lastgood.cli import lazy
from lastgood.cli.call import Call, Name
from lastgood.errors import UsageError
from lastgood.init.choice import Choice
from lastgood.progress import progress

app = typer.Typer()


def _text(help: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def _names(typed: list[str] | None) -> list[str] | None:
    return None if typed is None else [name.strip() for text in typed for name in text.split(",") if name.strip()]


def _ask(choice: Choice) -> str:
    answers = {str(number): answer for number, answer in enumerate(choice.answers, 1)}
    typer.echo("\n".join([choice.question, *(f"  {number}  {answer}" for number, answer in answers.items())]))
    while (typed := typer.prompt("Number", default="1" if choice.has_default else None)) not in answers:
        typer.echo(f"Type a number from 1 to {len(answers)}.")
    return answers[typed]


@app.command()
def init(
    context: typer.Context,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A file, folder, glob, s3://bucket/prefix or database address.")
    ],
    # Named, since Typer 0.27 would take the metavar's spelling, --NAME.
    name: Annotated[
        str | None, typer.Option("--name", help="The pipeline's name. Default: the file's.", metavar="NAME")
    ] = None,
    target: Annotated[str | None, _text("What to predict.")] = None,
    time: Annotated[list[str] | None, _text("The column with the time, or several: date,hour.")] = None,
    no_time: Annotated[bool, typer.Option("--no-time", help="Predict each row by itself, and not over time.")] = False,
    time_format: Annotated[str | None, _text("For dates that read two ways: '%d/%m/%Y %H'.", "FORMAT")] = None,
    time_marks: Annotated[
        Literal["start", "end", "period"] | None,
        typer.Option(help="Which part of a step the times name. Default: by the data."),
    ] = None,
    timezone: Annotated[str | None, _text("Where your days begin, such as Europe/Paris. Default: UTC.", "ZONE")] = None,
    series: Annotated[list[str] | None, _text("The columns that tell series apart: store,item.")] = None,
    horizon: Annotated[str | None, _text("How much each forecast covers: 28d, 13w, 12mo.", "SPAN")] = None,
    key: Annotated[list[str] | None, _text("The columns that identify a row that is predicted by itself.")] = None,
    features: Annotated[list[str] | None, _text("The columns to learn from: a,b,c.")] = None,
    task: Annotated[
        Literal["regression", "classification"] | None, typer.Option(help="Amounts or classes. Default: by the target.")
    ] = None,
    absent: Annotated[
        Literal["zero", "unknown"] | None, typer.Option(help="What a time with no row is. Default: by the data.")
    ] = None,
    label_due: Annotated[str | None, _text("The date when each label is final, or none. Default: by the data.")] = None,
    decimal: Annotated[str | None, _text("For numbers that read two ways: . or ,", "MARK")] = None,
    encoding: Annotated[str | None, _text("For text in neither Unicode nor Windows-1252.", "NAME")] = None,
    sheet: Annotated[str | None, _text("The workbook's sheet.", "NAME")] = None,
    missing: Annotated[
        list[str] | None, _text("Codes for an empty number, in place of those found: -999,n/e.", "CODE")
    ] = None,
    table: Annotated[str | None, _text("The database's table.", "NAME")] = None,
    query: Annotated[str | None, _text("A SELECT, in place of --table.", "SQL")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a pipeline file of that name.")] = False,
) -> None:
    """Write a pipeline file for your data.

    It tries its proposal on the whole source first. To change a proposal, give an option and `--force`. See
    docs/init.md.
    """
    if no_time and (time or series or time_format or time_marks):
        raise UsageError("--no-time goes with none of --time, --time-format, --time-marks and --series.")
    call = Call.of(context)
    flags = {"time": _names(time), "time_format": time_format, "timezone": timezone, "series": _names(series)}
    flags |= {"key": _names(key), "decimal": decimal, "encoding": encoding, "sheet": sheet}
    flags |= {"missing": _names(missing), "table": table, "query": query, "absent": absent, "label_due": label_due}
    given = {flag: value for flag, value in flags.items() if value}
    wishes = lazy.propose.InitOptions(
        target, _names(features), task, timed=not no_time, horizon=horizon, time_marks=time_marks
    )
    has_person = sys.stdin.isatty() and sys.stdout.isatty() and not call.as_json
    name, proposal = lazy.write.write_pipeline(
        call.home, file, name, given, wishes, force, _ask if has_person else None
    )
    command = lazy.write.next_command(call.home, name)
    result = {"name": name, "file": f"pipelines/{name}.yaml", **asdict(proposal), "next": command}
    call.finish(result, "\n".join([*lazy.write.summary(name, proposal, timezone), f"Next: {command}"]))


@app.command()
def ingest(
    context: typer.Context,
    name: Name,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last publish.")] = False,
    redo: Annotated[bool, typer.Option("--redo", help="Publish again what the last --undo took back.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Make the table anew, dropping rows that the source no longer holds.")
    ] = False,
) -> None:
    """Check and publish new or changed rows.

    It exits 1 on a halt. If it published nothing, `--undo` then refuses once. For a log of events, `--redo` also takes
    in what is new. See docs/sources.md.

    JSON: `rows`, `changed`, `replaced`, `warnings`, `halts`, `joins` and `matches`.
    """
    if undo + redo + rebuild > 1:
        raise UsageError("Give only one of --undo, --redo and --rebuild.")
    call = Call.of(context)
    ctx = call.ctx(name)
    with call.delivering(ctx), progress(f"Ingesting {name}") as advance:
        if undo or redo:
            done = steps.ingest.undo(ctx) if undo else steps.ingest.redo(ctx)
        else:
            done = steps.ingest.ingest(ctx, rebuild=rebuild, progress=advance)
    counts = [f"{done.changed:,} new or changed rows"] if done.changed or (undo and not done.joins) else []
    counts += [f"{rows:,} new or changed rows of the join {join}" for join, rows in done.joins.items()]
    news = f"{'took back' if undo else 'published'} {', and '.join(counts)}" if counts else "nothing new was published"
    warnings = [text if undo else f"Warning: {text}" for text in done.warnings]
    matches = [f"{name}: {match['text']}." for match in done.matches]
    lines = [*done.halts, *warnings, *matches, f"{name}: {news}. The table has {done.rows:,} rows."]
    if (undo or redo or done.replaced) and ctx.pipeline.makes_forecasts:
        lines.append(f"Forecasts that were issued stand until the next daily run, or `lastgood score {name}`.")
    call.finish(asdict(done), "\n".join(lines), failed=bool(done.halts))
