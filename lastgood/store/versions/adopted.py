"""What the store keeps of versions that were trained elsewhere, so that nothing need be written to them.

Each is identified by a run of Lastgood's, since its own may be missing or shared with other versions.
"""

from datetime import datetime

from lastgood.store.database import Store
from lastgood.store.versions import evidence, version_records
from lastgood.store.versions.version_records import ADOPTED, VersionRef
from lastgood_training.recipes.adopted import AdoptedMetadata


def find(store: Store, pipeline: str, version: int, registered_at: datetime) -> VersionRef | None:
    """Numbers start again when a registered model is deleted, so the moment of registration must match too."""
    records = version_records.by_run(store, pipeline).values()
    wanted = ADOPTED, version, registered_at
    return next((one.ref for one in records if (one.verdict, one.version, one.trained_at) == wanted), None)


def description(store: Store, run_id: str) -> AdoptedMetadata | None:
    """None for a version that Lastgood trained, which carries its own."""
    stored = evidence.get(store, run_id, "description")
    return AdoptedMetadata.model_validate_json(stored) if stored else None
