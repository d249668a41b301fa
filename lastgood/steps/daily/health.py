"""Health checks for work that should have happened and did not, which no failing step would report."""

import logging
import os
from datetime import datetime, timedelta
from fnmatch import fnmatch
from pathlib import Path

from croniter import croniter

from lastgood.alerts import notices
from lastgood.alerts.delivery import delivering
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import Home
from lastgood.pipeline.file import Pipeline, expand
from lastgood.sources.delivery import Listing
from lastgood.sources.listing import list_path
from lastgood.steps.daily.runs import run_of
from lastgood.steps.versions import mismatch_text
from lastgood.store.data.deliveries import load_records
from lastgood.store.monitoring import scores
from lastgood.store.versions import ledger, version_records
from lastgood.store.versions.version_records import ADOPTED, VersionRecord
from lastgood_core.calendar import DAY

# Covers a run's retries and a busy scheduler.
GRACE = timedelta(hours=2)
MISSED_RETRAINS = 2
HEARTBEAT_SECONDS = 10
KINDS = ("source_missing", "settings_changed", "stale_production", "overdue_run", "broken_file")
log = logging.getLogger(__name__)


def watch(ctx: PipelineContext) -> None:
    """Run the health checks, send one notice for each fault found, and end the notices of faults that are gone."""
    notices.synchronise(ctx, KINDS, faults(ctx))


def heartbeat(ctx: PipelineContext) -> None:
    """Call `alerts.heartbeat`, so that whoever listens there notices when the daily runs stop."""
    if not ctx.pipeline.alerts.heartbeat:
        return
    import requests

    try:
        requests.get(expand(ctx.pipeline.alerts.heartbeat), timeout=HEARTBEAT_SECONDS, stream=True).raise_for_status()
    except UsageError as error:
        log.warning("%s: no heartbeat was sent. %s", ctx.name, error)
    except (requests.RequestException, ValueError) as error:
        # The error's own text holds the URL.
        log.warning("%s: the call to `alerts.heartbeat` failed (%s).", ctx.name, type(error).__name__)


def faults(ctx: PipelineContext) -> dict[str, tuple[str, str]]:
    """Run the health checks, and return each fault's notice key and message, by kind."""
    book = ledger.read(ctx.store, ctx.name)
    record = version_records.get(ctx.store, ctx.name, book.current) if book.current and ctx.pipeline.model else None
    found = {
        "source_missing": _source_missing(ctx),
        "settings_changed": _settings_changed(ctx, record),
        "stale_production": _stale_production(ctx, record),
        "overdue_run": _overdue_run(ctx, book),
    }
    return {kind: fault for kind, fault in found.items() if fault}


def tell_of_broken_file(home: Home, pipeline: Pipeline, problem: str) -> None:
    """Send a notice that the pipeline file is invalid, once for each edit of the file.

    `pipeline` is a stand-in that needs only its name, its file and its alert channels.
    """
    with delivering(ctx := PipelineContext.open(home, pipeline)):
        text = f"{problem} Until the file is mended, {ctx.name} is neither forecast, scored nor retrained."
        notices.replace(ctx, "broken_file", str((home.root / pipeline.file).stat().st_mtime_ns), text)


def missing_source(ctx: PipelineContext) -> str | None:
    """A message if nothing exists at `source.path`. A folder that was emptied after its files were read is fine."""
    path = ctx.pipeline.source.path
    try:
        listing = list_path(ctx.home.root, path) if path else Listing([], growing=True)
    except UnavailableError:  # Ingest reports an outage, and retries.
        return None
    except LastgoodError as error:
        return str(error)
    if listing and (listing.deliveries or listing.growing):
        return None
    with ctx.store.read() as connection:
        names = load_records(connection, ctx.name)
    pattern = path if "://" in path else os.path.normpath(ctx.home.root / Path(path).expanduser())
    places = (name if "://" in name else str(ctx.home.root / name) for name in names)
    if listing and any(fnmatch(place, f"{pattern.replace('**/', '')}*") for place in places):
        return None
    return f"{ctx.name}: there is nothing to read at {path}. Put the data there, or change `source.path`."


def _source_missing(ctx: PipelineContext) -> tuple[str, str] | None:
    text = missing_source(ctx)
    return (ctx.pipeline.source.path, text) if text else None


def _settings_changed(ctx: PipelineContext, record: VersionRecord | None) -> tuple[str, str] | None:
    if record is None or record.predicts in (None, asked := ctx.settings.predicts):
        return None
    mismatch = mismatch_text(ctx, record.version, str(record.predicts), asked)
    remedy = f"Nothing is forecast or scored until you run `lastgood train {ctx.name}` or change the file back."
    return f"{record.run_id} {asked}", f"{ctx.name}: production predicts something else. {mismatch} {remedy}"


def _stale_production(ctx: PipelineContext, record: VersionRecord | None) -> tuple[str, str] | None:
    if record is None or record.last_day is None:
        return None
    # From the day on which there was something newer to learn from.
    age = ctx.today - ctx.calendar.due_day(ctx.calendar.shift(record.last_day, 1))
    if record.verdict == ADOPTED:  # No retrain was missed before it was adopted.
        age = min(age, ctx.today - ctx.calendar.day_of(record.requested_at))
    if age <= MISSED_RETRAINS * _retrain_period(ctx):
        return None
    remedy = f"Look at the last runs of {ctx.name}_train, or run `lastgood train {ctx.name}`."
    if ctx.rows.last_target_day() == record.last_day:
        remedy = "No later target has been published, so look at the source."
    seen = f"Version {record.version} has seen nothing after {record.last_day}."
    return str(record.version), f"{ctx.name}: production is stale. {seen} {remedy}"


def _retrain_period(ctx: PipelineContext) -> timedelta:
    schedule = ctx.pipeline.model.schedule if ctx.pipeline.model else None
    if schedule is None or schedule == "ingest":
        return 7 * DAY
    fires = croniter(schedule, ctx.now())
    previous = fires.get_prev(datetime)
    return max(fires.get_next(datetime) - previous, 7 * DAY)


def _overdue_run(ctx: PipelineContext, book: ledger.Ledger) -> tuple[str, str] | None:
    calendar, today = ctx.calendar, ctx.today
    if not book.moves or not ctx.pipeline.model or not run_of(ctx).periods():
        return None
    while calendar.run_time(today) + GRACE > ctx.now():
        today -= DAY
    day = calendar.to_score(today)
    # A day that was stored before its targets were due says nothing about the run that should score it.
    recent = scores.newest(ctx.store, ctx.name, 8 + calendar.gap, every_day=True)
    newest = next(
        (one.day for one in recent if one.scored_at and calendar.due_day(one.day) <= calendar.day_of(one.scored_at)),
        None,
    )
    if (newest >= day) if newest else book.moves[0].moved_at > calendar.run_time(today):
        return None
    # Keyed on the last day that was scored, so that one outage is told once however long it lasts.
    last_seen = f"nothing has been scored since {newest}" if newest else "no day has ever been scored"
    text = f"{ctx.name}: the daily run is overdue: {last_seen}. Check that Airflow's scheduler is running."
    return str(newest), text
