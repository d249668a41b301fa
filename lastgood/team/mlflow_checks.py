"""The doctor's checks of MLflow. Each does the real thing and undoes it, since permissions cannot be asked for."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import Home
from lastgood.registry.connection import Connection
from lastgood.registry.interface import PRODUCTION, BrokenVersionError
from lastgood.registry.tracking import MlflowRegistry
from lastgood.store import ledger

PROBE = "lastgood-doctor"


def server(home: Home) -> str:
    call = Connection(home)
    remedy = "Check MLFLOW_TRACKING_URI, that the server runs, and that its --allowed-hosts has this host and port."
    with _mended_by(remedy), call() as client:
        client.search_experiments(max_results=1)
        client.search_registered_models(max_results=1)
        if not call.uri.startswith("http"):
            return f"{call.uri} opens."
        theirs = Version(_server_version(call.uri))
    ours = Version(metadata.version("mlflow"))
    if theirs.major != ours.major:
        raise LastgoodError(f"MLflow at {call.uri} is {theirs}, and this client {ours}. Run the server at {ours}.")
    return f"MLflow {theirs} at {call.uri} accepts this account."


def artifacts(ctx: PipelineContext) -> str:
    registry = MlflowRegistry(ctx.home, ctx.name)
    remedy = f"The account needs MANAGE on the experiment {ctx.name}, and MLflow a bucket that it can write."
    with _mended_by(remedy), registry.call(transfer=True) as client, tempfile.TemporaryDirectory() as folder:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        location = client.get_experiment(registry.experiment(client)).artifact_location
        if ctx.home.has_mlflow_server and urlsplit(location).scheme in ("", "file"):
            raise LastgoodError(
                f"The experiment {ctx.name} keeps its files in {location}, on whichever machine runs the task. "
                "Start MLflow with --serve-artifacts, and rename the experiment so that a new one is made."
            )
        probe = Path(folder, f"{PROBE}-{secrets.token_hex(4)}")
        probe.write_text(PROBE)
        files = get_artifact_repository(f"{location}/{PROBE}/artifacts", registry.call.uri)
        files.log_artifact(str(probe))
        probe.unlink()
        files.download_artifacts(probe.name, folder)
        files.delete_artifacts(probe.name)
    return f"Files can be written, read and deleted in {location}."


def aliases(ctx: PipelineContext) -> str:
    version = ctx.registry.version_of(PRODUCTION)
    if version is None:
        return "Not tried: no version has an alias yet."
    with _mended_by(f"The account needs MANAGE on the registered model {ctx.name}."):
        ctx.registry.set_alias(PROBE, version.version)
        ctx.registry.delete_alias(PROBE)
    return "This account may move them."


def production(ctx: PipelineContext) -> str:
    version, recorded = ctx.registry.version_of(PRODUCTION), ledger.read(ctx.store, ctx.name).current
    if version is None:
        if recorded is None:
            return f"None yet. `lastgood train {ctx.name}` makes the first."
        raise LastgoodError(
            f"The ledger says that version {recorded.version} serves, and MLflow has no such alias. Check that "
            f"MLFLOW_TRACKING_URI names the right server, then run `lastgood promote {ctx.name} {recorded.version}`."
        )
    try:
        ctx.registry.load(version)
    except BrokenVersionError as error:
        raise LastgoodError(f"{error} Run `lastgood rollback {ctx.name}` or `lastgood train {ctx.name}`.") from None
    return f"Version {version.version} loads from the registry."


def _server_version(uri: str) -> str:
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    response = http_request(get_default_host_creds(uri), "/version", "GET")
    response.raise_for_status()
    return str(response.text)


@contextmanager
def _mended_by(remedy: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise LastgoodError(f"{error} {remedy}") from None
