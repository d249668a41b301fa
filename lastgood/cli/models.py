"""Commands that train, replay and move production."""

from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastgood import steps
from lastgood.cli import lazy
from lastgood.cli.call import Call, Name, Reason, day_option, output_file
from lastgood.cli.fleet import All, OptionalName, run_on
from lastgood.home import Home
from lastgood.progress import progress

if TYPE_CHECKING:
    from lastgood.context import PipelineContext

app = typer.Typer()

MAX_VERSION = 2**31 - 1


@app.command()
def train(
    context: typer.Context,
    name: OptionalName = None,
    every: All = False,
    day: Annotated[date | None, day_option("--date", "Learn from the days before this one. Default: today.")] = None,
) -> None:
    """Train a version, and promote it if it passes the gate.

    It takes in new data first, reports any halted delivery, and goes on from what is published. See docs/gate.md.

    JSON: `version`, `metric`, `holdout`, `holdout_mae`, `candidate`, `promoted`, `outcome`, `reason`, `checks`, `notes`
    and `halts`.
    """
    run_on(Call.of(context), name, every, partial(_train, day=day))


def _train(call: Call, name: str, day: date | None) -> None:
    ctx = call.ctx(name)
    with call.delivering(ctx):
        done = steps.train.retrain.RetrainJob(ctx, day or ctx.today, reporter=call.reporter).run()
    call.finish({**done.as_json(), "halts": done.halts}, f"{name} {done}")


@app.command("try")
def try_settings(
    context: typer.Context,
    name: OptionalName = None,
    every: All = False,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A change: model.params.alpha=3. Repeatable.")
    ] = None,
    trials: Annotated[
        list[str] | None,
        typer.Option(
            "--trial", metavar="KEY=VALUE[;...]", help="A trial of its own, where all --set make one. Repeatable."
        ),
    ] = None,
    base: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Compare the file with that in another checkout of the home.")
    ] = None,
    day: Annotated[date | None, day_option("--date", "Learn from the days before this one. Default: today.")] = None,
) -> None:
    """Compare changed settings with the file's, registering nothing.

    It takes in new data first, reports any halted delivery, and goes on from what is published. See
    docs/experiments.md.

    JSON: `best`, and `trials`, each with `name`, `holdout`, `difference` and `passes_gate`.
    """
    parsed = [lazy.load.parse_changes(changes or ()), *map(lazy.load.parse_trial, trials or ())]
    base_home = Home.find(base) if base else None
    run_on(Call.of(context), name, every, partial(_try, changes=parsed, day=day, base=base_home))


def _try(call: Call, name: str, changes: list[dict[str, Any]], day: date | None, base: Home | None) -> None:
    ctx = call.ctx(name)
    if base and not any(changes) and steps.train.trials.is_as_in(base, ctx):
        return call.finish({"trials": [], "best": None}, f"{name} is as in the base, so there is nothing to try.")
    steps.ingest.take_in(ctx, call.reporter)
    with progress(f"Trying {name}") as advance:
        done = steps.train.trials.try_settings(ctx, changes, day or ctx.today, advance, base)
    return call.finish(done.as_json(), str(done))


