"""Commands that train, replay and move production."""

from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastgood.cli.call import Call, Name, Reason, day_option, output_file, progress

if TYPE_CHECKING:
    from lastgood.site import Site

app = typer.Typer()

MAX_VERSION = 2**31 - 1


@app.command()
def train(
    context: typer.Context,
    name: Name,
    day: Annotated[date | None, day_option("--date", "Learn from the days before this one. Default: today.")] = None,
) -> None:
    """Train a version, and promote it if it passes the gate."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood.alerts.delivery import delivering
    from lastgood.steps.retrain import retrain

    with delivering(site):
        halts = call.take_in(site, read_all=True)
        with progress(f"Training {name}") as advance:
            done = retrain(site, day or site.today, progress=advance)
    record = done.trained.record
    through = f", trained through {record.last_day}" if record.last_day else ""
    lines = [
        f"{name} version {record.version}: {record.holdout_text}{through}.",
        *done.trained.notes,
        *(f"  {'passed' if check.passed else 'FAILED'}  {check.sentence}" for check in done.checks),
        done.decision.reason,
    ]
    call.finish({**done.as_json(), "halts": halts}, "\n".join(lines))


@app.command()
def replay(
    context: typer.Context,
    name: Name,
    first: Annotated[date, day_option("--from", "The first day to forecast and score.")],
    last: Annotated[date, day_option("--to", "The last one.")],
    report: Annotated[
        Path | None, typer.Option("--report", "--out", metavar="FILE", help="Also write the report page.")
    ] = None,
) -> None:
    """Run the whole loop over history, changing nothing."""
    call = Call.of(context)
    site = call.site(name)
    report = report and output_file(report)
    from lastgood.replay import run, summary

    call.take_in(site)
    with progress(f"Replaying {name}") as advance:
        done = run.replay(site, first, last, advance)
    if report:
        from lastgood.report.page import render

        report.write_text(render(done.site), encoding="utf-8")
    figures = summary.summarise(done)
    call.finish(figures, summary.as_text(done, figures))


@app.command()
def rollback(
    context: typer.Context,
    name: Name,
    to: Annotated[
        int | None, typer.Option(metavar="V", min=1, max=MAX_VERSION, help="Default: the version that served before.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Put an earlier version back, and hold it there."""
    from lastgood.steps import operate

    _operate(Call.of(context), name, lambda site: operate.rollback(site, to, reason))


@app.command()
def resume(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """End a hold, so that the next retrain can go through."""
    from lastgood.steps import operate

    _operate(Call.of(context), name, lambda site: operate.resume(site, reason))


@app.command()
def promote(
    context: typer.Context,
    name: Name,
    version: Annotated[int, typer.Argument(metavar="V", min=1, max=MAX_VERSION)],
    reason: Reason = "",
) -> None:
    """Make a version production, whatever the gate said."""
    from lastgood.steps import operate

    _operate(Call.of(context), name, lambda site: operate.promote_by_hand(site, version, reason))


def _operate(call: Call, name: str, move: Callable[["Site"], str]) -> None:
    from lastgood.alerts.delivery import delivering
    from lastgood.status import status
    from lastgood.steps.aliases import reconcile_alias

    site = call.site(name)
    with delivering(site):
        sentence = move(site)
    call.finish({**status(site, reconcile_alias(site)).as_json(), "reason": sentence}, sentence)
