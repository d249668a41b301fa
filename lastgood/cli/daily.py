"""The commands of the daily run: `score` and `forecast`."""

from collections import Counter
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastgood import steps
from lastgood.cli.call import Call, Name, day_option
from lastgood.errors import LastgoodError
from lastgood.progress import progress

if TYPE_CHECKING:
    from lastgood.context import PipelineContext
    from lastgood.steps.aliases import Serving

app = typer.Typer()


@app.command()
def score(
    context: typer.Context,
    name: Name,
    day: Annotated[
        date | None, day_option("--date", "The day, week or month to score. Default: the last that is due.")
    ] = None,
    last: Annotated[date | None, day_option("--to", "Score each day up to this one, and send no message.")] = None,
) -> None:
    """Score a day, and forecast the next."""
    call = Call.of(context)
    ctx = call.ctx(name)
    run = steps.daily.run_of(ctx)
    run.periods(day, last)  # Refuses a wrong range before any work.
    with call.delivering(ctx):
        halts = call.take_in(ctx)
        serving = steps.aliases.resolve_production(ctx)
        with progress(f"Scoring {name}") as advance:
            days = steps.score.score(ctx, serving, run.periods(day, last), quiet=bool(last), progress=advance)
        missing = bool(steps.health.missing_source(ctx))
        if not days:
            issued = run.issue(serving, None)
            call.finish({**issued.as_json(), "halts": halts}, issued.sentence, failed=missing or not issued.version)
            return
        result: dict[str, Any] = {"days": [one.as_json() for one in days]} if last else days[0].as_json()
        if serving is None:
            call.finish({**result, "halts": halts}, days[0].note, failed=True)
        lines = [one.sentence for one in days]
        origin = ctx.calendar.origin_after(days[-1].day) if day else None
        coming, text = _issue_next(ctx, serving, origin, quiet=bool(last))
        if last:
            counts = Counter(one.status for one in days).most_common()
            lines.append(f"{len(days)} days: {', '.join(f'{count} {status}' for status, count in counts)}.")
        else:
            if [days[0].day] == run.periods():
                steps.health.watch(ctx)
            steps.health.heartbeat(ctx)
            result["responses"] = steps.respond.respond(ctx, ctx.calendar.due_day(days[0].day))
            text = "\n".join([text, *result["responses"]])
        failed = (
            "error" in coming or missing or (not last and days[0].status == "not_scored" and days[0].expected_rows > 0)
        )
        call.finish({**result, "forecast": coming, "halts": halts}, "\n".join([*lines, text]), failed=failed)


@app.command()
def forecast(
    context: typer.Context,
    name: Name,
    day: Annotated[date | None, day_option("--date", "The forecast's first day. Default: tomorrow.")] = None,
) -> None:
    """Issue a forecast from production."""
    call = Call.of(context)
    ctx = call.ctx(name)
    with call.delivering(ctx):
        halts = call.take_in(ctx)
        origin = day or ctx.calendar.next_origin(ctx.today)
        issued = steps.daily.run_of(ctx).issue(steps.aliases.resolve_production(ctx), origin)
    call.finish({**issued.as_json(), "halts": halts}, issued.sentence, failed=issued.version is None)


def _issue_next(
    ctx: "PipelineContext", serving: "Serving | None", origin: date | None, *, quiet: bool
) -> tuple[dict[str, Any], str]:
    """The scores are stored by now, and are printed whatever becomes of the forecast."""
    try:
        issued = steps.daily.run_of(ctx).issue(serving, origin, quiet=quiet)
    except LastgoodError as error:
        origin = origin or ctx.calendar.origin_on(ctx.today)
        return {"day": origin, "version": None, "error": str(error)}, f"{origin} could not be forecast. {error}"
    return issued.as_json(), issued.sentence
