"""Commands that score days and reach people."""

from collections import Counter
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lastgood.cli.call import Call, Name, Reason, day_option, output_file, progress
from lastgood.days import DAY
from lastgood.errors import LastgoodError, UsageError

if TYPE_CHECKING:
    from lastgood.site import Site
    from lastgood.steps.aliases import Serving
    from lastgood.steps.forecast import Issued

app = typer.Typer()


@app.command()
def score(
    context: typer.Context,
    name: Name,
    day: Annotated[date | None, day_option("--date", "The day to score. Default: yesterday.")] = None,
    last: Annotated[date | None, day_option("--to", "Score each day up to this one, and send no message.")] = None,
) -> None:
    """Score a day, and forecast the next."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood.alerts.delivery import delivering

    with delivering(site):
        if site.pipeline.settings.timed or day or last:
            _score_days(call, site, day, last)
        else:
            _label_rows(call, site)


@app.command()
def forecast(
    context: typer.Context,
    name: Name,
    day: Annotated[date | None, day_option("--date", "The day to forecast. Default: tomorrow.")] = None,
) -> None:
    """Issue a day's forecast from production."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood.alerts.delivery import delivering
    from lastgood.steps import forecast as step
    from lastgood.steps.aliases import resolve_production

    with delivering(site):
        halts = call.take_in(site)
        issued = step.forecast(site, resolve_production(site), day or site.today + DAY)
    call.finish({**_issued_json(issued), "halts": halts}, _issued_text(issued), failed=issued.version is None)


@app.command()
def ack(context: typer.Context, name: Name, reason: Reason = "") -> None:
    """Acknowledge open incidents and notices."""
    call = Call.of(context)
    site = call.site(name)
    from lastgood.alerts.announce import acknowledge
    from lastgood.steps import health

    health.watch(site)
    incidents, notices = acknowledge(site, reason)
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
    site = call.site(name)
    from lastgood.alerts import delivery

    if not site.pipeline.alerts.notify:
        raise LastgoodError(f"{name} has no channel. List Apprise URLs under `alerts.notify` in {site.pipeline.file}.")
    if test:
        failures = delivery.send_test(site)
        lines = [f"{label}: {failure or 'sent.'}" for label, failure in failures.items()]
        result = [{"channel": label, "sent": not failure, "failure": failure} for label, failure in failures.items()]
        call.finish({"channels": result}, "\n".join(lines), failed=any(failures.values()))
    else:
        delivery.deliver(site)
        stuck = delivery.undelivered(site)
        call.finish({"undelivered": stuck}, "\n".join(stuck) or "No message is waiting.", failed=bool(stuck))


@app.command()
def report(
    context: typer.Context,
    name: Name,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME-report.html, here.")] = None,
) -> None:
    """Write one HTML page on how the pipeline is doing."""
    call = Call.of(context)
    site = call.site(name)
    out = output_file(out or Path(f"{name}-report.html"))
    from lastgood.report.page import render

    out.write_text(render(site), encoding="utf-8")
    call.finish({"file": str(out.resolve())}, f"Wrote {out}.")


def _score_days(call: Call, site: "Site", day: date | None, last: date | None) -> None:
    from lastgood.alerts.delivery import heartbeat
    from lastgood.steps import health
    from lastgood.steps import score as step
    from lastgood.steps.aliases import no_production, resolve_production

    if last and not day:
        raise UsageError("--to needs --date, the first day of the range.")
    first = day or site.today - DAY
    step.check_days(site, first, last or first)
    halts = call.take_in(site)
    serving = resolve_production(site)
    with progress(f"Scoring {site.name}") as advance:
        days = step.score(site, serving, first, last or first, quiet=bool(last), progress=advance)
    result = {"days": [one.as_json() for one in days]} if last else days[0].as_json()
    if days[0].note == no_production(site):
        call.finish({**result, "halts": halts}, days[0].note, failed=True)
    lines = [one.sentence for one in days]
    if last:
        counts = Counter(one.status for one in days).most_common()
        lines.append(f"{len(days)} days: {', '.join(f'{count} {status}' for status, count in counts)}.")
    coming, text = _forecast_next(site, serving, days[-1].day + DAY, quiet=bool(last))
    if not last and first == site.today - DAY:
        health.watch(site)
    if not last:
        heartbeat(site)
    failed = "error" in coming or bool(health.missing_source(site)) or (not last and days[0].status == "not_scored")
    call.finish({**result, "forecast": coming, "halts": halts}, "\n".join([*lines, text]), failed=failed)


def _forecast_next(site: "Site", serving: "Serving | None", day: date, *, quiet: bool) -> tuple[dict[str, Any], str]:
    """The scores are stored by now, and are printed whatever becomes of the forecast."""
    from lastgood.steps import forecast as step

    try:
        issued = step.forecast(site, serving, day, quiet=quiet)
    except LastgoodError as error:
        return {"day": day, "version": None, "error": str(error)}, f"{day} could not be forecast. {error}"
    return _issued_json(issued), _issued_text(issued)


def _label_rows(call: Call, site: "Site") -> None:
    from lastgood.steps.aliases import resolve_production
    from lastgood.steps.forecast import label

    halts = call.take_in(site)
    done = label(site, resolve_production(site))
    where = f"`lastgood export {site.name} forecasts` lists them."
    text = f"Version {done.version} predicted {done.rows:,} rows that have no target. {where} " if done.version else ""
    call.finish({**asdict(done), "halts": halts}, f"{text}{done.note}".strip(), failed=done.version is None)


def _issued_json(issued: "Issued") -> dict[str, Any]:
    return {
        "day": issued.day,
        "version": issued.version,
        "rows": len(issued.forecast),
        "with_features": issued.version is not None and issued.with_features,
        "note": issued.note,
    }


def _issued_text(issued: "Issued") -> str:
    if issued.version is None:
        return issued.note
    blind = "" if issued.with_features else " It was made without some of the day's features, which have not come."
    rows = f"{len(issued.forecast):,} rows from version {issued.version}"
    return f"Forecast for {issued.day}: {rows}.{blind} {issued.note}".rstrip()