@app.command()
def replay(
    context: typer.Context,
    name: Name,
    first: Annotated[date, day_option("--from", "The first day to forecast and score.")],
    last: Annotated[date, day_option("--to", "The last day.")],
    report: Annotated[
        Path | None, typer.Option("--report", "--out", metavar="FILE", help="Also write the report page.")
    ] = None,
    rows: Annotated[
        Path | None, typer.Option("--rows", metavar="FILE", help="Also write the replay's table `issues`.")
    ] = None,
) -> None:
    """Backtest the whole loop over history, changing nothing.

    It takes in new data first, reports any halted delivery, and goes on from what is published.

    A replay starts from nothing, in memory, and covers at most 20 years. It touches no registry, record or channel. It
    trains before the first forecast, and then whenever `model.schedule` finds new targets, at most once a day. With
    `schedule: ingest`, those are the times of `source.schedule`. A retrain that starts by `source.ready_by` gives that
    day's predictions. Each day is the DAG's daily run.

    JSON: `mae`, `rows` and `coverage` count every scored row, incident days included, and `naive_mae` is the error of
    seasonal naive. Those are for each period's last forecast, and `by_lead` has every earlier one too. It also holds
    `days`, `retrains` and `incidents`.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    report = report and output_file(report)
    if rows := rows and output_file(rows):
        lazy.export.writer_for(rows)
    steps.ingest.take_in(ctx, call.reporter)
    with progress(f"Replaying {name}") as advance:
        done = lazy.replay.replay(ctx, first, last, advance, with_reasons=bool(rows))
    if report:
        report.write_text(lazy.report.render(done.ctx, replayed=(done.first, done.last)), encoding="utf-8")
    if rows:
        lazy.export.write_file(lazy.export.pieces(done.ctx, "issues"), rows)
    figures = lazy.replay.summarise(done)
    call.finish(figures, lazy.replay.as_text(done, figures))


@app.command()
def rollback(
    context: typer.Context,
    name: Name,
    to: Annotated[
        int | None, typer.Option(metavar="V", min=1, max=MAX_VERSION, help="The version. Default: the one before.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Put an earlier version back, and hold it there.

    See docs/on-call.md.

    JSON: as for `status`.
    """

    _operate(Call.of(context), name, lambda ctx: steps.release.operate.rollback(ctx, to, reason))


@app.command()
def resume(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """End a hold, so that the next retrain can go through.

    JSON: as for `status`.
    """

    _operate(Call.of(context), name, lambda ctx: steps.release.operate.resume(ctx, reason))


@app.command()
def promote(
    context: typer.Context,
    name: Name,
    version: Annotated[int, typer.Argument(metavar="V", min=1, max=MAX_VERSION, help="The version's number.")],
    reason: Reason = "",
) -> None:
    """Make a version production, whatever the gate said.

    JSON: as for `status`.
    """

    _operate(Call.of(context), name, lambda ctx: steps.release.operate.promote_by_hand(ctx, version, reason))


@app.command()
def approve(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """Make the waiting challenger production.

    JSON: as for `status`.
    """
    _operate(Call.of(context), name, lambda ctx: steps.release.operate.approve(ctx, reason))


@app.command()
def reject(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """Turn the waiting challenger down.

    JSON: as for `status`.
    """
    _operate(Call.of(context), name, lambda ctx: steps.release.operate.reject(ctx, reason))


@app.command()
def adopt(
    context: typer.Context,
    name: Name,
    uri: Annotated[
        str | None, typer.Argument(metavar="URI", help="The version: 3, models:/NAME@champion. Default: production.")
    ] = None,
    last: Annotated[
        date | None, day_option("--trained-through", "The last day that it learned. Default: before it was logged.")
    ] = None,
    output: Annotated[str, typer.Option(metavar="COLUMN", help="The column of its answer to read.")] = "",
    classes: Annotated[str, typer.Option(metavar="A,B", help="The classes that its codes stand for, in order.")] = "",
    reason: Reason = "",
) -> None:
    """Take over a registered model, and serve a version that was trained elsewhere.

    See docs/adopt.md and, for a model that another store made, docs/registry.md#who-owns-a-registered-model.

    JSON: as for `status`.
    """
    call = Call.of(context)
    columns, names = ([one.strip() for one in text.split(",") if one.strip()] for text in (output, classes))

    def take_over(ctx: "PipelineContext") -> str:
        return steps.train.adopt.adopt(
            ctx, reason, uri, trained_through=last, output=columns, classes=names, reporter=call.reporter
        )

    _operate(call, name, take_over)


def _operate(call: Call, name: str, move: Callable[["PipelineContext"], str]) -> None:
    ctx = call.ctx(name)
    with call.delivering(ctx):
        sentence = move(ctx)
    found = lazy.status.status(ctx, steps.release.alias_state.read_state(ctx))
    call.finish({**found.as_json(), "reason": sentence}, sentence)
