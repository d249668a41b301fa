"""Loads versions, and says which of them may serve."""

from contextlib import suppress
from dataclasses import dataclass, replace

from lastgood.registry.interface import BrokenVersionError
from lastgood.site import Site
from lastgood.sources.names import fold
from lastgood.store import versions
from lastgood.store.ledger import Ledger
from lastgood.store.versions import VersionRecord, VersionRef
from training.model import Model
from training.settings import Settings


@dataclass(frozen=True)
class LoadedVersion:
    record: VersionRecord
    model: Model

    @property
    def version(self) -> int:
        return self.record.version

    @property
    def ref(self) -> VersionRef:
        return self.record.ref


def lookup(site: Site, version: int) -> VersionRef:
    """What that number stands for in the registry now."""
    ref = site.registry.get(version)
    if ref is None:
        raise BrokenVersionError(f"{site.name}: version {version} does not load: the registry has no such version.")
    return ref


def from_registry(site: Site, ref: VersionRef) -> LoadedVersion:
    """Load from the registry itself, which proves that the version loads for anyone.

    If its number is gone and the registry holds a copy of it, the result has the copy's number.
    """
    found = site.registry.locate(ref)
    if found is None:
        raise BrokenVersionError(f"{site.name}: version {ref.version} does not load: it is gone from the registry.")
    model = site.registry.load(found)
    return LoadedVersion(versions.get(site.store, site.name, found) or describe(site, found, model), model)


def from_copy(site: Site, ref: VersionRef) -> LoadedVersion | None:
    record = versions.get(site.store, site.name, ref)
    model = site.registry.copy(ref) if record else None
    return LoadedVersion(record, model) if record and model else None


def from_anywhere(site: Site, ref: VersionRef) -> LoadedVersion:
    return from_copy(site, ref) or from_registry(site, ref)


def if_usable(site: Site, ref: VersionRef) -> LoadedVersion | None:
    """The version, unless it does not load or predicts something else than the pipeline asks for."""
    with suppress(BrokenVersionError):
        loaded = from_anywhere(site, ref)
        return None if mismatch(site, loaded) else loaded
    return None


def describe(site: Site, ref: VersionRef, model: Model) -> VersionRecord:
    """The record of a version that the store does not know yet."""
    description = model.description
    return VersionRecord(
        version=ref.version,
        run_id=ref.run_id,
        requested_at=site.now(),
        last_day=description.last_day,
        fit_through=description.fit_through,
        holdout_mae=description.metrics.get("holdout_mae"),
        holdout_f1=description.metrics.get("holdout_f1"),
        predicts=predicts(description.settings),
    )


def remember(site: Site, record: VersionRecord) -> None:
    if versions.original(site.store, site.name, record.run_id) is None:
        versions.add(site.store, site.name, record)


def good_versions(site: Site, book: Ledger) -> list[VersionRecord]:
    """The versions that served and were not rolled back, newest first."""
    records, rolled_back = versions.by_run(site.store, site.name), book.rolled_back
    good = [
        replace(records[run_id], version=ref.version)
        for run_id, ref in book.served.items()
        if run_id in records and run_id not in rolled_back
    ]
    return sorted(good, key=lambda record: record.recency, reverse=True)


def predicts(settings: Settings) -> str:
    """The quantity that these settings predict, in words. Errors are comparable only where it is the same."""
    words = f"{'the class ' if settings.task == 'classification' else ''}`{fold(settings.target)}`"
    if settings.series:
        words += f" for each `{fold(settings.series)}`"
    return f"{words} in the time zone {settings.timezone}" if settings.timed else words


def mismatch(site: Site, loaded: LoadedVersion) -> str | None:
    """If the version was trained to predict something else than the pipeline file now asks for, a sentence on that."""
    description, wanted = loaded.model.description, site.pipeline.settings
    trained, asked = predicts(description.settings), predicts(wanted)
    if trained == asked and wanted.step_minutes not in (None, description.step_minutes):
        trained, asked = (f"a value every {one.step_minutes} minutes" for one in (description, wanted))
    return mismatch_text(site, loaded.version, trained, asked) if trained != asked else None


def mismatch_text(site: Site, version: int, trained: str, asked: str) -> str:
    return f"Version {version} predicts {trained}, and {site.pipeline.file} now asks for {asked}."
