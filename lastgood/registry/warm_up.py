"""Warms up MLflow's client in a process that then forks, so that no task compiles MLflow's SQL again."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date
from pathlib import Path

import sqlalchemy as sa
from mlflow.entities import Dataset, DatasetInput, InputTag, Param, RunTag

from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.registry.connection import Connection
from lastgood.registry.interface import CHALLENGER, PRODUCTION
from lastgood.registry.metrics import as_metrics
from lastgood.registry.ownership import Ownership
from lastgood.registry.tracking import FINGERPRINT, VERDICT, MlflowRegistry
from lastgood.store.database import Store
from lastgood_core.settings import Settings

NAME = "warm_up"


def warm_up(home: Home) -> None:
    """Connect to MLflow's database and, if it is the home's own, rehearse a retrain's calls on an empty copy of it.

    No connection is left open, since none may cross a fork.
    """
    if home.has_mlflow_server:
        return
    # Tasks work without it, and report a registry that is down themselves.
    with suppress(LastgoodError, OSError, sqlite3.Error):
        engines = _connect(home)
        if home.tracking_uri == home.local_tracking_uri:
            with _on_empty_copy(engines, home.mlflow_database):
                _rehearse(home)


def _connect(home: Home) -> set[sa.Engine]:
    """Have MLflow make its engines, one for tracking and one for the registry, and return them with no connection."""
    engines: set[sa.Engine] = set()

    def note(connection: sa.Connection) -> None:
        engines.add(connection.engine)

    sa.event.listen(sa.Engine, "engine_connect", note)
    try:
        with Connection(home)() as client:
            client.search_experiments(max_results=1)
            client.search_registered_models(max_results=1)
    finally:
        sa.event.remove(sa.Engine, "engine_connect", note)
        for engine in engines:
            engine.dispose()
    return engines


@contextmanager
def _on_empty_copy(engines: set[sa.Engine], database: Path) -> Iterator[None]:
    """Connect the engines to a temporary file with the database's tables. Compiled SQL is cached by engine."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as undo:

        def connect(*_: object) -> sqlite3.Connection:
            connection = sqlite3.connect(Path(folder, database.name))
            connection.execute("PRAGMA synchronous=OFF")
            return connection

        with closing(sqlite3.connect(database)) as real, closing(connect()) as copy:
            schema = real.execute("SELECT sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
            copy.executescript(f"BEGIN; {';'.join(statement for (statement,) in schema)}; COMMIT")
        for engine in engines:
            sa.event.listen(engine, "do_connect", connect)
            undo.callback(sa.event.remove, engine, "do_connect", connect)
            undo.callback(engine.dispose)
        yield


def _rehearse(home: Home) -> None:
    store, day = Store.open("sqlite://"), date(2000, 1, 1)
    registry = MlflowRegistry(home, NAME, store)
    with Ownership(Connection(home), registry.name, store).adopting(NAME):
        pass
    # The second version replaces the first, which takes other statements.
    for version in (1, 2):
        registry.close_orphans()
        registry.find(NAME)
        run_id = registry.start_run(day, Settings(NAME), NAME, NAME)
        with registry.write() as client:
            client.log_batch(run_id, as_metrics({NAME: 1}), [Param(NAME, NAME)], [RunTag(NAME, NAME)])
            dataset = Dataset(NAME, str(version), "code", "{}", profile="{}")
            client.log_inputs(run_id, [DatasetInput(dataset, [InputTag(NAME, NAME)])])
            source, tags = client.get_run(run_id).info.artifact_uri, {VERDICT: NAME, FINGERPRINT: str(version)}
            client.create_model_version(registry.name, source, run_id, tags, await_creation_for=0)
            client.get_model_version_download_uri(registry.name, str(version))
        registry.describe(version, "passed", NAME)
        registry.set_alias(PRODUCTION, version)
        registry.show_state(version, NAME, NAME)
        registry.log_daily_error(run_id, NAME, {day: 1}, day)
        registry.end_run(run_id)
        registry.why_foreign()
        registry.version_of(PRODUCTION)
        registry.version_of(CHALLENGER)
