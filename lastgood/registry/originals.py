"""Finds the model that a URI names, and fetches a model's files."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from lastgood.errors import UsageError
from lastgood.registry.connection import INVALID, MISSING, Connection, every, ignoring
from lastgood.registry.interface import BrokenVersionError

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel
    from mlflow.entities.model_registry import ModelVersion

_IN_A_RUN = re.compile(r"runs:/(\w+)/(.+?)/?")


class MissingFilesError(BrokenVersionError):
    """The model's folder is gone, or is not of the kind that was expected."""


@dataclass(frozen=True)
class Original:
    """A model in MLflow, which need not be a version of any registered model."""

    location: str
    run_id: str | None = None
    entry: ModelVersion | None = None
    model_id: str | None = None
    """Its id, if it is one of MLflow 3's logged models."""

    @property
    def source(self) -> str:
        """The URI to register a new MLflow version from, so that it shares this model's files."""
        return f"models:/{self.entry.name}/{self.entry.version}" if self.entry else self.location


def find(call: Connection, name: str, uri: str) -> Original:
    """Find the model that a `models:/` or `runs:/` URI, or a version number of `name`, means. Raises UsageError."""
    with call() as client, ignoring(MISSING), ignoring(INVALID):
        if in_run := _IN_A_RUN.fullmatch(uri):
            return _in_run(client, *in_run.groups())
        if logged := re.fullmatch(r"models:/(m-\w+)", uri):
            return _logged(client.get_logged_model(logged[1]))
        named = re.fullmatch(r"models:/([^/]+)([/@])([^/@]+)", f"models:/{name}/{uri}" if uri.isdecimal() else uri)
        if named and (entry := _version(client, *named.groups())):
            return Original(location_of(client, entry), entry.run_id or None, entry)
    raise UsageError(
        f"MLflow at {call.address} has no model {uri}. Name one as in models:/{name}/3, models:/{name}@champion, "
        "models:/m-ID or runs:/RUN/model."
    )


def _logged(model: LoggedModel) -> Original:
    return Original(model.artifact_location, model.source_run_id, model_id=model.model_id)


def _in_run(client: MlflowClient, run_id: str, path: str) -> Original:
    """The model that `runs:/RUN_ID/PATH` means: the run's newest logged model of that name, or else that folder."""
    run = client.get_run(run_id)
    logged = (client.get_logged_model(one.model_id) for one in (run.outputs.model_outputs if run.outputs else ()))
    if named := [model for model in logged if model.name == path]:
        return _logged(max(named, key=lambda model: model.creation_timestamp))
    return Original(f"{run.info.artifact_uri}/{path}", run_id)


def _version(client: MlflowClient, name: str, mark: str, which: str) -> ModelVersion | None:
    if mark == "@":
        return client.get_model_version_by_alias(name, which)
    if which.isdecimal():
        return client.get_model_version(name, which)
    entries = every(client.search_model_versions, f"name = {name!r}", max_results=1000)
    staged = [one for one in entries if which.lower() in ("latest", str(one.current_stage).lower())]
    return max(staged, key=lambda one: int(one.version), default=None)


def location_of(client: MlflowClient, entry: ModelVersion) -> str:
    """The address of a version's files, resolving a `models:` or `runs:` source, as a copy or logged model has."""
    source = str(entry.source)
    if source.startswith("models:"):
        source = client.get_model_version_download_uri(entry.name, entry.version)
    in_run = _IN_A_RUN.fullmatch(source)
    return _in_run(client, *in_run.groups()).location if in_run else source


def created_at(entry: ModelVersion) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=entry.creation_timestamp)


def download(call: Connection, location: str, needed: set[str], folder: str) -> Path:
    """Download a model's files into `folder`. Raises MissingFilesError if one of the `needed` files is not there."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    with call(transfer=True):
        files = get_artifact_repository(location, call.uri, call.uri)
        # A failed download does not say whether a file or the server is missing. A listing does.
        if missing := sorted(needed - {Path(file.path).name for file in files.list_artifacts("")}):
            raise MissingFilesError(f"it has no {', '.join(missing)}")
        downloaded = Path(files.download_artifacts("", folder))
    # No digest covers these, and Python would run them in place of the source.
    for compiled in list(downloaded.rglob("__pycache__")):
        shutil.rmtree(compiled, ignore_errors=True)
    return downloaded
