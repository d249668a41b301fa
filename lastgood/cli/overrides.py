"""The command `override`: records, lists and withdraws changes to a forecast."""

from typing import Annotated

import typer

from lastgood import steps
from lastgood.cli.call import Call, Name, Reason, option
from lastgood.errors import UsageError

app = typer.Typer()


@app.command()
def override(
    context: typer.Context,
    name: Name,
    series: Annotated[
        list[str] | None, option("--series", "S", "A series, or COLUMN=VALUE, repeatable, for a group. Default: all.")
    ] = None,
    first: Annotated[str | None, option("--from", "DATE", "The first day, or time.")] = None,
    last: Annotated[str | None, option("--to", "DATE", "The last, which is included. Default: the first.")] = None,
    value: Annotated[float | None, option("--value", "V", "The total for each period, or for each time.")] = None,
    factor: Annotated[float | None, option("--factor", "F", "Multiplies the forecast: 1.2 is 20% more.")] = None,
    reason: Reason = "",
    by: Annotated[str, option("--by", "WHO", "Whose decision it is. Default: your login.")] = "",
    withdraw: Annotated[int | None, option("--withdraw", "ID", "Withdraw the override with this id.")] = None,
    lists: Annotated[bool, typer.Option("--list", help="List the overrides. This is the default.")] = False,
) -> None:
    """Override a forecast, or list or withdraw overrides.

    A new override needs `--from`, `--reason`, and `--value` or `--factor`. See docs/overrides.md.

    JSON: `id`, `state`, `series`, `from`, `to`, `value`, `factor`, `reason`, `by` and `at`. A list has `overrides` and
    `problem`.
    """
    records = any(one is not None for one in (series, first, last, value, factor))
    if records + lists + (withdraw is not None) > 1:
        raise UsageError("Give --list, --withdraw or a new override, and only one of them.")
    call = Call.of(context)
    ctx, record = call.ctx(name), steps.overrides.record
    with call.delivering(ctx):
        # First, so that this command is the last word.
        problem = steps.overrides.source.synchronise(ctx)
        if withdraw is not None:
            outcome = record.withdraw(ctx, withdraw, reason, by)
        elif records:
            outcome = record.record(ctx, series, first or "", last, value=value, factor=factor, reason=reason, by=by)
        else:
            every = record.history(ctx)
            lines = [
                f"{one.override.id}  {one.state}  {one.sentence}  ({one.override.made_by}, "
                f"{one.override.made_at.astimezone(ctx.pipeline.zone):%Y-%m-%d %H:%M}: {one.override.reason})"
                for one in every
            ]
            result = {"overrides": [one.as_json() for one in every], "problem": problem or None}
            return call.finish(result, "\n".join(lines) or f"{name} has no overrides.")
    return call.finish(outcome.as_json(), outcome.sentence)
