"""Calls to MLflow that give up soon, and fail with a message that holds no secret."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from lastgood.errors import LastgoodError, UnavailableError
from lastgood.home import Home
from lastgood.redaction import without_secrets
from lastgood.registry import local
from lastgood.registry.client_settings import client_settings

if TYPE_CHECKING:
    from mlflow import MlflowClient

# After a call has waited in vain, the next ones fail at once for this long, so that a task waits only once.
SLOW_FAILURE_SECONDS = 5
DOWN_SECONDS = 60


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.uri = home.tracking_uri
        self._down: tuple[float, str] = (0, "")

    @cached_property
    def _client(self) -> MlflowClient:
        from mlflow import MlflowClient

        if self.uri == self.home.local_tracking_uri:
            local.prepare(self.home)
        return MlflowClient(self.uri, self.uri)

    @contextmanager
    def __call__(self, *, transfer: bool = False) -> Iterator[MlflowClient]:
        """The client, for one block of calls. Give `transfer` if the block uploads or downloads artifacts."""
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
    """Pass over one of MLflow's error codes, such as RESOURCE_DOES_NOT_EXIST."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


def _what_happened(error: Exception) -> str:
    text = " ".join(str(error).split())
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED", "PERMISSION_DENIED"):
        return f"refused this account. Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. ({text[:200]})"
    if "timed out" in text or "timeout exception" in text:
        return "did not answer in time."
    if "NewConnectionError" in text or "NameResolutionError" in text:
        return "is not reachable."
    return f"failed: {text[:300]}"
