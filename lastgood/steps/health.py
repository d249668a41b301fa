"""Faults that no step runs into, because they are work that did not happen."""

from datetime import datetime, timedelta

from croniter import croniter

from lastgood.alerts import notices
from lastgood.days import DAY
from lastgood.site import Site
from lastgood.store import ledger, scores, versions
from lastgood.store.notices import keys as told

# Covers a run's retries and a busy scheduler.
GRACE = timedelta(hours=2)
MISSED_RETRAINS = 2


def watch(site: Site) -> None:
    """Tell people, once, of a stale production version and of an overdue daily run."""
    for kind, found in findings(site).items():
        if found:
            notices.tell(site, kind, *found)
        notices.clear(site, kind, keep=found[:1] if found else ())


def needs_a_person(site: Site) -> list[str]:
    """The standing notices, and these faults as they are now: with the scheduler dead, nothing has recorded them."""
    found = {kind: fault for kind, fault in findings(site).items() if fault}
    unrecorded = [text for kind, (key, text) in found.items() if key not in told(site.store, site.name, kind)]
    return [*notices.standing(site), *unrecorded]


def findings(site: Site) -> dict[str, tuple[str, str] | None]:
    """For each kind of fault, its key and sentence if it stands."""
    book = ledger.read(site.store, site.name)
    return {"stale_production": _stale_production(site, book), "overdue_run": _overdue_run(site, book)}


def _stale_production(site: Site, book: ledger.Ledger) -> tuple[str, str] | None:
    record = versions.get(site.store, site.name, book.current) if book.current else None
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
    if not book.entries or not site.pipeline.timed:
        return None
    due = datetime.combine(site.today, site.pipeline.source.ready_time, site.pipeline.zone)
    while due + GRACE > site.now():
        due -= DAY
    day = due.date() - DAY
    newest = next((score.day for score in scores.newest(site.store, site.name, 1)), None)
    if (newest >= day) if newest else book.entries[0].moved_at > due:
        return None
    # Keyed on the last day that was scored, so that one outage is told once however long it lasts.
    last_seen = f"nothing has been scored since {newest}" if newest else "no day has ever been scored"
    text = f"{site.name}: the daily run is overdue: {last_seen}. Check that Airflow's scheduler is running."
    return str(newest), text
