"""`gate.approval.prevent_self_review`: whoever asked for a retrain may not be the one who lets its version serve."""

from lastgood.context import PipelineContext
from lastgood.store.versions import version_records
from lastgood.store.versions.ledger import Ledger
from lastgood.store.versions.version_records import VersionRef


def objection(ctx: PipelineContext, book: Ledger, ref: VersionRef, approver: str | None) -> str | None:
    """Why `prevent_self_review` forbids `approver` to make the version production, or None if it does not.

    `approver` is None for a move in MLflow, which names nobody, and is then treated as whoever asked for the retrain.
    """
    approval = ctx.pipeline.gate.approval
    if not (approval and approval.prevent_self_review) or ref.run_id in book.served:
        return None
    record = version_records.get(ctx.store, ctx.name, ref)
    if record is None or record.requested_by is None:
        return None
    if approver is not None and approver.casefold() != record.requested_by.casefold():
        return None
    where = "" if approver else ", in the console or on the command line, since MLflow does not say who moved an alias"
    return (
        f"{record.requested_by} asked for the retrain of version {ref.version}, and {ctx.pipeline.file} sets "
        f"`prevent_self_review`. Someone else must approve it{where}."
    )
