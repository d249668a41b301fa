"""The commands of the daily run: `score` and `forecast`."""

from collections import Counter
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from lastgood import steps
from lastgood.cli.call import Call, Name, day_option
from lastgood.cli.fleet import All, OptionalName, run_on
from lastgood.cli.start_up import import_recipe

if TYPE_CHECKING:
    from lastgood.steps.daily.job import DailyJob

app = typer.Typer()


@app.command()
def score(
    context: typer.Context,
    name: OptionalName = None,
    every: All = False,
    day: Annotated[
        date | None, day_option("--date", "The day, week or month to score. Default: the last that is due.")
    ] = None,
    last: Annotated[date | None, day_option("--to", "Score each day up to this one, and send no message.")] = None,
) -> None:
    """Score a period, and issue the predictions that come next.

    It is the whole daily run, with `alerts.on_incident` and the heartbeat. It takes in new data first, reports any
    halted delivery, and goes on from what is published. It exits 1 if the source is gone, if it cannot predict, or if a
    single day lacks too many of its targets. See docs/alerts.md.

    JSON: `day`, `version`, `mae`, `limit`, `status` and `halts`. For a range, `days` holds each period.
    """
    run_on(Call.of(context), name, every, partial(_score, day=day, last=last))


def _score(call: Call, name: str, day: date | None, last: date | None) -> None:
    ctx = call.ctx(name)
    import_recipe(ctx.pipeline)
    job = steps.daily.job.DailyJob(ctx, day, last, is_backfill=bool(last), reporter=call.reporter)
    with call.delivering(ctx):
        job.run()
    report_daily_run(call, job)


def report_daily_run(call: Call, job: "DailyJob") -> None:
    """Print the scores and predictions of a finished daily run, and exit 1 if a part of it failed."""
    ctx, last = job.ctx, job.last
    days, failed = job.scores, bool(steps.daily.health.missing_source(ctx))
    if not days:
        result = {**job.issued.as_json(), "halts": job.halts}
        return call.finish(result, job.issued.sentence, failed=failed or not job.issued.version)
    result = {"days": [one.as_json() for one in days]} if last else days[0].as_json()
    if job.serving is None:
        return call.finish({**result, "halts": job.halts}, days[0].note, failed=True)
    lines = [one.sentence for one in (*job.earlier_incidents(), *days)]
    if last:
        counts = Counter(one.status for one in days).most_common()
        lines.append(f"{len(days)} days: {', '.join(f'{count} {status}' for status, count in counts)}.")
    else:
        result["responses"] = job.responses
        failed |= days[0].status == "not_scored" and days[0].expected_rows > 0
    if job.issue_failure:
        origin = job.origin or ctx.calendar.origin_on(ctx.today)
        result["forecast"] = {"day": origin, "version": None, "error": str(job.issue_failure)}
        lines.append(f"{origin} could not be forecast. {job.issue_failure}")
    else:
        result["forecast"] = job.issued.as_json()
        lines += [job.issued.sentence, *job.responses]
    return call.finish({**result, "halts": job.halts}, "\n".join(lines), failed=failed or bool(job.issue_failure))


@app.command()
def forecast(
    context: typer.Context,
    name: Name,
    day: Annotated[date | None, day_option("--date", "The forecast's first day. Default: tomorrow.")] = None,
) -> None:
    """Issue a forecast from production, over the whole horizon.

    It takes in new data first, reports any halted delivery, and goes on from what is published. It exits 1 if the day
    is out of reach. See docs/forecasts.md.

    JSON: `day`, `version`, `rows`, `late` and `halts`.
    """
    call = Call.of(context)
    ctx = call.ctx(name)
    import_recipe(ctx.pipeline)
    job = steps.daily.job.DailyJob(ctx, origin=day, reporter=call.reporter)
    with call.delivering(ctx):
        issued = job.forecast()
    call.finish({**issued.as_json(), "halts": job.halts}, issued.sentence, failed=issued.version is None)
