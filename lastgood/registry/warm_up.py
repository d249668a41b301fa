"""Warms up MLflow's client in a process that then forks, so that no task has to set it up again."""

from contextlib import suppress

import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.registry.interface import PRODUCTION
from lastgood.registry.tracking import MlflowRegistry


def warm_up(home: Home) -> None:
    """Warm up MLflow's client before a fork, by making a few reads and closing their connections.

    It does nothing if the home uses an MLflow server.
    """
    if home.has_mlflow_server:
        return
    engines: set[sa.Engine] = set()

    def note(connection: sa.Connection) -> None:
        engines.add(connection.engine)

    sa.event.listen(sa.Engine, "engine_connect", note)
    # Tasks work without it, and report a registry that is down themselves.
    with suppress(LastgoodError):
        registry = MlflowRegistry(home, "no such pipeline")
        registry.version_of(PRODUCTION)
        registry.get(1)
        registry.find("none")
        registry.why_foreign()
    sa.event.remove(sa.Engine, "engine_connect", note)
    for engine in engines:
        engine.dispose()
