"""Connects to MLflow, on a server or in a home's own database, with short timeouts and errors free of secrets."""

from __future__ import annotations

import logging
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from filelock import FileLock

from lastgood.errors import LastgoodError, UnavailableError, UsageError
from lastgood.home import MOVED_SCHEME, Home
from lastgood.redaction import without_secrets
from lastgood.registry.client_settings import client_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient

# After a call has waited in vain, the next ones fail at once for this long, so that a task waits only once.
SLOW_FAILURE_SECONDS = 5
DOWN_SECONDS = 60
MISSING = "RESOURCE_DOES_NOT_EXIST"
# MLflow's answer for an alias that is not set, and for a change to a deleted run.
INVALID = "INVALID_PARAMETER_VALUE"
# MLflow loads its registry plugins in the first call that needs a registry, and other threads find none meanwhile.
_FIRST_USE = threading.Lock()


class _ReadOnly:
    """A proxy of MLflow's client with only the methods that read. To write, use `ownership.Ownership.writing`."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def __getattr__(self, method: str) -> Any:
        if not method.startswith(("get_", "search_", "list_", "download_")):
            raise AttributeError(f"`{method}` needs the client of `Ownership.writing`.")
        return getattr(self._client, method)


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.uri = home.tracking_uri
        self.address = without_secrets(self.uri)
        self._down: tuple[float, str] = (0, "")

    @cached_property
    def _client(self) -> MlflowClient:
        for setting in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
            if re.match(r"databricks(-uc)?(:|$)|uc:", os.environ.get(setting, ""), re.IGNORECASE):
                raise UsageError(
                    f"{setting} names Databricks or Unity Catalog, whose registry Lastgood cannot use. Set "
                    "MLFLOW_TRACKING_URI to an MLflow server or leave it unset, and unset MLFLOW_REGISTRY_URI."
                )
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        if self.uri == self.home.local_tracking_uri:
            prepare(self.home)
        try:
            with _FIRST_USE:
                client = MlflowClient(self.uri, self.uri)
                if self.uri.startswith(f"{MOVED_SCHEME}:"):
                    client.search_registered_models(max_results=1)
            return client
        except MlflowException as error:
            if "unsupported URI" not in str(error):
                raise
            plugin = "sagemaker-mlflow" if self.uri.startswith("arn:") else "the plugin for it"
            raise UsageError(
                f"MLflow's client cannot open {self.address}. Check MLFLOW_TRACKING_URI, or install {plugin} "
                "wherever Lastgood runs."
            ) from None

    @contextmanager
    def __call__(self, *, transfer: bool = False) -> Iterator[MlflowClient]:
        """A client that can only read, for one block of calls. Give `transfer` if the block moves artifacts."""
        with self.unguarded(transfer=transfer) as client:
            yield cast("MlflowClient", _ReadOnly(client))

    @contextmanager
    def unguarded(self, *, transfer: bool = False) -> Iterator[MlflowClient]:
        """Yield an MLflow client that can write, with no check of who owns the model.

        Only code that settles the owner may use it.
        """
        if transfer and self.home.has_mlflow_server:
            # A transfer is patient, so first make sure with a quick call that the server answers at all.
            with self() as client:
                client.search_experiments(max_results=1, filter_string="name = 'lastgood'")
        started = time.monotonic()
        down_until, message = self._down
        if started < down_until:
            raise UnavailableError(message)
        try:
            with client_settings(transfer=transfer):
                yield self._client
        except LastgoodError:
            raise
        except Exception as error:
            # The client lets through the errors of requests, boto3 and SQLAlchemy as well as its own.
            message = without_secrets(f"MLflow at {self.uri} {_what_happened(error)}")
            if time.monotonic() - started > SLOW_FAILURE_SECONDS:
                self._down = (time.monotonic() + DOWN_SECONDS, message)
            raise UnavailableError(message) from None


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    """Suppress an MlflowException with that error code, such as RESOURCE_DOES_NOT_EXIST."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


def every(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """The results on all the pages of one of the client's searches."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


def _what_happened(error: Exception) -> str:
    text = " ".join(str(error).split())
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
        return f"refused this account. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. ({text[:200]})"
    if "timed out" in text or "timeout exception" in text:
        return "did not answer in time."
    if "NewConnectionError" in text or "NameResolutionError" in text:
        return "is not reachable."
    return f"failed: {text[:300]}"


def prepare(home: Home) -> None:
    """Create the home's local MLflow database if need be, and note the artifacts' path, to find them after a move."""
    with FileLock(home.state / "mlflow.lock"):
        if not home.mlflow_database.exists():
            _create(home.mlflow_database, str(home.artifacts))
        home.remember_artifact_place()


def _create(database: Path, artifacts: str) -> None:
    """Create MLflow's SQLite database aside and rename it, since its migrations cannot resume once stopped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=database.parent) as folder:
        draft = Path(folder) / database.name
        SqlAlchemyStore(f"sqlite:///{draft}", artifacts).engine.dispose()
        draft.replace(database)
