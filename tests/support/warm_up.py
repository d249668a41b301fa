"""Imported once by the server that `crashes` forks from, so that no fork pays for imports or first-use caches."""

import gc
import os
import tempfile
from pathlib import Path

import sqlalchemy as sa

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project, rides


def _train_and_score():
    # The server inherits the environment of whichever test needs it first.
    for name in ("LASTGOOD_DATABASE_URL", "MLFLOW_TRACKING_URI"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        project.deliver(rides())
        project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
        project.json("train", "bike", "--date", "2024-02-11")
        project.json("score", "bike", "--date", "2024-02-12")


_train_and_score()
# Making an engine imports its driver. It opens no connection.
sa.create_engine("postgresql+psycopg://")
gc.freeze()
