"""Takes over a registered model that another store made, as after a lost store. Production goes on serving."""

import tempfile
from pathlib import Path

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError
from lastgood.registry.connection import Connection
from lastgood.registry.integrity import digest_of
from lastgood.registry.interface import PRODUCTION
from lastgood.registry.ownership import Ownership
from lastgood.registry.tracking import FINGERPRINT, VERDICT
from lastgood.steps import versions
from lastgood.steps.release import aliases
from lastgood.steps.release.version_states import SERVING
from lastgood.steps.versions import LoadedVersion
from lastgood.store.versions import digests, ledger
from lastgood.store.versions.ledger import LedgerEntry
from lastgood.store.versions.version_records import VersionRef


def adopt(ctx: PipelineContext, reason: str = "") -> str:
    """Make this store the owner. The store that had the model is refused from then on."""
    with ctx.store.lock(f"train:{ctx.name}"), ctx.store.lock(f"alias:{ctx.name}"):
        if ctx.registry.why_foreign() is None:
            return f"No one else has the registered model {ctx.name}, so there is nothing to adopt."
        production, current = ctx.registry.version_of(PRODUCTION), ledger.read(ctx.store, ctx.name).current
        # The ledger first: an owner whose ledger lacks production would take the alias away.
        if production and production != current:
            versions.remember(ctx, _trusted(ctx, production).record)
            entry = LedgerEntry(ctx.now(), "promote", current, production, ctx.caller.name, reason or "Adopted.")
            ledger.settle(ctx.store, ctx.name, happened=False)
            ledger.append(ctx.store, ctx.name, entry)
        Ownership(Connection(ctx.home), ctx.pipeline.qualified_name, ctx.store).adopt(ctx.caller.name)
    notices.clear(ctx, "retrain_failed")
    aliases.follow_alias(ctx)
    serves = f"Version {production.version} goes on serving." if production else "It has no production version."
    return f"The registered model {ctx.name} is this home's now. {serves}"


def _trusted(ctx: PipelineContext, ref: VersionRef) -> LoadedVersion:
    """Load a version on the operator's word, recording its files as they are if this store has no digest of them."""
    is_new = digests.get(ctx.store, ref.run_id) is None
    try:
        if is_new:
            digests.put(ctx.store, ref.run_id, _digest_in_registry(ctx, ref))
        loaded = versions.from_registry(ctx, ref)
        if mismatch := versions.mismatch(ctx, loaded):
            raise LastgoodError(f"{ctx.name}: nothing was adopted. {mismatch}")
    except BaseException:
        if is_new:
            digests.remove(ctx.store, ref.run_id)
        raise
    return loaded


def _digest_in_registry(ctx: PipelineContext, ref: VersionRef) -> str:
    with tempfile.TemporaryDirectory() as folder, Connection(ctx.home)(transfer=True) as client:
        tags = client.get_model_version(ctx.pipeline.qualified_name, str(ref.version)).tags
        if FINGERPRINT not in tags:
            raise LastgoodError(
                f"{ctx.name}: nothing was adopted. Lastgood did not train version {ref.version}, which is "
                "`production`, and cannot serve it. Give the pipeline another name."
            )
        # The tag `state` says so only once the other store's ledger has accepted the move.
        if tags.get(VERDICT) != "passed" and not tags.get("state", "").startswith(SERVING):
            raise LastgoodError(
                f"{ctx.name}: nothing was adopted. `production` was moved to version {ref.version}, which did not pass "
                "the gate and has not served. In MLflow, move it to the version that should serve, and adopt again."
            )
        return digest_of(Path(client.download_artifacts(ref.run_id, "model", folder)))
