"""MLflow store plugins for a home that was moved, copied or restored somewhere else: the scheme `lastgood:`.

MLflow keeps absolute paths and has no call that changes them, so a copy would read and write the original's files.
These are MLflow's own SQL stores, which answer with each such path under the home's present place.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from mlflow.entities import Experiment, Run, RunInfo
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.model_registry import sqlalchemy_store as registry
from mlflow.store.tracking import sqlalchemy_store as tracking

from lastgood.home import MOVED_SCHEME, Home


def _relocating(method: Callable[..., Any]) -> Any:
    @wraps(method)
    def relocated(self: "_Relocation", *args: Any, **kwargs: Any) -> Any:
        return self.relocate(method(self, *args, **kwargs))

    return relocated


class _Relocation:
    def __init__(self, store_uri: str) -> None:
        self.home = Home.with_state(Path(store_uri.removeprefix(f"{MOVED_SCHEME}:///")).resolve().parent)
        self._places = self.home.artifact_places

    def relocate(self, found: Any) -> Any:
        match found:
            case list():  # In place, which keeps a page's token.
                found[:] = map(self.relocate, found)
            case str():
                earlier = [place for place in self._places if Path(found).is_relative_to(place)]
                return f"{self.home.artifacts}{found.removeprefix(max(earlier, key=len))}" if earlier else found
            case Run():
                return Run(self.relocate(found.info), found.data, found.inputs, found.outputs)
            case RunInfo():
                return self._with_field(found, "artifact_uri")
            case Experiment():
                return self._with_field(found, "artifact_location")
            case ModelVersion():
                return self._with_field(found, "source")
        return found

    def _with_field(self, entity: Any, name: str) -> Any:
        """A copy of an immutable MLflow entity with the path in that field relocated, made through its protobuf."""
        message = entity.to_proto()
        setattr(message, name, self.relocate(getattr(message, name)))
        return entity.from_proto(message)


class TrackingStore(_Relocation, tracking.SqlAlchemyStore):
    def __init__(self, store_uri: str) -> None:
        _Relocation.__init__(self, store_uri)
        tracking.SqlAlchemyStore.__init__(self, f"sqlite:///{self.home.mlflow_database}", str(self.home.artifacts))

    # A new run's folder is made from what `get_experiment` answers.
    get_experiment = _relocating(tracking.SqlAlchemyStore.get_experiment)
    get_experiment_by_name = _relocating(tracking.SqlAlchemyStore.get_experiment_by_name)
    search_experiments = _relocating(tracking.SqlAlchemyStore.search_experiments)
    get_run = _relocating(tracking.SqlAlchemyStore.get_run)
    search_runs = _relocating(tracking.SqlAlchemyStore.search_runs)


class RegistryStore(_Relocation, registry.SqlAlchemyStore):
    def __init__(self, store_uri: str) -> None:
        _Relocation.__init__(self, store_uri)
        registry.SqlAlchemyStore.__init__(self, f"sqlite:///{self.home.mlflow_database}")

    get_latest_versions = _relocating(registry.SqlAlchemyStore.get_latest_versions)
    get_model_version = _relocating(registry.SqlAlchemyStore.get_model_version)
    get_model_version_by_alias = _relocating(registry.SqlAlchemyStore.get_model_version_by_alias)
    get_model_version_download_uri = _relocating(registry.SqlAlchemyStore.get_model_version_download_uri)
    search_model_versions = _relocating(registry.SqlAlchemyStore.search_model_versions)
