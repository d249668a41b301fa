"""Takes over a registered model that someone else made, or another store, and serves a model trained elsewhere."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.progress import Reporter
from lastgood.registry import originals
from lastgood.registry.connection import Connection
from lastgood.registry.integrity import digest_of
from lastgood.registry.interface import CHALLENGER, PRODUCTION
from lastgood.registry.originals import Original
from lastgood.registry.ownership import Ownership
from lastgood.registry.tracking import VERDICT, is_lastgoods
from lastgood.steps import versions
from lastgood.steps.ingest import take_in
from lastgood.steps.release import aliases, self_review
from lastgood.steps.release.version_states import SERVING
from lastgood.steps.train import foreign_versions
from lastgood.steps.train.foreign_versions import Examined
from lastgood.store.versions import digests, ledger
from lastgood.store.versions.ledger import LedgerEntry
from lastgood.store.versions.version_records import VersionRef
from lastgood_training.adoption.contract import Hints


def adopt(
    ctx: PipelineContext,
    reason: str = "",
    uri: str | None = None,
    *,
    trained_through: date | None = None,
    output: Sequence[str] = (),
    classes: Sequence[str] = (),
    reporter: Reporter | None = None,
) -> str:
    """Make this home the only owner of the pipeline's registered model in MLflow, and return a summary for the user.

    It serves the model at `uri`, which may have been trained elsewhere, or else the version that has `production`.
    """
    name, hints = ctx.pipeline.qualified_name, Hints(trained_through, tuple(output), tuple(classes))
    with ctx.store.lock(f"train:{ctx.name}"):
        is_new = ctx.registry.why_foreign() is not None
        production, current = ctx.registry.version_of(PRODUCTION), ledger.read(ctx.store, ctx.name).current
        serving = production and originals.find(Connection(ctx.home), name, str(production.version))
        wanted = originals.find(Connection(ctx.home), name, uri) if uri else serving
        if not (is_new or uri or (wanted and _is_foreign(wanted) and (production != current or hints != Hints()))):
            hint = f" To serve production's here, run `lastgood adopt {ctx.name} models:/{ctx.name}@production`."
            return (
                f"No one else has the registered model {name}, so there is nothing to adopt.{hint * (name != ctx.name)}"
            )
        if wanted and _is_foreign(wanted):
            take_in(ctx, reporter or Reporter())
        try:
            chosen, notes = [_prepared(ctx, wanted, hints)] if wanted else [], []
        except (UnavailableError, UsageError):
            raise
        except LastgoodError as error:
            raise LastgoodError(f"{ctx.name}: nothing was adopted. {error}") from None
        if is_new and serving and wanted and serving.source != wanted.source:
            try:
                chosen.insert(0, _prepared(ctx, serving, replace(hints, trained_through=None)))
            except LastgoodError as error:
                notes.append(f"A rollback cannot return to the version that had `production`. {error}")
        ref, alias_note = _take_over(ctx, chosen, production, reason or "Adopted.")
    notices.clear(ctx, "retrain_failed")
    aliases.follow_alias(ctx)
    if ref is None:
        serves = f"It has no production version. `lastgood adopt {ctx.name} VERSION` serves one of its versions."
    else:
        stays = production and production.version == ref.version
        serves = f"Version {ref.version} {'goes on serving' if stays else 'is production now'}."
    found = chosen[-1].notes if chosen and isinstance(chosen[-1], Examined) else []
    headline = f"The registered model {name} is this home's{' now' * is_new}. {serves}"
    return "\n".join([headline, *found, *notes, *alias_note])


def _is_foreign(original: Original) -> bool:
    return not (original.entry and is_lastgoods(original.entry))


def _prepared(ctx: PipelineContext, original: Original, hints: Hints) -> Examined | VersionRef:
    """Check that a model can be adopted: examine a foreign one, or load one that Lastgood trained and passed."""
    if _is_foreign(original):
        return foreign_versions.examine(ctx, original, hints)
    entry = original.entry
    assert entry is not None
    if entry.name != ctx.pipeline.qualified_name:
        raise LastgoodError(f"Lastgood trained that model for {entry.name}. Run `lastgood train {ctx.name}` here.")
    ref = VersionRef(int(entry.version), str(entry.run_id))
    # The tag `state` says so only once the other store's ledger has accepted the move.
    has_served = entry.tags.get("state", "").startswith(SERVING) or ref == ledger.read(ctx.store, ctx.name).current
    if entry.tags[VERDICT] != "passed" and not has_served:
        raise LastgoodError(
            f"That would serve version {ref.version}, which did not pass the gate and has not served. "
            f"Name the version that should serve: `lastgood adopt {ctx.name} VERSION`."
        )
    if objection := self_review.objection(ctx, ledger.read(ctx.store, ctx.name), ref, ctx.caller.name):
        raise LastgoodError(objection)
    _trust(ctx, ref)
    return ref


def _trust(ctx: PipelineContext, ref: VersionRef) -> None:
    """Load and record a version that Lastgood trained, perhaps in another home, and raise if it cannot serve.

    If this store has no digest of its files, they are trusted as they are, and their digest is stored.
    """
    is_new = digests.get(ctx.store, ref.run_id) is None
    try:
        if is_new:
            with tempfile.TemporaryDirectory() as folder, Connection(ctx.home)(transfer=True) as client:
                files = Path(client.download_artifacts(ref.run_id, "model", folder))
                digests.put(ctx.store, ref.run_id, digest_of(files))
        loaded = versions.from_registry(ctx, ref)
        if ref != ledger.read(ctx.store, ctx.name).current and (mismatch := versions.mismatch(ctx, loaded)):
            raise LastgoodError(mismatch)
    except BaseException:
        if is_new:
            digests.remove(ctx.store, ref.run_id)
        raise
    versions.remember(ctx, loaded.record)


def _take_over(
    ctx: PipelineContext, chosen: Sequence[Examined | VersionRef], production: VersionRef | None, reason: str
) -> tuple[VersionRef | None, list[str]]:
    """Claim the registered model for this home, enter `chosen` in the ledger, and move `production` to the last.

    Returns that version, or None, and a note if the `challenger` alias needs another name.
    """
    ownership, ref, notes = Ownership(Connection(ctx.home), ctx.pipeline.qualified_name, ctx.store), None, []
    with ctx.store.lock(f"alias:{ctx.name}"):
        if ctx.registry.version_of(PRODUCTION) != production:
            raise UnavailableError(
                f"{ctx.name}: someone moved `production` just now, so nothing was adopted. Try again."
            )
        # The ledger first: an owner whose ledger lacks production would take the alias away.
        with ownership.adopting(ctx.caller.name) as client:
            refs = [foreign_versions.record(ctx, client, one) if isinstance(one, Examined) else one for one in chosen]
            for ref in refs:
                if ref != (current := ledger.read(ctx.store, ctx.name).current):
                    ledger.settle(ctx.store, ctx.name, happened=False)
                    entry = LedgerEntry(ctx.now(), "promote", current, ref, ctx.caller.name, reason)
                    ledger.append(ctx.store, ctx.name, entry)
        if ref and ref != ctx.registry.version_of(PRODUCTION):
            ctx.registry.set_alias(PRODUCTION, ref.version)
    if (alias := ownership.alias(CHALLENGER)) != CHALLENGER:
        notes.append(f"The alias `{CHALLENGER}` is in use, so a version that waits for approval gets `{alias}`.")
    return ref, notes
