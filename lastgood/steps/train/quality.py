"""Runs the gate's checks on a candidate, against the version that would go on serving in its place."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from lastgood.context import PipelineContext
from lastgood.ingest.publish.first_delivery import check_halted_rows
from lastgood.registry.interface import BrokenVersionError
from lastgood.steps import decision, versions
from lastgood.store.versions import ledger
from lastgood.store.versions.ledger import Ledger
from lastgood_training.candidate import Candidate
from lastgood_training.fitting import Fitter
from lastgood_training.gate import judge, judge_after_an_edit
from lastgood_training.gate.base import CheckResult, GateCheck, GateInput, not_applicable
from lastgood_training.gate.decision import decision_is_no_worse
from lastgood_training.model import TrainedModel
from lastgood_training.table import TrainingTable


def check_quality(
    ctx: PipelineContext, candidate: Candidate, fitter: Fitter, baseline: Candidate | None = None
) -> list[CheckResult]:
    """Run the gate's checks on a candidate, and return their results. Nothing is recorded."""
    book, metadata, slices = ledger.read(ctx.store, ctx.name), candidate.model.metadata, ctx.pipeline.gate.slices
    rival, remark = serving_model(ctx, book)
    columns = [*metadata.settings.columns, *(rival.metadata.settings.columns if rival else []), *slices]
    data = ctx.due_labels.as_trained(metadata) if ctx.due_labels else ctx.rows
    rows = TrainingTable.read(data, metadata.settings, metadata.last_day, list(dict.fromkeys(columns)))
    more = [GateCheck("decision", partial(_check_decision, ctx))] if ctx.pipeline.decision else []
    judged = judge(candidate, rival, rows, fitter, slices, more, baseline)
    checks = [_unless_accepted(ctx, book, check) for check in judged]
    if book.current and not (rival or remark):
        checks.append(judge_after_an_edit(candidate, versions.from_anywhere(ctx, book.current).model, rows))
    checks += check_halted_rows(ctx) if book.current is None else []
    return [*checks, not_applicable("production", remark)] if remark else checks


def _check_decision(ctx: PipelineContext, given: GateInput) -> CheckResult | None:
    rule = decision.rule_asked(ctx, given.candidate.holdout)
    return decision_is_no_worse(given, rule, decision.list_sizes(ctx)) if rule else None


def serving_model(ctx: PipelineContext, book: Ledger) -> tuple[TrainedModel | None, str]:
    """The model that the gate compares with, or None, and a remark that is empty unless production's does not load.

    It is production's or, if that is broken, the last good one. It is None if production predicts another quantity.
    """
    if book.current is None:
        return None, ""
    with suppress(BrokenVersionError):
        loaded = versions.from_anywhere(ctx, book.current)
        return None if versions.mismatch(ctx, loaded) else loaded.model, ""
    broken = f"Production, version {book.current.version}, no longer loads"
    for record in versions.good_versions(ctx, book):
        if record.run_id != book.current.run_id and (earlier := versions.if_usable(ctx, record.ref)):
            return earlier.model, f"{broken}, so version {earlier.version}, which serves in its place, stood for it."
    return None, f"{broken}, so there is nothing to compare with."


def _unless_accepted(ctx: PipelineContext, book: Ledger, check: CheckResult) -> CheckResult:
    """Turn a `suspect` gate check into a pass if its columns were already accepted, and else return it unchanged.

    They were if the same check named them for versions that went on to serve and were not rolled back.
    """
    if check.outcome != "suspect":
        return check
    earlier = (CheckResult.from_json(one) for good in versions.good_versions(ctx, book) for one in good.checks or ())
    accepted = {column for one in earlier if one.name == check.name for column in one.columns}
    if not accepted.issuperset(check.columns):
        return check
    named = ", ".join(f"`{column}`" for column in check.columns)
    return replace(check, outcome="passed", sentence=f"A person has accepted what `{check.name}` finds in {named}.")
