"""Commands that show how a pipeline does, and that deal with what needs a person."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastgood import steps
from lastgood.cli import lazy
from lastgood.cli.call import Call, Name, Reason, output_file
from lastgood.cli.fleet import no_pipelines, reason_of
from lastgood.errors import LastgoodError
from lastgood.export_tables import Table
from lastgood.progress import progress

if TYPE_CHECKING:
    from lastgood.status import Status

app = typer.Typer()


@app.command()
def status(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One pipeline. Default: a line for each.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Deliver waiting messages, and exit 1 if anything needs a person.")
    ] = False,
) -> None:
    """Show what serves, how it does, and what needs a person.

    JSON: for NAME, `production`, `held`, `challenger`, `comparison`, `days`, `state`, `needs_a_person`, `acknowledged`,
    `matches` and `tracking_uri`. Without NAME, `pipelines` and `broken`.
    """
    call = Call.of(context)
    if name:
        if check and name in (broken := lazy.load.load_all(call.home)[1]):
            lazy.broken_files.tell_of_broken_files(call.home, {name: broken[name]})
        found = _status(call, name, check)
        return call.finish(found.as_json(), str(found), failed=check and bool(found.needs_a_person))
    sound, broken = lazy.load.load_all(call.home)
    if check:
        lazy.broken_files.tell_of_broken_files(call.home, broken)
    each, unread = [], {}
    for pipeline in sound:
        try:
            each.append(_status(call, pipeline.name, check))
        except Exception as error:
            unread[pipeline.name] = reason_of(pipeline.name, error)
    each.sort(key=lambda one: one.rank)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    lines = [line[:width] for line in lazy.status.fleet_lines(each, broken | unread)]
    if len(lines) == len(each) == 1:  # A home's only pipeline need not be named.
        lines = [str(each[0])]
    return call.finish(
        {"pipelines": [one.as_json() for one in each], "broken": broken | unread},
        "\n".join(lines) or no_pipelines(call.home),
        failed=bool(unread) or (check and (bool(broken) or not each or any(one.needs_a_person for one in each))),
    )


def _status(call: Call, name: str, check: bool) -> "Status":
    ctx = call.ctx(name)
    if check:
        with call.delivering(ctx):
            steps.daily.health.watch(ctx)
    return lazy.status.status(ctx, steps.release.alias_state.read_state(ctx))


@app.command()
def history(context: typer.Context, name: Name) -> None:
    """Show the ledger: every move of production, oldest first.

    JSON: `moves`, `resumes` and `rejections`, each with `at`, `from`, `to`, `by` and `reason`.
    """
    call = Call.of(context)
    ctx = call.ctx(name)

    result: dict[str, list[dict[str, Any]]] = {"moves": [], "resumes": [], "rejections": []}
    lines = []
    for entry in steps.release.alias_state.read_state(ctx).ledger.entries:
        at = entry.moved_at.astimezone(ctx.pipeline.zone)
        move = {"from": entry.before and entry.before.version, "to": entry.after.version}
        facts = {"at": at, **move, "by": entry.moved_by, "reason": entry.reason, "kind": entry.kind, "held": entry.held}
        group = {"resume": "resumes", "reject": "rejections", "challenger": "rejections"}.get(entry.kind, "moves")
        result[group].append(facts)
        versions = "" if entry.kind == "resume" else f"{move['from'] or 'none'} -> {move['to']}"
        versions = str(move["to"]) if group == "rejections" else versions
        lines.append(f"{at:%Y-%m-%d %H:%M}  {entry.kind:<11}{versions:<11}{entry.moved_by}: {entry.reason}")
    call.finish(result, "\n".join(lines) or f"No version of {name} has served yet.")


@app.command()
def export(
    context: typer.Context,
    name: Name,
    table: Annotated[Table, typer.Argument(metavar="TABLE", help="One of the tables above.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv, .tsv, .parquet, .xlsx, .json or .jsonl file.")
    ] = None,
) -> None:
    """Write a table, in time order, as CSV or in a file's format.

    Without `--out`, the CSV goes to standard output. Times carry their offset. In CSV and TSV, text that a spreadsheet
    would run as a formula gets a leading `'`. The other formats hold it unchanged, as text.

    \b
    Table      A row is                              Its columns include
    data       a published row                       `time`, the source's columns, and `series` if several make it
    forecasts  a time and series, as last issued     `prediction`, `mean` and the rest: see docs/forecasts.md
    forecasts  with timed rows, a predicted row      `time`, the key, the outputs and `version`
    forecasts  without a time, a predicted row       its inputs, its latest outputs and `version`
    selected   a row to act on, from the last list   those of `forecasts`, by `rank`
    issues     a row of any issue                    `origin`, `lead`, `prediction`, `final`, `actual`, `version`
    accuracy   a series and lead                     `rows`, `mae`, `wape`, `bias`, `coverage`, `naive_mae`
    totals     a time and a sum of series            `level`, `series`, `mean`, `lower`, `upper`, `final`, `version`
    windows    a series or total, and a window       `window`, `start`, `end`, `mean`, any quantiles, `final`
    leads      a lead                                `mae`, `rows`, `coverage`
    scores     a period                              `version`, `metric`, `value`, `limit`, `status`, other metrics
    drift      a day and a feature of timed rows     `importance`, `distance`, `threshold`, `cause`
    incidents  an incident                           `opened`, `closed`, `cause`, `evidence`

    A forecast's rows also have `late`, `with_features`, `final` and `version`.

    JSON: the rows, under the table's name.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    if out:
        with progress(f"Exporting {name}") as advance:
            rows = lazy.export.write_file(lazy.export.pieces(ctx, table, advance), output_file(out))
        call.finish({"file": str(out), "rows": rows}, f"Wrote {rows:,} rows to {out}.")
    elif call.as_json:
        lazy.export.write_json_object(table, lazy.export.pieces(ctx, table), sys.stdout)
    else:
        lazy.export.write_csv(lazy.export.pieces(ctx, table), sys.stdout)


