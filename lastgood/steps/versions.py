"""Gets at a version's record and its model."""

from dataclasses import dataclass, replace

from lastgood.registry.interface import Registered
from lastgood.site import Site
from lastgood.store import versions
from lastgood.store.versions import Version
from training.model import Model


@dataclass(frozen=True)
class Loaded:
    record: Version
    model: Model

    @property
    def version(self) -> int:
        return self.record.version


def from_registry(site: Site, version: int) -> Loaded:
    """Prove that the version loads for anyone, and not just from this worker's copy."""
    model = site.registry.load(version)
    record = versions.get(site.store, site.name, version)
    if record is None:
        record = remember(site, site.registry.get(version) or Registered(version, ""), model)
    return Loaded(record, model)


def from_copy(site: Site, version: int) -> Loaded | None:
    record = versions.get(site.store, site.name, version)
    model = site.registry.copy(version, record.run_id) if record else None
    return Loaded(record, model) if record and model else None


def from_anywhere(site: Site, version: int) -> Loaded:
    return from_copy(site, version) or from_registry(site, version)


def remember(site: Site, registered: Registered, model: Model) -> Version:
    """Record a version as asked for just now, keeping the verdict of one that is known."""
    description = model.description
    record = versions.get(site.store, site.name, registered.version)
    if record is None or record.run_id != registered.run_id:
        record = Version(
            version=registered.version,
            run_id=registered.run_id,
            requested_at=site.now(),
            last_day=description.last_day,
            fit_through=description.fit_through,
            holdout_mae=description.metrics.get("holdout_mae"),
            holdout_f1=description.metrics.get("holdout_f1"),
        )
    record = replace(record, requested_at=site.now())
    versions.save(site.store, site.name, record)
    return record
