"""The phases of an ingest that has something to read. Their callers hold the pipeline's ingest lock."""

from collections import Counter
from dataclasses import replace

import pyarrow.compute as pc

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.merge import redelivered
from lastgood.ingest.merge.draft import Draft, contents_of
from lastgood.ingest.plan import Plan
from lastgood.ingest.publish import audit, publishing
from lastgood.ingest.stage import int96
from lastgood.ingest.stage.survey import Survey
from lastgood.ingest.stager import stage
from lastgood.progress import Progress
from lastgood.store import packed
from lastgood.store.data import staging
from lastgood.store.data.deliveries import load_records, save_records


def read(ctx: PipelineContext, name: str, survey: Survey, progress: Progress) -> Plan:
    afresh = survey.rebuild or bool(survey.changed_settings & {"key", "rows"})
    return stage(ctx, name, survey, afresh, progress)


def judge(ctx: PipelineContext, name: str, survey: Survey, plan: Plan, progress: Progress) -> Plan:
    """Audit the staged rows, and return the plan with the faults that halt deliveries. If new settings would replace
    the table and lose published rows, stage again to merge instead, or raise UsageError where that cannot work. A
    requested rebuild may lose rows, unless the source is empty or has a fault."""
    with ctx.store.read() as connection:
        draft = Draft(connection, ctx.pipeline, name, plan)
        listed = [survey.records[found.name] for found in survey.listing.deliveries if found.name in survey.records]
        if plan.afresh and not survey.rebuild and draft.layout.keeps_earlier_rows:
            _refuse_later_features(draft)
        audit.find_halts(draft, ctx.today, listed)
        lost = _rows_not_read_again(draft) if plan.afresh else 0
        is_empty = not any(draft.accepted().values())
    if lost and survey.rebuild and (is_empty or any(entry.faults for entry in plan.entries)):
        raise UsageError(f"{ctx.name}: a rebuild needs a source with rows and no halt.{_first_fault(plan)}")
    if lost and not survey.rebuild:
        remedy = f"`lastgood ingest {ctx.name} --rebuild`"
        if survey.settings.get(int96.SETTING) == int96.READ_AGAIN and int96.SETTING not in survey.shape.settings:
            raise UsageError(
                f"{ctx.name}: Lastgood 0.2 read the source's INT96 times hours off, and {lost:,} published rows cannot "
                f"be read again.{_first_fault(plan)} Put their files back, or drop them with {remedy}."
            )
        if "key" in survey.changed_settings:
            raise UsageError(
                f"{ctx.pipeline.file}: the time, zone, series or key has changed, and {lost:,} published rows "
                f"cannot be read again from the source.{_first_fault(plan)} Change it back, or drop them with {remedy}."
            )
        plan = judge(ctx, name, survey, stage(ctx, name, survey, False, progress), progress)
        plan.warnings.append(f"{ctx.name}: {lost:,} rows stay as earlier settings read them. {remedy} drops them.")
    plan.audited = True
    return plan


def commit(ctx: PipelineContext, name: str, plan: Plan, progress: Progress) -> None:
    with ctx.store.write() as connection:
        publishing.publish(Draft(connection, ctx.pipeline, name, plan), ctx.now(), progress)
        staging.save_plan(connection, name, ctx.name, plan.to_json())


def warn(ctx: PipelineContext, name: str, plan: Plan) -> list[audit.CheckWarning]:
    """Run the warning checks, and mark the deliveries that fail, to be read again when a lookup or check changes."""
    with ctx.store.read() as connection:
        warnings = audit.find_warnings(Draft(connection, ctx.pipeline, name, plan))
    if warned := {warning.delivery for warning in warnings if warning.delivery}:
        with ctx.store.write() as connection:
            records = [record for record in load_records(connection, ctx.name).values() if record.name in warned]
            clean = [record for record in records if record.status == "published"]
            save_records(connection, ctx.name, [replace(record, status="warned") for record in clean])
    return warnings


def _refuse_later_features(draft: Draft) -> None:
    """Raise UsageError if reading the source again under new settings would replace published rows' features by values
    that the source has since written over them, which may leak the outcome."""
    counts = (redelivered.count_overwritten(batch.old, batch.old_overruled, draft.layout) for batch in draft.merged())
    if overwritten := sum(counts):
        raise UsageError(
            f"{draft.pipeline.file}: the time, key, transform or format has changed, and the source no longer has "
            f"{overwritten:,} published rows with their features as they stood. Read again, they may show the outcome. "
            f"Change it back, or take the source as it is with `lastgood ingest {draft.pipeline.name} --rebuild`."
        )


def _rows_not_read_again(draft: Draft) -> int:
    """Count the published rows that the deliveries no longer hold, which replacing the table would lose."""
    owned: Counter[int] = Counter()
    first_day: dict[int, int] = {}
    schema = packed.schema_of({}, packed.DELIVERY)
    for day in sorted(draft.published_rows):
        table = packed.unpack(contents_of(draft.connection, draft.pipeline.name, [day]), schema)
        for found in pc.value_counts(table[packed.DELIVERY]).to_pylist():
            owned[found["values"]] += found["counts"]
            first_day.setdefault(found["values"], day)
    for entry in draft.plan.entries:
        number, days = entry.record.number, entry.accepted_days
        if days and (entry.is_unchanged or min(days) <= first_day.get(number, 0) + 1):
            owned[number] -= sum(entry.days[day] for day in days)
    return sum(rows for rows in owned.values() if rows > 0)


def _first_fault(plan: Plan) -> str:
    faults = [f" {entry.record.name}{fault.text.rstrip('.')}." for entry in plan.entries for fault in entry.faults[:1]]
    return faults[0] if faults else ""
