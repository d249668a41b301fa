"""Faults that no step runs into, because they are work that did not happen."""

import os
from datetime import datetime, timedelta
from fnmatch import fnmatch
from pathlib import Path

from croniter import croniter

from lastgood.alerts import notices
from lastgood.days import DAY
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.site import Site
from lastgood.sources.listing import Listing, list_path
from lastgood.steps.aliases import no_production
from lastgood.steps.versions import mismatch_text, predicts
from lastgood.store import ledger, scores, versions
from lastgood.store.deliveries import load_records
from lastgood.store.notices import keys as told
from lastgood.store.versions import VersionRecord

# Covers a run's retries and a busy scheduler.
GRACE = timedelta(hours=2)
MISSED_RETRAINS = 2
KINDS = ("source_missing", "settings_changed", "stale_production", "overdue_run", "broken_file")


def watch(site: Site) -> None:
    """Tell people, once, of each fault that stands, and end the notices of the others."""
    notices.synchronise(site, KINDS, faults(site))


def needs_a_person(site: Site) -> list[str]:
    """The standing notices, and these faults as they are now: with the scheduler dead, nothing has recorded them."""
    found = faults(site)
    unrecorded = [text for kind, (key, text) in found.items() if key not in told(site.store, site.name, kind)]
    if site.pipeline.model and ledger.read(site.store, site.name).current is None:
        unrecorded.append(no_production(site))
    return [*notices.standing(site, ended=set(KINDS) - set(found)), *unrecorded]


def faults(site: Site) -> dict[str, tuple[str, str]]:
    """By kind, the key and the sentence of each fault that stands."""
    book = ledger.read(site.store, site.name)
    record = versions.get(site.store, site.name, book.current) if book.current and site.pipeline.model else None
    found = {
        "source_missing": _source_missing(site),
        "settings_changed": _settings_changed(site, record),
        "stale_production": _stale_production(site, record),
        "overdue_run": _overdue_run(site, book),
    }
    return {kind: fault for kind, fault in found.items() if fault}


def missing_source(site: Site) -> str | None:
    """A sentence if `source.path` leads to nothing. A folder that was emptied after its files were read is fine."""
    path = site.pipeline.source.path
    try:
        listing = list_path(site.home.root, path) if path else Listing([], growing=True)
    except UnavailableError:  # Ingest reports an outage, and retries.
        return None
    except LastgoodError as error:
        return str(error)
    if listing and (listing.deliveries or listing.growing):
        return None
    with site.store.read() as connection:
        names = load_records(connection, site.name)
    pattern = path if "://" in path else os.path.normpath(site.home.root / Path(path).expanduser())
    places = (name if "://" in name else str(site.home.root / name) for name in names)
    if listing and any(fnmatch(place, f"{pattern.replace('**/', '')}*") for place in places):
        return None
    return f"{site.name}: there is nothing to read at {path}. Put the data there, or change `source.path`."


def _source_missing(site: Site) -> tuple[str, str] | None:
    text = missing_source(site)
    return (site.pipeline.source.path, text) if text else None


def _settings_changed(site: Site, record: VersionRecord | None) -> tuple[str, str] | None:
    if record is None or record.predicts in (None, asked := predicts(site.pipeline.settings)):
        return None
    mismatch = mismatch_text(site, record.version, str(record.predicts), asked)
    remedy = f"Nothing is forecast or scored until you run `lastgood train {site.name}` or change the file back."
    return f"{record.run_id} {asked}", f"{site.name}: production predicts something else. {mismatch} {remedy}"


def _stale_production(site: Site, record: VersionRecord | None) -> tuple[str, str] | None:
    if record is None or record.last_day is None:
        return None
    age = site.today - record.last_day
    if age <= MISSED_RETRAINS * _retrain_period(site) + 2 * DAY:
        return None
    remedy = f"Look at the last runs of {site.name}_train, or run `lastgood train {site.name}`."
    if site.rows.last_target_day() == record.last_day:
        remedy = "No later target has been published, so look at the source."
    seen = f"Version {record.version} has seen nothing after {record.last_day}."
    return str(record.version), f"{site.name}: production is stale. {seen} {remedy}"


def _retrain_period(site: Site) -> timedelta:
    schedule = site.pipeline.model.schedule if site.pipeline.model else None
    if schedule is None or schedule == "ingest":
        return 7 * DAY
    fires = croniter(schedule, site.now())
    previous = fires.get_prev(datetime)
    return max(fires.get_next(datetime) - previous, 7 * DAY)


def _overdue_run(site: Site, book: ledger.Ledger) -> tuple[str, str] | None:
    if not book.moves or not site.pipeline.timed:
        return None
    due = datetime.combine(site.today, site.pipeline.source.ready_time, site.pipeline.zone)
    while due + GRACE > site.now():
        due -= DAY
    day = due.date() - DAY
    # A day that was scored by hand before it had ended says nothing about the run of the morning after.
    recent = scores.newest(site.store, site.name, 8)
    zone = site.pipeline.zone
    newest = next(
        (one.day for one in recent if one.scored_at and one.scored_at.astimezone(zone).date() > one.day), None
    )
    if (newest >= day) if newest else book.moves[0].moved_at > due:
        return None
    # Keyed on the last day that was scored, so that one outage is told once however long it lasts.
    last_seen = f"nothing has been scored since {newest}" if newest else "no day has ever been scored"
    text = f"{site.name}: the daily run is overdue: {last_seen}. Check that Airflow's scheduler is running."
    return str(newest), text
