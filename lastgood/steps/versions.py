"""Loads versions, and says which of them may serve."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from lastgood.context import PipelineContext
from lastgood.registry.interface import BrokenVersionError
from lastgood.store.versions import version_records
from lastgood.store.versions.ledger import Ledger
from lastgood.store.versions.version_records import VersionRecord, VersionRef
from lastgood_training.grid import DAY_MINUTES
from lastgood_training.model import TrainedModel


@dataclass(frozen=True)
class LoadedVersion:
    record: VersionRecord
    model: TrainedModel
    cache: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """What explanations have worked out about it, for as long as it stays loaded."""

    @property
    def version(self) -> int:
        return self.record.version

    @property
    def ref(self) -> VersionRef:
        return self.record.ref


def lookup(ctx: PipelineContext, version: int, run_id: str | None = None) -> VersionRef:
    """A reference to this version number and `run_id` or, without a run id, to the registry's version of that number.

    Raises BrokenVersionError if the registry is asked and has none.
    """
    ref = VersionRef(version, run_id) if run_id else ctx.registry.get(version)
    if ref is None:
        raise BrokenVersionError(f"{ctx.name}: version {version} does not load: the registry has no such version.")
    return ref


def from_registry(ctx: PipelineContext, ref: VersionRef) -> LoadedVersion:
    """Load from the registry itself, which proves that the version loads for anyone.

    If its number is gone and the registry holds a copy of it, the result has the copy's number.
    """
    found = ctx.registry.locate(ref)
    if found is None:
        raise BrokenVersionError(f"{ctx.name}: version {ref.version} does not load: it is gone from the registry.")
    model = ctx.registry.load(found)
    return LoadedVersion(version_records.get(ctx.store, ctx.name, found) or describe(ctx, found, model), model)


def from_copy(ctx: PipelineContext, ref: VersionRef) -> LoadedVersion | None:
    record = version_records.get(ctx.store, ctx.name, ref)
    model = ctx.registry.copy(ref) if record else None
    return LoadedVersion(record, model) if record and model else None


def from_anywhere(ctx: PipelineContext, ref: VersionRef) -> LoadedVersion:
    return from_copy(ctx, ref) or from_registry(ctx, ref)


def if_usable(ctx: PipelineContext, ref: VersionRef) -> LoadedVersion | None:
    """Load the version, or return None if it is broken or predicts something else than the pipeline asks for."""
    with suppress(BrokenVersionError):
        loaded = from_anywhere(ctx, ref)
        return None if mismatch(ctx, loaded) else loaded
    return None


def describe(ctx: PipelineContext, ref: VersionRef, model: TrainedModel) -> VersionRecord:
    """Build the `VersionRecord` of a version that the store does not know yet, from its model's metadata."""
    metadata = model.metadata
    return VersionRecord(
        version=ref.version,
        run_id=ref.run_id,
        requested_at=ctx.now(),
        trained_at=ctx.now(),
        last_day=metadata.last_day,
        fit_through=metadata.fit_through,
        holdout_mae=metadata.metrics.get("holdout_mae"),
        holdout_f1=metadata.metrics.get("holdout_f1"),
        predicts=metadata.settings.predicts,
        lead_mae=metadata.lead_mae or None,
        error_per_width=None if metadata.settings.recipe_spec.features_only else metadata.error_per_width,
        sum_factors={level: one.model_dump() for level, one in metadata.sum_factors.items()} or None,
        metric=metadata.settings.metric_name,
        holdout=metadata.metrics.get(f"holdout_{metadata.settings.metric_name}"),
    )


def remember(ctx: PipelineContext, record: VersionRecord) -> None:
    if version_records.original(ctx.store, ctx.name, record.run_id) is None:
        version_records.add(ctx.store, ctx.name, record)


def good_versions(ctx: PipelineContext, book: Ledger) -> list[VersionRecord]:
    """The versions that served and were not rolled back, newest first."""
    records, rolled_back = version_records.by_run(ctx.store, ctx.name), book.rolled_back
    good = [
        replace(records[run_id], version=ref.version)
        for run_id, ref in book.served.items()
        if run_id in records and run_id not in rolled_back
    ]
    return sorted(good, key=lambda record: record.recency, reverse=True)


def mismatch(ctx: PipelineContext, loaded: LoadedVersion) -> str | None:
    """A message if the version predicts another quantity or frequency than the pipeline file asks for, or else None."""
    metadata, wanted = loaded.model.metadata, ctx.settings
    trained, asked = metadata.settings.predicts, wanted.predicts
    step = wanted.step_minutes if wanted.period == "day" else wanted.calendar.period_days * DAY_MINUTES
    other_step = step != metadata.step_minutes if step else metadata.settings.period != "day"
    if trained == asked and other_step:
        trained, asked = _frequency(metadata.settings.period, metadata.step_minutes), _frequency(wanted.period, step)
    return mismatch_text(ctx, loaded.version, trained, asked) if trained != asked else None


def mismatch_text(ctx: PipelineContext, version: int, trained: str, asked: str) -> str:
    return f"Version {version} predicts {trained}, and {ctx.pipeline.file} now asks for {asked}."


def _frequency(period: str, step_minutes: int | None) -> str:
    return f"a value every {step_minutes} minutes" if period == "day" and step_minutes else f"values by {period}"
