"""A home to test in, driven as a user would drive it."""

import contextlib
import io
import json
import shutil
import tempfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from filelock import FileLock

from lastgood.home import Home


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err


class Project:
    def __init__(self, root):
        self.root, self.home = root, Home(root)
        (root / "pipelines").mkdir(parents=True, exist_ok=True)
        (root / "data").mkdir(exist_ok=True)

    def pipeline(self, name="bike", **sections):
        (self.root / "pipelines" / f"{name}.yaml").write_text(yaml.safe_dump(sections, sort_keys=False))

    def deliver(self, frame, file="data/rides.csv"):
        frame.to_csv(self.root / file, index=False)

    def add_empty_store(self):
        """Spares a test the store's migrations. A home that has a store keeps it."""
        if not (file := self.home.state / "store.db").exists():
            file.write_bytes(_empty_store())

    def run(self, *arguments):
        """The command line, in this process: a new one would spend seconds on imports."""
        from lastgood.cli.main import run

        out, err, code = io.StringIO(), io.StringIO(), 0
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                run(["--home", str(self.root), *map(str, arguments)])
            except SystemExit as exit:
                code = exit.code or 0
        return Outcome(code, out.getvalue(), err.getvalue())

    def json(self, *arguments):
        outcome = self.run("--json", *arguments)
        assert outcome.code == 0, outcome.text
        return outcome.json

    def export(self, table, name="bike"):
        outcome = self.run("export", name, table)
        assert outcome.code == 0, outcome.text
        return pd.read_csv(io.StringIO(outcome.out))

    def ctx(self, name="bike", now=None):
        from lastgood.context import PipelineContext
        from lastgood.pipeline.load import load

        ctx = PipelineContext.open(self.home, load(self.home, name))
        return replace(ctx, now=lambda: datetime.fromisoformat(now).replace(tzinfo=UTC)) if now else ctx


@cache
def _empty_store():
    from lastgood.store.database import Store

    with tempfile.TemporaryDirectory() as folder:
        Store.open(f"sqlite:///{folder}/store.db").engine.dispose()
        return Path(folder, "store.db").read_bytes()


def rides(first="2024-01-01", last="2024-03-31", stations=None, seed=0):
    """Simulated hourly rides with two daily peaks, quieter weekends and a temperature effect."""
    random = np.random.default_rng(seed)
    time = pd.date_range(first, pd.Timestamp(last) + pd.Timedelta(hours=23), freq="h")
    hour = time.hour.to_numpy()
    temp = (15 + np.repeat(random.normal(0, 4, len(time) // 24), 24) + 3 * np.sin(hour / 4)).round(1)
    shape = 20 + 150 * np.exp(-((hour - 8) ** 2) / 4) + 200 * np.exp(-((hour - 17) ** 2) / 6)
    mean = shape * np.where(time.day_of_week < 5, 1, 0.6) * (0.4 + temp / 25)
    frame = pd.DataFrame({"time": time, "hr": hour, "weekday": time.day_of_week, "temp": temp})
    if stations is None:
        return frame.assign(cnt=random.poisson(mean))
    each = [frame.assign(station=name, cnt=random.poisson(mean * random.uniform(0.1, 1))) for name in stations]
    return pd.concat(each).sort_values("time", kind="stable", ignore_index=True)


RIDES_SOURCE = {"path": "data/rides.csv", "time": "time"}
QUICK_MODEL = {
    "target": "cnt",
    "features": ["hr", "weekday", "temp"],
    "recipe": "plain",
    "estimator": "sklearn.tree.DecisionTreeRegressor",
    "params": {"min_samples_leaf": 3, "random_state": 0},
    "holdout_days": 14,
}


@pytest.fixture(scope="session")
def empty_registry(run_folder):
    """MLflow takes seconds to create its tables, so every home starts from a copy."""
    from mlflow import MlflowClient

    file = run_folder / "empty-mlflow.db"
    with FileLock(run_folder / "empty-mlflow.lock"):
        if not file.exists():
            client = MlflowClient(f"sqlite:///{file}")
            client.search_experiments()
            client.search_registered_models()
    return file


@pytest.fixture
def project(tmp_path):
    """An empty home."""
    return Project(tmp_path / "home")


@pytest.fixture
def bike(project, empty_registry):
    """A home with three simulated months and a `bike` pipeline that trains in milliseconds."""
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.add_empty_store()
    project.deliver(rides())
    project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    return project
