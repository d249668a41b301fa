"""Takes in new and changed deliveries: in one call, or phase by phase for a DAG whose tasks share only the store."""

import secrets
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.display import Displayed
from lastgood.errors import LastgoodError
from lastgood.ingest import lazy
from lastgood.ingest.plan import Plan
from lastgood.ingest.stage.survey import Survey, digests_of_settings, survey
from lastgood.progress import Progress, Reporter, part_of, silent
from lastgood.redaction import without_secrets
from lastgood.sources.names import spellings
from lastgood.steps import matches
from lastgood.store.data import staging as stagings
from lastgood.store.data.deliveries import load_halts
from lastgood.store.data.published import Published
from lastgood.store.data.undos import last_publishes, next_ingest, precedes_halt, set_precedes_halt
from lastgood.store.monitoring import notices as told

if TYPE_CHECKING:
    from lastgood.ingest.publish.undo import Reversal


@dataclass(frozen=True)
class Ingested(Displayed):
    """What an ingest published, and what it held back."""

    rows: int
    """The number of rows in the published table."""
    changed: int = 0
    """The number of rows that are new or changed."""
    warnings: list[str] = field(default_factory=list)
    """A message for each doubt that held no row back."""
    halts: list[str] = field(default_factory=list)
    """A message for each delivery that is held back, whenever that began."""
    replaced: int = 0
    """Published actuals that this ingest changed or took out. One of the warnings says so."""
    joins: dict[str, int] = field(default_factory=dict)
    """The rows that changed in each join in which any did."""
    matches: list[dict[str, Any]] = field(default_factory=list)
    """How many of the rows each join and each file of labels matches."""

    def __str__(self) -> str:
        counts = f"{self.changed:,} new or changed rows. The table has {self.rows:,} rows."
        return "\n".join([*self.halts, *(f"Warning: {text}" for text in self.warnings), counts])


def ingest(
    ctx: PipelineContext, *, rebuild: bool = False, read_all: bool = False, progress: Progress = silent, number: int = 0
) -> Ingested:
    """Stage, check and publish the new and changed deliveries of the source and its joins.

    `rebuild` makes the table anew from what the source holds now. `read_all` makes a `:since` query fetch every row.
    Passing the last ingest's `number` continues that ingest, so that one undo takes back both.
    """
    with ctx.store.lock(f"ingest {ctx.name}"):
        # The lock makes the name this call's own.
        staging = f"{ctx.name} at once"
        _finish_killed(ctx, staging)
        number = number or _next_ingest(ctx)
        warnings, joins = _ingest_joins(ctx, number, rebuild, read_all)
        found = survey(ctx, rebuild, read_all)
        if not _has_work(found):
            return replace(_outcome(ctx, found, None, number, warnings), joins=joins)
        try:
            plan = _advance(ctx, staging, found, None, number, progress)
            return replace(_outcome(ctx, found, plan, number, _warn(ctx, staging, plan) + warnings), joins=joins)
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
    with ctx.store.lock(f"ingest {ctx.name}"):
        _refuse_once_after_halt(ctx)
        with ctx.store.write() as connection:
            done = lazy.undo.undo(connection, ctx.pipeline)
        names = dict.fromkeys(name for one in done for name in one.deliveries)
        notes = [f"The rows taken back from {name} stay out until they change there." for name in names]
        return _reversed(ctx, "undo", done, [*notes, f"`lastgood ingest {ctx.name} --redo` publishes them again."])


def redo(ctx: PipelineContext) -> Ingested:
    """Publish again what the last undo took back, as far as its deliveries have not changed those rows since."""
    keys = {name: digests_of_settings(_of_table(ctx, name))["key"] for name in ctx.pipeline.tables}
    with ctx.store.lock(f"ingest {ctx.name}"):
        number = _next_ingest(ctx)
        with ctx.store.write() as connection:
            done = lazy.undo.redo(connection, ctx.pipeline, keys, ctx.now())
        redone = _reversed(ctx, "redo", done, [])
    if not any(ctx.pipeline.tables[one.table].source.aggregate for one in done):
        return redone
    summed = ingest(ctx, number=number)
    return replace(summed, changed=redone.changed or summed.changed, joins=summed.joins | redone.joins)


def set_up(ctx: PipelineContext) -> str:
    """Create an empty staging area for an ingest, and return its name, which the later phases of that ingest take."""
    staging = f"{ctx.name} {secrets.token_hex(8)}"
    with ctx.store.write() as connection:
        stagings.save_plan(connection, staging, ctx.name, None)
    return staging


def stage(ctx: PipelineContext, staging: str) -> dict[str, int]:
    """Read new and changed deliveries into the staging area. Returns the number of `deliveries` and `rows`."""
    with ctx.store.lock(f"ingest {ctx.name}"):
        number = _next_ingest(ctx)
        warnings, _ = _ingest_joins(ctx, number)
        plan = lazy.phases.read(ctx, staging, survey(ctx), silent)
        plan.warnings += warnings
        plan.ingest = number
        _save(ctx, staging, plan)
    return {"deliveries": len(plan.entries), "rows": sum(sum(entry.days.values()) for entry in plan.entries)}