@app.command()
def ack(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """Acknowledge open incidents and notices.

    They then pass `status --check`, and are listed until they end. See docs/alerts.md.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    steps.daily.health.watch(ctx)
    incidents, notices = lazy.announce.acknowledge(ctx, reason)
    lines = [f"Acknowledged the incident of {incident.opened} ({incident.cause})." for incident in incidents]
    lines += [f"Acknowledged: {text}" for text in notices]
    result = {"incidents": [incident.as_json() for incident in incidents], "notices": notices}
    call.finish(result, "\n".join(lines) or f"{name} has nothing that waits to be acknowledged.")


@app.command()
def notify(
    context: typer.Context,
    name: Name,
    test: Annotated[bool, typer.Option("--test", help="Send a test message to each channel instead.")] = False,
) -> None:
    """Send the messages that wait, or a test message."""
    call = Call.of(context)
    ctx = call.ctx(name)
    if not ctx.pipeline.alerts.notify:
        raise LastgoodError(f"{name} has no channel. List Apprise URLs under `alerts.notify` in {ctx.pipeline.file}.")
    if test:
        failures = lazy.delivery.send_test(ctx)
        lines = [f"{label}: {failure or 'sent.'}" for label, failure in failures.items()]
        result = [{"channel": label, "sent": not failure, "failure": failure} for label, failure in failures.items()]
        call.finish({"channels": result}, "\n".join(lines), failed=any(failures.values()))
    else:
        lazy.delivery.deliver(ctx)
        stuck = lazy.delivery.undelivered(ctx)
        call.finish({"undelivered": stuck}, "\n".join(stuck) or "No message is waiting.", failed=bool(stuck))


@app.command()
def report(
    context: typer.Context,
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The file. Default: NAME-report.html.")] = None,
) -> None:
    """Write one HTML page on how the pipeline is doing.

    It holds the console's views, and needs no server. See docs/console.md.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    out = output_file(out or Path(f"{name}-report.html"))
    out.write_text(lazy.report.render(ctx), encoding="utf-8")
    call.finish({"file": str(out.resolve())}, f"Wrote {out}.")
