"""The doctor's checks of MLflow. They only read, and ask the server what this account may change."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import Home
from lastgood.registry.connection import Connection
from lastgood.registry.interface import BrokenVersionError, ForeignModelError
from lastgood.steps.release.alias_state import read_state

ACCOUNT_PATH = "/api/2.0/mlflow/users/get"
PERMISSION_PATH = "/api/3.0/mlflow/users/permissions/get"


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


def owner(ctx: PipelineContext) -> str:
    if foreign := ctx.registry.why_foreign():
        raise ForeignModelError(foreign)
    return "No one else has the registered model or the experiment of this name."


def artifacts(ctx: PipelineContext) -> str:
    call = Connection(ctx.home)
    name = ctx.pipeline.qualified_name
    remedy = f"The account needs MANAGE on the experiment {name}, and MLflow a bucket that it can reach."
    with _mended_by(remedy), call(transfer=True) as client:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        experiment = client.get_experiment_by_name(name)
        if experiment is None and not ctx.home.has_mlflow_server:
            return f"They will be kept in {ctx.home.artifacts / name}."
        if experiment is None:
            return "Not tried: the first retrain makes the experiment."
        location = experiment.artifact_location
        if ctx.home.has_mlflow_server and urlsplit(location).scheme in ("", "file"):
            raise LastgoodError(
                f"The experiment {name} keeps its files in {location}, on whichever machine runs the task. "
                "Have the server place them (--serve-artifacts), and rename the experiment so that a new one is made."
            )
        get_artifact_repository(location, call.uri).list_artifacts()
        _require_manage(call.uri, "experiment", experiment.experiment_id)
    return f"Files in {location} can be listed. Nothing was written."


def aliases(ctx: PipelineContext) -> str:
    state = read_state(ctx)
    if state.outage:
        raise state.outage
    if state.production:
        call = Connection(ctx.home)
        with _mended_by(f"The account needs MANAGE on the registered model {ctx.pipeline.qualified_name}."), call():
            _require_manage(call.uri, "registered_model", ctx.pipeline.qualified_name)
    if undone := [move.sentence for move in state.outside if move.entry.rejected]:
        raise LastgoodError(" ".join(undone))
    return " ".join(move.sentence for move in state.outside) or "No one has moved them in MLflow since the last run."


def production(ctx: PipelineContext) -> str:
    state = read_state(ctx)
    version, recorded = state.production, state.ledger.current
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


def _require_manage(uri: str, resource_type: str, resource_id: str) -> None:
    """Raise if MLflow says that this account may not manage the resource. It passes if MLflow gives no answer."""
    if uri.startswith("http") and (user := os.environ.get("MLFLOW_TRACKING_USERNAME")):
        question = {"username": user, "resource_type": resource_type, "resource_id": resource_id}
        response = _get(uri, PERMISSION_PATH, params=question)
        if response.ok and (permission := response.json()["permission"]) != "MANAGE":
            account = _get(uri, ACCOUNT_PATH, params={"username": user})
            if not account.json()["user"]["is_admin"]:
                raise UnavailableError(f"The account {user} has the permission {permission}.")


def _get(uri: str, path: str, **options: Any) -> Any:
    """A request to the MLflow server, with the account that its client uses."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    return http_request(get_default_host_creds(uri), path, "GET", **options)


def _server_version(uri: str) -> str:
    response = _get(uri, "/version")
    response.raise_for_status()
    return str(response.text)


@contextmanager
def _mended_by(remedy: str) -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise LastgoodError(f"{error} {remedy}") from None
