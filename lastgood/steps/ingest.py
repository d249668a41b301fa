"""Takes in new and changed deliveries: in one call, or phase by phase for a DAG whose tasks share only the store."""

import secrets
from dataclasses import dataclass, field, replace

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.ingest.plan import Plan
from lastgood.ingest.survey import Survey, survey
from lastgood.progress import Progress, Reporter, part_of, silent
from lastgood.redaction import without_secrets
from lastgood.store import notices as told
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


def ingest(
    ctx: PipelineContext, *, rebuild: bool = False, read_all: bool = False, progress: Progress = silent
) -> Ingested:
    """`rebuild` makes the table anew from what the source holds now. `read_all` makes a `:since` query fetch all."""
    with ctx.store.lock(f"ingest {ctx.name}"):
        # The lock makes the name this call's own.
        staging = f"{ctx.name} at once"
        _finish_killed(ctx, staging)
        warnings = _ingest_joins(ctx, rebuild, read_all)
        found = survey(ctx, rebuild, read_all)
        if not _has_work(found):
            return _outcome(ctx, found, None, warnings)
        try:
            plan = _advance(ctx, staging, found, None, progress)
            return _outcome(ctx, found, plan, _warn(ctx, staging, plan) + warnings)
        finally:
            tear_down(ctx, staging)


def take_in(ctx: PipelineContext, reporter: Reporter, *, read_all: bool = False) -> Ingested:
    """Ingest before other work. Halts and warnings are reported, and the work goes on from what is published."""
    with reporter.progress("Taking in new data") as advance:
        ingested = ingest(ctx, read_all=read_all, progress=advance)
    for text in (*ingested.halts, *ingested.warnings):
        reporter.say(without_secrets(text))
    return ingested


def undo(ctx: PipelineContext) -> Ingested:
    """Take back the last publish. Its rows stay out until they change in their deliveries."""
    from lastgood.ingest import failures, publish

    with ctx.store.lock(f"ingest {ctx.name}"):
        with ctx.store.write() as connection:
            changed, names = publish.undo(connection, ctx.pipeline)
        failures.count_after_undo(ctx)
        notices.clear(ctx, "check_warning", keep=failures.still_warned(ctx))
    warnings = [f"The rows taken back from {name} stay out until they change there." for name in names]
    return Ingested(Published(ctx.store, ctx.pipeline).count(), changed, warnings)


def set_up(ctx: PipelineContext) -> str:
    """Returns the staging's name, which the other phases take."""
    staging = f"{ctx.name} {secrets.token_hex(8)}"
    with ctx.store.write() as connection:
        stagings.save_plan(connection, staging, ctx.name, None)
    return staging


def stage(ctx: PipelineContext, staging: str) -> dict[str, int]:
    """Read what is new. Returns the number of `deliveries` and `rows` staged."""
    from lastgood.ingest import phases

    with ctx.store.lock(f"ingest {ctx.name}"):
        warnings = _ingest_joins(ctx)
        plan = phases.read(ctx, staging, survey(ctx), silent)
        plan.warnings += warnings
        _save(ctx, staging, plan)
    return {"deliveries": len(plan.entries), "rows": sum(sum(entry.days.values()) for entry in plan.entries)}


def halting_checks(ctx: PipelineContext, staging: str) -> list[str]:
    """Returns the halts among the staged deliveries. `publish` must still run: it records them and lets the rest in."""
    from lastgood.ingest import wording

    with ctx.store.lock(f"ingest {ctx.name}"):
        plan = _judged(ctx, staging, survey(ctx), _load(ctx, staging), silent)
        _save(ctx, staging, plan)
    return [text for entry in plan.entries if entry.faults for text in wording.halts_of(ctx.pipeline, entry).values()]


def publish(ctx: PipelineContext, staging: str) -> Ingested:
    """Publish what passed, in one transaction, and tell people of halts. A retry gives the same answer."""
    with ctx.store.lock(f"ingest {ctx.name}"):
        found = survey(ctx)
        return _outcome(ctx, found, _advance(ctx, staging, found, _load(ctx, staging), silent))


def warning_checks(ctx: PipelineContext, staging: str) -> list[str]:
    with ctx.store.lock(f"ingest {ctx.name}"):
        return _warn(ctx, staging, _load(ctx, staging))


def tear_down(ctx: PipelineContext, staging: str) -> None:
    with ctx.store.write() as connection:
        stagings.drop(connection, staging)