def halting_checks(ctx: PipelineContext, staging: str) -> list[str]:
    """Check the staged deliveries, and return a message for each fault that holds one back (a halt).

    `publish` must still run, to record the halts and publish the rest.
    """
    with ctx.store.lock(f"ingest {ctx.name}"):
        plan = _judged(ctx, staging, survey(ctx), _load(ctx, staging), silent)
        _save(ctx, staging, plan)
    return [
        text for entry in plan.entries if entry.faults for text in lazy.wording.halts_of(ctx.pipeline, entry).values()
    ]


def publish(ctx: PipelineContext, staging: str) -> Ingested:
    """Publish the staged rows that passed their checks, in one transaction, and send notices of halted deliveries.

    A retry gives the same result.
    """
    with ctx.store.lock(f"ingest {ctx.name}"):
        found = survey(ctx)
        plan = _advance(ctx, staging, found, _load(ctx, staging), _next_ingest(ctx), silent)
        return _outcome(ctx, found, plan, plan.ingest)


def warning_checks(ctx: PipelineContext, staging: str) -> list[str]:
    with ctx.store.lock(f"ingest {ctx.name}"):
        return _warn(ctx, staging, _load(ctx, staging))


def tear_down(ctx: PipelineContext, staging: str) -> None:
    with ctx.store.write() as connection:
        stagings.drop(connection, staging)


def _of_table(ctx: PipelineContext, name: str) -> PipelineContext:
    """The context in which the main source or a join is ingested, by the name of its table."""
    if name == ctx.name:
        return ctx
    used = frozenset(spellings(ctx.pipeline)) if ctx.pipeline.model else None
    pipeline = replace(ctx.pipeline.tables[name], used_columns=used)
    return replace(ctx, pipeline=pipeline, rows=Published(ctx.store, pipeline))


def _next_ingest(ctx: PipelineContext) -> int:
    with ctx.store.read() as connection:
        return next_ingest(connection, ctx.pipeline.tables)


def _note_halt(ctx: PipelineContext, number: int, has_halted: bool) -> None:
    """Mark the publishes before ingest `number` with whether it halted, so that `ingest --undo` can warn first."""
    with ctx.store.read() as connection:
        earlier = [row for row in last_publishes(connection, ctx.pipeline.tables) if row.before.get("ingest") != number]
    if outdated := [row for row in earlier if precedes_halt(row) != has_halted]:
        with ctx.store.write() as connection:
            set_precedes_halt(connection, outdated, has_halted)


def _refuse_once_after_halt(ctx: PipelineContext) -> None:
    """Refuse the first undo after an ingest that only halted, since it is likely meant for the halted delivery."""
    with ctx.store.write() as connection:
        last = last_publishes(connection, ctx.pipeline.tables)
        if not any(map(precedes_halt, last)):
            return
        set_precedes_halt(connection, last, False)
    names = list(dict.fromkeys(name for row in last for name in row.before["deliveries"]))
    origin = f" from {', '.join(names[:3])}{' and more' * (len(names) > 3)}" * bool(names)
    raise LastgoodError(
        f"{ctx.name}: nothing was undone, since the last ingest halted and published nothing. Correct or remove what "
        f"halted.\nThe publish before it changed {sum(row.changed for row in last):,} rows{origin}. "
        f"To take that back, run `lastgood ingest {ctx.name} --undo` again."
    )


def _ingest_joins(
    ctx: PipelineContext, number: int, rebuild: bool = False, read_all: bool = False
) -> tuple[list[str], dict[str, int]]:
    """Ingest each table of `source.join`. Returns their warnings, and the number of changed rows by join.

    An error in one is sent as a notice and not raised, and that table's earlier rows stay in use.
    """
    warnings: list[str] = []
    changed: dict[str, int] = {}
    halts: dict[str, str] = {}
    for name, join in ctx.pipeline.source.join.items():
        own = _of_table(ctx, ctx.pipeline.joined(name).name)
        staging = f"{own.name} at once"
        try:
            found = survey(own, rebuild, read_all)
            # The store may have the only copy of past issues, so they go only if they have lost their key.
            if join.issued and "key" not in found.changed_settings:
                found = replace(found, rebuild=False)
            if _has_work(found):
                plan = _advance(own, staging, found, None, number, silent)
                warnings += plan.all_warnings + _warn(ctx, staging, plan, own)
                changed |= {name: plan.changed} if plan.changed else {}
            halts |= {f"{name} {key}": text for key, text in _halts(own, found).items()}
        except (LastgoodError, OSError) as error:
            text = without_secrets(str(error)).replace(f"ingest {own.name} ", f"ingest {ctx.name} ")
            text = text.removeprefix(f"{own.name}: ")
            halts[name] = f"{own.name}: {text}".replace("`source.", f"`source.join.{name}.")
        finally:
            tear_down(own, staging)
    for key, text in halts.items():
        notices.tell(ctx, "join_halt", key, text)
    notices.clear(ctx, "join_halt", keep=list(halts))
    return warnings, changed


