"""What the store keeps of versions that were trained elsewhere, so that nothing need be written to them.

Each is identified by a run of Lastgood's, since its own may be missing or shared with other versions.
"""

from datetime import datetime

from lastgood.store.database import Store
from lastgood.store.versions import evidence, version_records
from lastgood.store.versions.version_records import ADOPTED, VersionRef
from lastgood_training.recipes.adopted import AdoptedMetadata


def find(store: Store, pipeline: str, version: int, registered_at: datetime) -> VersionRef | None:
    """The adopted version with that number and time of registration. Numbers start again if a model is deleted."""
    records = version_records.by_run(store, pipeline).values()
    wanted = ADOPTED, version, registered_at
    return next((one.ref for one in records if (one.verdict, one.version, one.trained_at) == wanted), None)


def description(store: Store, run_id: str) -> AdoptedMetadata | None:
    """The stored metadata of an adopted version. None for one that Lastgood trained, which carries its own."""
    stored = evidence.get(store, run_id, "description")
    return AdoptedMetadata.model_validate_json(stored) if stored else None
