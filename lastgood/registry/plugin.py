"""The entry points of `moved_home`. Every `import mlflow` loads them, so they import nothing until they are called."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastgood.registry.moved_home import RegistryStore, TrackingStore


def tracking_store(store_uri: str, artifact_uri: str | None = None) -> TrackingStore:
    from lastgood.registry.moved_home import TrackingStore

    return TrackingStore(store_uri)


def registry_store(store_uri: str) -> RegistryStore:
    from lastgood.registry.moved_home import RegistryStore

    return RegistryStore(store_uri)