def _reversed(
    ctx: PipelineContext, action: Literal["undo", "redo"], done: "list[Reversal]", notes: list[str]
) -> Ingested:
    """After an undo or redo, update failed-check counts, notices, predictions and match rates. Returns a summary."""
    for one in done:
        lazy.failures.count_after_undo(_of_table(ctx, one.table))
    notices.clear(ctx, "check_warning", keep=lazy.failures.still_warned(ctx))
    ctx.after_ingest()
    if any(one.table == ctx.name for one in done):
        _update_predictions(ctx, action)
    changed = {one.table: sum(part.changed for part in done if part.table == one.table) for one in done}
    joins = {name.removeprefix(f"{ctx.name}."): rows for name, rows in changed.items() if name != ctx.name}
    matches.record_labels(ctx)
    found = [match.as_json() for match in matches.record_joins(ctx)]
    return Ingested(Published(ctx.store, ctx.pipeline).count(), changed.get(ctx.name, 0), notes, [], 0, joins, found)


def _update_predictions(ctx: PipelineContext, action: Literal["ingest", "undo", "redo"]) -> None:
    """Set aside or restore stored predictions to match the rows that the last ingest, undo or redo changed.

    It also updates which rows `model.decision` may select. It does nothing unless rows have a time and a key.
    """
    if not (ctx.pipeline.model and ctx.pipeline.timed and ctx.pipeline.settings.key):
        return
    from lastgood.store.predictions import prediction_columns  # Deferred, as it needs pandas.

    issues = prediction_columns.holding_rows(ctx.store, ctx.pipeline, undone=action != "undo")
    if issues or ctx.pipeline.decision:
        from lastgood.steps.predict_rows import delist, follow_undo

        revisions = Published(ctx.store, ctx.pipeline).revisions()
        last = max(revisions.values(), default=0)
        follow_undo(ctx, [one for one in issues if revisions.get(one.day) == last], action)
        if ctx.pipeline.decision:
            delist(ctx, [day for day in revisions if revisions[day] == last])


def _finish_killed(ctx: PipelineContext, staging: str) -> None:
    """Send the warnings of an ingest that was killed after it had published, and drop its staging area."""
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
    """Return the ingest's plan with its deliveries checked, staging them first if there is no plan.

    They are staged again if another ingest or an edit of the settings has outdated the plan.
    """
    if plan and plan.changed is not None:
        return plan
    if not plan or plan.base != found.revision or plan.rules != found.rules:
        plan = lazy.phases.read(ctx, staging, found, progress)
    return plan if plan.audited else lazy.phases.judge(ctx, staging, found, plan, progress)


def _advance(
    ctx: PipelineContext, staging: str, found: Survey, plan: Plan | None, number: int, progress: Progress
) -> Plan:
    """Stage, check and publish the deliveries, skipping what `plan` has done already, and return the plan.

    The publish counts as part of ingest `number`, unless the plan has a number of its own.
    """
    plan = _judged(ctx, staging, found, plan, part_of(progress, 0, 2))
    plan.ingest = plan.ingest or number
    if plan.changed is None and (plan.entries or plan.restamped or found.changed_settings):
        lazy.phases.commit(ctx, staging, plan, part_of(progress, 1, 2))
    return plan


def _warn(ctx: PipelineContext, staging: str, plan: Plan, of_join: PipelineContext | None = None) -> list[str]:
    if plan.changed is not None:
        lazy.failures.count(of_join or ctx, plan)
    if not plan.changed:
        return []
    warnings = lazy.phases.warn(of_join or ctx, staging, plan)
    earlier = lazy.failures.still_warned(ctx, but=warnings)
    if of_join:  # Warnings of the main table's size belong to no delivery, and end with its own next publish.
        earlier += [key for key in told.keys(ctx.store, ctx.name, "check_warning") if key.startswith("check ")]
    for warning in warnings:
        notices.tell(ctx, "check_warning", warning.key, warning.text)
    notices.clear(ctx, "check_warning", keep=[*earlier, *(warning.key for warning in warnings)])
    return [warning.text for warning in warnings]


def _outcome(
    ctx: PipelineContext, found: Survey, plan: Plan | None, number: int, check_warnings: list[str] | None = None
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
    _note_halt(ctx, number, bool(halts or of_joins))
    if plan:
        matches.record_labels(ctx)
    if changed:
        _update_predictions(ctx, "ingest")
    matched = matches.record_joins(ctx)
    warnings += (check_warnings or []) + [match.problem for match in matched if match.problem and not match.halts]
    standing = [*halts.values(), *of_joins, *(match.problem for match in matched if match.halts)]
    return Ingested(rows, changed, warnings, standing, replaced, matches=[match.as_json() for match in matched])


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