def _ingest_joins(ctx: PipelineContext, rebuild: bool = False, read_all: bool = False) -> list[str]:
    """Returns their warnings. Whatever goes wrong with one is a halt of its own, and its earlier rows go on serving."""
    warnings: list[str] = []
    halts: dict[str, str] = {}
    for name in ctx.pipeline.source.join:
        pipeline = ctx.pipeline.joined(name)
        own, staging = replace(ctx, pipeline=pipeline, rows=Published(ctx.store, pipeline)), f"{pipeline.name} at once"
        try:
            found = survey(own, rebuild, read_all)
            warnings += _advance(own, staging, found, None, silent).all_warnings if _has_work(found) else []
            halts |= {f"{name} {key}": text for key, text in _halts(own, found).items()}
        except (LastgoodError, OSError) as error:
            halts[name] = f"{pipeline.name}: {without_secrets(str(error))}".replace("`source.", f"`source.join.{name}.")
        finally:
            tear_down(own, staging)
    for key, text in halts.items():
        notices.tell(ctx, "join_halt", key, text)
    notices.clear(ctx, "join_halt", keep=list(halts))
    return warnings


def _finish_killed(ctx: PipelineContext, staging: str) -> None:
    """A call that was killed after it had published still owes people its warnings."""
    with ctx.store.read() as connection:
        left = stagings.load_plan(connection, staging)
    if left is not None:
        try:
            _warn(ctx, staging, Plan.from_json(left))
        finally:
            tear_down(ctx, staging)


def _has_work(found: Survey) -> bool:
    return bool(found.pending or found.rebuild or found.changed_settings)


def _judged(ctx: PipelineContext, staging: str, found: Survey, plan: Plan | None, progress: Progress) -> Plan:
    """Rows staged before another ingest or an edit of the settings are staged again."""
    from lastgood.ingest import phases

    if plan and plan.changed is not None:
        return plan
    if not plan or plan.base != found.revision or plan.rules != found.rules:
        plan = phases.read(ctx, staging, found, progress)
    return plan if plan.audited else phases.judge(ctx, staging, found, plan, progress)


def _advance(ctx: PipelineContext, staging: str, found: Survey, plan: Plan | None, progress: Progress) -> Plan:
    from lastgood.ingest import phases

    plan = _judged(ctx, staging, found, plan, part_of(progress, 0, 2))
    if plan.changed is None and (plan.entries or plan.restamped or found.changed_settings):
        phases.commit(ctx, staging, plan, part_of(progress, 1, 2))
    return plan


def _warn(ctx: PipelineContext, staging: str, plan: Plan) -> list[str]:
    from lastgood.ingest import failures, phases

    if plan.changed is not None:
        failures.count(ctx, plan)
    if not plan.changed:
        return []
    warnings = phases.warn(ctx, staging, plan)
    earlier = failures.still_warned(ctx, but=warnings)
    for warning in warnings:
        notices.tell(ctx, "check_warning", warning.key, warning.text)
    notices.clear(ctx, "check_warning", keep=[*earlier, *(warning.key for warning in warnings)])
    return [warning.text for warning in warnings]


def _outcome(
    ctx: PipelineContext, found: Survey, plan: Plan | None, check_warnings: list[str] | None = None
) -> Ingested:
    ctx.after_ingest()
    rows, source = Published(ctx.store, ctx.pipeline).count(), ctx.pipeline.source
    warnings = [f"{name} was not read: its format is not known by its ending." for name in found.listing.skipped[:5]]
    warnings += plan.all_warnings if plan else []
    halts = _halts(ctx, found)
    if not rows and not halts:
        unchecked = ", so no check has passed" if ctx.pipeline.checks else ""
        unmatched = "" if found.listing.deliveries else f" There is no file to read at {source.path}."
        warnings.append(f"{ctx.name}: the table is empty{unchecked}.{unmatched}")
    for key, text in halts.items():
        notices.tell(ctx, "halt", key, text)
    notices.clear(ctx, "halt", keep=list(halts))
    changed, replaced = (plan.changed or 0, plan.replaced) if plan else (0, 0)
    of_joins = [one.text for one in told.read(ctx.store, ctx.name) if one.kind == "join_halt"] if source.join else []
    return Ingested(rows, changed, warnings + (check_warnings or []), [*halts.values(), *of_joins], replaced)


def _halts(ctx: PipelineContext, found: Survey) -> dict[str, str]:
    with ctx.store.read() as connection:
        halted = load_halts(connection, ctx.name)
    halts: dict[str, str] = {}
    # A halt ends when its delivery is corrected or taken away.
    for delivery in found.listing.deliveries:
        halts |= halted.get(delivery.name, {})
    if found.missing:
        path = ctx.pipeline.source.path
        halts[f"{path} missing"] = f"{ctx.name}: {path} is gone. Put it back, or change `source.path`."
    return halts


def _save(ctx: PipelineContext, staging: str, plan: Plan) -> None:
    with ctx.store.write() as connection:
        stagings.save_plan(connection, staging, ctx.name, plan.to_json())


def _load(ctx: PipelineContext, staging: str) -> Plan:
    with ctx.store.read() as connection:
        text = stagings.load_plan(connection, staging)
    if text is None:
        raise LastgoodError(f"{ctx.name}: nothing is staged for this run. Clear the whole run, and not one task.")
    return Plan.from_json(text)
