"""Lastgood's settings for MLflow's client, in force only while Lastgood uses it.

MLflow takes them from the environment alone, which other DAGs and the user's own code share with us.
"""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
# MLflow's own defaults wait four minutes for a server that is down, and far longer for one that is silent.
DEFAULTS = {
    TIMEOUT: "10",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
}
# A server sends nothing while it copies a file to or from its bucket. This limits one such silence, not the transfer.
TRANSFER_TIMEOUT_SECONDS = 300


class _SharedSettings:
    """Keeps Lastgood's environment variables for MLflow's client set for as long as any thread is using it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks: list[bool] = []
        self._undo = ExitStack()
        self._timeout = ""

    def enter(self, transfer: bool) -> None:
        with self._lock:
            if not self._blocks:
                self._undo = _apply_defaults()
                self._timeout = os.environ[TIMEOUT]
            self._blocks.append(transfer)
            self._set_timeout()

    def leave(self, transfer: bool) -> None:
        with self._lock:
            self._blocks.remove(transfer)
            self._set_timeout()
            if not self._blocks:
                self._undo.close()

    def _set_timeout(self) -> None:
        raised = any(self._blocks) and int(self._timeout) < TRANSFER_TIMEOUT_SECONDS
        os.environ[TIMEOUT] = str(TRANSFER_TIMEOUT_SECONDS) if raised else self._timeout


_shared = _SharedSettings()


@contextmanager
def client_settings(*, transfer: bool = False) -> Iterator[None]:
    """Import MLflow and, within the block, set Lastgood's defaults for its variables that the user has not set.

    `transfer` raises the HTTP timeout, for uploads and downloads of artifacts.
    """
    _shared.enter(transfer)
    try:
        yield
    finally:
        _shared.leave(transfer)


def _apply_defaults() -> ExitStack:
    """Set the defaults that the environment lacks, and import MLflow. Closing the result undoes the settings."""
    with ExitStack() as undo:
        for name in DEFAULTS.keys() - os.environ.keys():
            os.environ[name] = DEFAULTS[name]
            undo.callback(os.environ.pop, name, None)
        # The import starts telemetry unless it is disabled, and sets the logger's level.
        import_module("mlflow")
        if "MLFLOW_LOGGING_LEVEL" not in os.environ:
            logger = logging.getLogger("mlflow")
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        return undo.pop_all()
