"""Makes a model that was trained elsewhere a version that the loop can use. Nothing is written to the model itself."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from mlflow.models import Model

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.registry import copies, foreign, originals
from lastgood.registry.connection import Connection
from lastgood.registry.integrity import digest_of
from lastgood.registry.interface import BrokenVersionError
from lastgood.registry.metrics import as_metrics
from lastgood.registry.originals import Original
from lastgood.registry.ownership import SOURCE_TAGS, open_experiment
from lastgood.steps import versions
from lastgood.steps.train.training import training_rows
from lastgood.store.versions import adopted, digests, evidence, version_records
from lastgood.store.versions.version_records import ADOPTED, VersionRef
from lastgood_core.calendar import DAY
from lastgood_core.settings import TIME, UnusableRowsError
from lastgood_training.adoption import baseline, contract
from lastgood_training.adoption.contract import Hints
from lastgood_training.candidate import Candidate
from lastgood_training.dataset import known
from lastgood_training.libraries import installed_version
from lastgood_training.problems import problem_of
from lastgood_training.recipes.adopted import AdoptedModel

if TYPE_CHECKING:
    from mlflow import MlflowClient


@dataclass(frozen=True)
class Examined:
    """A model that was trained elsewhere, loaded and measured, and not yet adopted."""

    original: Original
    candidate: Candidate
    digest: str
    notes: list[str]
    """What was found and what was assumed, for the person who adopts it."""
    known_as: VersionRef | None
    """Its version, if it was adopted before."""


def examine(ctx: PipelineContext, original: Original, hints: Hints) -> Examined:
    """Load a model trained elsewhere, which runs its code, and measure it on the published rows. It records nothing."""
    if hints.trained_through and not ctx.pipeline.timed:
        raise UsageError(f"{ctx.pipeline.file} has no `source.time`, so leave out `--trained-through`.")
    entry = original.entry if original.entry and original.entry.name == ctx.pipeline.qualified_name else None
    known_as = adopted.find(ctx.store, ctx.name, int(entry.version), originals.created_at(entry)) if entry else None
    earlier = known_as and adopted.description(ctx.store, known_as.run_id)
    # A pipeline whose rows could not be trained on is refused here, in the words that a retrain would use.
    training_rows(ctx, ctx.today)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = originals.download(Connection(ctx.home), original.location, {"MLmodel"}, scratch)
            digest, logged = digest_of(folder), _logged_on(ctx, folder)
            seen_through = hints.trained_through or (earlier and earlier.fit_through) or logged - DAY
            candidate, notes = _measured(ctx, folder, hints, seen_through)
            notes += [
                f"It was saved with {name} {saved}, and runs here with {installed_version(name)}."
                for name, saved in copies.differing_libraries(folder)
                if installed_version(name)
            ]
    except (BrokenVersionError, UnusableRowsError) as error:
        raise LastgoodError(f"{_name_of(original)} cannot be used: {_clause(str(error))}") from None
    if (last := candidate.model.metadata.fit_through) is None:
        notes.insert(0, "It may have learned from any row that has a target today.")
    elif not hints.trained_through:
        say = "If its training data ended on another day, adopt it again with `--trained-through DATE`."
        notes.insert(0, f"It was logged on {logged}, and may have learned from the rows through {last}. {say}")
    if known_as and digests.get(ctx.store, known_as.run_id) != digest:
        notes.insert(0, "Its files have changed since it was last adopted, and are trusted as they are now.")
    return Examined(original, candidate, digest, notes, known_as)


def record(ctx: PipelineContext, client: MlflowClient, examined: Examined) -> VersionRef:
    """Record a model trained elsewhere as this pipeline's version, register it if need be, and check that it loads."""
    name, original, candidate = ctx.pipeline.qualified_name, examined.original, examined.candidate
    entry, ref = original.entry, examined.known_as
    if entry is None or entry.name != name:
        entry = client.create_model_version(name, original.source, original.run_id, model_id=original.model_id)
    if ref is None:
        tags, title = {"mlflow.user": ctx.caller.name, **SOURCE_TAGS}, f"{name} version {entry.version}, adopted"
        run = client.create_run(open_experiment(client, ctx.home, name), tags=tags, run_name=title)
        ref = VersionRef(int(entry.version), run.info.run_id)
        client.log_batch(ref.run_id, as_metrics(candidate.model.metadata.metrics))
        client.set_terminated(ref.run_id)
    digests.put(ctx.store, ref.run_id, examined.digest)
    evidence.put(ctx.store, ref.run_id, "holdout", candidate.holdout.to_parquet(index=False, compression="zstd"))
    evidence.put(ctx.store, ref.run_id, "description", candidate.model.metadata.model_dump_json().encode())
    found = replace(
        versions.describe(ctx, ref, candidate.model),
        last_day=candidate.model.metadata.fit_through,
        trained_at=originals.created_at(entry),
        verdict=ADOPTED,
        reason=" ".join(["It was trained elsewhere, and adopted.", *examined.notes]),
    )
    versions.remember(ctx, found)
    version_records.update(ctx.store, ctx.name, **vars(found))
    return versions.from_registry(ctx, ref).ref


def _measured(ctx: PipelineContext, folder: Path, hints: Hints, seen_through: date) -> tuple[Candidate, list[str]]:
    with copies.explaining_failure(folder):
        loaded = foreign.load(folder)
    last = ctx.rows.last_target_day()
    published = list(ctx.rows.read(last, last))
    columns = contract.match_inputs(loaded, ctx.settings, ctx.pipeline.source.time, published)
    settings = contract.settings_for(ctx.settings, columns)
    table = problem_of(settings).training_rows(ctx.rows_due_on(ctx.today), ctx.today)
    model = contract.examine(loaded, columns, known(table.rows, settings), settings, hints)
    candidate = baseline.describe(model, table, seen_through)
    return candidate, [*candidate.model.metadata.notes, *_assumptions(ctx, model)]


def _assumptions(ctx: PipelineContext, model: AdoptedModel) -> list[str]:
    found, notes = model.contract, []
    if not model.foreign.names:
        notes.append(f"It does not name its inputs, so it gets {', '.join(model.settings.features)}, in that order.")
    if unlisted := [one.column for one in found.inputs if one.column not in (TIME, *ctx.settings.columns)]:
        notes.append(f"It reads {', '.join(unlisted)}, which `model.features` does not list.")
    if filled := [one.name for one in found.inputs if one.fill is not None]:
        notes.append(f"It fails on an empty cell of {', '.join(filled)}, so such a cell gets the column's usual value.")
    if found.labels != found.classes:
        pairs = (f"{label} as {name}" for label, name in zip(found.labels, found.classes, strict=True))
        notes.append(f"Its classes are read so: {', '.join(pairs)}.")
    return notes


def _logged_on(ctx: PipelineContext, folder: Path) -> date:
    with copies.explaining_failure(folder):
        logged = datetime.fromisoformat(str(Model.load(folder).utc_time_created))
    return ctx.calendar.day_of(logged.replace(tzinfo=UTC))


def _name_of(original: Original) -> str:
    return f"Version {original.entry.version} of {original.entry.name}" if original.entry else "The model"


def _clause(sentence: str) -> str:
    return f"{sentence[0].lower()}{sentence[1:].removesuffix('.')}."
