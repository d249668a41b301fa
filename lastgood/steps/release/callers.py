"""What changes for programs that load the `production` alias, when a version of ours replaces an adopted one."""

from lastgood.context import PipelineContext
from lastgood.steps import versions
from lastgood.store.versions import adopted
from lastgood.store.versions.version_records import VersionRef
from lastgood_core.settings import fold
from lastgood_training.problems import problem_of


def what_changes(ctx: PipelineContext, before: VersionRef | None, after: VersionRef) -> str | None:
    """A message on what callers of `production` must change if `after` replaces an adopted version, or None. It does
    not load the adopted version, which may run where Lastgood does not."""
    theirs = before and adopted.description(ctx.store, before.run_id)
    if not (before and theirs) or adopted.description(ctx.store, after.run_id):
        return None
    ours, contract = versions.from_anywhere(ctx, after).model.metadata, theirs.contract
    settings, sent = ours.settings, {one.name for one in contract.inputs}
    needed = [name for name in problem_of(settings).needed_columns if sent.isdisjoint({name, fold(name)})]
    changes = []
    if columns := [name for name in needed if name != settings.target]:
        changes.append(f"have to send {', '.join(columns)} too")
    if not contract.names_inputs:
        changes.append("have to name the columns that they send")
    if settings.target in needed and not settings.recipe_spec.features_only:
        changes.append(f"have to send {ours.lookback_days} days of earlier rows with their {settings.target}")
    if contract.answer_columns != ours.outputs:
        was = f"a table of {', '.join(contract.answer_columns)}" if contract.answer_columns else "an array"
        changes.append(f"get a table of {', '.join(ours.outputs)}, and not {was}")
    if contract.gives == "label" and contract.labels != contract.classes:
        changes.append(f"get the classes {', '.join(contract.classes)}, and not {', '.join(contract.labels)}")
    if not changes:
        return None
    return (
        f"With version {after.version} in place of the adopted version {before.version}, callers of "
        f"models:/{ctx.pipeline.qualified_name}@production {'. They '.join(changes)}."
    )
