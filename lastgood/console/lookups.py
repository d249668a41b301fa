"""What the views ask of MLflow and of a source, with a deadline, so that a server that is down holds up no page."""

import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.registry.client_settings import client_settings
from lastgood.registry.connection import Connection
from lastgood.registry.interface import PRODUCTION
from lastgood.steps.daily import health
from lastgood.steps.release.alias_state import ServingState, read_state
from lastgood.store.versions import adopted
from lastgood.store.versions.version_records import VersionRef
from lastgood_training.metadata import ModelMetadata

T = TypeVar("T")
REMOTE_SECONDS = 1.5
LOCAL_SECONDS = 30
_lock = threading.Lock()
# The calls that are running or have failed, each with the moment after which nobody waits for it.
_calls: dict[Hashable, tuple[Future[Any], float]] = {}


@dataclass(frozen=True)
class Registration:
    """What MLflow records of a version and of the run that trained it."""

    description: str
    trained_by: str
    experiment_id: str
    started_at: datetime


def serving(ctx: PipelineContext) -> ServingState:
    """Read the production and challenger versions from MLflow. Raises UnavailableError if it answers too slowly."""
    _ask_mlflow(ctx, "answers", lambda: ctx.registry.version_of(PRODUCTION))
    return _within(LOCAL_SECONDS, (ctx.home, ctx.name, "serving"), "MLflow", lambda: read_state(ctx))


def registration(ctx: PipelineContext, ref: VersionRef) -> Registration:
    def read() -> Registration:
        with Connection(ctx.home)() as client:
            entry, run = (
                client.get_model_version(ctx.pipeline.qualified_name, str(ref.version)),
                client.get_run(ref.run_id),
            )
        description = entry.description if entry.run_id == ref.run_id else None
        started = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
        return Registration(description or "", run.data.tags.get("mlflow.user", ""), run.info.experiment_id, started)

    return _ask_mlflow(ctx, ("registration", ref), read)


def metadata(ctx: PipelineContext, ref: VersionRef) -> ModelMetadata:
    """Read the version's `ModelMetadata` without loading the model, so that none of its code runs."""

    def read() -> ModelMetadata:
        with tempfile.TemporaryDirectory() as folder, Connection(ctx.home)() as client:
            file = client.download_artifacts(ref.run_id, "model/description.json", folder)
            return ModelMetadata.model_validate_json(Path(file).read_bytes())

    return adopted.description(ctx.store, ref.run_id) or _ask_mlflow(ctx, ("metadata", ref), read)


def holdout(ctx: PipelineContext, ref: VersionRef) -> pd.DataFrame:
    return _ask_mlflow(ctx, ("holdout", ref), lambda: ctx.registry.holdout(ref.run_id))


def faults(ctx: PipelineContext) -> dict[str, tuple[str, str]]:
    """Run the pipeline's health checks, and return each fault's notice key and message, by kind.

    Raises UnavailableError if listing the source takes too long.
    """
    seconds = REMOTE_SECONDS if "://" in (ctx.pipeline.source.path or "") else LOCAL_SECONDS
    return _within(seconds, (ctx.home, ctx.name, "faults"), "The source", lambda: health.faults(ctx))


def _ask_mlflow(ctx: PipelineContext, question: Hashable, read: Callable[[], T]) -> T:
    # Entering the settings imports MLflow, which must not count against the deadline.
    with client_settings():
        seconds = REMOTE_SECONDS if ctx.home.has_mlflow_server else LOCAL_SECONDS
    return _within(seconds, (ctx.home.tracking_uri, ctx.pipeline.qualified_name, question), "MLflow", read)


def _within(seconds: float, key: Hashable, who: str, read: Callable[[], T]) -> T:
    """Call `read` in a thread, and raise UnavailableError after `seconds`. Callers with one `key` share a running call,
    and wait less after a failure."""
    with _lock:
        call, deadline = _calls.get(key, (None, 0.0))
        if call is None or call.done():
            deadline = time.monotonic() + (seconds if call is None else seconds / 6)
            call = Future()
            _calls[key] = call, deadline
            threading.Thread(target=_run, name="console look-up", args=(key, call, read), daemon=True).start()
    if not wait([call], max(deadline - time.monotonic(), 0)).done:
        raise UnavailableError(f"{who} did not answer in time.")
    result: T = call.result()
    return result


def _run(key: Hashable, call: Future[T], read: Callable[[], T]) -> None:
    try:
        result = read()
    except Exception as error:
        # Without its traceback, a kept error does not keep the store's connections.
        call.set_exception(UnavailableError(str(error)) if isinstance(error, LastgoodError) else error)
    else:
        with _lock:
            del _calls[key]
        call.set_result(result)
