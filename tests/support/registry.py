"""What an operator can do to a home's registry from outside Lastgood."""

import shutil
from datetime import date, timedelta
from pathlib import Path

from mlflow import MlflowClient

from tests.support.snapshots import run_or_restore


def client(project):
    return MlflowClient(project.home.tracking_uri, project.home.tracking_uri)


def aliases(project):
    return {alias: int(version) for alias, version in client(project).get_registered_model("bike").aliases.items()}


def move_alias(project, version):
    client(project).set_registered_model_alias("bike", "production", str(version))


def version_entry(project, version):
    return client(project).get_model_version("bike", str(version))


def run_states(project):
    experiment = client(project).get_experiment_by_name("bike")
    runs = client(project).search_runs([experiment.experiment_id], order_by=["start_time"])
    return [run.info.status for run in runs]


def damage(project, version):
    """The version no longer loads, here or anywhere."""
    (Path(version_entry(project, version).source) / "arrays.npz").write_bytes(b"not a model")
    for copy in (project.home.state / "copies" / "bike").glob(f"{version}-*"):
        shutil.rmtree(copy)


def sunday(week):
    """A day to retrain the `bike` fixture for."""
    return date(2024, 2, 11) + timedelta(weeks=week - 1)


def train(project, *weeks):
    return run_or_restore(project, *[("train", "bike", "--date", sunday(week)) for week in weeks])
