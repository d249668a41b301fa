"""Takes in new and changed deliveries: in one call, or phase by phase for a DAG whose tasks share only the store."""

import secrets
from dataclasses import dataclass, field

from lastgood.alerts import notices
from lastgood.errors import LastgoodError
from lastgood.ingest.plan import Plan
from lastgood.ingest.survey import Survey, survey
from lastgood.progress import Progress, part_of, silent
from lastgood.site import Site
from lastgood.store import staging as stagings
from lastgood.store.deliveries import load_halts
from lastgood.store.published import Published


@dataclass(frozen=True)
class Ingested:
    rows: int
    """In the published table."""
    changed: int = 0
    warnings: list[str] = field(default_factory=list)
    halts: list[str] = field(default_factory=list)
    """Every halt that stands, whenever it began."""
    replaced: int = 0
    """Published actuals that this ingest changed or took out. One of the warnings says so."""


def ingest(site: Site, *, rebuild: bool = False, read_all: bool = False, progress: Progress = silent) -> Ingested:
    """`rebuild` makes the table anew from what the source holds now. `read_all` makes a `:since` query fetch all."""
    with site.store.lock(f"ingest {site.name}"):
        # The lock makes the name this call's own.
        staging = f"{site.name} at once"
        _finish_killed(site, staging)
        found = survey(site, rebuild, read_all)
        if not _has_work(found):
            return _outcome(site, found, None)
        try:
            plan = _advance(site, staging, found, None, progress)
            return _outcome(site, found, plan, _warn(site, staging, plan))
        finally:
            tear_down(site, staging)


def undo(site: Site) -> Ingested:
    """Take back the last publish. Its rows stay out until they change in their deliveries."""
    from lastgood.ingest import publish

    with site.store.lock(f"ingest {site.name}"), site.store.write() as connection:
        changed, names = publish.undo(connection, site.pipeline)
    warnings = [f"The rows taken back from {name} stay out until they change there." for name in names]
    return Ingested(Published(site.store, site.pipeline).count(), changed, warnings)


def set_up(site: Site) -> str:
    """Returns the staging's name, which the other phases take."""
    staging = f"{site.name} {secrets.token_hex(8)}"
    with site.store.write() as connection:
        stagings.save_plan(connection, staging, site.name, None)
    return staging


def stage(site: Site, staging: str) -> dict[str, int]:
    """Read what is new. Returns the number of `deliveries` and `rows` staged."""
    from lastgood.ingest import phases

    with site.store.lock(f"ingest {site.name}"):
        plan = phases.read(site, staging, survey(site), silent)
        _save(site, staging, plan)
    return {"deliveries": len(plan.entries), "rows": sum(sum(entry.days.values()) for entry in plan.entries)}


def halting_checks(site: Site, staging: str) -> list[str]:
    """Returns the halts among the staged deliveries. `publish` must still run: it records them and lets the rest in."""
    from lastgood.ingest import wording

    with site.store.lock(f"ingest {site.name}"):
        plan = _judged(site, staging, survey(site), _load(site, staging), silent)
        _save(site, staging, plan)
    return [text for entry in plan.entries if entry.faults for text in wording.halts_of(site.pipeline, entry).values()]


def publish(site: Site, staging: str) -> Ingested:
    """Publish what passed, in one transaction, and tell people of halts. A retry gives the same answer."""
    with site.store.lock(f"ingest {site.name}"):
        found = survey(site)
        return _outcome(site, found, _advance(site, staging, found, _load(site, staging), silent))


def warning_checks(site: Site, staging: str) -> list[str]:
    with site.store.lock(f"ingest {site.name}"):
        return _warn(site, staging, _load(site, staging))


def tear_down(site: Site, staging: str) -> None:
    with site.store.write() as connection:
        stagings.drop(connection, staging)


def _finish_killed(site: Site, staging: str) -> None:
    """A call that was killed after it had published still owes people its warnings."""
    with site.store.read() as connection:
        left = stagings.load_plan(connection, staging)
    if left is not None:
        try:
            _warn(site, staging, Plan.from_json(left))
        finally:
            tear_down(site, staging)


def _has_work(found: Survey) -> bool:
    return bool(found.pending or found.rebuild or found.changed_settings)


def _judged(site: Site, staging: str, found: Survey, plan: Plan | None, progress: Progress) -> Plan:
    """Rows staged before another ingest or an edit of the settings are staged again."""
    from lastgood.ingest import phases

    if plan and plan.changed is not None:
        return plan
    if not plan or plan.base != found.revision or plan.rules != found.rules:
        plan = phases.read(site, staging, found, progress)
    return plan if plan.audited else phases.judge(site, staging, found, plan, progress)


def _advance(site: Site, staging: str, found: Survey, plan: Plan | None, progress: Progress) -> Plan:
    from lastgood.ingest import phases

    plan = _judged(site, staging, found, plan, part_of(progress, 0, 2))
    if plan.changed is None and (plan.entries or plan.restamped or found.changed_settings):
        phases.commit(site, staging, plan, part_of(progress, 1, 2))
    return plan


def _warn(site: Site, staging: str, plan: Plan) -> list[str]:
    from lastgood.ingest import phases

    if not plan.changed:
        return []
    warnings = phases.warn(site, staging, plan)
    for warning in warnings:
        notices.tell(site, "check_warning", warning.key, warning.text)
    notices.clear(site, "check_warning", keep=[warning.key for warning in warnings])
    return [warning.text for warning in warnings]


def _outcome(site: Site, found: Survey, plan: Plan | None, check_warnings: list[str] | None = None) -> Ingested:
    rows, source = Published(site.store, site.pipeline).count(), site.pipeline.source
    warnings = [f"{name} was not read: its format is not known by its ending." for name in found.listing.skipped[:5]]
    warnings += plan.all_warnings if plan else []
    with site.store.read() as connection:
        halted = load_halts(connection, site.name)
    halts: dict[str, str] = {}
    # A halt ends when its delivery is corrected or taken away.
    for delivery in found.listing.deliveries:
        halts |= halted.get(delivery.name, {})
    if found.missing:
        halts[f"{source.path} missing"] = f"{site.name}: {source.path} is gone. Put it back, or change `source.path`."
    if not rows and not halts:
        unchecked = ", so no check has passed" if site.pipeline.checks else ""
        unmatched = "" if found.listing.deliveries else f" There is no file to read at {source.path}."
        warnings.append(f"{site.name}: the table is empty{unchecked}.{unmatched}")
    for key, text in halts.items():
        notices.tell(site, "halt", key, text)
    notices.clear(site, "halt", keep=list(halts))
    changed, replaced = (plan.changed or 0, plan.replaced) if plan else (0, 0)
    return Ingested(rows, changed, warnings + (check_warnings or []), list(halts.values()), replaced)


def _save(site: Site, staging: str, plan: Plan) -> None:
    with site.store.write() as connection:
        stagings.save_plan(connection, staging, site.name, plan.to_json())


def _load(site: Site, staging: str) -> Plan:
    with site.store.read() as connection:
        text = stagings.load_plan(connection, staging)
    if text is None:
        raise LastgoodError(f"{site.name}: nothing is staged for this run. Clear the whole run, and not one task.")
    return Plan.from_json(text)
